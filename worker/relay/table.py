"""A relay's side of one outbox's tables. Each method is for inside a transaction."""

import secrets
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from kafkasup.shared.api.outputs import Output
from kafkasup.shared.sql.dialect import Dialect
from kafkasup.shared.sql.outbox_rows import VERSION, output_of

_MOST_ROWS, _MOST_BYTES, _AT_ONCE = 5000, 4 << 20, 5000
_WAITING = "FROM kafkasup_outbox WHERE name = %s AND held <= 0 ORDER BY held, id LIMIT %s"
"""Put so, only the index that has this order can serve it, whatever the planner's statistics say."""
_BETWEEN = "FROM kafkasup_outbox WHERE name = %s AND held = 0 AND id BETWEEN %s AND %s ORDER BY id"
"""It does not walk again over the rows that PostgreSQL has yet to vacuum."""


class Batch(msgspec.Struct, frozen=True):
    """Rows that a relay has set out to publish. Whether it did, only Kafka can say."""

    token: str
    ids: list[tuple[int, int]]
    """The first and the last of each unbroken run."""
    group: str
    """Whose transactional id and marks it has used. Empty if it has had no transaction."""
    since: int = 0
    """Its mark is not before this offset."""


class RelayState(msgspec.Struct, frozen=True):
    version: int
    id: str
    """Drawn once. It tells this outbox's marks and transactional id from those of another database."""
    owner: str = ""
    beat: int = 0
    """Rises for as long as the owner is alive. No clocks are compared."""
    batch: Batch | None = None


class Row(NamedTuple):
    id: int
    added_at: int
    output: Output
    flaw: str = ""
    """Why it cannot be read."""


class OutboxTable:
    def __init__(self, db: Dialect, name: str) -> None:
        self._db, self._name, self._is_mysql = db, name, db.name == "mysql"

    def lock(self) -> RelayState:
        """Raises ValueError."""
        query = "SELECT state FROM kafkasup_relays WHERE name = %s" + " FOR UPDATE" * (self._db.name != "sqlite")
        if not (rows := self._db.query(query, [self._name])):
            first = msgspec.json.encode(RelayState(VERSION, secrets.token_hex(8)))
            self._db.run("INSERT INTO kafkasup_relays VALUES (%s, %s)", [self._name, first])
            return self.lock()
        if (state := msgspec.json.decode(bytes(rows[0][0]), type=RelayState)).version > VERSION:
            raise ValueError("Its row in kafkasup_relays was written by a later kafkasup.")
        return state

    def save(self, state: RelayState) -> None:
        self._db.run("UPDATE kafkasup_relays SET state = %s WHERE name = %s", [msgspec.json.encode(state), self._name])

    def has_rows(self) -> bool:
        return bool(self._db.query(f"SELECT id {_WAITING}", [self._name, 1]))

    def oldest(self) -> int | None:
        """When the first row was added, held or not."""
        query = "SELECT added_at FROM kafkasup_outbox WHERE name = %s AND held >= %s ORDER BY held, id LIMIT 1"
        return min((row[0] for held in (0, 1) for row in self._db.query(query, [self._name, held])), default=None)

    def waiting(self) -> list[Row]:
        """The first. No position is kept, so a row that commits late is found like any other."""
        if not (found := self._db.query(f"SELECT id, size {_WAITING}", [self._name, _MOST_ROWS])):
            return []
        count = min(bisect(list(accumulate([size for _, size in found])), _MOST_BYTES) + 1, len(found))
        query, ends = f"SELECT id, added_at, topic, size, record {_BETWEEN}", (found[0][0], found[count - 1][0])
        # A transaction that has committed since may have an earlier row of its key outside that range.
        ids = {number for number, _ in found}
        return [_row_of(*each) for each in self._db.query(query, [self._name, *ends]) if each[0] in ids]

    def delete(self, ids: Sequence[int]) -> None:
        self._by_id("DELETE kafkasup_outbox FROM {table}" if self._is_mysql else "DELETE FROM {table}", ids)

    def hold(self, ids: Sequence[int]) -> None:
        self._by_id("UPDATE {table} SET held = 1", ids)

    def release(self, topic: str | None) -> None:
        """The held rows of that topic, or of all, wait again in their old places."""
        query, of_topic = "SELECT id FROM kafkasup_outbox WHERE name = %s AND held = 1", [topic] if topic else []
        rows = self._db.query(query + " AND topic = %s" * len(of_topic), [self._name, *of_topic])
        self._by_id("UPDATE {table} SET held = 0", [each for (each,) in rows])

    def _by_id(self, statement: str, ids: Sequence[int]) -> None:
        """MySQL might scan a small table, and so wait for the rows of every open transaction."""
        statement = statement.format(table="kafkasup_outbox" + " FORCE INDEX (PRIMARY)" * self._is_mysql)
        for start in range(0, len(ids), _AT_ONCE):
            listed = ",".join([str(int(each)) for each in ids[start : start + _AT_ONCE]])
            self._db.run(f"{statement} WHERE id IN ({listed})")


def runs_of(ids: Sequence[int]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for each in ids:
        runs.append((runs.pop()[0] if runs and runs[-1][1] == each - 1 else each, each))
    return runs


def ids_in(batch: Batch) -> list[int]:
    return [each for first, last in batch.ids for each in range(first, last + 1)]


def _row_of(number: int, added_at: int, topic: Any, size: int, record: bytes) -> Row:
    topic = topic if isinstance(topic, str) else bytes(topic).decode(errors="replace")
    try:
        return Row(number, added_at, output_of(topic, size, record))
    except ValueError as error:
        return Row(number, added_at, Output(topic, None, None, size), f"It cannot be read: {error}.")
