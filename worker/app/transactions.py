"""Runs a handler inside its store's transaction."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import Handler, Step
from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.api.outputs import Cause, Output, send_error
from kafkasup.shared.api.record import Record
from kafkasup.shared.api.store import Assignment, Fenced, Store
from kafkasup.shared.logs import logger
from kafkasup.shared.sql.database import Database
from kafkasup.worker.app.deadlines import deadline
from kafkasup.worker.app.errors import refuse_unrun

_IS_UNUSABLE = re.compile(r"does not exist|doesn't exist|no such table|denied")


def in_transaction(call: Step, handler: Handler, context: Context) -> Step:
    store, is_batch = handler.store, handler.batch_size is not None
    assert store is not None
    database = store._database
    save = _saving(database, context) if database and context._outbox_name else None

    def mark_and_call(call: Step, given: Any) -> None:
        assert context._assignment is not None
        sent, saved = context._attempt._sent if context._attempt else [], list[Output]()
        with store.transaction() as connection:
            if fresh := list(store.mark(connection, context._assignment, given if is_batch else [given])):
                context.connection = connection
                try:
                    refuse_unrun(call(fresh if is_batch else fresh[0]))
                finally:
                    context.connection = None
                # Once the store has committed it passes over these records, so their outputs cannot come later.
                if sent and (keep := save if database else context._deliver) is not None:
                    keep(saved := sent.copy())
                    del sent[: len(saved)]
        if saved and context._on_saved is not None:
            context._on_saved(saved)

    if not handler.function.is_async:
        return partial(mark_and_call, call)
    from kafkasup.shared.sql.awaited import await_only, greenlet_spawn

    return lambda given: greenlet_spawn(mark_and_call, lambda fresh: await_only(call(fresh)), given)


def _saving(database: Database, context: Context) -> Callable[[list[Output]], None]:
    from kafkasup.shared.sql.outbox_rows import adding

    def save(outputs: list[Output]) -> None:
        try:
            for step in adding(context._outbox_name, outputs):
                database.current.run(*step)
        except Exception as error:
            # The relay makes the table as the worker starts. A database's own words might quote the record.
            if "kafkasup_outbox" not in str(error) or not _IS_UNUSABLE.search(str(error)):
                raise
            text = "Its outputs cannot be saved, because table kafkasup_outbox is missing or forbidden."
            raise send_error(
                f"{text} Let this login create it, or run Outbox(...).create_tables().", Cause.TOPIC
            ) from None

    return save


def passing_over_dropped(call: Step, handler: Handler, context: Context, *, is_in_loop: bool) -> Step:
    store, is_batch = handler.store, handler.batch_size is not None
    assert store is not None

    def call_and_pass_over(given: Any) -> Any:
        if (result := call(given)) is not DROP or context._assignment is None:
            return result
        note = partial(pass_over, store, context._assignment, given[-1] if is_batch else given)
        if is_in_loop:
            return _note_in_loop(note)
        note()
        return DROP

    return call_and_pass_over


async def _note_in_loop(note: Callable[[], None]) -> object:
    from kafkasup.shared.sql.awaited import greenlet_spawn

    await greenlet_spawn(note)
    return DROP


def pass_over(store: Store, assignment: Assignment, record: Record, *, then_close: bool = False) -> None:
    """Move a store's offset past a record that finished with no effect. Blocks, and never raises.

    A store of ids must not hear of it, or its replay would pass for a duplicate.
    """
    if not store.keeps_offsets:
        return

    def mark() -> None:
        with store.transaction() as connection:
            store.mark(connection, assignment, [record])

    try:
        with deadline("a store's note of a record that was passed over"):
            store._database.run(mark) if store._database else mark()
            if then_close:
                store.close()
    except Fenced:
        pass
    except asyncio.CancelledError:
        raise
    except BaseException as error:
        logger.warning("The store did not note that {!r} was passed over, so it may run again: {!r}", record, error)
