"""SQLite has one writer at a time, so a transaction needs no row lock. The guard is an authorizer."""

import sqlite3
import sys
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import dialect, insert
from sqlalchemy.util import await_only

from kafkasup.shared.sql.database import ONLY_READS
from kafkasup.shared.sql.dialect import NOT_COMMITTED, Dialect
from kafkasup.shared.sql.statements import IDS, PARTITIONS, Statements

_OLDEST = 3, 24
"""For ON CONFLICT."""


class Sqlite(Dialect):
    name = "sqlite"
    compiler = dialect(paramstyle="qmark")
    sql = Statements(compiler, insert(PARTITIONS).on_conflict_do_nothing(), insert(IDS).on_conflict_do_nothing())

    def __init__(self, connection: Any) -> None:
        if sqlite3.sqlite_version_info < _OLDEST:
            raise RuntimeError(f"A store needs SQLite 3.24 or later, and this Python has {sqlite3.sqlite_version}.")
        super().__init__(connection)
        self._is_guarded = False
        self._changed: dict[str, object] = {}
        self._set_authorizer(self._authorize)

    def begin(self, *, is_guarded: bool) -> None:
        connection = self.connection
        # With autocommit on, commit() does nothing. With it off, a transaction is always open already.
        if (
            sys.version_info >= (3, 12)
            and connection is self.driver
            and connection.autocommit != sqlite3.LEGACY_TRANSACTION_CONTROL
        ):
            self._changed["autocommit"] = connection.autocommit
            connection.autocommit = sqlite3.LEGACY_TRANSACTION_CONTROL
        # If an error ends the transaction, the driver must put a BEGIN before the next write, for the guard to refuse.
        if connection.isolation_level is None:
            self._changed["isolation_level"] = None
            connection.isolation_level = "DEFERRED"
        # An ORM's own BEGIN takes no lock, and a write that follows a read would then fail rather than wait.
        if self.driver.in_transaction:
            connection.commit()
        self._execute("BEGIN" if ONLY_READS.get() else "BEGIN IMMEDIATE")
        self._is_guarded = is_guarded

    def finish(self) -> None:
        self._is_guarded = False
        if not self.driver.in_transaction:
            raise RuntimeError(NOT_COMMITTED)

    def roll_back(self) -> None:
        self._is_guarded = False
        super().roll_back()

    def restore(self) -> None:
        while self._changed:
            setattr(self.connection, *self._changed.popitem())

    def detach(self) -> None:
        self._set_authorizer(None)

    def create(self, table: sa.Table) -> None:
        if not self._rows("SELECT 1 FROM sqlite_master WHERE name = ?", [table.name]):
            self._create_with_indexes(table)

    def _cursor(self) -> Any:
        cursor = self.connection.cursor()
        if self.connection is self.driver:
            cursor.row_factory = None
        return cursor

    def _execute(self, sql: str, arguments: Sequence[Any] = ()) -> Any:
        return super()._execute(sql.replace("%s", "?"), arguments)

    def _set_authorizer(self, function: object) -> None:
        if (setting := self.driver.set_authorizer(function)) is not None:  # In aiosqlite.
            await_only(setting)

    def _authorize(self, action: int, *_: object) -> int:
        if self._is_guarded and (action == sqlite3.SQLITE_TRANSACTION or not self.driver.in_transaction):
            return sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_OK
