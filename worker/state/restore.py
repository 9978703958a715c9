"""Brings one local copy up to the end of its changelog, and checks it. It is given the records."""

from typing import Any

from kafkasup.worker.app.layouts import Layout
from kafkasup.worker.host.local_copy import LocalCopy, Place
from kafkasup.worker.state.entries import HEAD_KEY, Head, read_head, with_deleted

_CHUNK_RECORDS, _CHUNK_BYTES = 20_000, 4 << 20


class Restore:
    def __init__(self, layout: Layout, copy: LocalCopy, topic_id: int, first: int, end: int) -> None:
        """`end` is the high watermark. A dead writer's open transaction hides later state from a lower one."""
        self.layout, self.copy, self.end, self._first = layout, copy, end, first
        self.records = self.position = 0
        self._deleted: int | None = None
        """What the head's checksum has to be by the tombstones that were read. None if that cannot tell."""
        self._chunk: dict[bytes, bytes | None] = {}
        self._chunk_bytes = self._chunk_records = 0
        if copy.place.topic_id != topic_id or not first <= copy.place.offset <= end:
            copy.clear(topic_id)
        self._begin()

    @property
    def is_read(self) -> bool:
        return self.position >= self.end

    def take(self, messages: list[Any], position: int) -> None:
        """Raises sqlite3.Error or ValueError."""
        if messages:
            kind = type(messages[0])
            keys, values = list(map(kind.key, messages)), list(map(kind.value, messages))
            if None in keys:
                raise ValueError("another program has written to it")
            if self._deleted is not None:
                self._sum_tombstones(keys, values)
            self._chunk.update(zip(keys, values, strict=True))
            self._chunk_records, self.records = self._chunk_records + len(keys), self.records + len(keys)
            self._chunk_bytes += sum(map(len, messages)) + sum(map(len, keys))
        self.position = max(self.position, position)
        if self.is_read or self._chunk_records >= _CHUNK_RECORDS or self._chunk_bytes >= _CHUNK_BYTES:
            head = self._chunk.pop(HEAD_KEY, self.copy.place.head)
            self.copy.write(self._chunk, Place(self.copy.place.topic_id, self.position, head, is_checked=False))
            self._chunk, self._chunk_bytes, self._chunk_records = {}, 0, 0

    def check(self) -> bool:
        """Once it is read: whether it has just the entries that the changelog's last head describes.

        Kafka drops a tombstone after delete.retention.ms. A copy that was away for longer keeps a deleted key.
        """
        place, head = self.copy.place, self.head
        has_all_tombstones = head is not None and head.deleted == self._deleted
        if not (has_all_tombstones or self.copy.count() == (head.entries if head else 0)):
            return False
        if (checked := place._replace(offset=self.position, is_checked=True)) != place:
            self.copy.write({}, checked)
        return True

    def start_afresh(self) -> None:
        self.copy.clear(self.copy.place.topic_id)
        self._begin()

    @property
    def head(self) -> Head | None:
        """Raises ValueError."""
        return None if self.copy.place.head is None else read_head(self.copy.place.head)

    def _begin(self) -> None:
        place = self.copy.place
        self.is_afresh, self.start = not place.offset, max(place.offset, self._first)
        self.position, self._own_head, head = self.start, place.head, self.head
        if head and self.start == self.end - 1:  # Mostly our own last marker. A change and its head would take two.
            self.position = self.end
        self._own_deleted = self._deleted = head.deleted if head and place.is_checked else None

    def _sum_tombstones(self, keys: list[bytes], values: list[bytes | None]) -> None:
        """Those before the copy's own head are counted in that already."""
        if self._own_head in values:
            self._deleted, start = self._own_deleted, values.index(self._own_head)
            keys, values = keys[start:], values[start:]
        gone = [key for key, value in zip(keys, values, strict=True) if value is None]
        self._deleted = with_deleted(self._deleted or 0, gone)
