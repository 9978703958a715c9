"""Runs a handler inside its store's transaction."""

from collections.abc import Callable
from typing import Any

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.api.record import Record
from kafkasup.shared.api.store import Assignment, Fenced, Store
from kafkasup.shared.logs import logger
from kafkasup.worker.app.deadlines import deadline
from kafkasup.worker.app.errors import refuse_unrun


def in_transaction(call: Callable[[Any], Any], store: Store, context: Context, *, is_batch: bool) -> Callable[..., Any]:
    def mark_and_call(given: Any) -> None:
        assert context._assignment is not None
        with store.transaction() as connection:
            if fresh := list(store.mark(connection, context._assignment, given if is_batch else [given])):
                context.connection = connection
                try:
                    refuse_unrun(call(fresh if is_batch else fresh[0]))
                finally:
                    context.connection = None
                # Once the store has committed it passes over these records, so their outputs cannot come later.
                if (sent := context._attempt and context._attempt._sent) and context._deliver is not None:
                    context._deliver(delivered := sent.copy())
                    del sent[: len(delivered)]

    return mark_and_call


def passing_over_dropped(
    call: Callable[[Any], Any], store: Store, context: Context, *, is_batch: bool
) -> Callable[..., Any]:
    def call_and_pass_over(given: Any) -> Any:
        if (result := call(given)) is DROP and context._assignment is not None:
            pass_over(store, context._assignment, given[-1] if is_batch else given)
        return result

    return call_and_pass_over


def pass_over(store: Store, assignment: Assignment, record: Record, *, then_close: bool = False) -> None:
    """Move a store's offset past a record that finished with no effect. Blocks, and never raises.

    A store of ids must not hear of it, or its replay would pass for a duplicate.
    """
    if not store.keeps_offsets:
        return
    try:
        with deadline("a store's note of a record that was passed over"):
            with store.transaction() as connection:
                store.mark(connection, assignment, [record])
            if then_close:
                store.close()
    except Fenced:
        pass
    except BaseException as error:
        logger.warning("The store did not note that {!r} was passed over, so it may run again: {!r}", record, error)
