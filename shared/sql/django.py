"""A store that was given the alias of a Django database: its transaction is an atomic block on that thread's own."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafkasup.shared.logs import logger
from kafkasup.shared.sql.database import HOOK_FAILED, Database, dialect_named
from kafkasup.shared.sql.dialect import NOT_COMMITTED, Dialect

try:
    from django.conf import settings
except ModuleNotFoundError:
    raise ImportError(
        "A store takes text as the alias of a Django database, which needs Django. Run: pip install 'kafkasup[django]'"
    ) from None
from django.db import connections
from django.db.transaction import atomic


class DjangoDatabase(Database):
    def __init__(self, alias: str) -> None:
        super().__init__()
        if settings.configured and alias not in settings.DATABASES:
            raise TypeError(f"A store takes text as the alias of a Django database, one of {list(settings.DATABASES)}.")
        self._alias = alias

    @contextmanager
    def transaction(self, *, for_handler: bool) -> Iterator[Any]:
        connection = connections[self._alias]
        if connection.in_atomic_block:
            yield from self._in_test_case(connection)
            return
        if not connection.get_autocommit():
            raise RuntimeError(
                f'A store needs AUTOCOMMIT on for the database "{self._alias}", or Django never commits.'
            )
        db: Dialect | None = None
        committed: list[bool] = []
        try:
            with atomic(self._alias):
                db = self._dialect_on(connection)
                connection.on_commit(lambda: committed.append(True))
                yield from _guarded(db, connection, for_handler=for_handler)
        except Exception:
            if committed:
                logger.exception(HOOK_FAILED)
                return
            if connection.connection is not None and not connection.is_usable():
                self.close()
            raise
        finally:
            if db is not None and db.connection is connection.connection:
                db.restore()
                db.detach()

    def close(self) -> None:
        if not (connection := connections[self._alias]).in_atomic_block:
            with suppress(Exception):
                connection.close()

    def _dialect_on(self, connection: Any) -> Dialect:
        self._current.set(db := dialect_named(connection.vendor)(connection.connection))
        db.as_orm_errors = lambda: connection.wrap_database_errors
        return db

    def _in_test_case(self, connection: Any) -> Iterator[Any]:
        """Django's TestCase rolls all back in the end. Inside any other atomic block, a durable one is refused."""
        with atomic(self._alias, durable=True):
            self._dialect_on(connection).detach()
            yield connection
            if connection.needs_rollback:
                raise RuntimeError(NOT_COMMITTED)


def _guarded(db: Dialect, connection: Any, *, for_handler: bool) -> Iterator[Any]:
    try:
        db.begin(is_guarded=for_handler)
        yield connection
        # Django would roll back in silence for the first, and leave the transaction open for the second.
        if connection.needs_rollback or len(connection.atomic_blocks) != 1:
            raise RuntimeError(NOT_COMMITTED)
        db.finish()
    except BaseException:
        if not connection.closed_in_transaction:  # Or a pool may have given it to another thread.
            with suppress(Exception):  # Django's own rollback then fails too, and it drops the connection.
                db.roll_back()
        db.release_driver()
        raise
