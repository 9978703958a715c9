"""A store that was given a SQLAlchemy Engine: each transaction borrows a connection from its pool."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import DBAPIError, StatementError

from kafkasup.shared.sql.database import Database, dialect_named
from kafkasup.shared.sql.dialect import NOT_COMMITTED

_MUST_NOT_COMMIT = "A handler with a store must not commit. The store does that when the handler has returned."


class EngineDatabase(Database):
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        dialect_named(engine.dialect.name)
        self._engine = engine

    @contextmanager
    def transaction(self, *, for_handler: bool) -> Iterator[Any]:
        with borrowed(self._engine, for_handler=for_handler) as transaction:
            self._current.set(transaction.db)
            yield transaction.connection
            transaction.allow_commit()
            transaction.connection.commit()


class Transaction:
    """Keeps the dialect's guard in step with what SQLAlchemy does to the connection, whoever asked for that."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._pooled = connection.connection
        self.db = dialect_named(connection.dialect.name)(self._pooled.dbapi_connection)
        self.db.as_orm_errors = self._as_orm_errors
        self._may_commit = self._is_finished = self._has_failed = False
        event.listen(connection, "commit", self._before_commit)
        event.listen(connection, "rollback", self._before_rollback)
        if connection.dialect.driver == "asyncpg":  # Its statements are prepared, and so pass the dialect's guard by.
            event.listen(connection, "before_cursor_execute", self._before_statement)

    @property
    def has_committed(self) -> bool:
        return self._is_finished and not self._has_failed and self.connection.get_transaction() is None

    def allow_commit(self) -> None:
        if self._has_failed or self.connection.invalidated:
            raise RuntimeError(NOT_COMMITTED)
        self._may_commit = True

    def give_back(self) -> None:
        """The pool gets the connection as it gave it, or not at all."""
        if self._pooled.is_valid:
            try:
                if not self.has_committed:
                    self.db.roll_back()
                self.db.restore()
                self.db.detach()
            except Exception:
                self.connection.invalidate()

    @contextmanager
    def _as_orm_errors(self) -> Iterator[None]:
        dialect = self.connection.dialect
        try:
            yield
        except dialect.loaded_dbapi.Error as error:
            raise DBAPIError.instance(None, None, error, dialect.loaded_dbapi.Error, dialect=dialect) from error

    def _before_statement(self, *_: object) -> None:
        if not self.db.driver.is_in_transaction():
            raise RuntimeError(NOT_COMMITTED)

    def _before_commit(self, _: Connection) -> None:
        if not self._may_commit:
            self._has_failed = True
            raise RuntimeError(_MUST_NOT_COMMIT)
        self.db.finish()
        self._is_finished = True

    def _before_rollback(self, _: Connection) -> None:
        """A Session rolls back when a flush fails. The guard's refusal of that would hide the error."""
        self._has_failed = True
        if self._pooled.is_valid:
            # SQLAlchemy's own rollback then fails too, and it replaces all of the pool's connections.
            with suppress(Exception):
                self.db.roll_back()


@contextmanager
def borrowed(engine: Engine, *, for_handler: bool) -> Iterator[Transaction]:
    """The caller commits. Inside the block of `begin`, SQLAlchemy refuses all work that follows a rollback."""
    with engine.connect() as connection:
        transaction = Transaction(connection)
        try:
            with connection.begin():
                transaction.db.begin(is_guarded=for_handler)
                yield transaction
        except BaseException as error:
            hide_parameters(error)
            raise
        finally:
            transaction.give_back()


def hide_parameters(error: BaseException) -> None:
    """SQLAlchemy quotes a statement's values in its errors, and they would go to the log."""
    chain = [error]
    for each in chain:
        if isinstance(each, StatementError):
            each.hide_parameters = True
        chain += [behind for behind in (each.__cause__, each.__context__) if behind is not None and behind not in chain]
