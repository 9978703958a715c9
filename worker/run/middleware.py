"""The steps that run middleware around an attempt.

What `__exit__` returns is ignored. Middleware that catches an exception and forgets to raise it again must not turn a
failed attempt into a finished record.
"""

import asyncio
from contextvars import copy_context
from types import SimpleNamespace
from typing import Any

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import Handler, Step
from kafkasup.shared.api.middleware import Around, Middleware
from kafkasup.worker.app.errors import refuse_unrun


def within(
    call: Step, chain: list[Middleware], handler: Handler, context: Context, runner: asyncio.Runner | None
) -> Step:
    """For a plain handler, async middleware runs in the `runner`."""
    is_async, is_batch = handler.function.is_async, handler.batch_size is not None
    for each in reversed(chain):
        if is_async:
            call = _awaited(call, each.around_async or each.around, context, is_batch)
        else:
            call = _plain(call, each.around, context, is_batch, runner)

    def begin_and_call(given: Any) -> Any:
        context.call = SimpleNamespace()
        return call(given)

    return begin_and_call


def _plain(call: Step, around: Around, context: Context, is_batch: bool, runner: asyncio.Runner | None) -> Step:
    def call_within(given: Any) -> None:
        manager: Any = around(list(given) if is_batch else [given], context._attempt or context)
        if not hasattr(manager, "__enter__"):
            return call_within_async(given, manager)
        manager.__enter__()
        try:
            refuse_unrun(call(given))
        except BaseException as error:
            manager.__exit__(type(error), error, error.__traceback__)
            raise
        manager.__exit__(None, None, None)
        return None

    def call_within_async(given: Any, manager: Any) -> None:
        """No loop runs during the handler itself, or Django's ORM and `asyncio.run` would refuse to work there."""
        assert runner is not None
        runner.run(manager.__aenter__(), context=(variables := copy_context()))
        try:
            refuse_unrun(variables.run(call, given))
        except BaseException as error:
            runner.run(manager.__aexit__(type(error), error, error.__traceback__), context=variables)
            raise
        runner.run(manager.__aexit__(None, None, None), context=variables)

    return call_within


def _awaited(call: Step, around: Around, context: Context, is_batch: bool) -> Step:
    async def call_within(given: Any) -> None:
        manager: Any = around(list(given) if is_batch else [given], context._attempt or context)
        is_plain = hasattr(manager, "__enter__")
        manager.__enter__() if is_plain else await manager.__aenter__()
        try:
            refuse_unrun(await call(given))
        except BaseException as error:
            raised = type(error), error, error.__traceback__
            manager.__exit__(*raised) if is_plain else await manager.__aexit__(*raised)
            raise
        manager.__exit__(None, None, None) if is_plain else await manager.__aexit__(None, None, None)

    return call_within
