"""This host's copy of one partition of a changelog. It is only a cache: Kafka has it all.

One process at a time has a file, by SQLite's own lock. If a frozen worker keeps it, the next owner starts another.
"""

import contextlib
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from kafkasup.shared.ipc.rundir import discard
from kafkasup.worker.host.rows import blobs, for_all

_FILES = "*.1.sqlite"
"""With the version of their tables. A release that changes those restores afresh."""
_DUE, _IS_TIMED = "substr(value, 2, 8)", "substr(value, 1, 1) = x'01'"
"""See `state/entries.py`."""
_SCHEMA = f"""
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA journal_size_limit = 8000000;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS by_time ON entries ({_DUE}) WHERE {_IS_TIMED};
    CREATE TABLE IF NOT EXISTS place (only INTEGER PRIMARY KEY, topic_id, offset, head, is_checked);
    COMMIT;
"""
_UNUSED_FOR_S, _SMALL_BYTES = 86_400, 1000


class Place(NamedTuple):
    """How much of the changelog a copy has."""

    topic_id: int = 0
    offset: int = 0
    """All before this, and perhaps more. To apply a record again does no harm, if all after it follow."""
    head: bytes | None = None
    """The last that it has had."""
    is_checked: bool = False
    """Whether it is known to have just the entries that this head describes."""


class LocalCopy:
    """For any thread. Its methods raise sqlite3.Error. Once it is closed, it is written no more."""

    def __init__(self, connection: sqlite3.Connection, on_close: Callable[[bool], None] | None = None) -> None:
        """`on_close` takes the place of closing the connection. It is told whether to delete the copy."""
        connection.executescript(_SCHEMA)
        self._connection, self._lock, self._is_closed = connection, threading.Lock(), False
        self._on_close = on_close or (lambda _: connection.close())
        self.place = Place(*connection.execute("SELECT topic_id, offset, head, is_checked FROM place").fetchone() or ())

    def get(self, key: bytes) -> bytes | None:
        with self._lock:
            row = self._connection.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return None if row is None else row[0]

    def get_small(self, keys: list[bytes]) -> dict[bytes, bytes | None]:
        """None for a key with no entry, and empty for one whose entry is large."""
        query = f"""
            SELECT group_concat(hex(key)), group_concat(CASE WHEN length(value) > ? THEN '' ELSE hex(value) END)
            FROM entries WHERE key IN ({",".join("?" * len(keys))})
        """
        with self._lock:
            columns = self._connection.execute(query, [_SMALL_BYTES, *keys]).fetchone()
        found: dict[bytes, bytes | None] = dict.fromkeys(keys)
        if columns[0] is not None:
            found.update(zip(*(map(bytes.fromhex, each.split(",")) for each in columns), strict=True))
        return found

    def write(self, entries: Mapping[bytes, bytes | None], place: Place) -> None:
        """All of it, or none. None deletes an entry."""
        keys, gone = sorted(entries), []
        if None in (values := list(map(entries.__getitem__, keys))):
            gone, keys = (
                [key for key in keys if entries[key] is None],
                [key for key in keys if entries[key] is not None],
            )
            values = list(filter(None, values))
        pairs = values * 2
        pairs[::2], pairs[1::2] = keys, values
        with self._lock:
            if self._is_closed:
                return
            with self._connection as connection:
                connection.execute("BEGIN")
                for_all(connection, "INSERT OR REPLACE INTO entries VALUES {}", pairs, 2)
                for_all(connection, "DELETE FROM entries WHERE key IN (VALUES {})", gone, 1)
                connection.execute("INSERT OR REPLACE INTO place VALUES (0, ?, ?, ?, ?)", place)
            self.place = place

    def clear(self, topic_id: int) -> None:
        with self._lock, self._connection as connection:
            connection.execute("BEGIN")
            connection.execute("DELETE FROM entries")
            connection.execute("DELETE FROM place")
        self.place = Place(topic_id)

    def count(self) -> int:
        with self._lock:
            return int(self._connection.execute("SELECT count(*) FROM entries").fetchone()[0])

    def due(self, until: int, most: int) -> list[tuple[int, bytes]]:
        """The times and keys of the first entries that are due by then."""
        query = (
            f"SELECT CAST({_DUE} || key AS BLOB) AS found FROM entries "
            f"WHERE {_IS_TIMED} AND {_DUE} <= ? ORDER BY {_DUE} LIMIT ?"
        )
        with self._lock:
            found = [] if self._is_closed else blobs(self._connection, query, (until.to_bytes(8), most))
        return [(int.from_bytes(each[:8]), each[8:]) for each in found]

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        """For a copy that nothing else uses meanwhile."""
        return self._connection.execute("SELECT key, value FROM entries ORDER BY key")

    def keep_in_memory(self, size: int) -> None:
        with self._lock:
            self._connection.execute(f"PRAGMA cache_size = -{max(size // 1024, 64)}")

    def close(self, *, deletes: bool = False) -> None:
        with self._lock, contextlib.suppress(sqlite3.Error):
            if not self._is_closed:
                self._is_closed = True
                self._on_close(deletes)


def connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False, cached_statements=16)


def open_copy(folder: Path) -> LocalCopy:
    """The latest in the folder that no process has, or a new one. Raises OSError or sqlite3.Error."""
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(exist_ok=True)
    found = sorted(folder.glob(_FILES), key=_last_used, reverse=True)
    first, *spare = [*filter(None, map(_try_copy, found))] or [
        _copy_at(folder / _FILES.replace("*", secrets.token_hex(4)))
    ]
    for each in spare:
        each.close(deletes=True)
    return first


def remove_unused(root: Path) -> None:
    """The copies of partitions that have long been elsewhere."""
    for path in root.glob(f"*/{_FILES}"):
        with contextlib.suppress(OSError, sqlite3.Error):
            if time.time() - _last_used(path) > _UNUSED_FOR_S and (unused := _try_copy(path)):
                unused.close(deletes=True)


def _try_copy(path: Path) -> LocalCopy | None:
    try:
        return _copy_at(path)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
    except sqlite3.DatabaseError:  # It is damaged.
        _delete(path)
    return None


def _copy_at(path: Path) -> LocalCopy:
    def close(deletes: bool) -> None:
        if deletes:
            _delete(path)
        connection.close()

    connection = connect(path)
    try:
        return LocalCopy(connection, close)
    except BaseException:
        connection.close()
        raise


def _last_used(path: Path) -> float:
    return max((each.stat().st_mtime for each in path.parent.glob(f"{path.name}*")), default=0.0)


def _delete(path: Path) -> None:
    for each in (path, path.with_name(f"{path.name}-wal")):
        discard(each)
