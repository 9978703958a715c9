"""MySQL and MariaDB. The guard is an XA transaction, which commits in one phase and so is never left prepared.

Inside one, the server refuses COMMIT, ROLLBACK and each statement that commits by itself, such as CREATE TABLE. After a
deadlock it refuses to go on, where a plain transaction would silently be followed by another.

The stores read only with locks. So they see the last commit, and start no REPEATABLE READ snapshot.
"""

import hashlib
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.mysql.base import MySQLDialect
from sqlalchemy.schema import CreateTable

from kafkasup.shared.sql.dialect import NOT_COMMITTED, Dialect
from kafkasup.shared.sql.statements import IDS, MYSQL_KEY_BYTES, PARTITIONS, Statement, Statements

# Left to choose its own plan, the server may scan the table, and so lock all of it and wait for every open transaction.
_PRUNE = """DELETE kafkasup_ids FROM (
    SELECT group_id, topic, id FROM kafkasup_ids WHERE expires_at < :now LIMIT :rows FOR UPDATE SKIP LOCKED) AS old
    STRAIGHT_JOIN kafkasup_ids FORCE INDEX (PRIMARY)
    ON kafkasup_ids.group_id = old.group_id AND kafkasup_ids.topic = old.topic AND kafkasup_ids.id = old.id"""
_COLUMNS = """SELECT column_name, data_type = 'varbinary' AND character_maximum_length >= %s
    FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = %s"""
_NO_TRANSACTIONS = """SELECT table_name FROM information_schema.tables JOIN information_schema.engines USING (engine)
    WHERE table_schema = DATABASE() AND transactions <> 'YES'"""
_WRITABLE = """SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = %s AND privileges REGEXP 'insert|update'"""
_SERVER_GONE = 2006
_SET_WAITS = "SET SESSION innodb_lock_wait_timeout = %s, lock_wait_timeout = %s"


class Mysql(Dialect):
    name = "mysql"
    compiler = MySQLDialect(paramstyle="format")
    sql = Statements(
        compiler, sa.insert(PARTITIONS).prefix_with("IGNORE"), sa.insert(IDS).prefix_with("IGNORE"), sa.text(_PRUNE)
    )

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._xid: str | None = None

    def begin(self, *, is_guarded: bool) -> None:
        if is_guarded:
            self._xid = f"'kafkasup-{secrets.token_hex(16)}'"
        self._execute(f"XA START {self._xid}" if is_guarded else "BEGIN")
        # A handler's ping could reconnect, and its next write would be outside the transaction.
        if is_guarded and hasattr(self.connection, "connect"):
            self._override("connect", self._refuse_to_reconnect)
        elif is_guarded and self.driver is self.connection:  # mysqlclient reconnects in C.
            ping = self.connection.ping
            self._override("ping", lambda *_: ping(False))

    def finish(self) -> None:
        """This is the commit. The connection's own then finds nothing to do."""
        self.release_driver()
        if self._xid is not None:
            try:
                self._execute(f"XA END {self._xid}")
            except Exception as error:
                raise RuntimeError(NOT_COMMITTED) from error
            self._execute(f"XA COMMIT {self._xid} ONE PHASE")
            self._xid = None

    def roll_back(self) -> None:
        xid, self._xid = self._xid, None
        if xid is not None:
            # Either fails if it has happened already. If the transaction is still open, the plain rollback raises.
            for step in "END", "ROLLBACK":
                with suppress(Exception):
                    self._execute(f"XA {step} {xid}")
        super().roll_back()

    @contextmanager
    def impatient(self) -> Iterator[None]:
        (before,) = self._rows("SELECT @@innodb_lock_wait_timeout, @@lock_wait_timeout")
        self._execute(_SET_WAITS, [1, 1])
        try:
            yield
        finally:
            with suppress(Exception):  # The connection is lost, and its settings with it.
                self._execute(_SET_WAITS, before)

    def create(self, table: sa.Table) -> None:
        """Raises if one that is there could take two keys for one, or would not roll back."""
        if not (is_exact := self._columns(table)):
            # In one statement, because each commits by itself, and MySQL has no CREATE INDEX IF NOT EXISTS.
            create = CreateTable(table, if_not_exists=True).compile(dialect=self.compiler)
            columns, _, options = str(create).rpartition(")")
            keys = [f", KEY {index.name} ({', '.join(index.columns.keys())})" for index in table.indexes]
            self._execute(f"{columns}{''.join(keys)}){options}")
            is_exact = self._columns(table)
        for column in table.primary_key:
            if not isinstance(column.type, sa.Integer) and not is_exact.get(column.name):
                raise RuntimeError(
                    f"{table.name}.{column.name} could take two different values for one. "
                    f"Change its type to VARBINARY({MYSQL_KEY_BYTES})."
                )
        if self._rows(f"{_NO_TRANSACTIONS} AND table_name = %s", [table.name]):
            raise RuntimeError(f"{table.name} has no transactions. Run ALTER TABLE {table.name} ENGINE = InnoDB.")

    def without_transactions(self) -> list[str]:
        return sorted(name for (name,) in self._rows(_NO_TRANSACTIONS) if self._rows(_WRITABLE, [name]))

    def _refuse_to_reconnect(self, *_: object, **__: object) -> None:
        text = "The connection was lost, and the store's transaction with it. The next attempt gets a new one."
        raise self.driver.OperationalError(_SERVER_GONE, text)

    def _columns(self, table: sa.Table) -> dict[str, int]:
        return dict(self._rows(_COLUMNS, [MYSQL_KEY_BYTES, table.name]))

    def read(self, statement: Statement, values: Mapping[str, Any]) -> Sequence[Any]:
        return super().read(statement, {name: _fitted(each) for name, each in values.items()})

    def change(self, statement: Statement, values: Mapping[str, Any]) -> int:
        return super().change(statement, {name: _fitted(each) for name, each in values.items()})


def _fitted(value: object) -> object:
    """Text becomes UTF-8, whatever the connection's character set. INSERT IGNORE would cut a long value silently."""
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes) and len(value) > MYSQL_KEY_BYTES:
        digest = hashlib.sha256(value).digest()
        return value[: MYSQL_KEY_BYTES - len(digest)] + digest
    return value
