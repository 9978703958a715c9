"""Where a store's connections come from. Each form, and each dialect, is imported only when it is used."""

import sqlite3
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from kafkasup.shared.sql.dialect import Dialect

T = TypeVar("T")
ONLY_READS = ContextVar("kafkasup only reads", default=False)
"""Then a transaction on SQLite keeps no writer out."""
_DIALECTS = {
    "sqlite3.Connection": "sqlite",
    "psycopg.Connection": "postgresql",
    "psycopg.AsyncConnection": "postgresql",
    "asyncpg.connection.Connection": "postgresql",
    "pymysql.connections.Connection": "mysql",
    "MySQLdb.connections.Connection": "mysql",
}
HOOK_FAILED = "A store's transaction has committed, so its record is done. But a hook that ran after the commit failed."


class Database(ABC):
    """One instance serves all threads."""

    is_async: bool | None = False
    """None if that is not known."""
    has_async_handler: bool | None = None
    """None if it has no handler."""
    given: object = None

    def __init__(self) -> None:
        self._local = threading.local()
        self._current: ContextVar[Dialect] = ContextVar("kafkasup's connection")

    @property
    def current(self) -> "Dialect":
        """Inside a transaction: the driver's connection that it runs on."""
        return self._current.get()

    def run(self, work: Callable[[], T]) -> T:
        """For plain code that uses the database outside a handler. With an async driver, that takes an event loop."""
        return work()

    def in_own_transaction(self, work: "Callable[[Dialect], T]", *, only_reads: bool = False) -> T:
        """No handler runs in it, and it does not wait long for a lock."""

        def run() -> T:
            token = ONLY_READS.set(only_reads)
            try:
                with self.transaction(for_handler=False), nullcontext() if only_reads else self.current.impatient():
                    return work(self.current)
            finally:
                ONLY_READS.reset(token)

        return self.run(run)

    @abstractmethod
    def transaction(self, *, for_handler: bool) -> AbstractContextManager[Any]:
        """Commits at its end, or rolls back and raises. For a handler it is guarded, and gives `context.connection`."""

    def close(self) -> None:  # noqa: B027
        """The calling thread is done with the database for now."""


def database_of(given: Any) -> Database:
    """Raises TypeError for what is none of the forms."""
    (database := _database_of(given)).given = given
    return database


def _database_of(given: Any) -> Database:
    if isinstance(given, str) and "://" not in given:
        from kafkasup.shared.sql.django import DjangoDatabase

        return DjangoDatabase(given)
    from sqlalchemy import Engine

    if isinstance(given, Engine):
        from kafkasup.shared.sql.engines import EngineDatabase

        return EngineDatabase(given)
    if (orm := sys.modules.get("sqlalchemy.orm")) and isinstance(given, orm.sessionmaker):
        from kafkasup.shared.sql.sessions import SessionDatabase

        return SessionDatabase(given)
    if (own := sys.modules.get("sqlalchemy.ext.asyncio")) and isinstance(
        given, own.AsyncEngine | own.async_sessionmaker
    ):
        from kafkasup.shared.sql.async_engines import AsyncEngineDatabase

        return AsyncEngineDatabase(given)
    if callable(given) and not isinstance(given, sqlite3.Connection):
        from kafkasup.shared.sql.drivers import DriverDatabase

        return DriverDatabase(given)
    raise TypeError(
        "A store takes a function that opens a connection, as in lambda: psycopg.connect(DSN). Or give it a SQLAlchemy "
        'Engine or sessionmaker, or the alias of a Django database, such as "default".'
    )


def dialect_of_driver(connection: Any) -> str:
    """Raises TypeError."""
    classes = [f"{each.__module__}.{each.__name__}" for each in type(connection).__mro__]
    if (name := next(filter(None, map(_DIALECTS.get, classes)), None)) is None:
        raise TypeError(
            f"This needs a connection of sqlite3, psycopg 3, asyncpg, PyMySQL or mysqlclient, not a {classes[0]}. "
            "With SQLAlchemy, give the store the Engine or the sessionmaker itself."
        )
    return name


def is_in_transaction(driver: Any) -> bool:
    """True if the driver does not tell, as mysqlclient."""
    if hasattr(driver, "is_in_transaction"):
        return bool(driver.is_in_transaction())
    if hasattr(driver, "in_transaction"):
        return bool(driver.in_transaction)
    return bool(driver.info.transaction_status if hasattr(driver, "info") else getattr(driver, "server_status", 1) & 1)


def commits_at_once(connection: Any) -> bool:
    """Whether its next statement would. It is a driver's, or SQLAlchemy's adapter for one."""
    driver = getattr(connection, "driver_connection", connection)
    if hasattr(driver, "get_autocommit"):
        is_autocommit = driver.get_autocommit()
    elif hasattr(driver, "in_transaction"):
        is_autocommit = driver.isolation_level is None or getattr(driver, "autocommit", False) is True
    else:
        is_autocommit = getattr(connection, "autocommit", True)
    return is_autocommit and not is_in_transaction(driver)


def numbered(sql: str, prefix: str = "$") -> str:
    """With $1, $2 and so on in place of each %s."""
    first, *rest = sql.split("%s")
    return first + "".join([f"{prefix}{n}{part}" for n, part in enumerate(rest, 1)])


def dialect_named(name: str) -> "type[Dialect]":
    """SQLAlchemy and Django use the same names."""
    if name == "sqlite":
        from kafkasup.shared.sql.sqlite import Sqlite

        return Sqlite
    if name == "postgresql":
        from kafkasup.shared.sql.postgres import Postgres

        return Postgres
    if name in ("mysql", "mariadb"):
        from kafkasup.shared.sql.mysql import Mysql

        return Mysql
    raise TypeError(f"This store works with SQLite, PostgreSQL, MySQL and MariaDB, not with {name}.")
