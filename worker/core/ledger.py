"""The offset ledger of one partition: what has been let in, and what of that is unfinished.

It is a frontier and a table of cells, in a row of words that the caller provides. A cell holds an
unfinished offset plus one, or zero. In a worker the words are a mapped file, which makes the ledger its
own crash journal. Each change is one aligned store, and they come in an order that leaves the table true
wherever the process is killed: cells first, then the frontier that brings them into force.
"""

import sys
from collections.abc import Callable, Iterable, Sequence

from kafkasup.worker.core.metadata import GROUP_BITS, HOLES_BYTES, group_bytes, holes_bytes
from kafkasup.worker.core.progress import Progress

FIRST_WORD = 2
"""Those before it are the file's own."""
FRONTIER = FIRST_WORD
BATCHES = FRONTIER + 1
"""A second frontier, which an executor moves with no lock as a batch finishes. The higher of the two counts."""
FIRST_CELL = BATCHES + 1
_PAGE_WORDS = 512


def read_progress(words: Sequence[int]) -> Progress:
    frontier = max(words[FRONTIER], words[BATCHES])
    cells = filter(None, words[FIRST_CELL:])
    return Progress(frontier, tuple(sorted([cell - 1 for cell in cells if 0 < cell <= frontier])))


class Ledger:
    """`grow(n)` returns the same words, extended with zeros to n. `inherited` is where work starts."""

    def __init__(self, grow: Callable[[int], memoryview], inherited: Progress) -> None:
        self._grow = grow
        self.inherited: Progress | None = inherited if inherited.holes else None
        self.words = grow(_PAGE_WORDS)
        self.words[FRONTIER] = inherited.commit_point
        self._free = list(range(_PAGE_WORDS - 1, FIRST_CELL - 1, -1))
        # Never less than what the holes take in a commit. Finishing a record does not touch it, to
        # keep that cheap; it is counted again when it stands in the way.
        self._spent_bytes = 0
        self._last_group = 0
        self._recount_at_unfinished = 0
        self._crowded_above = sys.maxsize

    @property
    def unfinished(self) -> int:
        return len(self.words) - FIRST_CELL - len(self._free)

    @property
    def is_crowded(self) -> bool:
        """It was lately full. Looking for room takes a count of all cells, which is not worth it for a few."""
        return self.unfinished > self._crowded_above

    def admit(self, offsets: Sequence[int]) -> list[int]:
        """Let in the first of `offsets`, as many as a commit could list as holes. Returns their cells.

        Offsets ascend from the frontier, and none that exists may be left out unless it is inherited.
        """
        if not (count := self.has_room(offsets[0]) and self._room(offsets)):
            return []
        free = self._free
        if count > len(free):
            size = len(self.words)
            self.words = self._grow(size + -(-count // _PAGE_WORDS) * _PAGE_WORDS)
            free[:0] = range(len(self.words) - 1, size - 1, -1)
        cells = free[-count:]
        del free[-count:]
        words = self.words
        for cell, offset in zip(cells, offsets, strict=False):
            words[cell] = offset + 1
        words[FRONTIER] = offsets[count - 1] + 1
        self._recount_at_unfinished += count
        return cells

    def finish(self, cells: list[int]) -> None:
        """An executor has cleared its cells already, but the words may have grown into a copy since it started."""
        words = self.words
        for cell in cells:
            words[cell] = 0
        self._free += cells

    def advance(self, offset: int) -> None:
        """Note that nothing between the frontier and `offset` needs a handler any more."""
        if offset > self.words[FRONTIER]:
            self.words[FRONTIER] = offset

    def progress(self, frontier: int = 0, cleared: Iterable[int] = ()) -> Progress:
        """What may be committed. That may go further: up to a `frontier`, and past the records of some cells."""
        words = list(self.words[:FIRST_CELL])
        # Executors go on clearing cells, each lane's in order. Two equal copies show the words of one instant.
        while self.unfinished and (words := self.words.tolist()) != self.words.tolist():
            pass
        words[BATCHES] = max(words[BATCHES], frontier)
        for cell in cleared:
            words[cell] = 0
        progress = read_progress(words)
        return (progress if self.inherited is None else progress.merged(self.inherited)).trimmed()

    def own_progress(self) -> Progress:
        """Without what is inherited, and with the holes at its end."""
        return read_progress(self.words.tolist())

    def tidy(self) -> None:
        """Forget what the frontier has passed, and if it was lately full, count its room afresh."""
        if self.inherited is not None and max(self.words[FRONTIER], self.words[BATCHES]) >= self.inherited.frontier:
            self.inherited = None
        if self._crowded_above < sys.maxsize:
            self._recount(self.own_progress().holes)

    def forget_inherited(self) -> None:
        self.inherited = None

    def has_room(self, offset: int) -> bool:
        """Whether `admit` would take this offset, the next one."""
        group = offset >> GROUP_BITS
        if not self.unfinished:
            self._spent_bytes, self._last_group = group_bytes(0), group
        if self._cost(group) > HOLES_BYTES - self._spent_bytes and self.unfinished <= self._recount_at_unfinished:
            self._recount(self.own_progress().holes)
        has_room = self._cost(group) <= HOLES_BYTES - self._spent_bytes
        self._crowded_above = sys.maxsize if has_room else min(self._crowded_above, self.unfinished // 2)
        return has_room

    def _room(self, offsets: Sequence[int]) -> int:
        last = offsets[-1] >> GROUP_BITS
        # The common case, with no walk: there is room even if every group on the way has a hole.
        most = self._spent_bytes + (last - self._last_group) * group_bytes(1)
        if most <= HOLES_BYTES:
            self._spent_bytes, self._last_group = most, last
            return len(offsets)
        for count, offset in enumerate(offsets):
            spent = self._spent_bytes + self._cost(offset >> GROUP_BITS)
            if spent > HOLES_BYTES:
                return count
            self._spent_bytes, self._last_group = spent, offset >> GROUP_BITS
        return len(offsets)

    def _cost(self, group: int) -> int:
        return 0 if group == self._last_group else group_bytes(group - self._last_group)

    def _recount(self, holes: Sequence[int]) -> None:
        self._spent_bytes = holes_bytes(holes)
        if holes:
            self._last_group = holes[-1] >> GROUP_BITS
        # Counting a full table takes about 1 ms, so the next count waits for a sixteenth to finish.
        self._recount_at_unfinished = len(holes) - 1 - len(holes) // 16
