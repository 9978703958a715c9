"""Writes and reads many rows of SQLite in one step.

Each step gives the GIL up. Beside a busy handler, it can take 5 ms to get that back.
"""

import sqlite3
from collections.abc import Sequence
from typing import Any

_AT_ONCE = 2000
"""Values in one statement."""


def for_all(connection: sqlite3.Connection, statement: str, values: Sequence[Any], width: int) -> None:
    """The `{}` in the statement stands for rows of that many values each. `values` has one row after another."""
    row, at_once = f"({','.join('?' * width)})", _AT_ONCE - _AT_ONCE % width
    for start in range(0, len(values), at_once):
        some = values[start : start + at_once]
        connection.execute(statement.format(",".join([row] * (len(some) // width))), some)


def blobs(connection: sqlite3.Connection, query: str, values: Sequence[Any]) -> list[bytes]:
    """The query has one column, which it calls `found`. Their order is kept."""
    (text,) = connection.execute(f"SELECT group_concat(hex(found), ' ') FROM ({query})", values).fetchone()
    return list(map(bytes.fromhex, (text or "").split()))
