"""Puts the core's events into words, for the log and for `status`."""

from kafkasup.shared.clock import Clock
from kafkasup.shared.ipc.problems import Problem, ProblemKind
from kafkasup.shared.ipc.views import SKIP_ALL
from kafkasup.shared.logs import logger, logger_for
from kafkasup.worker.app.errors import FailureLog
from kafkasup.worker.core.events import Charged, Failed, Undecided, place_of
from kafkasup.worker.core.failure import Fault
from kafkasup.worker.core.handler_state import Outage, OutageOver
from kafkasup.worker.counts import Counts
from kafkasup.worker.problems import Problems

_REPORTED_FROM_ATTEMPT = 3
_IT_WAITS = " That error means an outage, so the record waits."
_IF_RECORDS_ARE_BAD = f"If the records are at fault, kafkasup {SKIP_ALL} dead-letters them."


class Announcer:
    def __init__(self, clock: Clock, problems: Problems, counts: Counts, *, logs_failures: bool) -> None:
        self._clock, self._problems, self._counts, self._names = clock, problems, counts, counts.names
        self._log = FailureLog() if logs_failures else None

    def __call__(self, event: object) -> None:
        match event:
            case Failed():
                self._failed(event)
            case Charged(origin, job, death):
                log = logger_for("attempt_failed", error=death.name, attempt=job.attempt, wait_s=None)
                log.warning("{}, attempt {}: {}", place_of(origin, job), job.attempt, death.message)
            case Undecided():
                why = "it is out of attempts, but so many records fail that this may be an outage."
                self._held(event, f"{why} {_IF_RECORDS_ARE_BAD}", 0)
            case Outage():
                self._outage(event)
            case OutageOver(route, has_recovered):
                self._problems.clear(("outage", route))
                if has_recovered:
                    logger.info("{} works again. The records that were held are tried now.", self._names[route])

    def _failed(self, event: Failed) -> None:
        origin, job, failure, next_in_s = event
        name, place, attempt = self._names[job.route], place_of(origin, job), job.attempt
        is_asked = failure.fault is Fault.NOBODY
        self._counts.add_for(job.route, "asked_for_retry" if is_asked else "failed")
        if self._log is not None and is_asked:
            when = "It has no attempt left." if next_in_s is None else f"The next is in {next_in_s:.1f} s."
            logger.debug("{} raised Retry on {}, attempt {}. {}", name, place, attempt, when)
        elif self._log is not None:
            text = f"{name} raised {failure.name} on {place}, attempt {attempt}."
            text += "" if next_in_s is None else f" Trying again in {next_in_s:.1f} s."
            if job.records > 1:
                text = f"{name} failed on the batch {place}-{job.last_offset}, with {failure.name}. Trying its halves."
            trace, now = failure.trace if attempt == 1 else "", self._clock.now()
            self._log.write(text, trace, now, "attempt_failed", error=failure.name, attempt=attempt, wait_s=next_in_s)
        if not is_asked and next_in_s is not None and attempt >= _REPORTED_FROM_ATTEMPT:
            why = f"{attempt} attempts failed, the last with {failure.name}."
            self._held(event, why + _IT_WAITS * (failure.fault is Fault.SERVICE), next_in_s)

    def _held(self, event: Failed | Undecided, why: str, wait_s: float) -> None:
        origin, job, is_undecided = event.origin, event.job, isinstance(event, Undecided)
        text = f"{place_of(origin, job)} holds back the commit: {why}"
        kind = ProblemKind.OTHER if is_undecided else ProblemKind.RETRIES
        problem = Problem(text, kind, (*origin.partition, job.offset), may_be_bad_records=is_undecided)
        self._problems.report(("held", origin.partition), problem, lasts_s=wait_s + 1)

    def _outage(self, event: Outage) -> None:
        route, error, is_transient = event
        text = f"Many records keep failing in {self._names[route]}, with {error}, which looks like an outage."
        if is_transient:
            text += " They wait until it works again."
        else:
            text += f" All but a few of them wait until it works again. {_IF_RECORDS_ARE_BAD}"
        problem = Problem(text, ProblemKind.OUTAGE, may_be_bad_records=not is_transient)
        self._problems.report(("outage", route), problem, lasts_s=60, event="outage")
