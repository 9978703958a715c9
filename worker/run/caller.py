"""Calls the handlers for one thread or task, and shows on the board which record it is in."""

from bisect import bisect_left
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from itertools import repeat

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import Handler, Step
from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.api.outputs import Output
from kafkasup.shared.api.record import Batch, FetchedRecord, Record
from kafkasup.shared.api.store import Fenced
from kafkasup.shared.ipc.board import BEYOND, FAILED, LOAN, PROCESSED, RUNNING, TIMEOUT_MS, TOKEN
from kafkasup.shared.ipc.timings import BOUNDS_S, Timings
from kafkasup.shared.logs import IN_RECORD
from kafkasup.worker.app.errors import Postponed, failure_of, refuse_unrun
from kafkasup.worker.app.fault import whose_fault
from kafkasup.worker.app.forks import end_if_forked
from kafkasup.worker.core.failure import Fault, Interruption, Outcome
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.ledger import BATCHES
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.core.runs import Result, Run
from kafkasup.worker.counts import Counts

_QUICK_S = BOUNDS_S[0]
_RUN_OUTPUT_BYTES = 1 << 20
"""A run ends once it has sent this much, since only then does the budget hear of it."""

Arguments = Generator[Record | Batch, None, None]


@dataclass(eq=False, slots=True, kw_only=True)
class Caller:
    seat: int
    row: memoryview
    context: Context
    handlers: list[Handler]
    calls: list[Step]
    timeouts_ms: list[int]
    timings: list[Timings]
    """These four are by route. A call is its handler, bound to the context, behind interceptors and decoding."""
    counts: Counts
    now: Callable[[], float]
    try_alone: Callable[[list[Output]], bool]
    """See `Sender.try_alone`."""
    _partition: PartitionId = ("", 0)
    _returned: int = 0
    _dropped: int = 0
    _processed: int = 0
    _took_s: float = 0.0
    """These four are of its last run."""

    def run(self, run: Run) -> Result:
        """For a plain handler. It raises only for an error of kafkasup's own."""
        call, arguments = self.calls[run.route], self._arguments(run)
        IN_RECORD.set(self.place)
        try:
            for argument in arguments:
                if (result := call(argument)) is not None:
                    refuse_unrun(result)
                    self._dropped += result is DROP
        except BaseException as error:
            return self._result(run, self._failed(run, arguments, error))
        return self._result(run, None)

    def place(self) -> tuple[str, int, int, int] | None:
        """The record that it is in. A log line asks for this, so that a call which writes none pays nothing."""
        offset = self.row[RUNNING] - 1
        return None if offset < 0 else (*self._partition, offset, offset + self.row[BEYOND])

    def _arguments(self, run: Run) -> Arguments:
        """What to call the handler with. Asking for the next says that the last call has succeeded.

        This is the hot loop. Only it and its twin in `async_run.py` mark the row, on which the blame for a crash rests.
        """
        row, words, unstarted, clock, context = self.row, run.words, run.unstarted, self.now, self.context
        handler, timings, until = self.handlers[run.route], self.timings[run.route], run.since + run.limit_s
        is_behind_effects, sent_bytes, processed = run.is_behind_effects, 0, row[PROCESSED]
        outputs: list[Output] = []
        self._partition, row[TOKEN], assignment = run.origin
        row[TIMEOUT_MS], row[LOAN], context._outputs = self.timeouts_ms[run.route], run.loan, outputs
        if assignment is not None:
            context._assignment = assignment
        began = last = clock()
        self._dropped, calls, slow_calls, longest_s = 0, 0, 0, 0.0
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
                    yield batch if handler.batch_size else batch[0]
                    if batch.dropped:
                        processed += len(batch.dropped)
                        self.counts.add("dropped", len(batch.dropped))
                if outputs:
                    if job.history is None or not job.history.sends_alone or self.try_alone(outputs):
                        run.add_effects(job.offset, outputs)
                        is_behind_effects = True
                    for output in outputs:
                        sent_bytes += output.size
                    context._outputs = outputs = []
                    until = until if sent_bytes < _RUN_OUTPUT_BYTES else 0
                # The row before the journal: in a process that the handler has forked, that raises.
                if job.batch is None:
                    row[PROCESSED] += 1
                    if not is_behind_effects:
                        words[job.cell] = 0
                else:
                    row[PROCESSED] += len(job.batch)
                    if not is_behind_effects:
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
            self._returned, self._processed = calls, row[PROCESSED] - processed
            # One slow call among quick ones says little: the thread may have been waiting for the GIL.
            self._took_s = (took_s - longest_s) * calls / (calls - 1) if calls > 1 and slow_calls else took_s

    def _result(self, run: Run, outcome: Outcome) -> Result:
        handled = self._processed - (0 if self.handlers[run.route].batch_size else self._dropped)
        return Result(outcome, self._returned, self._dropped, handled, self._took_s)

    def _failed(self, run: Run, arguments: Arguments, error: BaseException) -> Outcome:
        """For while `error` is being handled."""
        end_if_forked()
        arguments.close()
        self.row[FAILED] += 1  # The parent tells the next attempt from this one by that.
        if issubclass(type(error), Postponed):
            return Interruption.POSTPONED
        if issubclass(type(error), Fenced) and run.origin.assignment is not None:
            return Interruption.FENCED
        failure = failure_of(error, whose_fault(error, self.handlers[run.route]))
        self.counts.add("failed_attempts", failure.fault is not Fault.NOBODY)
        span, self.context._failed_in = self.context._failed_in, ()
        return replace(failure, span=span) if span else failure


def _batch_of(job: Job) -> Batch:
    messages = job.batch or []
    return Batch(map(FetchedRecord, messages, map(type(job.message).value, messages), repeat(job.attempt)))
