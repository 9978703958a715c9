"""Decides what becomes of records that fail or are suspects. One for the process, safe from any thread."""

import random
import threading
import time
from collections.abc import Callable

from loguru import logger

from kafkasup.shared.backoff import backoff
from kafkasup.shared.board import BEYOND, RUNNING
from kafkasup.shared.deaths import name_of
from kafkasup.shared.views import Holder, key_text
from kafkasup.worker.failure.breaker import Breaker, Verdict
from kafkasup.worker.failure.case import SKIPPED, Case, Failure
from kafkasup.worker.failure.dead_letters import DeadLetters
from kafkasup.worker.failure.failure_log import FailureLog
from kafkasup.worker.failure.letter import letter_headers
from kafkasup.worker.failure.quarantine import Quarantine
from kafkasup.worker.failure.ration import Ration
from kafkasup.worker.failure.suspects import Suspect
from kafkasup.worker.handle.seat import Seat
from kafkasup.worker.kafka.member import label
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.schedule.scheduler import Job

_REPORTED_FROM_ATTEMPT = 3


class Triage:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._settings = runtime.settings
        self._lock = threading.Lock()
        self._handlers = runtime.program.handlers
        self._breakers = [Breaker() for _ in self._handlers]
        self._rations = [Ration(runtime.run_dir.boards / f"ration-{n}") for n in range(len(self._handlers))]
        self._quarantine = Quarantine()
        self._rows = runtime.board.rows
        self._dead_letters = DeadLetters(runtime)
        self._log = FailureLog()
        self.is_alert = False
        """While this is off, a record with no case may simply be run, and its success need not be reported."""

    def is_open(self, route: int) -> bool:
        return self._breakers[route].is_open

    def take_permit(self, route: int, now: float) -> bool:
        with self._lock:
            return self._breakers[route].take_permit(now)

    def may_start(self, seat: Seat, suspect: Suspect | None, offset: int, last_offset: int) -> bool:
        """Asks the quarantine. If so, the seat's row shows these offsets until `ended` is called."""
        with self._lock:
            # Alert first: a thread on the quick path marks its row and then looks, so one sees the other.
            self.is_alert = True
            busy = suspect is not None and any(row[RUNNING] for row in self._rows)
            allowed = self._quarantine.may_start(seat.number, suspect, others_busy=busy, now=time.monotonic())
            seat.row[BEYOND], seat.row[RUNNING] = (last_offset - offset, offset + 1) if allowed else (0, 0)
            self._update_alert()
            return allowed

    def ended(self, seat: Seat) -> None:
        with self._lock:
            seat.row[RUNNING] = seat.row[BEYOND] = 0
            self._quarantine.ended(seat.number)
            self._update_alert()

    def succeeded(self, route: int, began: float, *, had_failed: bool = False, count: int = 1) -> None:
        breaker = self._breakers[route]
        with self._lock:
            was_open = breaker.is_open
            breaker.succeeded(began, time.monotonic(), had_failed=had_failed, count=count)
            if not breaker.is_open:
                self._rations[route].refund()
            self._update_alert()
            if was_open and not breaker.is_open:
                self._runtime.problems.clear(("breaker", route))
                logger.info("{} works again. The records that were held get fresh attempts.", self._name(route))

    def failed(self, job: Job, error: BaseException) -> float | None:
        """Returns when to try again, or None if the job is out of attempts and awaits `review`."""
        settings, route, now = self._settings, job.window.route, time.monotonic()
        case = job.case = job.case or Case(settings.attempts)
        case.deadly, case.hopeless = False, isinstance(error, self._handlers[route].no_retry)
        self._count_failure(route, case, now)
        _note_trouble(job, type(error).__name__)
        text = f"{self._name(route)} failed on {_place(job)}, attempt {job.attempt}, with {type(error).__name__}."
        if settings.on_failure != "retry" and (case.hopeless or job.attempt >= case.last_attempt):
            case.failure = Failure.of_exception(error)
            self._log.write(text, error if job.attempt == 1 else None, now)
            return None
        wait_s = self._wait_s(job.attempt)
        self._log.write(f"{text} Trying again in {wait_s:.1f} s.", error if job.attempt == 1 else None, now)
        if job.attempt >= _REPORTED_FROM_ATTEMPT:
            self._report_held(job, f"{job.attempt} attempts failed, the last with {type(error).__name__}", wait_s)
        job.attempt += 1
        return now + wait_s

    def batch_failed(self, job: Job, error: BaseException) -> None:
        """No record is charged with that, and it says nothing yet about an outage."""
        text = f"{self._name(job.window.route)} failed on the batch {_place(job)}-{job.last_offset}"
        self._log.write(f"{text}, with {type(error).__name__}. Trying its halves.", error, time.monotonic())

    def hear_suspect(self, job: Job, case: Case, suspect: Suspect) -> None:
        """Call when a suspect first comes up. What it was charged with counts as failed attempts."""
        now = case.not_before = time.monotonic()
        if not suspect.charges:
            return
        failure, job.attempt = Failure.of_death(suspect.cause), suspect.charges
        _note_trouble(job, name_of(suspect.cause))
        logger.warning("{}, attempt {}: {}", _place(job), job.attempt, failure.message)
        if self._settings.on_failure != "retry" and suspect.charges >= case.last_attempt:
            case.failure, case.deadly = failure, True
            self._count_failure(job.window.route, case, now)
        else:
            case.not_before += self._wait_s(job.attempt)
            job.attempt += 1

    def review(self, job: Job, case: Case, now: float) -> bool:
        """For a job that is out of attempts. Returns whether it goes on: given up, or to be tried again."""
        route = job.window.route
        breaker = self._breakers[route]
        with self._lock:
            verdict = breaker.judge(case, now)
            if verdict is Verdict.GIVE_UP or (
                verdict is Verdict.GIVE_UP_IF_RATIONED and self._rations[route].take(now)
            ):
                case.given_up = True
                return True
            if verdict is Verdict.START_AFRESH:
                case.last_attempt = job.attempt + self._settings.attempts
                case.suspect = case.suspect and case.suspect._replace(charges=0)
            elif breaker.take_probe(case, now):
                job.has_permit = True
            else:
                if now - case.last_failed_at > 1 and not breaker.is_open:
                    self._report_held(job, "it is out of attempts, and nothing shows yet that this is no outage", 0)
                return False
        job.attempt, case.failure = job.attempt + 1, None
        return True

    def give_up(self, job: Job, case: Case, failure: Failure, then: Callable[[float | None], None]) -> None:
        """Calls `then`, perhaps from another thread: with None if the job is finished, or with when to try again."""
        runtime, settings = self._runtime, self._settings
        outcome = f"{_place(job)} after {job.attempt} attempts, the last with {failure.kind}"
        if failure.kind == SKIPPED:
            outcome = f"{_place(job)}, which an operator skipped,"
        elif settings.on_failure == "skip":
            logger.error("Skipped {}.", outcome)
            runtime.count("skipped")
            then(None)
            return
        topic = settings.dead_letter_topic_of(job.message.topic())

        def on_result(error: str | None) -> None:
            if error is None:
                then(None)
                logger.error("Wrote {} to {}.", outcome, topic)
                runtime.count("dead_lettered")
                runtime.count("skipped_by_operator", failure.kind == SKIPPED)
                runtime.problems.clear(("dead letter", job.window.token))
                return
            case.failed_writes += 1
            wait_s = backoff(case.failed_writes, 0.25, 10)
            text = f"{_place(job)} is held, because its dead letter cannot be written to {topic}: {error}"
            runtime.problems.report(("dead letter", job.window.token), text, lasts_s=wait_s + 15)
            then(time.monotonic() + wait_s)

        headers = letter_headers(job.message, settings.group, failure, job.attempt, brief=case.failed_writes % 2 == 1)
        self._dead_letters.send(job.message, headers, on_result)

    def _count_failure(self, route: int, case: Case, now: float) -> None:
        with self._lock:
            self._breakers[route].failed(case, now)
            self._update_alert()
            if self._breakers[route].is_open:
                text = (
                    f"Nearly every record fails in {self._name(route)}, which looks like an outage. Its calls are "
                    "slowed, and records are held rather than given up, until it works again."
                )
                self._runtime.problems.report(("breaker", route), text, lasts_s=60)

    def _update_alert(self) -> None:
        self.is_alert = self._quarantine.is_active or any(breaker.is_watching for breaker in self._breakers)

    def _wait_s(self, failures: int) -> float:
        # Jitter keeps records that failed together from coming back together.
        return backoff(failures, self._settings.retry_backoff, self._settings.retry_backoff_max) * random.uniform(
            0.8, 1
        )

    def _report_held(self, job: Job, why: str, wait_s: float) -> None:
        key = "held", job.message.topic(), job.message.partition()
        self._runtime.problems.report(key, f"{_place(job)} holds back the commit: {why}.", lasts_s=wait_s + 1)

    def _name(self, route: int) -> str:
        return self._handlers[route].function.name


def _note_trouble(job: Job, error: str) -> None:
    job.window.troubled[job.offset] = Holder(job.offset, 0.0, job.attempt, key_text(job.message.key()), error)


def _place(job: Job) -> str:
    return f"{label((job.message.topic(), job.message.partition()))}@{job.offset}"
