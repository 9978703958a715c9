"""Decides which records run next, and takes back those of a run that has blocked.

Branches take turns, one run each, so that a hot partition cannot take every turn.
"""

import contextlib
import heapq
import sys
from collections.abc import Callable

from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.events import GivenUp
from kafkasup.worker.core.history import Fault, History
from kafkasup.worker.core.jobs import RUN_LIMIT_S, Job, Run
from kafkasup.worker.core.partition import ACTIVE, CLOSED, LOOK_AHEAD, Partition
from kafkasup.worker.core.policy import Outside, Policy
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.sending import Sending
from kafkasup.worker.core.suspects import Quarantine
from kafkasup.worker.core.triage import Triage

LATE_S = 0.05
"""How much unused time a rate limit makes up for. Threads are woken only every few milliseconds."""


class Scheduler:
    def __init__(self, policy: Policy, outside: Outside, triage: Triage, sending: Sending) -> None:
        self._policy = policy
        self._outside = outside
        self._triage = triage
        self._sending = sending
        self._quarantine = Quarantine()
        self.runs_out = 0
        self.is_throttled = bool(policy.partition_gap_s or outside.take_rate)
        self.lend: Callable[[Queue, float], None]
        self.take_borrowed: Callable[[Queue, int, float], Run | None]
        """The core puts these two here."""

    def take(self, queue: Queue, thread: int, now: float) -> Run | None:
        if queue.long_runs or queue.resting:
            self.look_after(queue, now)
        if queue.accounts:
            self.lend(queue, now)
        turns = queue.turns
        while turns:
            partition, branch = turns[0]
            route, ready = branch.route, branch.ready
            may_let_in = partition.backlog.records and not self._policy.is_fed_in_rounds
            if may_let_in and partition.state is ACTIVE and (branch.ready_jobs < LOOK_AHEAD or route.breaker.is_slowed):
                partition.let_in_enough(branch, now)
            if (route.has_sent and self.is_held(partition, now)) or not ready or partition.state is not ACTIVE:
                turns.popleft()[1].has_turn = False
                continue
            job = ready[0][0]
            if job.history is not None and not self._is_to_be_called(partition, job, job.history, now):
                continue
            is_calm = not (self.is_throttled or route.breaker.is_slowed or self._quarantine.is_active or job.history)
            if refused := now > partition.owner.trust.until or (not is_calm and self._refused(partition, job, now)):
                queue.turn_away(refused, now)
                continue
            is_wide = queue.width > 1 and is_calm and route.run_length == 1 == len(ready[0]) and job.batch is None
            jobs = branch.take_wide(queue.width) if is_wide else branch.take(route.run_length)
            if ready or (may_let_in and partition.backlog.records):
                turns.rotate(-1)
            else:
                turns.popleft()[1].has_turn = False
            words = partition.ledger.words
            run = Run(partition, branch, thread, now, jobs, jobs[::-1], words, bool(partition.outbox.entries))
            if is_wide:
                run.is_wide, run.weight = True, len(jobs)
            if is_wide or (len(jobs) > 1 and queue.is_shared):
                queue.long_runs[run] = None
            partition.running += run.weight
            self.runs_out += run.weight
            return run
        return self.take_borrowed(queue, thread, now) if queue.borrowed else None

    def is_calm(self, now: float) -> bool:
        """Whether records may start with no look at each."""
        self._quarantine.prune(now)
        return not (self.is_throttled or self._quarantine.is_active)

    def end(self, run: Run, *, has_failed: bool) -> Job | None:
        """Returns the job that failed, which keeps its lane. Those before it are finished."""
        partition, jobs = run.partition, run.jobs
        partition.running -= run.weight
        self.runs_out -= run.weight
        if len(jobs) > 1:
            run.branch.queue.long_runs.pop(run, None)
        elif jobs and jobs[0].history is not None:
            self._quarantine.ended((partition.token, jobs[0].offset))
        if has_failed or run.unstarted:
            return self._cut(run, run.unstarted[::-1], keeps_last=has_failed)
        self.finish(partition, jobs, None, [], run.sent_at)
        return None

    def finish(
        self, partition: Partition, done: list[Job], kept: Job | None, unstarted: list[Job], sent_at: float | None
    ) -> None:
        """The ledger or the outbox first: a lane is free only once its record cannot finish behind the next.

        There is no `sent_at` if none of those that are done has to wait for an output.
        """
        if done and (sent_at is None or not self._sending.keeps(partition, done, sent_at)):
            partition.finish(done)
        if partition.state is not CLOSED:
            # With one thread there is nobody to share a long group with, and its jobs keep their order.
            is_whole = not (unstarted and partition.queue.is_shared)
            length = sys.maxsize if is_whole else partition.route_of(unstarted[0]).run_length
            if unstarted and partition.histories and any(job.history for job in unstarted):
                length = 1
            partition.lanes.free(done, kept, unstarted, length)
            partition.offer()

    def look_after(self, queue: Queue, now: float) -> None:
        if now >= queue.rests_until:
            queue.end_rest()
        while queue.long_runs and now > (run := next(iter(queue.long_runs))).since + RUN_LIMIT_S:
            if not run.is_wide:
                run.branch.route.run_length = run.branch.route.run_length // 2 or 1
            self.recall(run)

    def recall(self, run: Run) -> None:
        """Leave a long run only the job that it is in. Its thread may be taking the next just now."""
        del run.branch.queue.long_runs[run]
        unstarted = []
        with contextlib.suppress(IndexError):
            while True:
                unstarted.append(run.unstarted.pop(0))
        if not run.is_wide:
            self.shorten(run, unstarted[::-1])
        elif unstarted:
            run.partition.running -= len(unstarted)
            self.runs_out -= len(unstarted)
            self.finish(run.partition, [], None, unstarted[::-1], None)

    def shorten(self, run: Run, unstarted: list[Job]) -> None:
        kept = self._cut(run, unstarted, keeps_last=True)
        run.jobs = [] if kept is None else [kept]

    def wait(self, partition: Partition, job: Job, due: float | None, now: float) -> None:
        """The job keeps its lane, but no thread: until `due`, or with none while it is held or being given up."""
        history = job.history
        assert history is not None
        if due is None and history.is_given_up and history.failure is not None:
            partition.route_of(job).breaker.forget(history)
            partition.note_given_up(job)
            partition.running += 1
            partition.queue.gave_up_at = now
            self._outside.tell(GivenUp(partition, job, history, history.failure))
        elif partition.state is CLOSED:
            partition.route_of(job).breaker.forget(history)
        elif due is not None:
            partition.queue.defer(partition, job, due)
        else:
            branch = partition.branches[job.branch]
            heapq.heappush(branch.held, (history.not_before, job.offset, job))
            partition.queue.holding[branch] = partition

    def review(self, partition: Partition, branch: Branch, now: float) -> None:
        held, before = branch.held, len(branch.held)
        while held and self._triage.review(partition, held[0][2], now):
            self.make_ready(partition, heapq.heappop(held)[2])
        if not held:
            del partition.queue.holding[branch]
        elif len(held) < before:  # To the back, or the first would get every probe.
            partition.queue.holding[branch] = partition.queue.holding.pop(branch)

    def make_ready(self, partition: Partition, job: Job) -> None:
        """What needs no permit goes first, or it would wait behind all that do."""
        is_urgent = job.history is not None and (job.history.is_given_up or job.history.has_permit)
        partition.branches[job.branch].make_ready([job], is_urgent=is_urgent)
        partition.offer()

    def _cut(self, run: Run, unstarted: list[Job], *, keeps_last: bool) -> Job | None:
        started = run.jobs[: len(run.jobs) - len(unstarted)]
        kept = started.pop() if keeps_last and started else None
        self.finish(run.partition, started, kept, unstarted, run.sent_at)
        return kept

    def is_held(self, partition: Partition, now: float) -> bool:
        if partition.outbox.entries and partition.backlog.records and partition.lanes.is_empty:
            self._sending.hold(partition)  # Its ledger has no room for more.
            return True
        return self._sending.holds(partition, now)

    def _is_to_be_called(self, partition: Partition, job: Job, history: History, now: float) -> bool:
        """For the first ready job. If not, it has been taken and put where it belongs."""
        self._triage.came_up(partition, job, history, now)
        is_hastened = partition.sweep is not None and history.fault is not Fault.NOBODY
        if history.failure is None and (now >= history.not_before or is_hastened):
            return True
        partition.branches[job.branch].take(1)
        self.wait(partition, job, history.not_before if history.failure is None else None, now)
        return False

    def _refused(self, partition: Partition, job: Job, now: float) -> int:
        """How many branches to turn away: none, this one, or all.

        Limits apply as a job is taken, so that one which has waited for its key or a thread starts no burst.
        """
        branch = partition.branches[job.branch]
        history, who, breaker = job.history, (partition.token, job.offset), branch.route.breaker
        suspect = history.suspect if history else None
        needs_permit = breaker.is_slowed and partition.sweep is None and not (history and history.has_permit)
        if now < partition.next_start or (needs_permit and now < breaker.next_permit):
            return 1
        # If a suspect ends the process again, outputs that are on their way would be written twice.
        is_busy = self.runs_out > 0 or bool(self._sending.partitions and not self._policy.is_transactional)
        if not self._quarantine.may_start(who, suspect, others_busy=is_busy, now=now):
            return 1
        if self._outside.take_rate is not None and not self._outside.take_rate(job.records, now):
            self._quarantine.ended(who)
            return len(branch.queue.turns)
        if needs_permit:
            breaker.take_permit(now)
        if history is not None:
            history.has_permit = False
        partition.next_start = max(partition.next_start, now - LATE_S) + job.records * self._policy.partition_gap_s
        return 0
