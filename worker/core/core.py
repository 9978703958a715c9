"""The life of every record, from its fetch to its commit. All other files of the worker go through these calls.

    fetched -> waiting -> running -> returned -> finished -> committed
                  ^          |       (its outputs or its dead letter are on their way)
                  `- retry --'

The source calls `admit`. An executor calls `take` and `settle`. The sink calls `collect` and `delivered` for outputs,
`acknowledged` for a dead letter, and `checkpoint` and `confirm` for a commit.

Nothing here waits, or knows of threads, the clock, files or Kafka. The time comes in as an argument, and the caller
holds one lock. Each call is one whole step, so they may come in any order, and a seed can replay them.

Records go out and come back in runs, so the lock and the bookkeeping are paid once for many. A run is as long as the
handler gets through in 2 ms: hundreds of quick records, or one slow one. There is no second way.
"""

import math
from collections.abc import Collection, Mapping, Sequence, Set

from kafkasup.shared.api.outputs import Output
from kafkasup.worker.core.borrowing import Borrowing
from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.events import GivenUp, Outlived
from kafkasup.worker.core.handler_state import BORROWER, HandlerState
from kafkasup.worker.core.history import History
from kafkasup.worker.core.jobs import Effects, Job
from kafkasup.worker.core.lending import Account, Lending
from kafkasup.worker.core.metadata import Commit
from kafkasup.worker.core.partition import ACTIVE, CLOSED, Checkpoint, Partition, Start, State
from kafkasup.worker.core.policy import HandlerRules, Outside, Policy
from kafkasup.worker.core.queue import Queue, Turn
from kafkasup.worker.core.runs import Result, Run
from kafkasup.worker.core.scheduler import Scheduler
from kafkasup.worker.core.sending import Collected, Sending
from kafkasup.worker.core.snapshot import PartitionSnapshot
from kafkasup.worker.core.throttle import Throttle
from kafkasup.worker.core.totals import ConsumerTotals

_STALE_AFTER_S = 0.25


