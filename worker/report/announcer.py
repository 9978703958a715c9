"""Puts the core's events into words, for the log and for `status`."""

from kafkasup.shared.ipc.problems import Problem, ProblemKind
from kafkasup.shared.ipc.views import SKIP_ALL
from kafkasup.shared.logs import logger
from kafkasup.worker.app.errors import FailureLog
from kafkasup.worker.core.events import Charged, Failed, Outage, OutageOver, Retrying, Undecided, place_of
from kafkasup.worker.core.history import Fault
from kafkasup.worker.runtime import Runtime

_REPORTED_FROM_ATTEMPT = 3
_IT_WAITS = " That error means an outage, so the record waits."
_IF_RECORDS_ARE_BAD = f"If the records are at fault, kafkasup {SKIP_ALL} dead-letters them."


class Announcer:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._names = [handler.function.name for handler in runtime.program.handlers]
        self._log = FailureLog()

    def __call__(self, event: object) -> None:
        match event:
            case Failed():
                self._failed(event)
            case Charged(partition, job, attempt, death):
                logger.warning("{}, attempt {}: {}", place_of(partition, job), attempt, death.message)
            case Retrying(_, _, history, next_in_s) if history.failed_attempt >= _REPORTED_FROM_ATTEMPT:
                why = f"{history.failed_attempt} attempts failed, the last with {history.error}."
                self._held(event, why + _IT_WAITS * (history.fault is Fault.SERVICE), next_in_s)
            case Undecided():
                why = "it is out of attempts, but so many records fail that this may be an outage."
                self._held(event, f"{why} {_IF_RECORDS_ARE_BAD}", 0)
            case Outage():
                self._outage(event)
            case OutageOver(route, has_recovered):
                self._runtime.problems.clear(("outage", route))
                if has_recovered:
                    logger.info("{} works again. The records that were held are tried now.", self._names[route])

    def _failed(self, event: Failed) -> None:
        partition, job, attempt, failure, next_in_s = event
        route, place = partition.route_of(job).number, place_of(partition, job)
        name, is_asked = self._names[route], failure.fault is Fault.NOBODY
        self._runtime.count_for(route, "asked_for_retry" if is_asked else "failed")
        if self._runtime.settings.development:  # It has shown the failure already, and shows what follows.
            return
        if is_asked:
            when = "It has no attempt left." if next_in_s is None else f"The next is in {next_in_s:.1f} s."
            logger.debug("{} raised Retry on {}, attempt {}. {}", name, place, attempt, when)
            return
        if job.records > 1:
            text = f"{name} failed on the batch {place}-{job.last_offset}, with {failure.name}. Trying its halves."
        else:
            text = f"{name} raised {failure.name} on {place}, attempt {attempt}."
            text += "" if next_in_s is None else f" Trying again in {next_in_s:.1f} s."
        self._log.write(text, failure.trace if attempt == 1 else "", self._runtime.clock.now())

    def _held(self, event: Retrying | Undecided, why: str, wait_s: float) -> None:
        partition, job, is_undecided = event.partition, event.job, isinstance(event, Undecided)
        text = f"{place_of(partition, job)} holds back the commit: {why}"
        kind = ProblemKind.OTHER if is_undecided else ProblemKind.RETRIES
        problem = Problem(text, kind, (*partition.id, job.offset), may_be_bad_records=is_undecided)
        self._runtime.problems.report(("held", partition.id), problem, lasts_s=wait_s + 1)

    def _outage(self, event: Outage) -> None:
        route, error, is_transient = event
        text = f"Many records keep failing in {self._names[route]}, with {error}, which looks like an outage."
        if is_transient:
            text += " They wait until it works again."
        else:
            text += f" All but a few of them wait until it works again. {_IF_RECORDS_ARE_BAD}"
        problem = Problem(text, ProblemKind.OUTAGE, may_be_bad_records=not is_transient)
        self._runtime.problems.report(("outage", route), problem, lasts_s=60)
