"""One partition's records that have failed or are suspects: what is known of them, stored, and told."""

import math
from collections.abc import Mapping

from kafkasup.shared.timer_ids import is_timer
from kafkasup.worker.core.attempts import Attempts, AttemptsTable
from kafkasup.worker.core.events import Charged, Failed, GivenUp, Undecided
from kafkasup.worker.core.failure import Failure, Fault
from kafkasup.worker.core.handler_state import HandlerState, OutageOver
from kafkasup.worker.core.history import History
from kafkasup.worker.core.jobs import Job, batches_of
from kafkasup.worker.core.origin import Origin
from kafkasup.worker.core.policy import Outside
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.skip_failing import SkipFailing
from kafkasup.worker.core.suspects import Suspect


class Triage:
    """Its calls return the job to go on with. That one's history says whether it waits, is held or is given up."""

    def __init__(
        self,
        origin: Origin,
        handlers: Mapping[int, HandlerState],
        histories: Mapping[int, History],
        attempts: AttemptsTable,
        outside: Outside,
    ) -> None:
        self.histories = dict(histories)
        """By offset, for unfinished records."""
        self.failing: dict[int, Job] = {}
        """By offset, with the last to have failed at the end."""
        self.skipping: SkipFailing | None = None
        self.attempts = attempts
        self._origin, self._handlers, self._outside, self._tell = origin, handlers, outside, outside.tell
        self._after_given_up: set[int] = set()
        """The offsets of those that were next in their lane when a record was given up."""

    def failed(self, job: Job, failure: Failure, thread: int, now: float) -> Job:
        history = job.history or History()
        if job.offset in self._after_given_up:
            history.follow_one_given_up()
        self.histories.setdefault(job.offset, history)
        job, is_asked = self._note_failing(job.copy(job.attempt, history)), failure.fault is Fault.NOBODY
        is_swept = not is_asked and self._sweeps(job, failure.fault, failure.name)
        history.failed(failure, job.attempt, self._handlers[job.route], thread, now, is_swept=is_swept)
        if is_asked or not history.is_given_up:  # It runs again if a crash comes before its dead letter.
            self.attempts.note(history.as_stored(job.offset, self._wall_ms(history.not_before)))
        is_planned = not history.is_given_up and (history.failure is None or failure.fault is Fault.SERVICE)
        self._tell(Failed(self._origin, job, failure, history.not_before - now if is_planned else None))
        return job if history.failure is not None else job.again()

    def batch_failed(self, job: Job, failure: Failure, now: float) -> float | None:
        """No record is charged, and it says nothing yet of an outage. Returns until when it has asked to wait."""
        if failure.fault is not Fault.NOBODY:
            self._tell(Failed(self._origin, job, failure))
            return None
        wait_s = self._handlers[job.route].wait_s(job.attempt, failure.wait_s)
        self._tell(Failed(self._origin, job, failure, wait_s))
        self.attempts.note(Attempts(job.offset, 0, self._wall_ms(now + wait_s), was_asked_for=True))
        return now + wait_s

    def came_up(self, job: Job, history: History, now: float) -> Job:
        """For a job that is about to run."""
        made, death = history.take_up(self._handlers[job.route], now)
        if made:
            job = self._note_failing(job.copy(made, history))
            if death is not None:
                self._tell(Charged(self._origin, job, death))
            job = job if history.failure is not None else job.again()
        # While all that fails is to be skipped, a record that has ended a process is given up untried.
        is_killer = history.suspect is not None and history.suspect.charges
        if is_killer and not history.is_given_up and self._sweeps(job, history.fault, history.error):
            history.give_up(is_swept=True)
        return job

    def review(self, job: Job, now: float) -> Job | None:
        """For a job that is held. None if it stays so."""
        handler, history = self._handlers[job.route], job.history
        assert history is not None
        if self._sweeps(job, history.fault, history.error):
            history.give_up(is_swept=True)
        elif not history.review(handler, now):
            if history.is_long_undecided(now) and not handler.breaker.is_outage:
                self._tell(Undecided(self._origin, job))
            return None
        return job if history.is_given_up else job.again()

    def give_up(self, job: Job, history: History, next_in_lane: int | None) -> None:
        assert history.failure is not None
        self.let_go(job)
        self._after_given_up.update(() if next_in_lane is None or is_timer(next_in_lane) else [next_in_lane])
        self._tell(GivenUp(self._origin, job, history, history.failure))

    def let_go(self, job: Job) -> None:
        """It is no longer among its handler's failing records."""
        self._handlers[job.route].breaker.forget(job.history)

    def finished(self, job: Job) -> None:
        self.let_go(job)
        self.histories.pop(job.offset, None)
        self.failing.pop(job.offset, None)
        if is_timer(job.offset):
            self.attempts.forget(job.offset)

    def forget_timers(self) -> None:
        """For what an earlier owner knew of timers that it went on to finish."""
        for offset in list(filter(is_timer, self.histories)):
            del self.histories[offset]
            self.attempts.forget(offset)

    def blame(self, job: Job, history: History) -> list[Job]:
        """For one that a borrower was running at its death. A batch comes back in pieces."""
        self.histories[job.offset] = history
        if job.batch is None:
            return [job.copy(job.attempt, history)]
        return batches_of(job.batch, job.size, {job.offset: history}, job.route)

    def send_alone(self, job: Job) -> None:
        for offset in [job.offset] if job.batch is None else [each.offset() for each in job.batch]:
            self.histories.setdefault(offset, History()).send_alone()

    def suspects(self) -> tuple[Suspect, ...]:
        known = self.histories.items()
        return tuple(each.suspect for offset, each in known if each.suspect and each.suspect.offset == offset)

    @property
    def is_empty(self) -> bool:
        return not (self.histories or self._after_given_up) and self.attempts.is_empty

    def forget_finished(self, progress: Progress) -> None:
        for offset in list(filter(progress.is_finished, self.histories)):
            del self.histories[offset]
        self._after_given_up = {each for each in self._after_given_up if not progress.is_finished(each)}
        self.attempts.forget_finished(progress)

    def skip_failing(self, errors: list[str] | None, now: float) -> None:
        """None ends that."""
        self.skipping = None if errors is None else self.skipping or SkipFailing(errors, now)

    def _sweeps(self, job: Job, fault: Fault, error: str) -> bool:
        skipping, is_transient = self.skipping, fault is Fault.SERVICE
        if is_taken := skipping is not None and skipping.take(job.offset, is_transient=is_transient, error=error):
            self._tell(OutageOver(job.route, has_recovered=False))
        return is_taken

    def _note_failing(self, job: Job) -> Job:
        self.failing.pop(job.offset, None)
        self.failing[job.offset] = job
        return job

    def _wall_ms(self, time: float) -> int:
        return math.ceil(self._outside.to_wall(time) * 1000)
