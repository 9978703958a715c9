"""The failed attempts of a partition's unfinished records, in words that survive a crash as the ledger's do."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kafkasup.worker.core.progress import Progress

_FIRST_ROW, _ROW_WORDS, _MORE_ROWS = 2, 3, 170
_BITS, _MASK = 24, (1 << 24) - 1
"""A row's second word holds `tally`, `excused` and `alone_s`, with so many bits for each of the first two."""
MOST_ATTEMPTS, MOST_ALONE_S = _MASK // 2, (1 << 15) - 1


class Attempts(NamedTuple):
    offset: int
    failed: int
    """How many attempts raised. Those that ended the process are counted in `Suspect.charges`."""
    next_at_ms: int
    """When the next may start, since the epoch: another host may be the one to start it."""
    was_asked_for: bool = False
    """By a Retry. Then no setting limits the wait."""
    excused: int = 0
    alone_s: int = 0
    """As in `History`."""

    @property
    def tally(self) -> int:
        """`failed` and `was_asked_for`, as they are stored."""
        return 2 * self.failed + self.was_asked_for


def attempts_of(offset: int, tally: int, next_at_ms: int, excused: int = 0, alone_s: int = 0) -> Attempts:
    return Attempts(offset, tally // 2, next_at_ms, tally % 2 == 1, excused, alone_s)


def read_attempts(words: Sequence[int]) -> list[Attempts]:
    rows = (words[end - _ROW_WORDS : end] for end in range(_FIRST_ROW + _ROW_WORDS, len(words) + 1, _ROW_WORDS))
    return [
        attempts_of(mark - 1, counts & _MASK, next_at_ms, counts >> _BITS & _MASK, counts >> 2 * _BITS)
        for mark, counts, next_at_ms in rows
        if mark
    ]


class AttemptsTable:
    """`grow` is as for a Ledger, and is first called at the first failure."""

    def __init__(self, grow: Callable[[int], memoryview], inherited: Iterable[Attempts] = ()) -> None:
        self._grow = grow
        self._words = memoryview(b"")
        self._rows: dict[int, tuple[int, Attempts]] = {}
        """By offset: where its row starts, and what that says."""
        self._free: list[int] = []
        for each in inherited:
            self.note(each)

    @property
    def is_empty(self) -> bool:
        return not self._rows

    def note(self, attempts: Attempts) -> None:
        if not (self._free or attempts.offset in self._rows):
            size = len(self._words) or _FIRST_ROW
            self._words = self._grow(size + _MORE_ROWS * _ROW_WORDS)
            self._free += range(size, len(self._words), _ROW_WORDS)
        row = self._rows[attempts.offset][0] if attempts.offset in self._rows else self._free.pop()
        # The offset last: it brings the row into force.
        counts = attempts.tally | attempts.excused << _BITS | attempts.alone_s << 2 * _BITS
        self._words[row + 1], self._words[row + 2] = counts, attempts.next_at_ms
        self._words[row] = attempts.offset + 1
        self._rows[attempts.offset] = row, attempts

    def all(self) -> tuple[Attempts, ...]:
        return tuple(attempts for _, attempts in self._rows.values())

    def forget_finished(self, progress: Progress) -> None:
        for offset in list(filter(progress.is_finished, self._rows)):
            self.forget(offset)

    def forget(self, offset: int) -> None:
        if offset in self._rows:
            self._free.append(row := self._rows.pop(offset)[0])
            self._words[row] = 0
