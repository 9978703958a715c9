"""The two stores that come with kafkasup. docs/reference/formats.md describes their tables."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeAlias

from kafkasup.shared.api.record import Record
from kafkasup.shared.api.store import Assignment, Fenced, Store
from kafkasup.shared.logs import logger
from kafkasup.shared.sql.database import Database, database_of
from kafkasup.shared.topic_ids import best_known, is_same_topic

if TYPE_CHECKING:
    from sqlalchemy import Engine
    from sqlalchemy.ext.asyncio import AsyncEngine

    from kafkasup.shared.sql.dialect import Dialect
    from kafkasup.shared.sql.statements import Statement

Connect: TypeAlias = "Callable[[], Any] | Engine | AsyncEngine | str"
"""A sessionmaker is one of the callables."""

_FORMAT = 1
_PRUNE_ROWS, _PRUNE_EVERY_S = 1000, 60


class _Table(Store):
    """Keeps each partition's owner."""

    def __init__(self, connect: Connect) -> None:
        self._database: Database = database_of(connect)
        self._has_tables = False

    def claim(self, assignment: Assignment) -> int | None:
        def take_over(db: "Dialect") -> int | None:
            db.change(db.sql.add_partition, key | {"version": _FORMAT})
            # The lock waits for the last owner's open transaction, so the offset that we read is final.
            ((_, offset, version, topic_id),) = db.read(db.sql.lock_partition, key)
            if version > _FORMAT:
                raise RuntimeError("Its row in kafkasup_partitions was written by a later kafkasup.")
            start: int | None = offset if self.keeps_offsets and is_same_topic(topic_id, assignment.topic_id) else None
            owner = {"new_topic_id": best_known(topic_id, assignment.topic_id), "new_token": assignment.token}
            db.change(db.sql.set_owner, key | owner | {"offset": start})
            return start

        key = _key(assignment)
        self._database.in_own_transaction(self._create_tables)
        self._has_tables = True
        return self._database.in_own_transaction(take_over)

    def transaction(self) -> AbstractContextManager[Any]:
        return self._database.transaction(for_handler=True)

    def close(self) -> None:
        self._database.close()

    def _create_tables(self, db: "Dialect") -> None:
        """In a transaction of its own, because MySQL commits when it makes a table."""
        from kafkasup.shared.sql.statements import IDS, PARTITIONS

        db.create(PARTITIONS)
        if not self.keeps_offsets:
            db.create(IDS)
        if not self._has_tables and (names := db.without_transactions()):
            # To fail an attempt that has written to one would be too late, and its retry would write again.
            raise RuntimeError(
                "These tables have no transactions, so a handler's writes to them could happen twice: "
                f"{', '.join(names)}. Run ALTER TABLE ... ENGINE = InnoDB, or use a login that can only read them."
            )


class OffsetTable(_Table):
    """Keeps each partition's offset in your SQLite, PostgreSQL, MySQL or MariaDB database.

    `connect` is one of these, and decides what the handler gets as `context.connection`:

    - a function that opens a connection of sqlite3, psycopg 3, PyMySQL or mysqlclient: that connection
    - a SQLAlchemy Engine: a Connection
    - a sessionmaker: a Session
    - for an async handler, their async kinds, or a function that opens a connection of asyncpg or async psycopg
    - the alias of a Django database, such as "default": Django's connection, which its models use
    """

    keeps_offsets = True

    def move(self, assignment: Assignment, offset: int) -> None:
        def set_offset(db: "Dialect") -> None:
            _hold(db, db.sql.lock_partition, assignment)
            db.change(db.sql.set_offset, _key(assignment) | {"offset": offset})

        self._database.in_own_transaction(set_offset)

    def mark(self, connection: Any, assignment: Assignment, records: Sequence[Record]) -> Sequence[Record]:
        if assignment.token is None:
            return records
        db = self._database.current
        stored = _hold(db, db.sql.lock_partition, assignment)
        # Some are below it if a commit went through and its answer was lost.
        if fresh := [record for record in records if record.offset >= stored]:
            db.change(db.sql.set_offset, _key(assignment) | {"offset": fresh[-1].offset + 1})
        return fresh


class IdTable(_Table):
    """Keeps the id of each record for as long as `keep`, and passes over a record whose id it has.

    `connect` is as for an OffsetTable.
    """

    def __init__(
        self,
        connect: Connect,
        *,
        id: Callable[[Record], str | bytes | int],
        keep: timedelta = timedelta(days=7),
    ) -> None:
        super().__init__(connect)
        if not isinstance(keep, timedelta) or keep <= timedelta(0):
            raise TypeError(f"keep takes a timedelta above 0, not {keep!r}.")
        self._id = id
        self._keep_s = keep.total_seconds()
        self._prune_at = 0.0

    @contextmanager
    def transaction(self) -> Iterator[Any]:
        if not self._has_tables:  # A replay of dead letters claims nothing.
            self._database.in_own_transaction(self._create_tables)
            self._has_tables = True
        with super().transaction() as connection:
            yield connection
        if time.monotonic() >= self._prune_at:
            self._prune()

    def mark(self, connection: Any, assignment: Assignment, records: Sequence[Record]) -> Sequence[Record]:
        db = self._database.current
        if assignment.token is not None:
            _hold(db, db.sql.share_partition, assignment)
        group, until = assignment.group, int(time.time() + self._keep_s) + 1
        return [
            each
            for each in records
            if db.change(db.sql.add_id, {"group": group, "name": each.topic, "key": self._id_of(each), "until": until})
        ]

    def _id_of(self, record: Record) -> bytes:
        found = self._id(record)
        # Records with no id would otherwise all pass for one, and only the first would run.
        if not isinstance(found, str | bytes | int) or found in ("", b""):
            raise TypeError(f"An id is text, bytes or a whole number, and not empty. This is a {type(found).__name__}.")
        return found if isinstance(found, bytes) else str(found).encode()

    def _prune(self) -> None:
        """A bounded number of rows. If that was not all, the next transaction is followed by more."""
        self._prune_at = time.monotonic() + min(_PRUNE_EVERY_S, self._keep_s)
        try:
            values = {"now": int(time.time()), "rows": _PRUNE_ROWS}
            if self._database.in_own_transaction(lambda db: db.change(db.sql.prune, values)) == _PRUNE_ROWS:
                self._prune_at = 0.0
        except Exception as error:
            logger.warning("Expired ids could not be pruned from kafkasup_ids: {!r}", error)


def _hold(db: "Dialect", lock: "Statement", assignment: Assignment) -> int:
    """Keeps a new owner out until the transaction ends. Returns the stored offset, or 0."""
    rows = db.read(lock, _key(assignment))
    if not rows or rows[0][0] != assignment.token:
        raise Fenced
    return rows[0][1] or 0


def _key(assignment: Assignment) -> dict[str, Any]:
    return {"group": assignment.group, "name": assignment.topic, "partition": assignment.partition}
