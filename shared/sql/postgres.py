"""PostgreSQL. The guard is a cursor WITH HOLD whose query fails.

The server runs such a query only at a commit, which then fails and rolls back. The cursor is gone once its transaction
is, so closing it also proves that the transaction is still the same. It needs no right and leaves nothing in the
session, which suits a pooler such as PgBouncer.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.dialects.postgresql.base import PGDialect

from kafkasup.shared.sql.cursors import guarded, guarded_asyncpg
from kafkasup.shared.sql.database import numbered
from kafkasup.shared.sql.dialect import NOT_COMMITTED, Dialect
from kafkasup.shared.sql.statements import IDS, PARTITIONS, Statements

_SCHEMA_LOCK = int.from_bytes(b"kafkasup")
_IMPATIENT = (
    "SELECT set_config('lock_timeout', '1s', true), set_config('idle_in_transaction_session_timeout', '8s', true)"
)
"""The second frees its locks if this host goes silent."""
_GUARD = "DECLARE kafkasup_guard CURSOR WITH HOLD FOR SELECT current_setting('A handler with a store must not commit')"


class Postgres(Dialect):
    name = "postgresql"
    compiler = PGDialect(paramstyle="format")  # type: ignore[no-untyped-call]
    sql = Statements(compiler, insert(PARTITIONS).on_conflict_do_nothing(), insert(IDS).on_conflict_do_nothing())

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._is_guarded = self._was_autocommit = False
        self._is_asyncpg = hasattr(self.driver, "fetchval")
        self._as_tuples = {"row_factory": lambda _: tuple} if hasattr(connection, "row_factory") else {}

    def begin(self, *, is_guarded: bool) -> None:
        # The driver then sends BEGIN itself.
        if self.connection.autocommit:
            self.connection.autocommit, self._was_autocommit = False, True
        if self.connection.autocommit:  # SQLAlchemy's adapter for asyncpg keeps it as an isolation level.
            self.connection.isolation_level = None
        self._is_guarded = is_guarded
        if is_guarded and self._is_asyncpg:
            self._execute(_GUARD)
            self._override("__class__", guarded_asyncpg(self.driver.__class__))
        elif is_guarded:
            cursor, factory = self._execute(_GUARD), self.driver.cursor_factory
            # In psycopg2 it may be unset, and the connection's class then chooses.
            self._override("cursor_factory", guarded(factory if isinstance(factory, type) else cursor.__class__))

    def finish(self) -> None:
        self.release_driver()
        if self._is_guarded:
            try:
                self._execute("CLOSE kafkasup_guard")
            except Exception as error:
                raise RuntimeError(NOT_COMMITTED) from error

    def restore(self) -> None:
        if self._was_autocommit:
            self.connection.autocommit, self._was_autocommit = True, False

    @contextmanager
    def impatient(self) -> Iterator[None]:
        self._execute(_IMPATIENT)
        yield

    def create(self, table: sa.Table) -> None:
        if self._rows("SELECT to_regclass(%s)", [table.name])[0][0] is None:
            self._execute("SELECT pg_advisory_xact_lock(%s)", [_SCHEMA_LOCK])
            self._create_with_indexes(table)

    def _execute(self, sql: str, arguments: Sequence[Any] = ()) -> Any:
        return super()._execute(numbered(sql) if self._is_asyncpg else sql, arguments)

    def _cursor(self) -> Any:
        return self.connection.cursor(**self._as_tuples)