class Core:
    """One for the process."""

    def __init__(self, policy: Policy, rules: Sequence[HandlerRules], outside: Outside) -> None:
        """`rules` is by route."""
        self._policy, self._outside = policy, outside
        self.handlers = [HandlerState(route, each, policy, outside) for route, each in enumerate(rules)]
        self._sending, throttle = Sending(policy, outside), Throttle(policy, outside)
        self._scheduler = Scheduler(throttle, self._sending)
        self._partitions, self._group_limits = self._scheduler.partitions, throttle.group_limits
        self._detached: set[int] = set()
        self.lending = Lending(self._scheduler, throttle, self._sending, outside)
        self.borrowing = Borrowing(self.handlers, self._scheduler, throttle, outside)

    # The source.

    def open(self, start: Start, queues: Mapping[int, Queue], totals: ConsumerTotals, *, is_paused: bool) -> Partition:
        """`queues` is by route."""
        branches = {route: Branch(self.handlers[route], is_shared=queues[route].is_shared) for route in start.routes}
        partition = Partition(start, branches, totals, self._policy, self._outside)
        self._scheduler.add(partition, [Turn(partition, each, queues[route]) for route, each in branches.items()])
        partition.pause(is_paused)
        return partition

    def admit(self, partition: Partition, jobs: list[Job], position: int, now: float, *, is_full: bool) -> None:
        """See `Partition.admit`. If it `is_full`, no more will come until some have finished."""
        partition.admit(jobs, position, now)
        partition.set_full(is_full)
        self._scheduler.admitted(partition)

    def note_end(self, partition: Partition, end: int, time: int) -> None:
        partition.note_end(end, time)

    def admit_timers(self, partition: Partition, timers: list[Job]) -> None:
        """It may have gone since they were found."""
        if partition.state is ACTIVE:
            partition.admit_timers(timers)
            self._scheduler.offer(partition)

    def forget_timers(self, partition: Partition) -> None:
        partition.forget_timers()

    def set_epoch(self, partition: Partition, epoch: int) -> None:
        partition.set_epoch(epoch)
        self._follow(partition)

    def forget_inherited(self, partition: Partition) -> None:
        partition.forget_inherited()

    def let_in(self, partition: Partition, most: int, now: float) -> int:
        """For commits in rounds: up to `most` records, or one batch. Returns how many."""
        count = partition.let_in(most, now)
        self._scheduler.offer(partition)
        return count

    def pause(self, partition: Partition, is_paused: bool) -> None:
        partition.pause(is_paused)
        self._follow(partition)

    def close(self, partitions: Collection[Partition], *, abandons: bool = False) -> None:
        """Start nothing more of them. If it `abandons` them, write no more of their outputs either."""
        self._scheduler.forget([each for each in partitions if each.state is not CLOSED])
        for partition in partitions:
            partition.abandon() if abandons else partition.close()
            self._follow(partition)
            self._follow_outbox(partition)

    def release(self, partition: Partition) -> None:
        """For one of which nothing runs, and that goes to its next owner."""
        self.close([partition], abandons=True)
        self._scheduler.remove(partition)
        partition.totals.note_change(partition.token, has_changed=False)

    def detach(self, partitions: Collection[Partition], calls: Mapping[int, Set[int]]) -> bool:
        """For closed ones whose next owner is to wait for their calls. Those are offsets, by token.

        It refuses unless all else of them is committed. From then on the end of each call is only told.
        """
        for each in partitions:
            own, (commit, _) = calls.get(each.token, set()), each.checkpoint(math.inf)
            is_settled = each.running == len(own) and not each.unsent.records and commit == each.committed
            if not is_settled or any(map(commit.progress.is_finished, own)):
                return False
        self._detached.update(calls)
        return True

    # Executors.

    def is_waited_for(self, token: int) -> bool:
        """Whether a hand-over or a pause waits for the calls of that assignment."""
        if (partition := self._partitions.get(token)) is None:
            return token in self.borrowing.recalled
        return partition.is_ending or partition.state is State.PAUSED

    def take(self, queue: Queue, thread: int, now: float) -> Run | None:
        """The next run for one thread of a queue's executor, if there is any."""
        if queue in self.lending.willing:
            self.lending.fill(queue, now)
        run = self._scheduler.take(queue, thread, now)
        return self.borrowing.take(queue, thread, now) if run is None and queue.borrowed else run

    def settle(self, run: Run, result: Result, now: float, started: int | None = None) -> None:
        """The only way for a run to end. A loan says how many jobs it `started`."""
        if run.loan:
            self.borrowing.hand_back(run, result, now)
            return
        if run.origin.token in self._detached:
            for each in run.jobs:
                self._outside.tell(Outlived(run.origin, each, result.outcome if each is run.jobs[-1] else None))
            return
        handler, outcome = self.handlers[run.route], result.outcome
        handler.ran(result.calls, result.handled, result.took_s)
        if not run.jobs:  # All were taken back, so its partition may be gone.
            return
        partition = self._partitions[run.origin.token]
        # A dropped record says nothing of the handler's health. Nor do those that came before a long call, by now.
        if (successes := result.calls - result.dropped) and now > run.since + _STALE_AFTER_S:
            successes = outcome is None
        if successes:
            partition.succeeded(successes)
            if run.thread != BORROWER:  # That says nothing of this process, which has all the retries.
                handler.succeeded(successes, run.jobs[0].history, run.thread, run.since, now)
        started = run.started if started is None else started
        job = self._scheduler.end(partition, run, started, now, keeps_last=outcome is not None)
        if job is not None and outcome is not None:
            if (waits := partition.fail(job, outcome, run.thread, now)) is not None:
                self._scheduler.wait(partition, waits, now)
            self._follow(partition)

    def write_off(self, account: Account, number: int, suspects: Mapping[int, History], now: float) -> None:
        """For a loan whose borrower has died. `suspects` is by offset."""
        if (partition := self.lending.write_off(account, number, suspects, now)) is not None:
            self._follow(partition)

    def tick(self, queue: Queue, now: float) -> float:
        return self._scheduler.tick(queue, now)

    def take_worn(self) -> set[int]:
        """The threads on which a handler keeps failing."""
        return {thread for each in self.handlers for thread in each.streaks.take_worn()}

    def thread_changed(self, thread: int, *, is_renewed: bool) -> None:
        """If not, it has ended."""
        for each in self.handlers:
            (each.streaks.renewed if is_renewed else each.streaks.ended)(thread)

    # The sink.

    def collect(self, now: float) -> tuple[Collected, bool]:
        return self._sending.collect(now)

    def delivered(self, collected: Collected) -> None:
        """The broker has all their outputs."""
        for partition, written in collected.items():
            partition.delivered(written)
            self._follow_outbox(partition)

    def refuse(self, partition: Partition, refused: Set[Output]) -> None:
        partition.refuse(refused)
        self._follow(partition)
        self._follow_outbox(partition)

    def rewind(self, partition: Partition) -> None:
        if partition.token in self._partitions:
            partition.rewind()
            self._follow(partition)
            self._follow_outbox(partition)

    def acknowledged(self, given_up: GivenUp, now: float, effects: Effects | None = None) -> None:
        """See `Partition.acknowledged`."""
        partition = self._partitions[given_up.origin.token]
        partition.acknowledged(given_up.job, effects or [], now)
        self._sending.added(partition, given_up.job.route)
        self._scheduler.offer(partition)

    def letter_failed(self, given_up: GivenUp, now: float) -> float:
        """Returns how soon it is given up again."""
        partition = self._partitions[given_up.origin.token]
        self._scheduler.wait(partition, waits := partition.letter_failed(given_up.job, given_up.history, now), now)
        return (waits.until or now) - now

    def changed(self, totals: ConsumerTotals) -> list[Partition]:
        """Those of a consumer's partitions that may have something to commit."""
        return [self._partitions[token] for token in totals.changed]

    def checkpoint(self, partition: Partition, room_bytes: float = math.inf) -> Checkpoint:
        return partition.checkpoint(room_bytes)

    def confirm(self, partition: Partition, commit: Commit | None) -> None:
        """See `Partition.confirm`. The answer to a commit may come after its partition has gone."""
        if partition.token in self._partitions:
            partition.confirm(commit)
            self._follow(partition)

    # Operators.

    @property
    def partitions(self) -> list[Partition]:
        return list(self._partitions.values())

    @property
    def waiting_outputs(self) -> int:
        return self._sending.outputs

    @property
    def failing_s(self) -> float:
        return max((each.failing_s for each in self.handlers), default=0.0)

    @property
    def has_own_runs(self) -> bool:
        return self._scheduler.jobs_out > len(self.borrowing.taken)

    def limit(self, rates: Mapping[str, float], now: float) -> dict[str, float | None]:
        """See `GroupLimits.follow`. Call again and again."""
        return self._group_limits.follow(rates, now)

    def skip_failing(self, partition: Partition, errors: list[str] | None, now: float) -> bool:
        """See `Partition.skip_failing`. Call again and again, until it returns False."""
        if errors is not None and not partition.is_skipping:
            self._scheduler.hasten(partition)
        return partition.skip_failing(errors, now)

    def snapshot(self, partition: Partition, running: list[int], *, goes_on_sampling: bool) -> PartitionSnapshot:
        running = running + [job.offset for run in self.lending.runs_of(partition) for job in run.jobs[:1]]
        has_turn = partition.token in self._partitions and self._scheduler.has_turn(partition)
        return partition.snapshot(running, has_turn=has_turn, goes_on_sampling=goes_on_sampling)

    def _follow(self, partition: Partition) -> None:
        """After a step that may have changed its state."""
        if partition.state is ACTIVE:
            self._scheduler.offer(partition)
        elif partition.running:
            self._scheduler.stop(partition)
            self.lending.recall(partition)

    def _follow_outbox(self, partition: Partition) -> None:
        for each in self._sending.removed(partition):
            if each.state is ACTIVE:
                self._scheduler.offer(each)
