"""One partition's share of a state, for as long as one assignment lasts.

An entry is read from the newest of three layers that has it:

    the attempt's     in its context, until the handler has returned
    the finished      in memory here. A key's next record builds on it, before the commit.
    the committed     in Kafka, and only after that in the local copy

Whatever sends a record back ends the assignment, and so discards the finished layer with all that was built on it.
Only whoever holds a key's lane reads or changes its entries, so the two generations of memory need no lock.
"""

import contextlib
import sqlite3
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from kafkasup.shared.api.outputs import FRAMING_BYTES, Output
from kafkasup.worker.app.errors import UnreadableState
from kafkasup.worker.app.forwarded import source_of
from kafkasup.worker.app.layouts import Layout
from kafkasup.worker.core.changes import Change
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.outbox import Returned
from kafkasup.worker.host.local_copy import LocalCopy
from kafkasup.worker.state.entries import HEAD_KEY, OF_KEY, Head, after_changes, window_key, windows_of

_ENTRY_BYTES = 220
"""What Python's objects for one take."""
_NEVER, _FEW_JOBS, _MOST_AHEAD = 2**62, 4, 1000


class Update(NamedTuple):
    """What one commit does to a shard."""

    changes: list[Change]
    """The last of each entry."""
    head: Head


class Shard:
    def __init__(self, layout: Layout, number: int, copy: LocalCopy, head: Head, *, is_new: bool) -> None:
        """If it `is_new`, the changelog has no head yet."""
        self.layout, self.number, self.head, self.is_new = layout, number, head, is_new
        self.failure = ""
        """Why it cannot go on. It takes a new claim to find out more."""
        self.has_met_new_key, self.closed_until = False, head.closed_until
        self._copy, self._is_damaged = copy, False
        self._written_by: str | None = None
        self._young: dict[bytes, Change] = {}
        self._old: dict[bytes, Change] = {}
        self._ahead: dict[bytes, bytes | None] = {}
        """Read from the local copy since its last write. It counts only for a key that is not in memory."""
        self._has_missed = False
        self._young_bytes, self._room_bytes, self._ageing = 0, 1 << 20, threading.Lock()
        self.next_due = self._find_next_due()
        """Of the committed entries."""

    def start_at(self, time: int) -> None:
        """`time` is the committed clock. A longer grace must open no window again that has closed by then."""
        if (grace := self.layout.state._grace_ms) > self.head.grace and not self.is_new:
            self.closed_until = max(self.closed_until, time - self.head.grace)
        self.head = msgspec.structs.replace(self.head, grace=grace, closed_until=self.closed_until)

    def get(self, key: bytes) -> Change:
        """Raises UnreadableState."""
        if (found := self._young.get(key)) is not None:
            return found
        if (found := self._old.get(key)) is None:
            self._has_missed = True
            try:
                if (value := self._ahead.pop(key, b"")) == b"":
                    value = self._copy.get(key)
            except sqlite3.Error as error:
                raise UnreadableState(self._fail(error)) from None
            self.has_met_new_key |= value is None
            found = Change(key, value, len(key) + len(value or b""), is_saved=True)
        self._keep(found)
        return found

    def read_ahead(self, jobs: list[Job]) -> None:
        """Gets what these will ask for in one step of SQLite. Each step gives the GIL up."""
        if not self._has_missed or len(jobs) < _FEW_JOBS:
            return
        self._has_missed, young, old = False, self._young, self._old
        if len(self._ahead) > _MOST_AHEAD:
            self._ahead = {}
        ahead = self._ahead  # Before the read, so that what a save outdates meanwhile is dropped.
        with contextlib.suppress(sqlite3.Error):  # `get` will meet it again.
            if keys := [key for key in self.keys_of(jobs) if key not in young and key not in old]:
                ahead.update(self._copy.get_small(keys[:_MOST_AHEAD]))

    def keys_of(self, jobs: list[Job]) -> list[bytes]:
        """Those of the entries that these records use."""
        state, found = self.layout.state, list[bytes]()
        if not state._window_ms:
            return [OF_KEY + key for job in jobs if (key := job.message.key()) is not None]
        for job in jobs:
            if (key := job.message.key()) is not None:
                source = source_of(job.message) if self.layout.inputs else None
                stamp, time = (job.message.timestamp()[1], 0) if source is None else (source.timestamp, source.time)
                found += map(window_key, windows_of(state, key, max(job.time, time) if stamp < 0 else stamp))
        return found

    def finish(self, effects: Iterable[Any]) -> None:
        """For those of an attempt that has succeeded, before its lane is free."""
        for each in effects:
            if type(each) is Change:
                self._keep(each)

    def update_for(self, returned: Sequence[Returned], offset: int = 0) -> Update | None:
        """None if there is nothing to write. `offset` is what is committed with them."""
        changes = [change for entry in returned for change in entry.changes]
        if not (changes or self.is_new):
            return None
        last, first = {each.key: each for each in changes}, {each.key: each for each in reversed(changes)}
        return Update(kept := list(last.values()), after_changes(self.head, list(first.values()), kept, offset))

    def records_of(self, update: Update) -> list[Output]:
        topic, number, head = self.layout.changelog, self.number, msgspec.json.encode(update.head)
        records = [
            Output(topic, each.value, each.key, FRAMING_BYTES + each.size, None, number) for each in update.changes
        ]
        return [*records, Output(topic, head, HEAD_KEY, FRAMING_BYTES + len(head), None, number)]

    def save(self, update: Update, transactional_id: str) -> None:
        """Kafka has committed it. The local copy's offset must never pass a record that it lacks.

        A transaction's marker takes an offset too, but another id may write ahead of it. So it counts only once its own
        id has committed again.
        """
        self.head, self.is_new, place = update.head, False, self._copy.place
        if self.failure:  # The local copy may have missed an update. Memory has them all.
            return
        markers, self._written_by = int(transactional_id == self._written_by), transactional_id
        offset, head = place.offset + markers + len(update.changes) + 1, msgspec.json.encode(update.head)
        try:
            entries = {each.key: each.value for each in update.changes}
            self._copy.write(entries, place._replace(offset=offset, head=head, is_checked=True))
            self.next_due = self._find_next_due()
        except sqlite3.Error as error:
            self._fail(error)
            return
        self._ahead = {}
        for change in update.changes:
            change.saved()

    def due(self, until: int, most: int) -> list[tuple[int, bytes]]:
        """See `LocalCopy.due`. They may have been changed or fired since their commit."""
        try:
            return self._copy.due(until, most)
        except sqlite3.Error as error:
            self._fail(error)
            return []

    def fit(self, room_bytes: int) -> None:
        """A quarter is for SQLite's pages, and the rest for two generations."""
        if (each := room_bytes * 3 // 8) != self._room_bytes:
            self._room_bytes = each
            try:
                self._copy.keep_in_memory(room_bytes // 4)
            except sqlite3.Error as error:
                self._fail(error)

    def give_up(self, why: str) -> None:
        self.failure = self.failure or why

    def take_new_keys(self) -> bool:
        """Whether it has been asked for a key with no entry, since the last call."""
        has_met, self.has_met_new_key = self.has_met_new_key, False
        return has_met

    def close(self) -> None:
        self._copy.close(deletes=self._is_damaged)

    def _keep(self, change: Change) -> None:
        young = None
        while young is not self._young:  # Another thread may have aged it meanwhile.
            young = self._young
            replaced, young[change.key] = young.get(change.key), change
        self._young_bytes += change.size + _ENTRY_BYTES if replaced is None else change.size - replaced.size
        if self._young_bytes > self._room_bytes and self._ageing.acquire(False):
            self._young_bytes, young = 0, self._young
            for unsaved in [each for each in self._old.copy().values() if not each.is_saved]:
                young.setdefault(unsaved.key, unsaved)
            self._old = young
            self._young = {}
            self._ageing.release()

    def _find_next_due(self) -> int:
        return next((due for due, _ in self.due(_NEVER, 1)), _NEVER) if self.head.timed else _NEVER

    def _fail(self, error: sqlite3.Error) -> str:
        self._is_damaged |= type(error) is sqlite3.DatabaseError
        self.give_up(why := f"the local copy of state {self.layout.state.name} has failed: {error}")
        return why
