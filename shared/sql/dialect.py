"""What a store needs of a driver's connection, whoever opened it.

A store's note and its handler's effects must commit as one. A commit half-way through the handler would mark the record
as done, whatever came after, and to notice that afterwards is too late. So each dialect has a guard, with which the
database itself refuses any commit until the handler has returned. If the transaction ends all the same, as by a lost
connection, the driver is kept from carrying on without it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.schema import CreateIndex, CreateTable

from kafkasup.shared.sql.statements import Statement, Statements

NOT_COMMITTED = "The handler rolled back, or went on after an error that ended its transaction. Nothing was stored."


class Dialect(ABC):
    """A transaction is `begin`, then `finish` and the connection's commit or else `roll_back`, and then `restore`."""

    name: ClassVar[str]
    compiler: ClassVar[sa.Dialect]
    sql: ClassVar[Statements]

    def __init__(self, connection: Any) -> None:
        self.connection, self.driver = connection, getattr(connection, "driver_connection", connection)
        """They differ for an async driver. The first then has plain methods, which wait in a greenlet."""
        self.as_orm_errors: Callable[[], AbstractContextManager[Any]] = nullcontext
        """Turns the driver's errors into the ORM's, which are those that an app names in `transient`."""
        self._overrides = ExitStack()

    @abstractmethod
    def begin(self, *, is_guarded: bool) -> None:
        """Starts a transaction, also on a connection that is set to autocommit."""

    @abstractmethod
    def finish(self) -> None:
        """Takes the guard away. Raises unless the transaction is the one that `begin` started, and can commit."""

    def roll_back(self) -> None:
        """Raises if the connection is of no more use."""
        self.release_driver()
        self.connection.rollback()

    def release_driver(self) -> None:
        """Undoes `_override`. It sends nothing, so it is safe on a connection that has gone back to a pool."""
        self._overrides.close()

    def restore(self) -> None:  # noqa: B027
        """Puts back the settings of the connection that `begin` changed."""

    def detach(self) -> None:  # noqa: B027
        """Before the connection goes back to the app."""

    @contextmanager
    def impatient(self) -> Iterator[None]:
        """Bounds the wait for a lock, which a frozen owner may hold for a long time."""
        yield

    @abstractmethod
    def create(self, table: sa.Table) -> None:
        """If it is missing. It asks first, because even CREATE TABLE IF NOT EXISTS needs the right to create."""

    def without_transactions(self) -> list[str]:
        """The tables of this database that the login can write to, and that a rollback leaves as they are."""
        return []

    def read(self, statement: Statement, values: Mapping[str, Any]) -> Sequence[Any]:
        return self._rows(statement.sql, statement.arguments(values))

    def change(self, statement: Statement, values: Mapping[str, Any]) -> int:
        """Returns how many rows it changed."""
        return int(self._execute(statement.sql, statement.arguments(values)).rowcount)

    def query(self, sql: str, arguments: Sequence[Any] = ()) -> Sequence[Any]:
        """`sql` has %s for each argument, in any dialect."""
        return self._rows(sql, arguments)

    def run(self, sql: str, arguments: Sequence[Any] = ()) -> None:
        """Likewise."""
        self._execute(sql, arguments)

    def _override(self, name: str, value: object) -> None:
        """Replaces an attribute of the driver's connection while the handler runs."""
        self._overrides.callback(setattr, self.driver, name, getattr(self.driver, name))
        setattr(self.driver, name, value)

    def _rows(self, sql: str, arguments: Sequence[Any] = ()) -> Sequence[Any]:
        """As tuples, though the app may have set its connection to give dicts."""
        rows = self._execute(sql, arguments).fetchall()
        return [tuple(row.values()) if isinstance(row, dict) else row for row in rows]

    def _execute(self, sql: str, arguments: Sequence[Any] = ()) -> Any:
        """Returns the cursor."""
        with self.as_orm_errors():
            (cursor := self._cursor()).execute(sql, arguments)
        return cursor

    def _cursor(self) -> Any:
        return self.connection.cursor()

    def _create_with_indexes(self, table: sa.Table) -> None:
        self._execute(str(CreateTable(table, if_not_exists=True).compile(dialect=self.compiler)))
        for index in table.indexes:
            self._execute(str(CreateIndex(index, if_not_exists=True).compile(dialect=self.compiler)))
