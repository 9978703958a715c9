"""Whose turn it is, and what is due when. It takes back the rest of a run that has blocked.

Branches take turns, one run each, so that a hot partition cannot take every turn.
"""

import math
from collections.abc import Collection, Iterable

from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.partition import CLOSED, Partition, Waits
from kafkasup.worker.core.queue import Queue, Turn
from kafkasup.worker.core.runs import RUN_LIMIT_S, Run
from kafkasup.worker.core.sending import Sending
from kafkasup.worker.core.throttle import Refusal, Throttle

_REVIEW_EVERY_S, _HELD_LOOKS_EVERY_S = 0.02, 0.004


class Scheduler:
    def __init__(self, throttle: Throttle, sending: Sending) -> None:
        self._throttle, self._sending = throttle, sending
        self.partitions: dict[int, Partition] = {}
        """By token."""
        self._turns: dict[Partition, dict[int, Turn]] = {}
        """By route. All of a partition's jobs wait for their time in the queue of the first."""
        self.jobs_out = 0
        """With executors or borrowers. A run that this worker has borrowed counts as one."""

    def add(self, partition: Partition, turns: Iterable[Turn]) -> None:
        self.partitions[partition.token] = partition
        self._turns[partition] = {each.branch.handler.route: each for each in turns}

    def remove(self, partition: Partition) -> None:
        del self.partitions[partition.token], self._turns[partition]
        self._throttle.forget(partition)

    def count_out(self, jobs: int) -> None:
        self.jobs_out += jobs

    def offer(self, partition: Partition, *, only_if_ready: bool = False) -> None:
        """Give a turn to each of its branches that may have something to run."""
        for turn in self._turns[partition].values():
            if turn not in turn.queue.in_line and (
                turn.branch.ready or (not only_if_ready and partition.has_work(turn.branch))
            ):
                turn.queue.offer(turn)

    def admitted(self, partition: Partition) -> None:
        self.offer(partition)
        if partition.batch_due is not None:
            self._home_of(partition).gather(partition)

    def has_turn(self, partition: Partition) -> bool:
        """Whether it waits for a thread of a pool."""
        return any(turn in turn.queue.in_line and turn.queue.is_shared for turn in self._turns[partition].values())

    def take(self, queue: Queue, thread: int, now: float) -> Run | None:
        if queue.long_runs or now >= queue.rests_until:
            self._look_after(queue, now)
        turns, throttle, sending, limits = queue.turns, self._throttle, self._sending, self._throttle.group_limits
        while turns:
            partition, branch = turns[0].partition, turns[0].branch
            backlog = partition.backlog if partition.has_rivals else 0
            handler, job = branch.handler, partition.next_job(branch, now)
            # What was let in may be theirs. Offering at other times, two that are held would offer each other for ever.
            if backlog and partition.backlog < backlog:
                self.offer(partition, only_if_ready=True)
            if (handler.route in sending.routes and sending.holds(partition, now)) or job is None:
                queue.end_turn(stays=False)
                continue
            if job.history is not None and (waits := partition.set_aside(branch, now)) is not None:
                self.wait(partition, waits, now)
                continue
            is_calm = not (
                throttle.has_limits or throttle.quarantine.is_active or handler.breaker.is_slowed or job.history
            )
            if is_limited := bool(limits.shares and limits.of(partition.id[0], handler.rules)):
                is_calm = False
            refusal = Refusal.THIS_BRANCH if now > partition.totals.trusted_until else None
            if not (is_calm or refusal):
                # If a suspect ends the process again, outputs that are on their way would be written twice.
                is_busy = self.jobs_out > 0 or sending.is_on_its_way
                refusal = throttle.refuses(partition, branch, job, now, is_busy=is_busy)
            if refusal is not None:
                queue.turn_away(len(turns) if refusal is Refusal.ALL else 1, now)
                continue
            run = partition.start(branch, thread, now, queue.width if is_calm else 1, is_single=is_limited)
            queue.end_turn(stays=partition.has_work(branch))
            if run.is_wide or (len(run.jobs) > 1 and queue.is_shared):
                queue.watch(run)
            self.jobs_out += len(run.jobs)
            return run
        return None

    def end(self, partition: Partition, run: Run, started: int, now: float, *, keeps_last: bool) -> Job | None:
        """For a run that has come back, and had started so many jobs. Returns the last of those if it is kept."""
        jobs = run.jobs
        self.jobs_out -= len(jobs)
        if len(jobs) > 1:
            self._turns[partition][run.route].queue.stop_watching(run)
        elif jobs[0].history is not None:
            self._throttle.quarantine.ended((partition.token, jobs[0].offset))
        kept = jobs[started - 1] if keeps_last and started else None
        self._settle(partition, run, jobs[: started - (kept is not None)], kept, jobs[started:], now)
        return kept

    def shorten(self, partition: Partition, run: Run, started: int, now: float) -> None:
        """The run keeps only the last job that it has started. Those before that have succeeded."""
        unstarted, done = run.jobs[started:], run.shorten(started)
        self.jobs_out -= len(done) + len(unstarted)
        self._settle(partition, run, done, next(iter(run.jobs), None), unstarted, now)

    def stop(self, partition: Partition) -> None:
        """For one that is no longer active: its runs start nothing more."""
        for turn in self._turns[partition].values():
            for run in [each for each in turn.queue.long_runs if each.origin is partition.origin]:
                self._recall(turn.queue, run, run.since)

    def forget(self, closed: Collection[Partition]) -> None:
        for queue in {self._home_of(each) for each in closed}:
            queue.forget(set(closed))

    def wait(self, partition: Partition, waits: Waits, now: float) -> None:
        (job, until), home = waits, self._home_of(partition)
        if until is None and job.history is not None and job.history.is_given_up:
            home.gave_up(now)
        elif until is None and (turn := self._turns[partition][job.route]) not in home.holding:
            home.hold(turn)
        elif until is not None and partition.state is not CLOSED:
            home.defer(partition, job, until)

    def hasten(self, partition: Partition) -> None:
        self._home_of(partition).hasten(partition)

    def tick(self, queue: Queue, now: float) -> float:
        """Make ready what has waited enough. Returns how soon to call again."""
        self._look_after(queue, now)
        for partition, job in queue.due(now):
            partition.make_ready(job)
            self.offer(partition)
        for turn in list(queue.holding):
            if turn.partition.review(turn.branch, now):
                queue.hold(turn)
                self.offer(turn.partition)
        due = min(queue.next_retry, queue.rests_until, now + _REVIEW_EVERY_S if queue.holding else math.inf)
        if not queue.is_shared:  # Its one thread cannot be woken when the broker answers.
            due = min(due, now + min((now - queue.gave_up_at) / 4, _HELD_LOOKS_EVERY_S if self._sending.held else 1))
        for partition in list(queue.gathering):
            if (batch_due := partition.batch_due) is None:
                queue.gather(partition)
            elif batch_due > now:
                due = min(due, batch_due)
            elif partition.is_waiting_for_a_batch:
                self.offer(partition)
        if queue.turns or queue.gathering or (self.jobs_out and queue.is_shared):  # A run may block.
            due = min(due, now + RUN_LIMIT_S)
        return due - now

    def _home_of(self, partition: Partition) -> Queue:
        return next(iter(self._turns[partition].values())).queue

    def _settle(
        self, partition: Partition, run: Run, done: list[Job], kept: Job | None, unstarted: list[Job], now: float
    ) -> None:
        partition.settle(run, done, kept, unstarted, now)
        if run.is_behind_effects:
            self._sending.added(partition, run.route)
        self.offer(partition)

    def _look_after(self, queue: Queue, now: float) -> None:
        if now >= queue.rests_until:
            queue.end_rest()
        while (run := queue.overdue(now)) is not None:
            if not run.is_wide:
                self._turns[self.partitions[run.origin.token]][run.route].branch.handler.blocked()
            self._recall(queue, run, now)

    def _recall(self, queue: Queue, run: Run, now: float) -> None:
        queue.stop_watching(run)
        unstarted = run.recall()
        if not run.is_wide:
            self.shorten(self.partitions[run.origin.token], run, len(run.jobs) - len(unstarted), now)
        elif unstarted:
            self.jobs_out -= len(unstarted)
            self._settle(self.partitions[run.origin.token], run, [], None, unstarted, now)
