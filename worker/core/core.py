"""The life of every record, from its fetch to its commit. All other files of the worker go through these calls.

    fetched -> waiting -> running -> returned -> finished -> committed
                  ^          |       (its outputs or its dead letter are on their way)
                  `- retry --'

The source calls `admit`. An executor calls `take`, and then `returned` or `failed`. The sink calls `collect` and
`delivered` for outputs, `acknowledged` for a dead letter, and `checkpoint` and `committed`.

Nothing here waits, or knows of threads, the clock, files or Kafka. The time comes in as an argument, and the caller
holds one lock. So a test can put events in any order, and a simulation can replay them from a seed.

Records go out and come back in runs, so the lock and the bookkeeping are paid once for many. A run is as long as the
handler gets through in a millisecond: hundreds of quick records, or one slow one. There is no second way.
"""

import enum
import math
from collections.abc import Collection, Iterable, Set
from itertools import islice
from typing import NamedTuple

from kafkasup.shared.api.outputs import Output
from kafkasup.shared.backoff import backoff
from kafkasup.worker.core.backlog import Backlog, Chunk
from kafkasup.worker.core.batches import halves_of
from kafkasup.worker.core.borrowing import Borrowing
from kafkasup.worker.core.events import GivenUp
from kafkasup.worker.core.history import Failure, Fault
from kafkasup.worker.core.jobs import RUN_LIMIT_S, RUN_S, Job, Run
from kafkasup.worker.core.lanes import Lanes
from kafkasup.worker.core.ledger import read_progress
from kafkasup.worker.core.lending import Lending
from kafkasup.worker.core.metadata import Commit
from kafkasup.worker.core.partition import LOOK_AHEAD, Owner, Partition, State
from kafkasup.worker.core.policy import Outside, Policy, Route
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.scheduler import Scheduler
from kafkasup.worker.core.sending import Sending
from kafkasup.worker.core.sweep import Sweep
from kafkasup.worker.core.triage import Triage

_REVIEW_EVERY_S = 0.02
_STALE_AFTER_S = 0.25
_HELD_LOOKS_EVERY_S, _POSTPONED_S = 0.004, 2
_KEY_SAMPLE, _KEY_BYTES = 64, 64


class Cap(enum.Enum):
    COMMIT = enum.auto()
    """A commit could not list more unfinished records."""
    BUFFER = enum.auto()


class Glance(NamedTuple):
    """What operators are shown of a partition."""

    lowest: int | None
    """The lowest unfinished offset that has had its turn, or is waiting for a thread."""
    lowest_job: Job | None
    """That record, if it has failed."""
    last_failed: Job | None
    keys: list[bytes | None]
    """A sample of those that have come since the last glance."""
    cap: Cap | None
    """What keeps it from starting new records while so many wait for their next attempt."""


