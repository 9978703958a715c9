"""What one executor has to do: the branches that take turns, and all that waits for a time or a verdict."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.jobs import Job, Run

if TYPE_CHECKING:
    from kafkasup.worker.core.lending import Account
    from kafkasup.worker.core.partition import Partition

_REST_S, _REST_FOR_EACH_S = 0.005, 0.00002
"""Turning a partition away takes some microseconds, and there may be thousands."""


class Queue:
    """It has work for a thread if there are `turns`, or `borrowed` runs."""

    def __init__(self, *, is_shared: bool) -> None:
        self.is_shared = is_shared
        """By several threads or tasks. With only one, records keep their offset order for as long as none fails."""
        self.width = 1
        """If more than 1, its executor takes wide runs of up to so many jobs."""
        self.turns: deque[tuple[Partition, Branch]] = deque()
        """Every branch that has a job ready, and perhaps some that turn out to have none."""
        self.resting: list[tuple[Partition, Branch]] = []
        """Those that were turned away, as by a rate limit. Nothing tells when that ends, so they ask again."""
        self.rests_until = math.inf
        self.long_runs: dict[Run, None] = {}
        """Those out with more than one job, oldest first."""
        self.holding: dict[Branch, Partition] = {}
        """Branches with held jobs."""
        self.gathering: dict[Partition, None] = {}
        """Partitions whose next batch is filling."""
        self.accounts: deque[Account] = deque()
        """Of other workers that would take a run."""
        self.borrowed: deque[Run] = deque()
        self.gave_up_at = -math.inf
        """When it last sent a record off as given up."""
        self._retries: list[tuple[float, int, Partition, Job]] = []
        self._tiebreak = itertools.count()

    @property
    def next_retry(self) -> float:
        return self._retries[0][0] if self._retries else math.inf

    def offer(self, partition: "Partition", branch: Branch) -> None:
        if not branch.has_turn:
            branch.has_turn = True
            self.turns.append((partition, branch))

    def turn_away(self, count: int, now: float) -> None:
        """The first so many."""
        self.rests_until = self.rests_until + _REST_FOR_EACH_S if self.resting else now + _REST_S
        self.resting += [self.turns.popleft() for _ in range(count)]

    def end_rest(self) -> None:
        self.turns.extendleft(reversed(self.resting))
        self.resting, self.rests_until = [], math.inf

    def defer(self, partition: "Partition", job: Job, due: float) -> None:
        heapq.heappush(self._retries, (due, next(self._tiebreak), partition, job))

    def due(self, now: float) -> "Iterator[tuple[Partition, Job]]":
        while self._retries and self._retries[0][0] <= now:
            yield heapq.heappop(self._retries)[2:]

    def hasten(self, partition: "Partition") -> None:
        self._retries = sorted((0.0 if own is partition else due, n, own, job) for due, n, own, job in self._retries)

    def forget(self, partitions: "set[Partition]") -> None:
        self._retries = sorted(entry for entry in self._retries if entry[2] not in partitions)
        for partition in partitions:
            self.gathering.pop(partition, None)
            for branch in partition.branches:
                self.holding.pop(branch, None)
