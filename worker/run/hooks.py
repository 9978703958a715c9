"""Runs the app's start and stop hooks."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import uvloop

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import UserFunction
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.logs import logger
from kafkasup.worker.app.deadlines import deadline
from kafkasup.worker.app.errors import refuse_unrun
from kafkasup.worker.app.forks import end_if_forked
from kafkasup.worker.app.loader import Program
from kafkasup.worker.run.renewal import Renewal


def new_runner() -> asyncio.Runner:
    """It makes its loop when first used. With 1,000 calls in flight, uvloop ran a quarter faster than asyncio's own."""
    return asyncio.Runner(loop_factory=uvloop.new_event_loop)


@contextmanager
def thread_hooks(
    program: Program, context: Context, runner: asyncio.Runner | None = None, renewal: Renewal | None = None
) -> Iterator[None]:
    """With no `runner`, async hooks are left out."""
    if renewal is not None and renewal.is_taken:
        # No work waits for a renewal, so a hook that hangs in one must not cost the process.
        for hook in program.app._thread_start:
            _call(hook, context, runner)
    else:
        run_start_hooks(program.app._thread_start, context, runner)
    try:
        yield
    finally:
        end_if_forked()
        run_stop_hooks(program.app._thread_stop, context, runner)
        program.close_stores()


def run_start_hooks(hooks: list[UserFunction], context: Context, runner: asyncio.Runner | None = None) -> None:
    for hook in hooks:
        with deadline(f"the start hook {hook.name}", is_start=True):
            _call(hook, context, runner)


def start_failure(who: str, error: BaseException) -> Misconfigured:
    """For a successor. The worker that it was to replace can stay."""
    refusal = Misconfigured(f"{who} raised {type(error).__name__}: {error}")
    refusal.__cause__ = error
    return refusal


def run_stop_hooks(hooks: list[UserFunction], context: Context, runner: asyncio.Runner | None = None) -> None:
    """All of them, last one first, whatever they raise."""
    for hook in reversed(hooks):
        try:
            with deadline(f"the stop hook {hook.name}"):
                _call(hook, context, runner)
        except BaseException:
            logger.exception("The stop hook {} failed.", hook.name)


@contextmanager
def all_hooks(program: Program, context: Context, runner: asyncio.Runner) -> Iterator[None]:
    """For one thread that stands in for a whole worker."""
    run_start_hooks(program.app._process_start, context)
    try:
        with thread_hooks(program, context, runner):
            yield
    finally:
        run_stop_hooks(program.app._process_stop, context)


def _call(hook: UserFunction, context: Context, runner: asyncio.Runner | None) -> None:
    arguments = [context] if hook.wants_context else []
    if not hook.is_async:
        refuse_unrun(hook.call(*arguments))
    elif runner is not None:
        runner.run(hook.call(*arguments))
