"""The records of a changelog. docs/reference/formats.md gives the layout. Pure.

An entry is all that one key has, or one window of one key: a value, timers, and when the value expires.
"""

import struct
import zlib
from typing import NamedTuple

import msgspec

from kafkasup.shared.api.state import State, Window
from kafkasup.worker.core.changes import Change

VERSION = 1
HEAD_KEY, OF_KEY, _OF_WINDOW = b"h", b"k", b"w"
TIMED = 1
"""The first byte of an entry that is due at some time. No JSON starts with it."""
CLOSE = "close"
"""The one timer of a window."""
_BOUNDS = struct.Struct(">qq")
_TIMES = struct.Struct(">BqqI")  # TIMED, the first of all its times, when the value expires, the length of the timers
_decode_timers = msgspec.json.Decoder(dict[str, int]).decode


class Entry(NamedTuple):
    data: bytes
    """The value's JSON. Empty if there is none."""
    timers: dict[str, int]
    expires: int = 0

    @property
    def first_timer(self) -> tuple[int, str] | None:
        return min([(due, name) for name, due in self.timers.items()], default=None)

    def without(self, timer: str) -> "Entry":
        return self._replace(timers={name: due for name, due in self.timers.items() if name != timer})


class Head(msgspec.Struct, frozen=True):
    """The last record of each transaction, in each partition. A restore checks what it has read against this."""

    version: int
    topic: str
    partitions: int
    """Those of the topic that has the keys."""
    offset: int = 0
    """What was committed of that topic together with this."""
    entries: int = 0
    bytes: int = 0
    timed: int = 0
    deleted: int = 0
    """A checksum of the keys of all tombstones so far."""
    grace: int = 0
    closed_until: int = 0
    """Windows that end by then may have closed under an earlier grace."""


def unpack(value: bytes | None) -> Entry:
    if not value or value[0] != TIMED:
        return Entry(value or b"", {})
    _, _, expires, length = _TIMES.unpack_from(value)
    end = _TIMES.size + length
    return Entry(value[end:], _decode_timers(value[_TIMES.size : end]) if length else {}, expires)


def pack(data: bytes, timers: dict[str, int], expires: int) -> bytes | None:
    if not (timers or (expires and data)):
        return data or None
    listed, expires = msgspec.json.encode(timers) if timers else b"", expires if data else 0
    return _TIMES.pack(TIMED, min([*timers.values(), expires or 2**62]), expires, len(listed)) + listed + data


def due_of(value: bytes | None) -> int | None:
    return int.from_bytes(value[1:9]) if value and value[0] == TIMED else None


def changed(before: Change, value: bytes | None) -> Change:
    key, old = before.key, before.value
    size = len(key) + (0 if value is None else len(value))
    return Change(key, value, size) if old is None else Change(key, value, size, before.size, old[0] == TIMED)


def after_changes(head: Head, first: list[Change], last: list[Change], offset: int) -> Head:
    """These are the first and the last change of each entry that has changed."""
    replaced, kept = [each for each in first if each.replaced_size], [each for each in last if each.value is not None]
    return msgspec.structs.replace(
        head,
        offset=offset,
        entries=head.entries + len(kept) - len(replaced),
        bytes=head.bytes + sum([each.size for each in kept]) - sum([each.replaced_size for each in replaced]),
        timed=head.timed + sum([each.value[0] == TIMED for each in kept]) - sum([e.was_timed for e in replaced]),  # type: ignore[index]
        deleted=with_deleted(head.deleted, [each.key for each in last if each.value is None]),
    )


def with_deleted(checksum: int, keys: list[bytes]) -> int:
    return (checksum + sum(map(zlib.crc32, keys))) % 2**48


def read_head(value: bytes) -> Head:
    """Raises ValueError."""
    try:
        head = msgspec.json.decode(value, type=Head)
    except msgspec.DecodeError:
        head = None
    if head is None or head.version > VERSION:
        raise ValueError("a later kafkasup has written it, or another program")
    return head


def windows_of(state: State, key: bytes, timestamp: int) -> list[Window]:
    """All that a record of that time belongs to, the earliest first."""
    size, every = state._window_ms, state._every_ms
    starts = range(((timestamp - size) // every + 1) * every, timestamp + 1, every)
    return [Window(key, start, start + size) for start in starts]


def window_key(window: Window) -> bytes:
    return _OF_WINDOW + _BOUNDS.pack(window.start, window.end) + window.key


def owner_of(entry_key: bytes) -> bytes | Window:
    if entry_key.startswith(_OF_WINDOW):
        return Window(entry_key[1 + _BOUNDS.size :], *_BOUNDS.unpack_from(entry_key, 1))
    return entry_key[1:]


def users_key(entry_key: bytes) -> bytes:
    return entry_key[1 + _BOUNDS.size * entry_key.startswith(_OF_WINDOW) :]
