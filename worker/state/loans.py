"""What a borrower has in place of the shard: the entries of the loan's keys. Its changes go back with its answer."""

import contextlib
from collections.abc import Iterable
from typing import Any

from kafkasup.worker.app.errors import Postponed, UnreadableState
from kafkasup.worker.core.changes import Change
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.state.shard import Shard

_MOST_BYTES = 16 << 20


class LentEntries:
    def __init__(self, entries: dict[bytes, Change], closed_until: int) -> None:
        self._entries, self.closed_until = entries, closed_until

    def get(self, key: bytes) -> Change:
        if key not in self._entries:  # It did not fit in the loan, so its owner gets the record back.
            raise Postponed
        return self._entries[key]

    def read_ahead(self, jobs: list[Job]) -> None:
        pass

    def finish(self, effects: Iterable[Any]) -> None:
        self._entries.update({each.key: each for each in effects if type(each) is Change})


def entries_for(shard: Shard, jobs: list[Job]) -> LentEntries:
    """For jobs that hold their lanes."""
    entries: dict[bytes, Change] = {}
    room_bytes = _MOST_BYTES
    shard.read_ahead(jobs)
    with contextlib.suppress(UnreadableState):
        for key in dict.fromkeys(shard.keys_of(jobs)):
            entries[key] = shard.get(key)
            if (room_bytes := room_bytes - entries[key].size) < 0:
                break
    return LentEntries(entries, shard.closed_until)