class Core:
    """One for the process. Callers may read a Partition's counts and state, and change nothing."""

    def __init__(self, policy: Policy, routes: list[Route], outside: Outside) -> None:
        self.routes = routes
        self.partitions: dict[Partition, None] = {}
        self._outside = outside
        self._is_fed_in_rounds, self._is_transactional = policy.is_fed_in_rounds, policy.is_transactional
        self._triage = Triage(policy, outside)
        self._sending = sending = Sending(policy, outside)
        self._scheduler = Scheduler(policy, outside, self._triage, sending)
        self.collect, self.collect_covered, self.delivered = sending.collect, sending.collect_covered, sending.delivered
        self.lending = Lending(policy, outside, self._scheduler)
        self.borrowing = Borrowing(outside, self._scheduler, self._triage)
        self._scheduler.lend, self._scheduler.take_borrowed = self.lending.fill, self.borrowing.take
        self.take = self._scheduler.take
        """The next run for one thread of a queue's executor, if there is any."""
        for route in routes:
            if route.batch_size is not None or self._scheduler.is_throttled:
                route.longest_run = 1

    # The source.

    def open(self, partition: Partition, *, is_paused: bool = False) -> None:
        self.partitions[partition] = partition.owner.live[partition] = None
        partition.owner.confirming += 1
        partition.outbox.is_transactional = self._is_transactional
        self.pause(partition, is_paused)

    def admit(self, partition: Partition, chunk: Chunk | None, position: int, now: float) -> None:
        """The chunk has every unfinished record that exists between the last position and this one."""
        if partition.state is State.CLOSED:
            return
        partition.position, partition.owner.live[partition] = max(partition.position, position), None
        if chunk is None:
            return
        count, size, sample = len(chunk.messages), sum(chunk.sizes), partition.key_sample
        if sample is not None and len(sample) < _KEY_SAMPLE:
            drawn = self._outside.random.choices(chunk.keys, k=min(count, _KEY_SAMPLE // 2))
            sample += [key and key[:_KEY_BYTES] for key in drawn]
        partition.backlog.add(chunk)
        partition.admitted += count
        for totals in (partition, partition.owner):
            totals.records += count
            totals.bytes += size
        if partition.batch_wait is not None:
            partition.batch_due = min(partition.batch_due, now + partition.batch_wait)
        if not self._is_fed_in_rounds:
            partition.offer()
            if partition.batch_wait is not None:
                partition.queue.gathering[partition] = None

    def set_full(self, partition: Partition, is_full: bool) -> None:
        partition.is_full = is_full
        if is_full:
            partition.offer()

    def set_epoch(self, partition: Partition, epoch: int) -> None:
        partition.epoch = epoch
        self._reconsider(partition)

    def forget_inherited(self, partition: Partition) -> None:
        """What earlier owners finished ahead of the commit point is no longer in the log."""
        partition.ledger.inherited = None

    def trust(self, owner: Owner, until: float) -> None:
        owner.trust.until = until

    def pause(self, partition: Partition, is_paused: bool) -> None:
        """Unlike `close`, this keeps what is queued."""
        if not partition.is_ending:
            self._set_state(partition, State.PAUSED if is_paused else _state_at_work(partition))

    def sweep(self, partition: Partition, errors: list[str], now: float) -> bool:
        """Dead-letter all that fails. Call again and again, until it returns False because records succeed again."""
        if partition.sweep is None:
            partition.sweep = Sweep(errors, began=now, quiet_since=now)
            partition.queue.hasten(partition)
        if partition.state is State.PAUSED:
            partition.sweep.quiet_since = now
        worked_at = max(branch.route.breaker.last_success_began for branch in partition.branches)
        return not partition.sweep.is_over(worked_at, now)

    def end_sweep(self, partition: Partition) -> None:
        partition.sweep = None

    def close(self, partitions: Iterable[Partition]) -> None:
        """Start nothing more. What is queued stays unfinished, and no longer counts against its owner's budget."""
        closing = [each for each in partitions if each.state is not State.CLOSED]
        for partition in closing:
            partition.pass_gaps()
            self._set_state(partition, State.CLOSED)
            partition.owner.records -= partition.records
            partition.owner.bytes -= partition.bytes
            partition.owner.returned -= partition.outbox.records
            partition.owner = Owner(live=partition.owner.live, trust=partition.owner.trust)
            for job in partition.failing.values():
                if job.history is not None:
                    partition.route_of(job).breaker.forget(job.history)
            partition.backlog, partition.lanes = Backlog(), Lanes(partition.branches)
            for branch in partition.branches:
                branch.clear()
        for queue in {each.queue for each in closing}:
            queue.forget(set(closing))

    def abandon(self, partitions: Collection[Partition]) -> None:
        """Close them, and write no more of their outputs. The records that sent those stay unfinished.

        It is one step, because a record that started once the outbox was empty would be journalled past them.
        """
        self.close(partitions)
        for partition in partitions:
            self._sending.drop(partition)

    def release(self, partition: Partition) -> None:
        """For a closed one that has gone to its next owner."""
        del self.partitions[partition]
        partition.owner.live.pop(partition, None)

    # Executors.

    def returned(self, run: Run, now: float) -> None:
        """Every job that the run started has succeeded."""
        self._end(run, now, has_failed=False)

    def failed(self, run: Run, failure: Failure, now: float) -> None:
        """The last job that the run started has failed."""
        partition, job = run.partition, self._end(run, now, has_failed=True)
        assert job is not None
        if job.records == 1:
            self._scheduler.wait(partition, job, self._triage.failed(partition, job, failure, run.thread, now), now)
            return
        # No record is charged with that, and it says nothing yet about an outage.
        due = self._triage.batch_failed(partition, job, failure, now)
        if partition.state is State.CLOSED:
            return
        if due is None or (route := partition.route_of(job)).is_out_of_attempts(job.attempt - route.free_retries):
            job, right = halves_of(job)
            partition.lanes.put_next(right)
        else:
            job.attempt += 1
        if due is None:
            self._scheduler.make_ready(partition, job)
        else:
            partition.queue.defer(partition, job, due)

    def interrupted(self, run: Run, now: float, *, is_fenced: bool = False) -> None:
        """The last job stays unfinished, at no cost of an attempt. Its partition is closed, or else fenced."""
        self._end(run, now, has_failed=True)
        if is_fenced and not run.partition.is_ending:
            self._set_state(run.partition, State.FENCED)

    def postponed(self, run: Run, now: float) -> None:
        """The last job is to run again, at no cost of an attempt."""
        job = self._end(run, now, has_failed=True)
        if job is not None and run.partition.state is not State.CLOSED:
            run.partition.queue.defer(run.partition, job, now + _POSTPONED_S)

    def tick(self, queue: Queue, now: float) -> float:
        """Make ready what has waited enough. Returns how soon to call again."""
        scheduler = self._scheduler
        scheduler.look_after(queue, now)
        for partition, job in queue.due(now):
            scheduler.make_ready(partition, job)
        for branch, partition in list(queue.holding.items()):
            if partition.state is State.ACTIVE:
                scheduler.review(partition, branch, now)
        due = min(queue.next_retry, queue.rests_until, now + _REVIEW_EVERY_S if queue.holding else math.inf)
        if not queue.is_shared:  # Its one thread cannot be woken when the broker answers.
            due = min(due, now + min((now - queue.gave_up_at) / 4, _HELD_LOOKS_EVERY_S if self._sending.held else 1))
        for partition in list(queue.gathering):
            if partition.batch_due > now:
                due = min(due, partition.batch_due)
            elif partition.state is State.ACTIVE and partition.lanes.is_empty:
                partition.offer()
            if not partition.backlog.records:
                del queue.gathering[partition]
        if queue.turns or queue.gathering or (scheduler.runs_out and queue.is_shared):  # A run may block.
            due = min(due, now + RUN_LIMIT_S)
        return due - now

    @property
    def has_own_runs(self) -> bool:
        return self._scheduler.runs_out > sum(self.borrowing.runs.values())

    def take_worn(self) -> set[int]:
        """The threads on which a handler keeps failing."""
        worn, self._triage.worn = self._triage.worn, set()
        return worn

    def thread_changed(self, thread: int, *, is_renewed: bool) -> None:
        """If not, it has ended."""
        for route in self.routes:
            (route.streaks.renewed if is_renewed else route.streaks.ended)(thread)

    # The sink.

    def rewind(self, partition: Partition, refused: Set[Output]) -> None:
        """The broker will never take these. What returned before them can still be delivered."""
        self._sending.drop_refused(partition, refused)
        if not partition.is_ending:
            self._set_state(partition, State.REFUSED)

    def acknowledged(self, given_up: GivenUp, now: float, letter: Output | None = None) -> None:
        """The broker has its dead letter, or none is wanted, or it is the `letter` to go with a transaction."""
        given_up.partition.running -= 1
        if given_up.history.sweep is not None:
            given_up.history.sweep.wrote(now)
        given_up.job.outputs = None if letter is None else [letter]
        self._scheduler.finish(given_up.partition, [given_up.job], None, [], now)

    def refused(self, given_up: GivenUp, now: float) -> float:
        """Returns how soon it is given up again."""
        given_up.partition.running -= 1
        given_up.history.failed_writes += 1
        wait_s = backoff(given_up.history.failed_writes, 0.25, 10)
        self._scheduler.wait(given_up.partition, given_up.job, now + wait_s, now)
        return wait_s

    def let_in(self, partition: Partition, most: int, now: float) -> int:
        """For commits in rounds: up to `most` records, or one batch. Returns how many."""
        count = partition.let_in(most, now)
        partition.offer()
        return count

    def checkpoint(self, partition: Partition, room_bytes: float = math.inf) -> Commit:
        """What may be committed now. If outputs go with the commit, with about that many of them at most."""
        partition.offer()  # This counts the ledger's room afresh, and may find more.
        return partition.checkpoint(room_bytes)

    def committed(self, partition: Partition, commit: Commit | None) -> None:
        """What the broker has. None takes that back: it takes a new commit to show that the partition is ours."""
        partition.committed = commit
        self._reconsider(partition)

    # Operators.

    @property
    def waiting_outputs(self) -> int:
        return self._sending.outputs

    @property
    def failing_s(self) -> float:
        """For how long a handler has had no success, in a way that a new process may mend."""
        return max((route.breaker.failing_s for route in self.routes if not route.is_cause_known), default=0.0)

    def glance(self, partition: Partition, running: list[int], *, goes_on_sampling: bool) -> Glance:
        """`running` are offsets that executors were in a moment ago. The ledger does not list a batch."""
        keys, partition.key_sample = partition.key_sample or [], [] if goes_on_sampling else None
        offsets = [*partition.failing, *(entry.jobs[0].offset for entry in islice(partition.outbox.entries, 1))]
        running = running + [job.offset for run in self.lending.runs_of(partition) for job in run.jobs[:1]]
        if partition.is_working:
            progress = read_progress(partition.ledger.words.tolist())
            offsets += [*progress.holes[:1], *(each for each in running if not progress.is_finished(each))]
        elif partition.backlog.records and any(each.has_turn and each.queue.is_shared for each in partition.branches):
            offsets += [partition.backlog.first.offset()] if partition.state is State.ACTIVE else []
        jobs = reversed(partition.failing.values())
        failed = (job for job in jobs if job.history is not None and job.history.fault is not Fault.NOBODY)
        lowest, last_failed = min(offsets, default=None), next(failed, None)
        lowest_job = None if lowest is None else partition.failing.get(lowest)
        return Glance(lowest, lowest_job, last_failed, keys, _cap_of(partition))

    def _end(self, run: Run, now: float, *, has_failed: bool) -> Job | None:
        route, calls = run.branch.route, run.calls
        route.handled += run.handled
        route.took_s += run.took_s
        if run.took_s < RUN_S or route.run_length > 1:
            route.timed(calls, run.took_s)
        # A dropped record says nothing of the handler's health. Nor do those that came before a long call, by now.
        if (successes := calls - run.dropped) and now > run.since + _STALE_AFTER_S:
            successes = not has_failed
        if successes:
            self._triage.succeeded(run, successes, now)
        return self._scheduler.end(run, has_failed=has_failed)

    def _reconsider(self, partition: Partition) -> None:
        if partition in self.partitions:
            partition.owner.live[partition] = None
        if partition.state is State.ACTIVE or partition.state is State.CONFIRMING:
            self._set_state(partition, _state_at_work(partition))

    def _set_state(self, partition: Partition, state: State) -> None:
        if state is partition.state:
            return
        partition.owner.confirming += (state is State.CONFIRMING) - (partition.state is State.CONFIRMING)
        partition.owner.halted += state is State.FENCED or state is State.REFUSED
        for run in [run for each in partition.branches for run in each.queue.long_runs if run.branch is each]:
            self._scheduler.recall(run)
        self.lending.recall(partition)
        partition.state = state
        if state is State.ACTIVE:
            partition.offer()


def _cap_of(partition: Partition) -> Cap | None:
    is_held_up = len(partition.failing) > (LOOK_AHEAD if partition.is_busy else 0)
    if not is_held_up or partition.is_one_lane or partition.state is not State.ACTIVE:
        return None
    if partition.backlog.records:
        return None if partition.ledger.has_room(partition.backlog.first.offset()) else Cap.COMMIT
    return Cap.BUFFER if partition.is_full else None


def _state_at_work(partition: Partition) -> State:
    return State.ACTIVE if partition.is_confirmed else State.CONFIRMING
