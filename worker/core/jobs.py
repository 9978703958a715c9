"""A record, or a batch, from its fetch until it has finished."""

from bisect import bisect_left
from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from kafkasup.shared.api.outputs import Output
from kafkasup.worker.core.changes import Change
from kafkasup.worker.core.history import History

if TYPE_CHECKING:  # Cython looks for this import too.
    import cython
else:
    from kafkasup.shared import cython

ONE_LANE = -1
"""That of a partition whose records all keep their order, as batches do."""
_PIECES = 8
"""For a batch that was running at a death. Each round of the search costs a process, so halves would be too slow."""

Effects = list[Output | Change]
"""All that one successful attempt has produced. It finishes and commits together with its record."""


@cython.no_gc
@cython.freelist(2048)
@cython.cclass
class Job:
    """One call of a handler that has yet to finish. A further attempt is a new Job."""

    __slots__ = (
        *("attempt", "batch", "cell", "effects", "history", "lane", "message", "offset", "route", "size", "time"),
        "value",
    )

    def fill(self, message: Any, value: bytes | None, offset: int, lane: Hashable, size: int) -> "Job":
        """In place of `__init__`, which compiled code cannot call with C numbers. The `lane` is a key or an offset."""
        self.message, self.value, self.offset, self.lane, self.size = message, value, offset, lane, size
        self.attempt, self.route = 1, 0
        self.time = 0
        """See `Timeline`."""
        self.cell = 0
        """In the ledger. A timer has none. Nor has a batch, since batches finish in offset order."""
        self.history: History | None = None
        """A job that has one always runs by itself."""
        self.batch: list[Any] | None = None
        """`message` is then the first of these."""
        self.effects: Effects | None = None
        return self

    @property
    def records(self) -> int:
        return 1 if self.batch is None else len(self.batch)

    @property
    def last_offset(self) -> int:
        return self.offset if self.batch is None else int(self.batch[-1].offset())

    def enter(self, cell: int) -> "Job":
        self.cell = cell
        return self

    def at(self, time: int) -> "Job":
        self.time = time
        return self

    def assign(self, route: int, lane: Hashable, history: History | None) -> "Job":
        self.route, self.lane, self.history = route, lane, history
        return self

    def stand_for(self, batch: list[Any] | None, attempt: int) -> "Job":
        self.batch, self.attempt = batch, attempt
        return self

    def succeeded(self, effects: Effects) -> None:
        """It now waits for the broker. Its record is freed at once, unless that may yet be shown for its failures."""
        self.effects = effects
        if self.history is None:
            self.message = self.value = None

    def copy(self, attempt: int, history: History | None) -> "Job":
        job = Job().fill(self.message, self.value, self.offset, self.lane, self.size).enter(self.cell).at(self.time)
        return job.assign(self.route, self.lane, history).stand_for(self.batch, attempt)

    def again(self) -> "Job":
        return self.copy(self.attempt + 1, self.history)

    def halves(self) -> "tuple[Job, Job]":
        """Of a batch. The right one has all the bytes, since it finishes last."""
        messages, middle = self.batch or [], self.records // 2
        return _batch(messages[:middle], 0, self.route), _batch(messages[middle:], self.size, self.route)


def bytes_of(jobs: list[Job]) -> int:
    size = 0
    for job in jobs:
        size += job.size
    return size


def effects_of(jobs: list[Job]) -> Effects:
    effects = []
    for job in jobs:
        if job.effects is not None:
            effects += job.effects
    return effects


def messages_of(jobs: list[Job]) -> list[Any]:
    return [job.message for job in jobs]


def batches_of(messages: list[Any], size: int, histories: Mapping[int, History], route: int) -> list[Job]:
    """One, or several if some of the records have a history. The last has all the bytes."""
    if not histories:
        return [_batch(messages, size, route)]
    offsets = [message.offset() for message in messages]
    cuts = {0, len(messages)}
    known: dict[int, History] = {}
    for offset, history in histories.items():
        span = history.suspect.span if history.suspect else 1
        first, end = bisect_left(offsets, offset), bisect_left(offsets, offset + span)
        starts = range(first, end, -(-(end - first) // _PIECES) or 1)
        cuts.update(starts, [end])
        if span == 1:
            known |= dict.fromkeys(starts, history)
        else:
            known = {start: history.for_a_piece() for start in starts} | known
    return [_batch(messages[a:b], size * (b == len(messages)), route, known.get(a)) for a, b in pairwise(sorted(cuts))]


def _batch(messages: list[Any], size: int, route: int, history: History | None = None) -> Job:
    job = Job().fill(messages[0], None, messages[0].offset(), ONE_LANE, size)
    return job.assign(route, ONE_LANE, history).stand_for(messages, 1)
