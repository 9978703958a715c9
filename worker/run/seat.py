"""One thread's or task's side of a run. Every executor calls handlers through this, and settles through it."""

import asyncio
import enum
import math
from bisect import bisect_left
from collections.abc import Generator
from dataclasses import replace
from itertools import repeat

from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.api.outputs import Output
from kafkasup.shared.api.record import Batch, FetchedRecord, Record
from kafkasup.shared.api.store import Fenced
from kafkasup.shared.ipc.board import BEYOND, FAILED, LOAN, PROCESSED, RUNNING, TIMEOUT_MS, TOKEN
from kafkasup.shared.ipc.timings import BOUNDS_S, new_timings
from kafkasup.shared.logs import IN_RECORD
from kafkasup.worker.app.errors import Postponed, failure_of, refuse_unrun
from kafkasup.worker.app.fault import whose_fault
from kafkasup.worker.app.forks import end_if_forked
from kafkasup.worker.core.core import Core
from kafkasup.worker.core.history import Failure, Fault
from kafkasup.worker.core.jobs import Job, Run
from kafkasup.worker.core.ledger import BATCHES
from kafkasup.worker.core.partition import PartitionId
from kafkasup.worker.run.pipeline import bind_handlers
from kafkasup.worker.runtime import Runtime

_QUICK_S = BOUNDS_S[0]
_RUN_OUTPUT_BYTES = 1 << 20
"""A run ends once it has sent this much, since only then does the budget hear of it."""


class Interruption(enum.Enum):
    FENCED = enum.auto()
    CANCELLED = enum.auto()
    POSTPONED = enum.auto()


Outcome = Failure | Interruption | None
"""Of the last call of a run. None is a success."""


def settle(core: Core, run: Run, outcome: Outcome, now: float) -> None:
    if run.loan:
        core.borrowing.hand_back(run, outcome, now)
    elif outcome is None:
        core.returned(run, now)
    elif isinstance(outcome, Failure):
        core.failed(run, outcome, now)
    elif outcome is Interruption.POSTPONED:
        core.postponed(run, now)
    else:
        core.interrupted(run, now, is_fenced=outcome is Interruption.FENCED)


