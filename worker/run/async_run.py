"""Calls an async handler. Its tasks share the jobs of a wide run, and those that have succeeded are settled together.

A call that waits is too long for a run of several. But with thousands in flight, taking and settling each alone cost
four times what the event loop itself takes.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass
from typing import Any

from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.api.outputs import Output
from kafkasup.shared.api.record import FetchedRecord
from kafkasup.shared.ipc.board import LOAN, PROCESSED, RUNNING, TIMEOUT_MS, TOKEN
from kafkasup.shared.ipc.timings import BOUNDS_S
from kafkasup.shared.logs import IN_RECORD
from kafkasup.worker.app.errors import TIMEOUT_TEXT, HandlerTimeout, refuse_unrun
from kafkasup.worker.app.forks import end_if_forked
from kafkasup.worker.core.core import Core
from kafkasup.worker.core.failure import Interruption
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.runs import Result, Run
from kafkasup.worker.run.caller import Arguments, Caller


class _Part:
    """The jobs of one partition that have succeeded since the loop's last turn."""

    __slots__ = "dropped", "run", "took_s"

    def __init__(self, run: Run) -> None:
        self.run, self.dropped, self.took_s = run, 0, 0.0

    def add(self, call_s: float, dropped: int) -> None:
        self.dropped, self.took_s = self.dropped + dropped, self.took_s + call_s


class WideRuns:
    """For the event loop's thread."""

    def __init__(self, settle_soon: Callable[[], None]) -> None:
        self.run: Run | None = None
        self._settle_soon = settle_soon
        self._parts: dict[int, _Part] = {}

    def has_jobs(self, now: float) -> bool:
        return self.run is not None and bool(self.run.unstarted) and now <= self.run.since + self.run.limit_s

    def share(self, run: Run) -> None:
        self.run = run

    def returned(self, run: Run, job: Job, outputs: list[Output], began: float, call_s: float, dropped: int) -> None:
        if (part := self._parts.get(run.origin.token)) is None:
            part = self._parts[run.origin.token] = _Part(run.part([], began))
            self._settle_soon()
        part.run.add(job, outputs, run.is_behind_effects)
        part.add(call_s, dropped)

    def settle(self, core: Core, now: float) -> None:
        if self._parts:
            parts, self._parts = self._parts, {}
            for part in parts.values():
                calls = len(part.run.jobs)
                core.settle(part.run, Result(None, calls, part.dropped, calls - part.dropped, part.took_s), now)


@dataclass(eq=False, slots=True, kw_only=True)
class AsyncCaller(Caller):
    since: float = 0.0
    """When its present call began. 0 outside a call, and in one that has timed out."""
    calls_made: int = 0
    _broken_off: Run | None = None

    def time_out(self, task: asyncio.Task[Any]) -> None:
        self.since = 0.0
        task.cancel(TIMEOUT_TEXT)

    async def run_async(
        self, run: Run, wide: WideRuns, most: int, task: asyncio.Task[Any], cut_off: Container[int]
    ) -> tuple[Run, Result] | None:
        """Returns what is left to settle. Of a wide run it takes `most` jobs, and only one that fails is left.

        `cut_off` has the tokens of assignments whose calls have been cancelled for a hand-over.
        """
        call, clock, ended = self.calls[run.route], self.now, None
        arguments = self._wide_arguments(wide, run.route, most) if run.is_wide else self._arguments(run)
        try:
            for argument in arguments:
                self.since, self.calls_made = clock(), self.calls_made + 1
                IN_RECORD.set(self.place())  # Not the method: a task that the handler starts may outlive the call.
                if (result := call(argument)) is DROP:
                    self._dropped += 1
                elif (result := await result) is not None:
                    refuse_unrun(result)
                self.since = 0.0
                if task.cancelling():
                    await shake_off_cancels(task)
            ended = None if run.is_wide else (run, self._result(run, None))
        except BaseException as error:
            end_if_forked()
            if not self.since and issubclass(type(error), asyncio.CancelledError):
                error = HandlerTimeout(TIMEOUT_TEXT).with_traceback(error.__traceback__)
            self.since = 0.0
            arguments.close()
            failed, self._broken_off = self._broken_off or run, None
            self.counts.add("cancelled", is_cancelled := failed.origin.token in cut_off)
            outcome = Interruption.CANCELLED if is_cancelled else self._failed(failed, arguments, error)
            ended = failed, Result(outcome) if run.is_wide else self._result(run, outcome)
        IN_RECORD.set(None)
        return ended

    def _wide_arguments(self, wide: WideRuns, route: int, most: int) -> Arguments:
        """As `Caller._arguments`."""
        row, context, timings, clock = self.row, self.context, self.timings[route], self.now
        outputs: list[Output] = []
        row[TIMEOUT_MS], row[LOAN], context._outputs, now = self.timeouts_ms[route], 0, outputs, clock()
        try:
            while most and (run := wide.run) is not None and now <= run.since + run.limit_s:
                try:
                    job = run.unstarted.pop()
                except IndexError:
                    break
                most, began, self._dropped = most - 1, now, 0
                (self._partition, row[TOKEN], _), row[RUNNING] = run.origin, job.offset + 1
                try:
                    yield FetchedRecord(message := job.message, message.value(), 1)
                except BaseException:
                    self._broken_off = run.part([job], began)
                    raise
                finally:
                    timings[bisect_left(BOUNDS_S, call_s := (now := clock()) - began)] += 1
                    timings[-1] += call_s
                row[PROCESSED] += 1
                wide.returned(run, job, outputs, began, call_s, self._dropped)
                if outputs:
                    context._outputs = outputs = []
                elif not run.is_behind_effects:
                    run.words[job.cell] = 0
                row[RUNNING] = 0
        finally:
            row[RUNNING], context._outputs = 0, None


async def unmoved_by_cancel(awaitable: Awaitable[None], task: asyncio.Task[Any]) -> None:
    """A handler may cancel its own task, or all. Only a call in flight fails of that."""
    try:
        await awaitable
    except asyncio.CancelledError:
        task.uncancel()


async def shake_off_cancels(task: asyncio.Task[Any]) -> None:
    while task.uncancel():
        pass
    await unmoved_by_cancel(asyncio.sleep(0), task)
