"""Calls the handlers for one thread or task, and shows on the board which record it is in."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any, cast

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import Handler, Step
from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.api.outputs import Output
from kafkasup.shared.api.record import Batch, FetchedRecord, Record
from kafkasup.shared.api.store import Fenced
from kafkasup.shared.ipc.board import BEYOND, FAILED, LOAN, PROCESSED, RUNNING, TIMEOUT_MS, TOKEN
from kafkasup.shared.ipc.timings import BOUNDS_S, Timings
from kafkasup.shared.logs import IN_RECORD
from kafkasup.worker.app import garbage
from kafkasup.worker.app.errors import FailedEarlier, Postponed, TimerIsDue, failure_of, refuse_unrun
from kafkasup.worker.app.fault import whose_fault
from kafkasup.worker.app.forks import FORKED, end_if_forked
from kafkasup.worker.core.failure import Failure, Fault, Interruption, Outcome, TimerFirst
from kafkasup.worker.core.jobs import Effects, Job
from kafkasup.worker.core.origin import Origin
from kafkasup.worker.core.runs import Result, Run
from kafkasup.worker.counts import Counts
from kafkasup.worker.run.inherited import Inherited

_QUICK_S = BOUNDS_S[0]
_RUN_OUTPUT_BYTES = 1 << 20
"""A run ends once it has sent this much, since only then does the budget hear of it."""
_AT_ONCE = -math.inf
"""As the time after which no further job starts."""


class Caller:
    """`run` is the loop for a plain handler. An async one has the same steps, with an await between them."""

    def __init__(
        self,
        *,
        seat: int,
        row: memoryview,
        context: Context,
        handlers: list[Handler],
        calls: list[Step],
        timings: list[Timings],
        counts: Counts,
        now: Callable[[], float],
        try_alone: Callable[[list[Output]], bool],
        inherited: Inherited | None = None,
    ) -> None:
        """The three lists are by route. A call is its handler, bound to the context, behind interceptors and decoding.

        For `try_alone`, see the Sender's.
        """
        self.seat, self.row, self.context, self._calls = seat, row, context, calls
        self._handlers, self._timings, self._counts = handlers, timings, counts
        self._now, self._try_alone = now, try_alone
        self._inherited_calls, self._inherited = inherited.calls.inherited if inherited else {}, inherited
        self._row = row[:]  # A view of its own, or the row could not be released in a forked process.
        self._route = -1
        self._run: Run | None = None
        self.job: Job | None = None
        """The last that it has started of its present run."""
        self.began = self.last = 0.0
        """When that run began, and when its last call ended."""
        self._batch: Batch | None = None
        self.shard: Any = None
        """That of its present run's partition."""
        self._outputs, context._caller = context._outputs, self

    def rebind(self, calls: list[Step]) -> None:
        self._calls, self._route = calls, -1

    def run(self, run: Run) -> Result:
        """It raises only for an error of kafkasup's own."""
        call = self.begin(run)
        IN_RECORD.set(partial(self.place, run.origin))
        try:
            while (given := self.next()) is not None:
                if (result := call(given)) is not None:
                    self.returned(result)
        except BaseException as error:
            return self.end(self.failed(error))
        return self.end(None)

    def place(self, origin: Origin) -> tuple[str, int, int, int] | None:
        """The record that it is in. A log line asks for this, so that a call which writes none pays nothing."""
        (topic, number), token = origin[0], origin[1]
        if (offset := self._row[RUNNING] - 1) < 0 or self._row[TOKEN] != token:
            return None
        garbage.pass_over(place := (topic, number, offset, offset + self._row[BEYOND]))
        return place

    def begin(self, run: Run) -> Step:
        """Returns what to call."""
        if FORKED:
            end_if_forked()
        if run.route != self._route:
            self._route, self._call = run.route, self._calls[run.route]
            self._row[TIMEOUT_MS] = math.ceil(1000 * (self._handlers[run.route].timeout or 0))
        self._row[TOKEN], self._row[LOAN], assignment = run.origin[1], run.loan, run.origin[2]
        self.shard = run.origin[3]
        if self.shard is not None and not run.is_wide:
            self.shard.read_ahead(run.jobs)
        if assignment is not None:
            self.context._assignment = assignment
        self._run, self._until = run, _AT_ONCE if run.is_wide else run.until
        self._returned = self._dropped = self._handled = self._slow_calls = self._sent_bytes = 0
        self.began = self.last = self._now()
        self._longest_s = 0.0
        if self._inherited_calls and self._inherited is not None:
            return self._inherited.before(self._call, self._handlers[run.route], run.origin[0])
        return self._call

    def next(self) -> Record | Batch | None:
        """What to call it with, or None at the run's end. Asking for the next says that the last call has succeeded."""
        run = self._run
        assert run is not None
        if self.job is not None:
            self._succeeded(run, self.job)
            if self.last > self._until:
                return None
        self.job = job = run.pop()
        if job is None:
            return None
        if job.batch is None:
            self._row[RUNNING] = job.offset + 1
            return FetchedRecord(job.message, job.value, job.attempt)
        self._row[BEYOND] = job.last_offset - job.offset
        self._row[RUNNING], values = job.offset + 1, map(type(job.message).value, job.batch)
        self._batch = Batch(map(FetchedRecord, job.batch, values, repeat(job.attempt)))
        return self._batch if self._handlers[run.route].batch_size else self._batch[0]

    def returned(self, result: object) -> None:
        """For a call that has returned anything but None."""
        refuse_unrun(result)
        if result is DROP:
            self._dropped += 1

    def failed(self, error: BaseException) -> Outcome:
        """For while `error` is being handled."""
        end_if_forked()
        run = self._run
        assert run is not None
        self._row[RUNNING] = 0
        self._row[FAILED] += 1  # The parent tells the next attempt from this one by that.
        if type(error) is TimerIsDue:
            return TimerFirst(error.args[0])
        if type(error) is FailedEarlier:
            self._counts.add("failed_attempts", (earlier := error.args[0]).fault is not Fault.NOBODY)
            return cast(Failure, earlier)
        if issubclass(type(error), Postponed):
            return Interruption.POSTPONED
        if issubclass(type(error), Fenced) and run.origin.assignment is not None:
            return Interruption.FENCED
        failure = failure_of(error, whose_fault(error, self._handlers[run.route]))
        self._counts.add("failed_attempts", failure.fault is not Fault.NOBODY)
        span, self.context._failed_in = self.context._failed_in, ()
        return replace(failure, span=span) if span else failure

    def end(self, outcome: Outcome) -> Result:
        run, calls, took_s = self._run, self._returned, self.last - self.began
        assert run is not None
        self._row[RUNNING] = self._row[BEYOND] = 0
        timings = self._timings[run.route]
        timings[-1] += took_s
        if calls > self._slow_calls:
            timings[0] += calls - self._slow_calls
        if outcome is not None and type(outcome) is not TimerFirst:
            timings[bisect_left(BOUNDS_S, failed_s := self._now() - self.last)] += 1
            timings[-1] += failed_s
            self._counts.add("cancelled", outcome is Interruption.CANCELLED)
            self._outputs.clear()
        self._run = self.job = self._batch = self.shard = None
        if calls > 1 and self._slow_calls:
            # One slow call among quick ones says little: the thread may have been waiting for the GIL.
            took_s = (took_s - self._longest_s) * calls / (calls - 1)
        if self._dropped and not self._handlers[run.route].batch_size:
            self._handled -= self._dropped
        return Result(outcome, calls, self._dropped, self._handled, took_s)

    def _succeeded(self, run: Run, job: Job) -> None:
        if FORKED:
            end_if_forked()
        effects = self._take_effects(job) if self._outputs else None
        records = 1 if job.batch is None else len(job.batch)
        self._row[PROCESSED] += records
        run.succeeded(job, effects)
        if self._batch is not None and self._batch.dropped:
            self._counts.add("dropped", len(self._batch.dropped))
            records -= len(self._batch.dropped)
        self._returned, self._handled, now = self._returned + 1, self._handled + records, self._now()
        call_s, self.last = now - self.last, now
        if call_s > _QUICK_S:
            self._timings[run.route][bisect_left(BOUNDS_S, call_s)] += 1
            self._slow_calls, self._longest_s = self._slow_calls + 1, max(self._longest_s, call_s)

    def _take_effects(self, job: Job) -> Effects | None:
        """None if they are written already."""
        garbage.pass_over(effects := self._outputs)
        self._outputs = self.context._outputs = []
        for effect in effects:
            self._sent_bytes += effect.size
        if self._sent_bytes >= _RUN_OUTPUT_BYTES:
            self._until = _AT_ONCE
        if job.history is not None and job.history.sends_alone:
            outputs = [each for each in effects if isinstance(each, Output)]
            if outputs and not self._try_alone(outputs):
                effects = [each for each in effects if not isinstance(each, Output)]
        if self.shard is not None:
            self.shard.finish(effects)
        return effects or None
