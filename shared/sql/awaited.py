"""Lets the stores' plain code run on async drivers. It runs in a greenlet, which awaits the driver for it.

A connection belongs to the event loop that has opened it. A handler's transaction runs on the handlers' loop. Each
other thread that uses the database gets a loop of its own, with its own connections.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

try:
    import greenlet  # noqa: F401
except ModuleNotFoundError:
    raise ImportError("An async store needs greenlet. Run: pip install 'kafkasup[async-stores]'") from None
from sqlalchemy.util import await_only, greenlet_spawn
from sqlalchemy.util.concurrency import in_greenlet

__all__ = ["OwnLoop", "as_dbapi", "await_only", "greenlet_spawn", "in_greenlet"]

T = TypeVar("T")


class OwnLoop(threading.local):
    runner: asyncio.Runner | None = None
    is_running = False

    def run(self, work: Callable[[], T]) -> T:
        """On the loop that is running, if the caller is in a greenlet of it."""
        if in_greenlet():
            return work()
        # With a factory, it does not become the thread's current loop.
        self.runner, self.is_running = self.runner or asyncio.Runner(loop_factory=asyncio.new_event_loop), True
        try:
            return self.runner.run(greenlet_spawn(work))
        finally:
            self.is_running = False

    def close(self, last: Callable[[], object]) -> None:
        if self.runner is not None:
            with contextlib.suppress(Exception):
                self.run(last)
            self.runner.close()
            self.runner = None


def as_dbapi(connection: Any) -> Any:
    return _Asyncpg(connection) if hasattr(connection, "fetchval") else _Psycopg(connection)


class _Psycopg:
    def __init__(self, connection: Any) -> None:
        self.driver_connection, self.rowcount = connection, 0
        self._rows: Sequence[Any] = []

    @property
    def autocommit(self) -> bool:
        return bool(self.driver_connection.autocommit)

    @autocommit.setter
    def autocommit(self, is_on: bool) -> None:
        await_only(self.driver_connection.set_autocommit(is_on))

    def cursor(self) -> "_Psycopg":
        return self

    def execute(self, sql: str, arguments: Sequence[Any]) -> None:
        cursor = await_only(self.driver_connection.cursor(row_factory=lambda _: tuple).execute(sql, arguments))
        self.rowcount, self._rows = cursor.rowcount, await_only(cursor.fetchall()) if cursor.description else []

    def fetchall(self) -> Sequence[Any]:
        return self._rows

    def commit(self) -> None:
        await_only(self.driver_connection.commit())

    def rollback(self) -> None:
        await_only(self.driver_connection.rollback())

    def close(self) -> None:
        await_only(self.driver_connection.close())


class _Asyncpg:
    """It begins a transaction as a DB-API driver would. Inside that, the handler's own become savepoints."""

    autocommit = False

    def __init__(self, connection: Any) -> None:
        self.driver_connection, self.rowcount = connection, 0
        self._rows: Sequence[Any] = []
        self._transaction: Any = None

    def cursor(self) -> "_Asyncpg":
        return self

    def execute(self, sql: str, arguments: Sequence[Any]) -> None:
        if self._transaction is None:
            self._transaction = self.driver_connection.transaction()
            await_only(self._transaction.start())
        if sql.startswith("SELECT"):
            self._rows = list(map(tuple, await_only(self.driver_connection.fetch(sql, *arguments))))
        else:
            count = await_only(self.driver_connection.execute(sql, *arguments)).rpartition(" ")[2]
            self.rowcount = int(count) if count.isdecimal() else 0

    def fetchall(self) -> Sequence[Any]:
        return self._rows

    def commit(self) -> None:
        transaction, self._transaction = self._transaction, None
        if transaction is not None:
            await_only(transaction.commit())

    def rollback(self) -> None:
        transaction, self._transaction = self._transaction, None
        if transaction is not None:
            await_only(transaction.rollback())

    def close(self) -> None:
        self.driver_connection.terminate()
