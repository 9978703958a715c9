"""One assignment of one partition, from its claim to its hand-over. Only the core changes it."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby, repeat, takewhile
from typing import Any

from kafkasup.worker.core.attempts import AttemptsTable
from kafkasup.worker.core.backlog import Backlog, Key
from kafkasup.worker.core.batches import ONE_LANE, pieces_of
from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.history import History
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.lanes import Lanes
from kafkasup.worker.core.ledger import Ledger
from kafkasup.worker.core.metadata import Commit, fitted
from kafkasup.worker.core.outbox import Outbox
from kafkasup.worker.core.policy import Route
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.sweep import Sweep

PartitionId = tuple[str, int]

LOOK_AHEAD = 128
"""How many slow records are kept ready, so that a cold key is found behind hot ones. Quick ones soon get there."""


def label(partition: PartitionId) -> str:
    return f"{partition[0]}[{partition[1]}]"


class State(enum.Enum):
    """Records start only while it is ACTIVE. It never comes back from the last three."""

    CONFIRMING = enum.auto()
    """The broker does not have this assignment's token, or the log's epoch. So the last commit's epoch always covers
    all that the journal and the store have noted since, and they need none of their own."""
    ACTIVE = enum.auto()
    PAUSED = enum.auto()
    """By an operator. When it is resumed it may still have to be confirmed."""
    FENCED = enum.auto()
    """Its store has another owner's token."""
    REFUSED = enum.auto()
    """The broker has refused an output. It takes a new claim to go back to that record."""
    CLOSED = enum.auto()
    """What was queued is dropped, and what runs may still finish."""


ACTIVE, CLOSED = State.ACTIVE, State.CLOSED
"""For what runs once a record. Python 3.11 takes 0.1 µs to find a member of an enum."""
_ENDING = State.CLOSED, State.FENCED, State.REFUSED


@dataclass(eq=False, slots=True)
class Trust:
    """A consumer that has not polled in time may have been frozen and replaced."""

    until: float = math.inf
    """After this no record of it starts, and no output of it is written."""


@dataclass(eq=False, slots=True)
class Owner:
    """One consumer's totals, so that nobody has to walk its partitions for them."""

    records: int = 0
    bytes: int = 0
    """Fetched and unfinished."""
    finished: int = 0
    returned: int = 0
    """Records in outboxes."""
    wants_commit: bool = False
    """If outputs go with commits: so many wait that the next should not be put off."""
    confirming: int = 0
    """Partitions in that state."""
    halted: int = 0
    """How many have come to be fenced or refused."""
    live: "dict[Partition, None]" = field(default_factory=dict)
    """All but those that are idle, with nothing to commit."""
    trust: Trust = field(default_factory=Trust)


