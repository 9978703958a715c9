"""One handler thread's side of the app: its context, its hooks and its row on the board."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from loguru import logger

from kafkasup.shared.app import Context, UserFunction
from kafkasup.shared.record import Record
from kafkasup.worker.loader import Program
from kafkasup.worker.runtime import Runtime


@dataclass(frozen=True)
class Seat:
    number: int
    calls: list[Callable[[Record], Any]]
    """By route: the handlers, each bound to this thread's context if it takes one."""
    row: memoryview


@contextmanager
def take_seat(runtime: Runtime, thread: int) -> Iterator[Seat]:
    app = runtime.program.app
    context = Context(slot=runtime.slot, process=runtime.process_state)
    run_start_hooks(app._thread_start, context)
    try:
        yield Seat(thread, bind_handlers(runtime.program, context), runtime.board.row(thread))
    finally:
        run_stop_hooks(app._thread_stop, context)


def bind_handlers(program: Program, context: Context) -> list[Callable[[Record], Any]]:
    return [_bound(handler, context) for handler in program.handlers]


def run_start_hooks(hooks: list[UserFunction], context: Context) -> None:
    for hook in hooks:
        _call(hook, context)


def run_stop_hooks(hooks: list[UserFunction], context: Context) -> None:
    """All of them, last one first, whatever they raise."""
    for hook in reversed(hooks):
        try:
            _call(hook, context)
        except BaseException:
            logger.exception("The stop hook {} failed.", hook.name)


def refuse_unrun(result: object) -> None:
    """Raises if a handler returned work that has not run. It takes a wrapper to get this far."""
    if isinstance(result, Coroutine | Generator | AsyncGenerator):
        if not isinstance(result, AsyncGenerator):
            result.close()
        raise TypeError(f"The function returned a {type(result).__name__}, so its work has not been done.")


def _call(hook: UserFunction, context: Context) -> None:
    refuse_unrun(hook.call(context) if hook.wants_context else hook.call())


def _bound(handler: UserFunction, context: Context) -> Callable[[Record], Any]:
    call = handler.call
    return (lambda record: call(record, context)) if handler.wants_context else call