class Seat:
    """A place for one call at a time: a context, and a row on the board that shows which record it is in."""

    __slots__ = (
        "_now",
        "_runtime",
        "calls",
        "context",
        "has_dropped",
        "number",
        "partition",
        "row",
        "since",
        "timeouts_ms",
        "timings",
    )

    def __init__(self, runtime: Runtime, number: int, runner: asyncio.Runner | None = None, first: int | None = None):
        """The tasks of one handler share the timings of its `first` seat."""
        self.number = number
        self.row = runtime.rows[number]
        self.context = runtime.new_context(self.row)
        self.calls = bind_handlers(runtime.program, self.context, runner, lambda: runtime.count("dropped"))
        """By route: the handlers, bound to this context, behind their interceptors and decoding."""
        self.since, self.has_dropped = 0.0, False
        """For a task: when its present call began, if it is in one, and whether that reached no handler."""
        self._runtime = runtime
        self._now = runtime.clock.now
        self.partition: PartitionId = ("", 0)
        self.timeouts_ms = [math.ceil(1000 * (each.timeout or 0)) for each in runtime.program.handlers]
        self.timings = runtime.timings.setdefault(
            number if first is None else first, [new_timings() for _ in self.calls]
        )

    def run(self, run: Run) -> Outcome:
        """For a plain handler."""
        call, arguments = self.calls[run.branch.route.number], self.arguments(run)
        IN_RECORD.set(self.place)
        try:
            for argument in arguments:
                if (result := call(argument)) is not None:
                    refuse_unrun(result)
                    run.dropped += result is DROP
        except BaseException as error:
            return self.failed(run, arguments, error)
        return None

    def place(self) -> tuple[str, int, int, int] | None:
        """The record that it is in. A log line asks for this, so that a call which writes none pays nothing."""
        offset = self.row[RUNNING] - 1
        return None if offset < 0 else (*self.partition, offset, offset + self.row[BEYOND])

    def arguments(self, run: Run) -> Generator[Record | Batch, None, None]:
        """What to call the handler with. Asking for the next says that the last call has succeeded.

        This is the hot loop. Only it and its twin in `spread.py` mark the row, on which the blame for a crash rests.
        """
        row, words, unstarted, clock, partition = self.row, run.words, run.unstarted, self._now, run.partition
        route, self.partition, processed = run.branch.route, partition.id, row[PROCESSED]
        timings, until = self.timings[route.number], run.since + run.limit_s
        context, is_sending, sent_bytes = self.context, run.is_sending, 0
        outputs: list[Output] = []
        row[TOKEN], row[TIMEOUT_MS], context._outputs = partition.token, self.timeouts_ms[route.number], outputs
        row[LOAN] = run.loan
        if partition.assignment is not None:
            context._assignment = partition.assignment
        began = last = clock()
        calls, slow_calls, longest_s = 0, 0, 0.0
        try:
            while unstarted:
                try:
                    job = unstarted.pop()
                except IndexError:  # The core has just taken the rest back.
                    break
                if job.batch is None:
                    row[RUNNING] = job.offset + 1
                    yield FetchedRecord(message := job.message, message.value(), job.attempt)
                else:
                    row[BEYOND], row[RUNNING] = job.last_offset - job.offset, job.offset + 1
                    batch = _batch_of(job)
                    yield batch if route.batch_size else batch[0]
                    if batch.dropped:
                        processed += len(batch.dropped)
                        self._runtime.count("dropped", len(batch.dropped))
                if outputs:
                    if job.history is None or not job.history.sends_alone or self._tried_alone(outputs):
                        job.outputs, run.is_sending, is_sending = outputs, True, True
                    for output in outputs:
                        sent_bytes += output.size
                    context._outputs = outputs = []
                    until = until if sent_bytes < _RUN_OUTPUT_BYTES else 0
                # The row before the journal: in a process that the handler has forked, that raises.
                if job.batch is None:
                    row[PROCESSED] += 1
                    if not is_sending:
                        words[job.cell] = 0
                else:
                    row[PROCESSED] += len(job.batch)
                    if not is_sending:
                        words[BATCHES] = job.last_offset + 1
                calls += 1
                if (call_s := (now := clock()) - last) > _QUICK_S:
                    timings[bisect_left(BOUNDS_S, call_s)] += 1
                    slow_calls, longest_s = slow_calls + 1, call_s if call_s > longest_s else longest_s
                if (last := now) > until:
                    break
        except BaseException:
            timings[bisect_left(BOUNDS_S, failed_s := clock() - last)] += 1
            timings[-1] += failed_s
            raise
        finally:
            row[RUNNING] = row[BEYOND] = 0
            context._outputs = None
            timings[0] += calls - slow_calls
            timings[-1] += (took_s := last - began)
            run.calls, run.handled = calls, row[PROCESSED] - processed - (0 if route.batch_size else run.dropped)
            run.ended_at = last
            # One slow call among quick ones says little: the thread may have been waiting for the GIL.
            run.took_s = (took_s - longest_s) * calls / (calls - 1) if calls > 1 and slow_calls else took_s

    def failed(self, run: Run, arguments: Generator[Record | Batch, None, None], error: BaseException) -> Outcome:
        """Call while `error` is being handled."""
        end_if_forked()
        arguments.close()
        self.row[FAILED] += 1  # The parent tells the next attempt from this one by that.
        if issubclass(type(error), Postponed):
            return Interruption.POSTPONED
        if issubclass(type(error), Fenced) and run.partition.assignment is not None:
            return Interruption.FENCED
        failure = failure_of(error, whose_fault(error, self._runtime.program.handlers[run.branch.route.number]))
        self._runtime.count("failed_attempts", failure.fault is not Fault.NOBODY)
        span, self.context._failed_in = self.context._failed_in, ()
        return replace(failure, span=span) if span else failure

    def _tried_alone(self, outputs: list[Output]) -> bool:
        """Returns whether they have yet to be written. A refusal raises, and so fails this attempt and no other.

        It blocks, even an event loop. But only for a round trip, and only for a record that has met a refusal.
        """
        end_if_forked()
        self._runtime.deliver(outputs, True)
        return self._runtime.settings.exactly_once


def _batch_of(job: Job) -> Batch:
    messages = job.batch or []
    return Batch(map(FetchedRecord, messages, map(type(job.message).value, messages), repeat(job.attempt)))
