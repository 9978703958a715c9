"""What stands between a record and its handler: interceptors, middleware, decoding, and a transaction or a state.

Each costs nothing if unused.
"""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import Step
from kafkasup.shared.api.interceptors import DROP, Interceptor
from kafkasup.shared.api.record import Batch, Record
from kafkasup.worker.app.feedback import destinations_of
from kafkasup.worker.app.loader import Program
from kafkasup.worker.app.transactions import in_transaction, passing_over_dropped
from kafkasup.worker.run.attempt import given_own_context, with_own_context
from kafkasup.worker.run.decoding import decoding
from kafkasup.worker.run.middleware import within
from kafkasup.worker.run.stateful import StateSteps


def bind_handlers(
    program: Program, context: Context, runner: asyncio.Runner | None, on_drop: Callable[[], None] = lambda: None
) -> list[Step]:
    """One call for each route. It returns DROP if nothing reached the handler.

    Outside an event loop there must be a `runner`, in which all that is async is waited for. With none, the call of an
    async handler returns its coroutine.
    """
    calls = []
    for route, handler in enumerate(program.handlers):
        call, is_batch = handler.function.call, handler.batch_size is not None
        steps = handler.state and StateSteps(handler, program.routes.layout_of(handler.state), context)
        interceptors = program.app._interceptors if handler.role in ("records", "forwarder") else []
        if handler.function.wants_context:
            call = given_own_context(call, context)
        if steps:
            call = steps.inner(call)
        if handler.store is not None:
            call = in_transaction(call, handler, context)
        if handler.decoders:
            call = decoding(call, handler, runner)
        middleware = [] if handler.role == "forwarder" else program.app._middleware
        if chain := [*(make(handler) for make in program.outermost), *middleware]:
            call = within(call, chain, handler, context, runner)
        if chain or steps or handler.function.wants_context:
            destinations = context._destinations
            if not program.routes.sends_elsewhere:
                destinations = destinations_of(route, program.routes, destinations)
            call = with_own_context(call, context, destinations, is_async=handler.function.is_async)
        if handler.function.is_async and runner is not None:
            call = _blocking(call, runner)
        if interceptors:
            call = _intercepting_batch(call, interceptors) if is_batch else _intercepting(call, interceptors, on_drop)
        if interceptors and handler.store is not None:
            call = passing_over_dropped(call, handler, context, is_in_loop=handler.function.is_async and runner is None)
        if program.onlooker:
            call = program.onlooker(call, handler, context)
        calls.append(steps.outer(call) if steps else call)
    return calls


def _blocking(call: Step, runner: asyncio.Runner) -> Step:
    return lambda given: runner.run(call(given), context=copy_context())


def _intercepting(call: Step, interceptors: list[Interceptor], on_drop: Callable[[], None]) -> Step:
    def intercept_and_call(record: Record) -> Any:
        for interceptor in interceptors:
            if (result := interceptor.on_record(record)) is DROP:
                on_drop()
                return DROP
            if result is not None:
                if not isinstance(result, Record) or _origin(result) != _origin(record):
                    what = "another record" if isinstance(result, Record) else f"a {type(result).__name__}"
                    name = type(interceptor).__name__
                    raise TypeError(f"{name}.on_record returned {what}. It may return record.replace(), DROP or None.")
                record = result
        return call(record)

    return intercept_and_call


def _origin(record: Record) -> tuple[str, int, int]:
    return record.topic, record.partition, record.offset


def _intercepting_batch(call: Step, interceptors: list[Interceptor]) -> Step:
    intercepted = _intercepting(lambda record: record, interceptors, lambda: None)

    def intercept_and_call(batch: Batch) -> Any:
        results = list(map(intercepted, batch))
        batch.dropped = [record for record, result in zip(batch, results, strict=True) if result is DROP]
        kept = [result for result in results if result is not DROP]
        return call(kept) if kept else DROP

    return intercept_and_call
