"""Lets one partition's fetched records in: each gets a cell in the ledger, a handler and a place in its lane."""

import math
from collections import deque
from collections.abc import Callable
from itertools import islice, takewhile
from typing import Any

from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.history import History
from kafkasup.worker.core.jobs import ONE_LANE, Job, batches_of, bytes_of, messages_of
from kafkasup.worker.core.lanes import Lanes
from kafkasup.worker.core.ledger import Ledger

LOOK_AHEAD = 128
"""How many slow records are kept ready, so that a cold key is found behind hot ones. Quick ones soon get there."""
_BRISK_RUN = 8

Choose = Callable[[Any], int]
"""Gives the route of a message."""


class Sorter:
    def __init__(
        self, branches: dict[int, Branch], choose: Choose | None, ledger: Ledger, histories: dict[int, History]
    ) -> None:
        """There is no `choose` if the first branch gets all records."""
        rules = [each.handler.rules for each in branches.values()]
        self.backlog: deque[Job] = deque()
        """Records that have been fetched, and wait for their turn to be let in."""
        self.lanes = Lanes(branches)
        self.batch_wait = min((each.batch_wait for each in rules if each.batch_size is not None), default=None)
        """None unless a handler takes batches. If one does, each record of the others is a batch of one."""
        self.is_one_lane = self.batch_wait is not None or any(each.order == "partition" for each in rules)
        """If one handler needs the partition's order, all keep it."""
        self.batch_due = math.inf
        self.is_full = False
        """No more will come until some have finished."""
        self._branches, self._choose, self._ledger, self._histories = branches, choose, ledger, histories
        self._only_route = next(iter(branches))
        self._unordered = {route for route, each in branches.items() if each.handler.rules.order == "none"}

    def add(self, jobs: list[Job], now: float) -> None:
        self.backlog.extend(jobs)
        if self.batch_wait is not None:
            self.batch_due = min(self.batch_due, now + self.batch_wait)

    def set_full(self, is_full: bool) -> None:
        self.is_full = is_full

    def clear(self) -> None:
        self.backlog.clear()
        self.lanes = Lanes(self._branches)
        for branch in self._branches.values():
            branch.clear()

    def is_brisk(self) -> bool:
        """Whether a short backlog keeps its handlers busy: they are quick, and need no other partition's lanes."""
        handlers = [each.handler for each in self._branches.values() if not each.handler.rules.is_for_timers]
        lengths = [1 if each.is_worth_lending else each.run_length for each in handlers]
        return not self.is_one_lane and min(lengths) >= _BRISK_RUN

    def next_in_lane(self, job: Job) -> int | None:
        """The offset of the record that waits behind it, if that is known."""
        if (following := self.lanes.next_behind(job.lane)) is not None:
            return following.offset
        return self.backlog[0].offset if self.is_one_lane and self.backlog else None

    def let_in_enough(self, branch: Branch, now: float, *, has_failures: bool) -> None:
        """For the branch's next run."""
        handler, is_shared = branch.handler, branch.is_shared
        length = handler.run_length
        if self.is_one_lane:
            if self.lanes.is_empty:
                self.let_in(length, now)
            return
        # Retries must not take the place of fresh records, least of all in an outage: those may be what can succeed.
        ahead = LOOK_AHEAD if has_failures else LOOK_AHEAD // length if is_shared else 1
        enough = math.inf if handler.breaker.is_slowed else ahead or 1
        # One thread gains nothing by looking past another handler's records.
        rivals = [] if is_shared else [each for each in self._branches.values() if each is not branch]
        while branch.ready_jobs < enough and self.backlog:
            if (branch.ready and self._ledger.is_crowded) or (rivals and sum(b.ready_jobs for b in rivals) >= enough):
                break
            if not self.let_in(max(length, ahead), now):
                break

    def let_in_for_a_loan(self, branch: Branch, length: int, unfinished: int, now: float) -> None:
        """`unfinished` counts those that were let in before."""
        if not self.is_one_lane:
            if branch.ready_jobs < LOOK_AHEAD + length:
                self.let_in(max(LOOK_AHEAD, length), now)
        elif self.lanes.is_empty or (branch.ready and unfinished < length):
            self.let_in(length, now)

    def let_in(self, most: int, now: float) -> int:
        """Up to `most` records, or one batch. Returns how many."""
        if self.batch_wait is not None:
            return self._let_in_batch(self.batch_wait, now)
        jobs, route, histories = self._ledger.admit(self.backlog, most), self._only_route, self._histories
        for job in jobs:
            if self._choose is not None:
                route = self._choose(job.message)
            # A record that has no order has a lane to itself.
            is_alone = self._unordered and route in self._unordered
            lane = ONE_LANE if self.is_one_lane else job.offset if is_alone else job.lane
            job.assign(route, lane, histories.get(job.offset) if histories else None)
        self.lanes.add(jobs)
        return len(jobs)

    def as_timer(self, job: Job, route: int) -> Job:
        """Gives a timer's job its lane, and what is known of it."""
        return job.assign(route, ONE_LANE if self.is_one_lane else job.lane, self._histories.get(job.offset))

    def _let_in_batch(self, wait_s: float, now: float) -> int:
        """A batch ends before a record of another handler."""
        choose, backlog = self._choose, self.backlog
        route = self._only_route if choose is None else choose(backlog[0].message)
        batch_size = self._branches[route].handler.rules.batch_size
        if len(backlog) < (batch_size or 1) and now < self.batch_due and not self.is_full:
            return 0
        first = islice(backlog, batch_size or 1)
        jobs = list(first if choose is None else takewhile(lambda job: choose(job.message) == route, first))
        for _ in jobs:
            backlog.popleft()
        if not backlog:
            self.batch_due = math.inf
        elif len(jobs) == batch_size:  # Otherwise the rest has waited as long as these.
            self.batch_due = now + wait_s
        self.lanes.add(batches_of(messages_of(jobs), bytes_of(jobs), self._histories, route))
        return len(jobs)
