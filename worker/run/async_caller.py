"""The life of one task of an async handler. Its calls can be cancelled, which a thread's cannot."""

import asyncio
from collections.abc import Awaitable, Callable, Container
from typing import Any

from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.logs import IN_RECORD
from kafkasup.worker.app.errors import TIMEOUT_TEXT, HandlerTimeout
from kafkasup.worker.app.forks import end_if_forked
from kafkasup.worker.core.failure import Interruption, Outcome
from kafkasup.worker.core.runs import Result, Run
from kafkasup.worker.run.caller import Caller
from kafkasup.worker.run.wide_runs import WideRuns

_CALLS_BETWEEN_YIELDS = 32
"""A handler that never really waits would otherwise keep the loop to itself."""

Ended = tuple[Run, Result] | None
Exchange = Callable[[Ended, bool], Run | Awaitable[None] | None]
"""Settles what has ended. Gives a run if one is wanted, or something to wait for, or None if the task is to end."""


class AsyncCaller:
    def __init__(self, caller: Caller, wide: WideRuns, cut_off: Container[int]) -> None:
        """`cut_off` has the tokens of assignments whose calls have been cancelled for a hand-over."""
        self._caller, self._wide, self._cut_off, self.row = caller, wide, cut_off, caller.row
        self.since = 0.0
        """When its present call began. 0 outside a call, and in one that has timed out."""
        self._run: Run | None = None
        self._calls_left, self._turns_seen = _CALLS_BETWEEN_YIELDS, 0

    def time_out(self, task: asyncio.Task[Any]) -> None:
        self.since = 0.0
        task.cancel(TIMEOUT_TEXT)

    async def serve(self, exchange: Exchange) -> None:
        """One flat loop. With thousands of tasks, each object that one touches on waking misses the CPU's cache."""
        task, ended = asyncio.current_task(), None
        assert task is not None
        while (found := exchange(ended, self._calls_left > 0)) is not None:
            ended, self._run = None, found if isinstance(found, Run) else None
            if not isinstance(found, Run):
                await _unmoved_by_cancel(found, task)
                self._calls_left = _CALLS_BETWEEN_YIELDS
            del found
            while self._run is not None:
                call, outcome = self._caller.begin(self._run), None
                try:
                    while (given := self._caller.next()) is not None:
                        self.since, self._calls_left = self._caller.last, self._calls_left - 1
                        # The place itself: a task that the handler starts may outlive the call.
                        IN_RECORD.set(self._caller.place(self._run.origin))
                        if (result := call(given)) is DROP or (result := await result) is not None:
                            self._caller.returned(result)
                        self.since = 0.0
                        if task.cancelling():
                            await _shake_off_cancels(task)
                except BaseException as error:
                    outcome = self._failed(self._run, error)
                ended = self._end(self._run, outcome)
            given = result = None
            IN_RECORD.set(None)
            if task.cancelling():
                await _shake_off_cancels(task)

    def _end(self, run: Run, outcome: Outcome) -> Ended:
        """Returns what the core must hear of at once. Otherwise it goes on with the next job of a wide run."""
        job, began = self._caller.job, self._caller.began
        result, self._run = self._caller.end(outcome), None
        if not run.is_wide:
            return run, result
        if job is not None and outcome is not None:
            return run.part(job, began), result
        if job is not None:  # Otherwise the core has just taken the rest back.
            self._wide.succeeded(run, job, began, result)
        if self._turns_seen != self._wide.turns:
            self._calls_left, self._turns_seen = _CALLS_BETWEEN_YIELDS, self._wide.turns
        if self._calls_left > 0:
            self._run = self._wide.next(self._caller.last)
        return None

    def _failed(self, run: Run, error: BaseException) -> Outcome:
        end_if_forked()
        if not self.since and issubclass(type(error), asyncio.CancelledError):
            error = HandlerTimeout(TIMEOUT_TEXT).with_traceback(error.__traceback__)
        self.since = 0.0
        return Interruption.CANCELLED if run.origin.token in self._cut_off else self._caller.failed(error)


async def _unmoved_by_cancel(awaitable: Awaitable[None], task: asyncio.Task[Any]) -> None:
    """A handler may cancel its own task, or all. Only a call in flight fails of that."""
    try:
        await awaitable
    except asyncio.CancelledError:
        task.uncancel()


async def _shake_off_cancels(task: asyncio.Task[Any]) -> None:
    while task.uncancel():
        pass
    await _unmoved_by_cancel(asyncio.sleep(0), task)
