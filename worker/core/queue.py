"""What one executor has to do: the branches that take turns, and all that waits for a time."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterator

import msgspec

from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.failure import Fault
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.core.runs import Run

_REST_S, _REST_FOR_EACH_S = 0.005, 0.00002
"""Turning a partition away takes some microseconds, and there may be thousands."""


class Turn(msgspec.Struct, frozen=True, eq=False):
    """A branch's place in line."""

    partition: Partition
    branch: Branch
    queue: "Queue"


class Queue:
    """It has work for a thread if there are `turns`, or `borrowed` runs."""

    def __init__(self, *, is_shared: bool, width: int = 1) -> None:
        self.is_shared, self.width = is_shared, width
        """See `Branch`. With a width above 1, its executor takes wide runs of up to so many jobs."""
        self.turns: deque[Turn] = deque()
        """Every branch that has a job ready, and perhaps some that turn out to have none."""
        self.in_line: set[Turn] = set()
        """Those, and the ones that rest."""
        self.rests_until = math.inf
        self.long_runs: dict[Run, None] = {}
        """Those out with more than one job, oldest first."""
        self.holding: dict[Turn, None] = {}
        """Branches with held jobs."""
        self.gathering: dict[Partition, None] = {}
        """Partitions whose next batch is filling."""
        self.borrowed: deque[Run] = deque()
        self.gave_up_at = -math.inf
        """When it last sent a record off as given up."""
        self._resting: list[Turn] = []
        self._retries: list[tuple[float, int, Partition, Job]] = []
        self._tiebreak = itertools.count()

    @property
    def next_retry(self) -> float:
        return self._retries[0][0] if self._retries else math.inf

    def offer(self, turn: Turn) -> None:
        self.in_line.add(turn)
        self.turns.append(turn)

    def end_turn(self, *, stays: bool) -> None:
        if stays:
            self.turns.rotate(-1)
        else:
            self.in_line.remove(self.turns.popleft())

    def turn_away(self, count: int, now: float) -> None:
        """The first so many rest, as for a rate limit. Nothing tells when that ends, so they ask again."""
        self.rests_until = self.rests_until + _REST_FOR_EACH_S if self._resting else now + _REST_S
        self._resting += [self.turns.popleft() for _ in range(count)]

    def end_rest(self) -> None:
        self.turns.extendleft(reversed(self._resting))
        self._resting, self.rests_until = [], math.inf

    def watch(self, run: Run) -> None:
        self.long_runs[run] = None

    def stop_watching(self, run: Run) -> None:
        self.long_runs.pop(run, None)

    def overdue(self, now: float) -> Run | None:
        run = next(iter(self.long_runs), None)
        return run if run is not None and now > run.until else None

    def defer(self, partition: Partition, job: Job, due: float) -> None:
        heapq.heappush(self._retries, (due, next(self._tiebreak), partition, job))

    def due(self, now: float) -> Iterator[tuple[Partition, Job]]:
        while self._retries and self._retries[0][0] <= now:
            yield heapq.heappop(self._retries)[2:]

    def hasten(self, partition: Partition) -> None:
        """For its jobs that have failed. One that has asked to wait goes on waiting."""
        self._retries = sorted(
            (0.0 if own is partition and job.history and job.history.fault is not Fault.NOBODY else due, n, own, job)
            for due, n, own, job in self._retries
        )

    def hold(self, turn: Turn) -> None:
        """It goes to the back if it has held jobs, or the first would get every probe."""
        self.holding.pop(turn, None)
        if turn.branch.held:
            self.holding[turn] = None

    def gather(self, partition: Partition) -> None:
        if partition.batch_due is None:
            self.gathering.pop(partition, None)
        else:
            self.gathering[partition] = None

    def gave_up(self, now: float) -> None:
        self.gave_up_at = now

    def forget(self, partitions: set[Partition]) -> None:
        self._retries = sorted(entry for entry in self._retries if entry[2] not in partitions)
        self.holding = {turn: None for turn in self.holding if turn.partition not in partitions}
        self.gathering = {each: None for each in self.gathering if each not in partitions}

    def add_borrowed(self, run: Run) -> None:
        self.borrowed.append(run)

    def remove_borrowed(self, run: Run) -> None:
        self.borrowed.remove(run)
