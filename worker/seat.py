"""One handler thread's side of the app: its context, its hooks and its row on the board."""

from collections.abc import AsyncGenerator, Coroutine, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from loguru import logger

from kafkasup.shared.app import Context, UserFunction
from kafkasup.worker.pipeline import Call, bind_handlers
from kafkasup.worker.runtime import Runtime


@dataclass(frozen=True)
class Seat:
    number: int
    calls: list[Call]
    """By route: the handlers, bound to this thread's context, behind their interceptors and decoding."""
    row: memoryview


@contextmanager
def take_seat(runtime: Runtime, thread: int) -> Iterator[Seat]:
    app = runtime.program.app
    context = Context(slot=runtime.slot, process=runtime.process_state)
    calls = bind_handlers(runtime.program, context, on_drop=lambda: runtime.count("dropped"))
    run_start_hooks(app._thread_start, context)
    try:
        yield Seat(thread, calls, runtime.board.row(thread))
    finally:
        run_stop_hooks(app._thread_stop, context)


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
