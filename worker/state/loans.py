"""What a borrower has in place of the shard: the entries of the loan's keys. Its changes go back with its answer."""

import contextlib
from collections.abc import Iterable
from typing import Any

from kafkasup.worker.app.errors import Postponed, UnreadableState
from kafkasup.worker.app.forwarded import source_of
from kafkasup.worker.core.changes import Change
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.state.entries import OF_KEY, window_key, windows_of
from kafkasup.worker.state.shard import Shard

_MOST_BYTES = 16 << 20


class LentEntries:
    def __init__(self, entries: dict[bytes, Change]) -> None:
        self._entries = entries

    def get(self, key: bytes) -> Change:
        if key not in self._entries:  # It did not fit in the loan, so its owner gets the record back.
            raise Postponed
        return self._entries[key]

    def finish(self, effects: Iterable[Any]) -> None:
        self._entries.update({each.key: each for each in effects if type(each) is Change})


def entries_for(shard: Shard, jobs: list[Job]) -> LentEntries:
    """For jobs that hold their lanes."""
    entries: dict[bytes, Change] = {}
    room_bytes = _MOST_BYTES
    with contextlib.suppress(UnreadableState):
        for key in dict.fromkeys(key for job in jobs for key in _keys_of(shard, job)):
            entries[key] = shard.get(key)
            if (room_bytes := room_bytes - entries[key].size) < 0:
                break
    return LentEntries(entries)


def _keys_of(shard: Shard, job: Job) -> list[bytes]:
    if (key := job.message.key()) is None:
        return []
    if not (state := shard.layout.state)._window_ms:
        return [OF_KEY + key]
    source = source_of(job.message) if shard.layout.inputs else None
    stamp, time = (job.message.timestamp()[1], 0) if source is None else (source.timestamp, source.time)
    return list(map(window_key, windows_of(state, key, max(job.time, time) if stamp < 0 else stamp)))
