"""Lets one partition's fetched records in: each becomes a job, with a cell in the ledger and a place in its lane."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby, repeat, takewhile
from typing import Any

from kafkasup.worker.core.backlog import Backlog, Chunk, Key
from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.history import History
from kafkasup.worker.core.jobs import ONE_LANE, Job, batches_of
from kafkasup.worker.core.lanes import Lanes
from kafkasup.worker.core.ledger import Ledger

LOOK_AHEAD = 128
"""How many slow records are kept ready, so that a cold key is found behind hot ones. Quick ones soon get there."""

Choose = Callable[[Any], int]
"""Gives the route of a message."""


class Sorter:
    def __init__(
        self, branches: dict[int, Branch], choose: Choose | None, ledger: Ledger, histories: Mapping[int, History]
    ) -> None:
        """There is no `choose` if there is one branch."""
        rules = [each.handler.rules for each in branches.values()]
        self.backlog, self.lanes = Backlog(), Lanes(branches)
        self.batch_wait = min((each.batch_wait for each in rules if each.batch_size is not None), default=None)
        """None unless a handler takes batches. If one does, each record of the others is a batch of one."""
        self.is_one_lane = self.batch_wait is not None or any(each.order == "partition" for each in rules)
        """If one handler needs the partition's order, all keep it."""
        self.batch_due = math.inf
        self.is_full = False
        """No more will come until some have finished."""
        self._branches, self._choose, self._ledger, self._histories = branches, choose, ledger, histories
        self._only_route = next(iter(branches))

    def add(self, chunk: Chunk, now: float) -> None:
        self.backlog.add(chunk)
        if self.batch_wait is not None:
            self.batch_due = min(self.batch_due, now + self.batch_wait)

    def set_full(self, is_full: bool) -> None:
        self.is_full = is_full

    def clear(self) -> None:
        self.backlog, self.lanes = Backlog(), Lanes(self._branches)
        for branch in self._branches.values():
            branch.clear()

    def next_in_lane(self, job: Job) -> int | None:
        """The offset of the record that waits behind it, if that is known."""
        if (following := self.lanes.next_behind(job.lane)) is not None:
            return following.offset
        return int(self.backlog.first.offset()) if self.is_one_lane and self.backlog.records else None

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
        while branch.ready_jobs < enough and self.backlog.records:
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
        if not self._ledger.has_room(self.backlog.first.offset()):
            return 0
        chunk = self.backlog.take(most)
        offsets = list(map(type(chunk.messages[0]).offset, chunk.messages))
        if len(cells := self._ledger.admit(offsets)) < len(offsets):
            self.backlog.put_back(chunk.part(len(cells), None))
            chunk = chunk.part(0, len(cells))
        if self._choose is None:
            self._add(self._only_route, chunk, offsets, cells)
        else:
            start = 0
            for route, neighbours in groupby(chunk.messages, self._choose):
                stop = start + len(list(neighbours))
                self._add(route, chunk.part(start, stop), offsets[start:stop], cells[start:stop])
                start = stop
        return len(cells)

    def _add(self, route: int, chunk: Chunk, offsets: list[int], cells: list[int]) -> None:
        (messages, keys, sizes), handler, histories = chunk, self._branches[route].handler, self._histories
        columns = messages, offsets, self._lanes_of(keys, offsets, handler.rules.order), sizes, cells, repeat(route)
        if histories and not histories.keys().isdisjoint(offsets):
            self.lanes.add(list(map(Job, *columns, map(histories.get, offsets))), 1)
        else:
            self.lanes.add(list(map(Job, *columns)), handler.run_length)

    def _lanes_of(self, keys: list[Key], offsets: list[int], order: str) -> Iterable[Any]:
        """A record that has no order has a lane to itself."""
        if self.is_one_lane:
            return repeat(ONE_LANE)
        if order == "none":
            return offsets
        return keys if all(keys) else [at if key is None else key for key, at in zip(keys, offsets, strict=False)]

    def _let_in_batch(self, wait_s: float, now: float) -> int:
        """A batch ends before a record of another handler."""
        choose, backlog = self._choose, self.backlog
        route = self._only_route if choose is None else choose(backlog.first)
        batch_size = self._branches[route].handler.rules.batch_size
        if backlog.records < (batch_size or 1) and now < self.batch_due and not self.is_full:
            return 0
        chunk = backlog.take(batch_size or 1)
        if choose is not None:
            count = len(list(takewhile(lambda message: choose(message) == route, chunk.messages)))
            if count < len(chunk.messages):
                backlog.put_back(chunk.part(count, None))
                chunk = chunk.part(0, count)
        if not backlog.records:
            self.batch_due = math.inf
        elif len(chunk.messages) == batch_size:  # Otherwise the rest has waited as long as these.
            self.batch_due = now + wait_s
        self.lanes.add(batches_of(chunk, self._histories, route), 1)
        return len(chunk.messages)
