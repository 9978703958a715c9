"""Publishes one outbox, in rounds. One relay works at a time: the owner that the table names.

    1. In the database: check the owner, delete the last batch, and note the next.
    2. In Kafka: publish that batch, with its mark.

An owner may freeze at any point, and wake when another has taken over. So a relay connects its producer first, and only
then checks the owner. The next owner's producer is then always the later one, which shuts ours out.
"""

import math
import secrets
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from kafkasup.shared.sql.database import Database
from kafkasup.shared.sql.dialect import Dialect
from kafkasup.shared.sql.outbox_rows import create_tables
from kafkasup.worker.relay.holds import Holds
from kafkasup.worker.relay.publisher import Publisher, Refused
from kafkasup.worker.relay.table import Batch, OutboxTable, RelayState, Row, ids_in, runs_of

T = TypeVar("T")
_BEAT_EVERY_S, _DEAD_AFTER_S = 1, 10


class Relay:
    """For one thread. Its methods raise Trouble, and the database's errors."""

    def __init__(
        self,
        database: Database,
        name: str,
        host: str,
        connect: Callable[[str], Publisher],
        count: Callable[[int, float], None],
    ) -> None:
        """`host` is the same for relays that never live at the same time. `count` gets outputs and their waits."""
        self.name, self.holds = name, Holds()
        self.oldest: int | None = None
        """When its oldest row was added, if this one is the owner."""
        self.is_owner = False
        self.asked_at = math.inf
        """Since when it has been waiting for the database."""
        self._database, self._host, self._connect, self._count = database, host, connect, count
        self._owner = f"{host}/{secrets.token_hex(4)}"
        self._state: RelayState | None = None
        self._publisher: Publisher | None = None
        self._published = ""
        """The token of a batch that is known to be in Kafka."""
        self._beat_at = self._heard_at = 0.0
        self._has_tables = self._knows_holds = False

    def turn(self) -> bool:
        """Returns whether there may be more to do at once."""
        try:
            return self._turn(time.monotonic())
        except BaseException as error:
            self._disconnect()
            if isinstance(error, Refused):
                self.holds.refused(error.rows, error.why)
                return True
            raise

    def close(self) -> None:
        """Another may take over at once."""
        try:
            if self.is_owner:
                self._in_transaction(self._step_down)
        finally:
            self.is_owner = False
            self._disconnect()
            self._database.close()

    def _turn(self, now: float) -> bool:
        if not self._has_tables:
            self._ask(create_tables)
            self._has_tables = True
        if now >= self._beat_at:
            self._in_transaction(self._beat)
            self._beat_at = now + _BEAT_EVERY_S
        if not self.is_owner or self._state is None:
            return False
        has_due = any(now >= each.next_try for each in self.holds.topics.values())
        if not (self._state.batch or has_due or self._ask(self._has_rows, only_reads=True)):
            return False
        publisher = self._publisher = self._publisher or self._connect(self._state.id)
        if (left := self._state.batch) is not None and left.token != self._published and publisher.was_published(left):
            self._published = left.token
        if rows := self._in_transaction(partial(self._next_batch, publisher)):
            assert self._state.batch is not None
            publisher.publish(rows, self._state.batch.token)
            self._published, now_ms = self._state.batch.token, time.time() * 1000
            self.holds.published(rows)
            self._count(len(rows), sum([now_ms - each.added_at for each in rows]) / 1000)
        return True

    def _in_transaction(self, step: Callable[[OutboxTable, RelayState], list[Row]]) -> list[Row]:
        def run(db: Dialect) -> list[Row]:
            return step(table := OutboxTable(db, self.name), table.lock())

        try:
            return self._ask(run)
        except BaseException:  # It may have committed or not. The next turn reads what is there.
            self._beat_at, self._knows_holds = 0.0, False
            raise

    def _ask(self, work: Callable[[Dialect], T], *, only_reads: bool = False) -> T:
        self.asked_at = time.monotonic()
        try:
            return self._database.in_own_transaction(work, only_reads=only_reads)
        finally:
            self.asked_at = math.inf

    def _has_rows(self, db: Dialect) -> bool:
        return OutboxTable(db, self.name).has_rows()

    def _beat(self, table: OutboxTable, state: RelayState) -> list[Row]:
        before, now = self._state, time.monotonic()
        if before is None or (state.owner, state.beat) != (before.owner, before.beat):
            self._heard_at = now
        is_free = state.owner.partition("/")[0] in ("", self._host) or now > self._heard_at + _DEAD_AFTER_S
        if state.owner != self._owner:
            self._disconnect()
            self._knows_holds = False
        self.is_owner, self._state, self.oldest = is_free, state, table.oldest() if is_free else None
        if is_free:
            self._save(table, replace(state, owner=self._owner))
        if is_free and not self._knows_holds:
            table.release(None)
            self.holds, self._knows_holds = Holds(), True
        return []

    def _next_batch(self, publisher: Publisher, table: OutboxTable, state: RelayState) -> list[Row]:
        if state != self._state:  # Another has been the owner since.
            self._beat_at = 0.0
            return []
        if state.batch is not None and state.batch.token == self._published:
            table.delete(ids_in(state.batch))
        for topic in self.holds.take_due(now := time.monotonic()):
            table.release(topic)
        rows, held = self.holds.sort(table.waiting(), publisher.check, now)
        table.hold([each.id for each in held])
        batch = Batch(secrets.token_hex(8), runs_of([each.id for each in rows]), publisher.group, publisher.since)
        self._save(table, replace(state, batch=batch if rows else None))
        return rows

    def _step_down(self, table: OutboxTable, state: RelayState) -> list[Row]:
        if state.owner == self._owner:
            if state.batch is not None and state.batch.token == self._published:
                table.delete(ids_in(state.batch))
                state = replace(state, batch=None)
            self._save(table, replace(state, owner=""))
        return []

    def _save(self, table: OutboxTable, state: RelayState) -> None:
        table.save(state := replace(state, beat=state.beat + 1))
        self._state = state

    def _disconnect(self) -> None:
        publisher, self._publisher = self._publisher, None
        if publisher is not None:
            publisher.close()
