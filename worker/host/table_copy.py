"""This host's copy of a lookup table. All its workers read it, and the one that holds its lock writes it."""

import contextlib
import fcntl
import os
import sqlite3
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from kafkasup.shared.api.codec import ID_HEADERS
from kafkasup.shared.api.outputs import Headers
from kafkasup.worker.app.errors import UnreadableState
from kafkasup.worker.host.rows import for_all
from kafkasup.worker.kafka.headers import headers_of

_VERSION, _PATIENCE_S = 1, 10
_COLUMNS = "(key BLOB PRIMARY KEY, value BLOB, schema_id BLOB, number, time) WITHOUT ROWID"
_UPSERT = """
    INSERT INTO {} VALUES {{}} ON CONFLICT DO UPDATE
    SET value = excluded.value, schema_id = excluded.schema_id, number = excluded.number, time = excluded.time
    WHERE number = excluded.number OR time <= excluded.time
"""
"""A topic that was given more partitions has some keys in two. The later record counts, whichever is read first."""


class Progress(msgspec.Struct):
    topic_id: int = 0
    positions: dict[int, int] = {}
    """By partition."""
    is_loading: bool = True
    """Then the positions are those of rows that will replace the present ones, all at once."""
    whole_at: float = 0.0
    """When it last had all of the topic, or its loading began, in seconds since the epoch."""
    lag: int = 0


class TableCopy:
    """`look` is for any thread, and the rest for one. Those raise OSError or sqlite3.Error."""

    def __init__(self, folder: Path, topic: str) -> None:
        self._path = folder / f"{topic[:200]}.{_VERSION}.sqlite"
        self._topic, self._own, self._lock = topic, threading.local(), -1
        self.is_ours = False

    def look(self, key: bytes) -> tuple[bytes, Headers] | None:
        try:
            row = self._connection.execute("SELECT value, schema_id FROM rows WHERE key = ?", (key,)).fetchone()
        except sqlite3.Error as error:
            raise UnreadableState(f"The local copy of table {self._topic} has failed: {error}.") from None
        return None if row is None or row[0] is None else (row[0], [(ID_HEADERS[0], row[1])] if row[1] else [])

    def try_to_take(self) -> bool:
        """The kernel frees the lock when this process ends."""
        if not self.is_ours:
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            if self._lock < 0:
                self._lock = os.open(self._path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return False
            self._connection.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE IF NOT EXISTS rows {_COLUMNS};"
                f"CREATE TABLE IF NOT EXISTS loading {_COLUMNS}; CREATE TABLE IF NOT EXISTS progress (id UNIQUE, text)"
            )
            self.is_ours = True
        return True

    def progress(self) -> Progress:
        with contextlib.suppress(sqlite3.OperationalError):  # Its writer has yet to make it.
            if self._path.exists() and (row := self._connection.execute("SELECT text FROM progress").fetchone()):
                return msgspec.json.decode(row[0], type=Progress)
        return Progress()

    def start_afresh(self, progress: Progress) -> None:
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute("DELETE FROM loading")
            self._note(progress)

    def write(self, records: Mapping[int, list[Any]], progress: Progress) -> None:
        """The records are by partition. One with no key is no row."""
        values: list[Any] = []
        for number, messages in records.items():
            for key, message in {message.key(): message for message in messages}.items():
                if key is not None:
                    schema_id = dict(headers_of(message) or ()).get(ID_HEADERS[0])
                    values += key, message.value(), schema_id, number, message.timestamp()[1]
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            for_all(connection, _UPSERT.format("loading" if progress.is_loading else "rows"), values, 5)
            self._note(progress)

    def finish_loading(self, progress: Progress) -> None:
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute("DROP TABLE rows")
            connection.execute("ALTER TABLE loading RENAME TO rows")
            connection.execute(f"CREATE TABLE loading {_COLUMNS}")
            connection.execute("CREATE INDEX deleted ON rows (value) WHERE value IS NULL")
            self._note(progress)

    def note_whole(self, progress: Progress) -> None:
        """With all partitions read, no earlier record of a deleted key can follow."""
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute("DELETE FROM rows WHERE value IS NULL")
            self._note(progress)

    @property
    def _connection(self) -> sqlite3.Connection:
        if (connection := getattr(self._own, "connection", None)) is None:
            connection = self._own.connection = sqlite3.connect(self._path, _PATIENCE_S, isolation_level=None)
            connection.execute("PRAGMA cache_size = -500")
        return connection

    def _note(self, progress: Progress) -> None:
        self._connection.execute("REPLACE INTO progress VALUES (0, ?)", (msgspec.json.encode(progress),))
