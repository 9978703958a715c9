"""The offset ledger of one partition: what has been let in, and what of that is unfinished.

It is a frontier and a table of cells, in a row of words that the caller provides. A cell holds an
unfinished offset plus one, or zero. In a worker the words are a mapped file, which makes the ledger its
own crash journal. Each change is one aligned store, and they come in an order that leaves the table true
wherever the process is killed: cells first, then the frontier that brings them into force.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.metadata import GROUP_BITS, HOLES_BYTES, group_bytes, groups_bytes
from kafkasup.worker.core.progress import Progress

_FRONTIER = 2
"""The words before it are the file's own."""
_BATCHES = _FRONTIER + 1
"""A second frontier, which an executor moves with no lock as a batch finishes. The higher of the two counts."""
FIRST_CELL = _BATCHES + 1
_PAGE_WORDS = 512
_NEXT_GROUP_BYTES = group_bytes(1)


def read_progress(words: Sequence[int]) -> Progress:
    frontier = max(words[_FRONTIER], words[_BATCHES])
    cells = filter(None, words[FIRST_CELL:])
    return Progress(frontier, tuple(sorted([cell - 1 for cell in cells if 0 < cell <= frontier])))


class Cells:
    """What an executor has of a ledger, which may be another worker's. It needs no lock."""

    def __init__(self, words: memoryview) -> None:
        self._words = words[:]  # A view of its own, or the words could not be released in a forked process.

    def __len__(self) -> int:
        return len(self._words)

    def finish(self, job: Job) -> None:
        if job.batch is not None:
            self._words[_BATCHES] = job.last_offset + 1
        elif cell := job.cell:
            self._words[cell] = 0

    def is_finished(self, job: Job) -> bool:
        if job.batch is not None:
            return self._words[_BATCHES] > job.last_offset
        cell = job.cell
        return not self._words[cell]


class Ledger:
    """`grow(n)` returns the same words, extended with zeros to n. `inherited` is where work starts."""

    def __init__(self, grow: Callable[[int], memoryview], inherited: Progress) -> None:
        self._grow = grow
        self.inherited: Progress | None = inherited if inherited.holes else None
        self._free: list[int] = []
        self._add_page(FIRST_CELL)
        self.words[_FRONTIER] = inherited.commit_point
        # Never less than what the holes take in a commit. Finishing a record does not touch it, to
        # keep that cheap; it is counted again when it stands in the way.
        self._spent_bytes = group_bytes(0)
        self._last_group = 0
        self._recount_at_unfinished = 0
        self._crowded_above = sys.maxsize

    @property
    def unfinished(self) -> int:
        return self._unfinished()

    @property
    def is_crowded(self) -> bool:
        """It was lately full. Looking for room takes a count of all cells, which is not worth it for a few."""
        return self.unfinished > self._crowded_above

    def admit(self, waiting: deque[Job], most: int) -> list[Job]:
        """Takes the first jobs away and gives each a cell, for as long as a commit could list them as holes.

        Offsets ascend from the frontier, and none that exists may be left out unless it is inherited.
        """
        words, free, take_first = self.words, self._free, waiting.popleft
        jobs: list[Job] = []
        for _ in range(min(most, len(waiting))):
            job = take_first()
            if job.offset >> GROUP_BITS != self._last_group or not jobs:
                if not self.has_room(job.offset):
                    waiting.appendleft(job)
                    break
                self._spent_bytes += self._cost(job.offset >> GROUP_BITS)
                self._last_group = job.offset >> GROUP_BITS
            if not free:
                words = self._add_page(len(self.words))
            cell = job.enter(free.pop()).cell
            words[cell] = job.offset + 1
            jobs.append(job)
            self._recount_at_unfinished += 1
        if jobs:
            self.advance(jobs[-1].offset + 1)
        return jobs

    def finish(self, jobs: list[Job]) -> None:
        """An executor has cleared its cells already, but the words may have grown into a copy since it started."""
        for job in jobs:
            self.cells.finish(job)
            self._free.append(job.cell)

    def advance(self, offset: int) -> None:
        """Note that nothing between the frontier and `offset` needs a handler any more."""
        if offset > self.words[_FRONTIER]:
            self.words[_FRONTIER] = offset

    def progress(self, frontier: int = 0, cleared: Iterable[Job] = ()) -> Progress:
        """What may be committed. That may go further: up to a `frontier`, and past some jobs."""
        words = list(self.words[:FIRST_CELL])
        # Executors go on clearing cells, each lane's in order. Two equal copies show the words of one instant.
        while self.unfinished and (words := self.words.tolist()) != self.words.tolist():
            pass
        words[_BATCHES] = max(words[_BATCHES], frontier)
        for job in cleared:
            words[job.cell] = 0
        progress = read_progress(words)
        return (progress if self.inherited is None else progress.merged(self.inherited)).trimmed()

    def own_progress(self) -> Progress:
        """Without what is inherited, and with the holes at its end."""
        return read_progress(self.words.tolist())

    def tidy(self) -> None:
        """Forget what the frontier has passed, and if it was lately full, count its room afresh."""
        if self.inherited is not None and max(self.words[_FRONTIER], self.words[_BATCHES]) >= self.inherited.frontier:
            self.inherited = None
        if self._crowded_above < sys.maxsize:
            self._recount()

    def forget_inherited(self) -> None:
        self.inherited = None

    def has_room(self, offset: int) -> bool:
        """Whether `admit` would take this offset, the next one."""
        group = offset >> GROUP_BITS
        if not (unfinished := self._unfinished()):
            self._spent_bytes, self._last_group = group_bytes(0), group
        if self._cost(group) > HOLES_BYTES - self._spent_bytes and unfinished <= self._recount_at_unfinished:
            self._recount()
        has_room = self._cost(group) <= HOLES_BYTES - self._spent_bytes
        self._crowded_above = sys.maxsize if has_room else min(self._crowded_above, unfinished // 2)
        return has_room

    def _add_page(self, first_cell: int) -> memoryview:
        self.words = self._grow((first_cell // _PAGE_WORDS + 1) * _PAGE_WORDS)
        self.cells = Cells(self.words)
        self._free += range(len(self.words) - 1, first_cell - 1, -1)
        return self.words

    def _unfinished(self) -> int:
        return len(self.words) - FIRST_CELL - len(self._free)

    def _cost(self, group: int) -> int:
        distance = group - self._last_group
        return 0 if distance == 0 else _NEXT_GROUP_BYTES if distance == 1 else group_bytes(distance)

    def _recount(self) -> None:
        words, holes, last = self.words, 0, -1
        groups = set()
        for cell in range(FIRST_CELL, len(words)):
            if mark := words[cell]:
                holes += 1
                if (group := (mark - 1) >> GROUP_BITS) != last:
                    groups.add(last := group)
        self._spent_bytes = groups_bytes(groups) or group_bytes(0)
        self._last_group = max(groups, default=self._last_group)
        # Counting takes time, so the next count waits for a sixteenth to finish.
        self._recount_at_unfinished = holes - 1 - holes // 16
