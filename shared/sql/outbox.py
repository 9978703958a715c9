"""What a web app adds its events to."""

import inspect
import re
from typing import TYPE_CHECKING, Any

from kafkasup.shared.api import capture
from kafkasup.shared.api.outputs import Encode, GivenHeaders, Output, SendError
from kafkasup.shared.api.outside import new_output, new_output_in_loop
from kafkasup.shared.sql.database import commits_at_once, database_of, dialect_of_driver, numbered

if TYPE_CHECKING:
    from kafkasup.shared.sql.outbox_rows import Step
    from kafkasup.shared.sql.tables import Connect


class Outbox:
    """Events that are saved in your own transaction, and published once that has committed.

    `connect` is as for an OffsetTable. A running kafkasup publishes them, if its app calls `app.relay(outbox)`.
    `name` tells it from other outboxes in the same database. With `tracing`, events carry the current trace on.
    """

    def __init__(self, connect: "Connect", *, name: str = "default", tracing: bool = False) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9._-]{1,64}", name)):
            raise ValueError(f"An outbox's name has up to 64 letters, digits, '.', '_' and '-', unlike {name!r}.")
        self.name, self._database, self._tracing = name, database_of(connect), tracing

    def create_tables(self) -> None:
        """If they are missing. A worker that relays does that too. It blocks, so call it outside an event loop."""
        from kafkasup.shared.sql.outbox_rows import create_tables

        try:
            self._database.in_own_transaction(create_tables)
        finally:
            self._database.close()

    def send(
        self,
        connection: Any,
        topic: str,
        value: Any,
        *,
        key: Any = None,
        headers: GivenHeaders | None = None,
        partition: int | None = None,
        timestamp: int | None = None,
        encode: Encode | None = None,
        encode_key: Encode | None = None,
    ) -> None:
        """Add an event to the transaction that is open on `connection`. The rest is as for `context.send`.

        `connection` is a SQLAlchemy Session or Connection, Django's `connection`, or a driver's. The call waits for any
        other open transaction that has sent with the same topic and key. Raises SendError, or the database's errors.
        """
        if _is_async(connection):
            raise TypeError("That connection is async. Use: await outbox.asend(...)")
        output = new_output(topic, value, key, headers, partition, timestamp, encode, encode_key, self._tracing)
        if not capture.takes([output]):
            self._add(connection, output)

    async def asend(
        self,
        connection: Any,
        topic: str,
        value: Any,
        *,
        key: Any = None,
        headers: GivenHeaders | None = None,
        partition: int | None = None,
        timestamp: int | None = None,
        encode: Encode | None = None,
        encode_key: Encode | None = None,
    ) -> None:
        """`send`, for an AsyncSession or AsyncConnection of SQLAlchemy, or a connection of asyncpg or async psycopg."""
        if not _is_async(connection):
            raise TypeError("That connection is not async. Use outbox.send(...).")
        given = topic, value, key, headers, partition, timestamp, encode, encode_key, self._tracing
        if capture.takes([output := await new_output_in_loop(*given)]):
            return
        if hasattr(connection, "run_sync"):
            await connection.run_sync(self._add, output)
            return
        for sql, arguments in self._steps(dialect_of_driver(connection), output, commits_at_once(connection)):
            is_asyncpg = hasattr(connection, "fetchval")
            await (connection.execute(numbered(sql), *arguments) if is_asyncpg else connection.execute(sql, arguments))

    def _add(self, connection: Any, output: Output) -> None:
        if hasattr(connection, "get_bind"):
            connection = connection.connection()
        if hasattr(connection, "exec_driver_sql"):
            if not connection.in_transaction():
                connection.begin()  # As its first statement would.
            is_alone = commits_at_once(connection.connection.dbapi_connection)
            _run_in_sqlalchemy(connection, self._steps(connection.dialect.name, output, is_alone))
            return
        is_django = hasattr(connection, "vendor")
        dialect = connection.vendor if is_django else dialect_of_driver(connection)
        is_alone = connection.get_autocommit() if is_django else commits_at_once(connection)
        for sql, arguments in self._steps(dialect, output, is_alone):
            connection.cursor().execute(
                sql.replace("%s", "?") if dialect == "sqlite" and not is_django else sql, arguments
            )

    def _steps(self, dialect: str, output: Output, is_alone: bool) -> "list[Step]":
        from kafkasup.shared.sql.outbox_rows import adding_in_turn

        if is_alone:
            raise SendError(
                "That connection is in no transaction, so the event would be published even if your other writes "
                "failed. Open one first, as with Django's transaction.atomic(), or turn autocommit off."
            )
        return adding_in_turn(dialect, self.name, output)


def _is_async(connection: Any) -> bool:
    return hasattr(connection, "run_sync") or inspect.iscoroutinefunction(getattr(connection, "execute", None))


def _run_in_sqlalchemy(connection: Any, steps: "list[Step]") -> None:
    from sqlalchemy import text

    from kafkasup.shared.sql.engines import hide_parameters

    try:
        for sql, arguments in steps:
            connection.execute(text(numbered(sql, ":p")), {f"p{n}": each for n, each in enumerate(arguments, 1)})
    except Exception as error:
        hide_parameters(error)
        raise
