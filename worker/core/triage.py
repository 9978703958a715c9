"""Decides what becomes of records that fail or are suspects. docs/explanations/failures.md has the rule."""

import math

from kafkasup.shared.api.retry import LONGEST_WAIT_S
from kafkasup.shared.backoff import backoff
from kafkasup.worker.core.attempts import MOST_ALONE_S, MOST_ATTEMPTS, Attempts
from kafkasup.worker.core.events import Charged, Failed, Outage, OutageOver, Retrying, Undecided
from kafkasup.worker.core.history import Failure, Fault, History
from kafkasup.worker.core.jobs import BORROWER, Job, Run
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.core.policy import Outside, Policy, Route

_ALONE_S = 3600
"""For how long a record may meet transient errors while others succeed."""
_MOST_FOR_A_SUCCESS_S = 600
"""What one success adds to that. The first after a long outage must not make up the hour."""
_HELD_S = 5
"""A record that is out of attempts waits this long for the allowance, before it is tried once more."""


class Triage:
    """It changes histories and the handlers' health. Moving a job is left to the caller."""

    def __init__(self, policy: Policy, outside: Outside) -> None:
        self._policy = policy
        self._outside = outside
        self._tell = outside.tell
        self.worn: set[int] = set()
        """The threads that should be renewed."""

    def succeeded(self, run: Run, count: int, now: float) -> None:
        route, sweep = run.branch.route, run.partition.sweep
        if sweep is not None:
            sweep.successes += count
        if run.thread == BORROWER:  # That says nothing of this process, which has all the retries.
            return
        breaker = route.breaker
        was_outage = breaker.is_outage
        breaker.succeeded(run.since, count, run.jobs[0].history if run.jobs else None, now)
        if not breaker.is_outage:  # Otherwise these records may have had no need of the thread's connection.
            route.streaks.ended(run.thread)
            if was_outage:
                self._tell(OutageOver(route.number, has_recovered=breaker.recovered_at == now))

    def failed(self, partition: Partition, job: Job, failure: Failure, thread: int, now: float) -> float | None:
        """Returns when to try again, or None if the job is given up, or is held for `review`."""
        route, fault = partition.route_of(job), failure.fault
        history = job.history = job.history or History()
        partition.histories.setdefault(job.offset, history)
        if fault is Fault.NOBODY and history.fault is Fault.UNKNOWN and job.attempt > route.attempts + history.excused:
            history.excused = job.attempt - 1  # It has got this far only because the others looked like an outage.
        history.is_deadly, history.fault, history.raised = False, fault, history.raised + 1
        _note_failing(partition, job, history, failure.name)
        history.follows_one_given_up, is_held = job.offset in partition.after_given_up, False
        if fault is Fault.NOBODY:
            route.breaker.forget(history)
            history.excused += job.attempt <= route.free_retries
            history.is_given_up = job.attempt > route.free_retries and _is_out_of_attempts(route, job, history)
        elif self._sweeps(partition, job, history) or (route.may_give_up and fault is Fault.RECORD):
            history.is_given_up = True
        elif not self._policy.looks_for_outages:
            history.is_given_up = _is_out_of_attempts(route, job, history)
        else:
            is_held = self._weigh(route, job, history, failure, thread, now)
        if history.is_given_up:
            if fault is Fault.NOBODY:  # It runs again if a crash comes before its dead letter.
                self._note_attempts(partition, job, history, now + (failure.wait_s or 0))
            history.failure = failure
            self._tell(Failed(partition, job, job.attempt, failure))
            return None
        wait_s = self._wait_s(route, job.attempt, failure.wait_s)
        if is_undecided := is_held and fault is not Fault.SERVICE:
            wait_s = max(wait_s, min(_HELD_S, route.retry_backoff_max))
        self._tell(Failed(partition, job, job.attempt, failure, None if is_undecided else wait_s))
        history.not_before = now + wait_s
        self._note_attempts(partition, job, history, history.not_before)
        if fault is not Fault.NOBODY and not is_undecided:
            self._tell(Retrying(partition, job, history, wait_s))
        if is_held:
            history.failure = failure
            return None
        job.attempt += 1
        return history.not_before

    def batch_failed(self, partition: Partition, job: Job, failure: Failure, now: float) -> float | None:
        """For several records. Returns until when they have asked to wait, if they have."""
        if failure.fault is not Fault.NOBODY:
            self._tell(Failed(partition, job, job.attempt, failure))
            return None
        wait_s = self._wait_s(partition.route_of(job), job.attempt, failure.wait_s)
        self._tell(Failed(partition, job, job.attempt, failure, wait_s))
        self._note_attempts(partition, job, History(fault=Fault.NOBODY), now + wait_s)
        return now + wait_s

    def came_up(self, partition: Partition, job: Job, history: History, now: float) -> None:
        """Call each time that a job with a history is about to run."""
        if history.is_inherited:
            history.is_inherited = False
            self._take_up(partition, job, history, now)
        # While all that fails is to be skipped, a record that has ended a process is given up untried.
        is_killer = history.suspect is not None and history.suspect.charges
        if is_killer and not history.is_given_up and self._sweeps(partition, job, history):
            history.failure, history.is_given_up = history.death, True

    def review(self, partition: Partition, job: Job, now: float) -> bool:
        """For a job that is held. Returns whether it goes on: given up, or to be tried again."""
        breaker, history = (route := partition.route_of(job)).breaker, job.history
        assert history is not None
        is_undecided, has_outlived = history.fault is not Fault.SERVICE, breaker.recovered_at >= history.last_failed_at
        if self._sweeps(partition, job, history) or (
            is_undecided
            and not has_outlived
            # The successes that make a failure rare may be the first after an outage. So the others run again first.
            and ((history.is_deadly and breaker.take_if_rare(history)) or self._is_allowed(route, now))
        ):
            history.is_given_up = True
            return True
        is_due = (now >= history.not_before and not breaker.is_slowed) or (is_undecided and breaker.is_rare(history))
        if has_outlived:
            history.suspect = history.suspect and history.suspect._replace(charges=0)
        elif history.is_deadly or not (is_due or breaker.take_probe(now)):
            if is_undecided and now > history.last_failed_at + 1 and not breaker.is_outage:
                self._tell(Undecided(partition, job))
            return False
        history.failure, history.not_before, history.has_permit = None, 0.0, breaker.is_slowed
        job.attempt += 1
        return True

    def _weigh(self, route: Route, job: Job, history: History, failure: Failure, thread: int, now: float) -> bool:
        """For an error that may be an outage's. Returns whether the job is held, unless it is given up."""
        breaker, is_transient = route.breaker, failure.fault is Fault.SERVICE
        history.excused += is_transient
        if thread != BORROWER:
            self._count_failure(route, history, thread, now)
            route.is_cause_known = failure.is_certain
        is_thread_suspect = not breaker.is_outage and route.streaks.is_suspect(thread, breaker.last_success_began)
        if thread == BORROWER or is_thread_suspect:
            # Something may be broken there alone. So this is never the last attempt.
            history.excused = max(history.excused, job.attempt + 1 - route.attempts)
            return False
        if not is_transient:
            if is_out := _is_out_of_attempts(route, job, history):
                history.is_given_up = breaker.take_if_rare(history) or self._is_allowed(route, now)
            return is_out
        if failure.is_certain or history.counted_at > now:
            history.counted_at = now
        elif breaker.last_success_began > history.counted_at:
            history.alone_s += min(now - history.counted_at, _MOST_FOR_A_SUCCESS_S)
            history.counted_at, history.is_given_up = now, route.may_give_up and history.alone_s >= _ALONE_S
        return job.attempt >= route.attempts

    def _is_allowed(self, route: Route, now: float) -> bool:
        return self._outside.take_allowance(route.number, now)

    def _take_up(self, partition: Partition, job: Job, history: History, now: float) -> None:
        """What earlier owners knew. A charge counts as a failed attempt too."""
        route, charges = partition.route_of(job), history.suspect.charges if history.suspect else 0
        is_asked = history.fault is Fault.NOBODY
        # The other host's clock may be wrong, and the setting may have been lowered.
        history.not_before = min(history.not_before, now + (LONGEST_WAIT_S if is_asked else route.retry_backoff_max))
        if not (history.raised or charges):
            return
        job.attempt, death = history.raised + charges, history.death if charges else None
        _note_failing(partition, job, history, death.name if death else "Retry" if is_asked else "an exception")
        if death is not None:
            history.fault = Fault.UNKNOWN
            self._tell(Charged(partition, job, job.attempt, death))
            if route.is_out_of_attempts(charges):
                history.failure, history.is_deadly = death, True
                self._count_failure(route, history, None, now)
                return
            history.not_before = max(history.not_before, now + self._wait_s(route, job.attempt))
        job.attempt += 1

    def _sweeps(self, partition: Partition, job: Job, history: History) -> bool:
        """If so, the job is counted as on its way."""
        sweep = partition.sweep
        if history.sweep is None and sweep is not None and sweep.covers(history.fault is Fault.SERVICE, history.error):
            sweep.took()
            history.sweep = sweep
            self._tell(OutageOver(partition.route_of(job).number, has_recovered=False))
        return history.sweep is not None

    def _count_failure(self, route: Route, history: History, thread: int | None, now: float) -> None:
        """There is no `thread` for a failure that ended the process."""
        breaker = route.breaker
        breaker.failed(history, now)
        if thread is not None and route.streaks.failed(thread, now, is_new_record=history.first_failed_at == now):
            self.worn.add(thread)
        if breaker.is_outage:
            self._tell(Outage(route.number, history.error, history.fault is Fault.SERVICE))

    def _note_attempts(self, partition: Partition, job: Job, history: History, next_at: float) -> None:
        next_at_ms = math.ceil(self._outside.to_wall(next_at) * 1000)
        beyond = max(history.raised - MOST_ATTEMPTS, 0)
        failed, excused = history.raised - beyond, min(max(history.excused - beyond, 0), MOST_ATTEMPTS)
        is_asked, alone_s = history.fault is Fault.NOBODY, int(min(history.alone_s, MOST_ALONE_S))
        partition.attempts.note(Attempts(job.offset, failed, next_at_ms, is_asked, excused, alone_s))

    def _wait_s(self, route: Route, failures: int, asked_s: float | None = None) -> float:
        if asked_s is not None:
            return max(asked_s, min(0.001 * (failures - 1), 0.1))  # Or one that never waits would take a whole core.
        # Jitter keeps records that failed together from coming back together.
        return backoff(failures, route.retry_backoff, route.retry_backoff_max) * self._outside.random.uniform(0.8, 1)


def _is_out_of_attempts(route: Route, job: Job, history: History) -> bool:
    return route.is_out_of_attempts(job.attempt - history.excused)


def _note_failing(partition: Partition, job: Job, history: History, error: str) -> None:
    history.error, history.failed_attempt = error, job.attempt
    partition.failing.pop(job.offset, None)
    partition.failing[job.offset] = job
