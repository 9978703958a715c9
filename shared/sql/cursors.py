"""Cursors of psycopg 2 and 3 that run nothing once the store's transaction has ended.

The server cannot refuse that. To it, a write that follows a handler's ROLLBACK is one of a new transaction, or with
psycopg2 of none, and may be committed without the store's note.
"""

import functools
from collections.abc import Callable
from typing import Any

from kafkasup.shared.sql.dialect import NOT_COMMITTED

_SENDING = "execute", "executemany", "callproc", "stream", "copy", "copy_from", "copy_expert"
_IDLE = 0
"""libpq's status of a connection that is in no transaction."""


@functools.lru_cache
def guarded(base: type) -> type:
    """A subclass of the app's kind of cursor. It refuses only while it is its connection's `cursor_factory`."""

    def refusing(send: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(send)
        def method(cursor: Any, *arguments: Any, **options: Any) -> Any:
            connection = cursor.connection
            if connection.cursor_factory is kind and connection.info.transaction_status == _IDLE:
                raise RuntimeError(NOT_COMMITTED)
            return send(cursor, *arguments, **options)

        return method

    methods = {name: refusing(getattr(base, name)) for name in _SENDING if hasattr(base, name)}
    kind = type(base.__name__, (base,), methods)
    return kind


@functools.lru_cache
def guarded_asyncpg(base: type) -> type:
    """The same for a connection of asyncpg, which has no cursors. It and its statements all call this method first."""

    def check_open(connection: Any) -> None:
        base._check_open(connection)  # type: ignore[attr-defined]
        if not connection.is_in_transaction():
            raise RuntimeError(NOT_COMMITTED)

    return type(base.__name__, (base,), {"__slots__": (), "_check_open": check_open})