@dataclass(eq=False, slots=True, kw_only=True)
class Partition:
    id: PartitionId
    token: int
    topic_id: int
    branches: list[Branch]
    choose: Callable[[Any], int] | None = None
    """With several branches: which of them gets this message."""
    owner: Owner
    ledger: Ledger
    attempts: AttemptsTable
    position: int
    """All records below it have been admitted, are finished or do not exist."""
    epoch: int | None = None
    """The latest leader epoch of the log that is being read."""
    first_count: int = 0
    """Its commits carry this on. See `Commit`."""
    assignment: Any = None
    """For a handler that has a store."""
    histories: dict[int, History] = field(default_factory=dict)
    """By offset, for unfinished records."""
    state: State = State.CONFIRMING
    committed: Commit | None = None
    backlog: Backlog = field(default_factory=Backlog)
    lanes: Lanes = field(init=False)
    outbox: Outbox = field(default_factory=Outbox)
    failing: dict[int, Job] = field(default_factory=dict)
    """By offset, with the last to have failed at the end."""
    after_given_up: set[int] = field(default_factory=set)
    """The offsets of those that were next in their lane when a record was given up."""
    admitted: int = 0
    records: int = 0
    bytes: int = 0
    """How many records have come so far, and what of that is unfinished."""
    running: int = 0
    """Runs that are out, and dead letters that are on their way."""
    is_full: bool = False
    """No more will come until some have finished."""
    next_start: float = 0.0
    """Under its rate limit."""
    batch_due: float = math.inf
    sweep: Sweep | None = None
    """While an operator has all that fails dead-lettered."""
    key_sample: list[Key] | None = field(default_factory=list)
    queue: Queue = field(init=False)
    """Where all its jobs wait for a time or a verdict, whichever executor then runs them."""
    batch_wait: float | None = field(init=False)
    """None unless a handler takes batches. If one does, each record of the others is a batch of one."""
    is_one_lane: bool = field(init=False)
    """If one handler needs the partition's order, all keep it."""

    def __post_init__(self) -> None:
        routes = [branch.route for branch in self.branches]
        self.lanes, self.queue = Lanes(self.branches), self.branches[0].queue
        self.batch_wait = min((each.batch_wait for each in routes if each.batch_size is not None), default=None)
        self.is_one_lane = self.batch_wait is not None or any(each.order == "partition" for each in routes)

    def __str__(self) -> str:
        return label(self.id)

    @property
    def is_ending(self) -> bool:
        return self.state in _ENDING

    @property
    def is_under_way(self) -> bool:
        """Whether more of it will finish even if nothing starts, and nothing is committed."""
        return bool(self.running) or self.outbox.awaits_answer

    @property
    def is_confirmed(self) -> bool:
        return self.committed is not None and self.committed.epoch == self.epoch

    @property
    def is_busy(self) -> bool:
        """Whether a record of it runs, or only waits for a thread. A slowed call waits for more than that."""
        is_swept = self.sweep is not None
        return self.is_under_way or any(b.ready and (is_swept or not b.route.breaker.is_slowed) for b in self.branches)

    @property
    def is_working(self) -> bool:
        """Whether a record that was let in is unfinished."""
        return self.records > self.backlog.records

    def route_of(self, job: Job) -> Route:
        return self.branches[job.branch].route

    def offer(self) -> None:
        """Give a turn to each branch that may have something to run."""
        for branch in self.branches:
            if not branch.has_turn and (branch.ready or self.backlog.records):
                branch.queue.offer(self, branch)

    def let_in_enough(self, branch: Branch, now: float) -> None:
        """Call before a run is taken."""
        route, is_shared = branch.route, branch.queue.is_shared
        length = route.run_length
        if self.is_one_lane:
            if self.lanes.is_empty:
                self.let_in(length, now)
            return
        # Retries must not take the place of fresh records, least of all in an outage: those may be what can succeed.
        ahead = LOOK_AHEAD if self.failing else LOOK_AHEAD // length if is_shared else 1
        enough = math.inf if route.breaker.is_slowed else ahead or 1
        # One thread gains nothing by looking past another handler's records.
        rivals = [] if self.choose is None or is_shared else [each for each in self.branches if each is not branch]
        while branch.ready_jobs < enough and self.backlog.records:
            if branch.ready and self.ledger.is_crowded:
                break
            if (rivals and sum(each.ready_jobs for each in rivals) >= enough) or not self.let_in(
                max(length, ahead), now
            ):
                break

    def let_in(self, most: int, now: float) -> int:
        """From the backlog into the ledger and the lanes: up to `most` records, or one batch. Returns how many went."""
        if self.batch_wait is not None:
            return self._let_in_batch(self.batch_wait, now)
        if not self.ledger.has_room(self.backlog.first.offset()):
            return 0
        messages, keys, sizes = chunk = self.backlog.take(most)
        offsets = list(map(type(messages[0]).offset, messages))
        if len(cells := self.ledger.admit(offsets)) < len(offsets):
            self.backlog.put_back(chunk.part(len(cells), None))
        jobs, length = list(map(Job, messages, offsets, self._lanes_of(keys, offsets), sizes, cells)), 0
        if self.histories and not self.histories.keys().isdisjoint(offsets):
            for job in jobs:
                job.history, length = self.histories.get(job.offset), 1
        if self.choose is None:
            self.lanes.add(jobs, length or self.branches[0].route.run_length)
        else:
            self._share_out(jobs, self.choose, length)
        return len(jobs)

    def finish(self, jobs: list[Job]) -> None:
        """In the ledger and the totals. Their lanes are another matter."""
        first, count, size, cells = jobs[0], len(jobs), 0, []
        for job in jobs:
            size += job.size
            cells.append(job.cell)
        if first.batch is None:
            self.ledger.finish(cells)
        else:
            count = len(first.batch)
            self.ledger.advance(first.last_offset + 1)
        if first.history is not None:
            self.route_of(first).breaker.forget(first.history)
            self.histories.pop(first.offset, None)
            self.failing.pop(first.offset, None)
        self.records -= count
        self.bytes -= size
        owner = self.owner
        owner.records -= count
        owner.bytes -= size
        owner.finished += count

    def note_given_up(self, job: Job) -> None:
        if (following := self.lanes.next_behind(job.lane)) is not None:
            self.after_given_up.add(following.offset)
        elif self.is_one_lane and self.backlog.records:
            self.after_given_up.add(self.backlog.first.offset())

    def pass_gaps(self) -> None:
        """Offsets between the last record and the position need no handler."""
        is_gap = not self.backlog.records and (self.batch_wait is None or not self.records)
        if is_gap and self.is_confirmed and not self.is_ending:
            self.ledger.advance(self.position)

    def checkpoint(self, room_bytes: float) -> Commit:
        covered = self.outbox.cover(room_bytes)
        last, is_idle = self.committed, self.is_confirmed and not (self.records or self.histories)
        if is_idle and last is not None and last.progress == Progress(self.position):
            self.owner.live.pop(self, None)
            return last
        self.pass_gaps()
        progress = finished = self.ledger.progress(covered)
        if covered and (self.histories or not self.attempts.is_empty):
            finished = self.ledger.progress()  # The transaction may yet be aborted.
        self.after_given_up = {each for each in self.after_given_up if not finished.is_finished(each)}
        suspects = []
        for offset, history in list(self.histories.items()):
            if finished.is_finished(offset):
                del self.histories[offset]
            elif history.suspect is not None and history.suspect.offset == offset:
                suspects.append(history.suspect)
        attempts = tuple(self.attempts.unfinished(finished))
        commit = Commit(self.token, self.topic_id, progress, tuple(suspects), attempts, self.epoch, self.first_count)
        return fitted(commit)

    def _lanes_of(self, keys: list[Key], offsets: list[int]) -> Any:
        """A record that has no order has a lane to itself."""
        if self.is_one_lane:
            return repeat(ONE_LANE)
        if self.choose is None and self.branches[0].route.order == "none":
            return offsets
        return keys if all(keys) else [at if key is None else key for key, at in zip(keys, offsets, strict=True)]

    def _share_out(self, jobs: list[Job], choose: Callable[[Any], int], length: int) -> None:
        for number, neighbours in groupby(jobs, lambda job: choose(job.message)):
            route, own = self.branches[number].route, list(neighbours)
            for job in own:
                job.branch = number
                if route.order == "none" and not self.is_one_lane:
                    job.lane = job.offset
            self.lanes.add(own, length or route.run_length)
            self.branches[number].queue.offer(self, self.branches[number])

    def _let_in_batch(self, wait_s: float, now: float) -> int:
        """A batch ends before a record of another handler."""
        choose, backlog = self.choose, self.backlog
        number = 0 if choose is None else choose(backlog.first)
        branch = self.branches[number]
        if backlog.records < (size := branch.route.batch_size or 1) and now < self.batch_due and not self.is_full:
            return 0
        chunk = backlog.take(size)
        if choose is not None:
            count = len(list(takewhile(lambda message: choose(message) == number, chunk.messages)))
            if count < len(chunk.messages):
                backlog.put_back(chunk.part(count, None))
                chunk = chunk.part(0, count)
        if not backlog.records:
            self.batch_due = math.inf
        elif len(chunk.messages) == branch.route.batch_size:  # Otherwise the rest has waited as long as these.
            self.batch_due = now + wait_s
        self.lanes.add(pieces_of(chunk, self.histories, number), 1)
        branch.queue.offer(self, branch)
        return len(chunk.messages)
