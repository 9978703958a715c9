"""The model of a database with the tables of `shared/sql/tables.py`, and the check that each effect is applied once."""

import itertools
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

from greenlet import getcurrent

from kafkasup.shared.api.store import Fenced, Store
from tests.simulation.kafka.log import EPOCH_MS

_LOCK_TIMEOUT_S, _LOOK_EVERY_S = 0.5, 0.02


@dataclass(eq=False)
class _Row:
    token: int | None = None
    offset: int | None = None
    ids: set = field(default_factory=set)
    holders: list = field(default_factory=list)
    """The open transactions that have locked it."""


@dataclass(eq=False)
class _Transaction:
    process: object
    row: _Row | None = None
    fresh: list = field(default_factory=list)
    call: object = None
    """The handler's. Its messages are the effects, and it has not ended until the transaction has."""


class ModelStore(Store):
    """One for all processes. A record's id is its serial."""

    def __init__(self, world, *, keeps_offsets):
        self.keeps_offsets, self._world = keeps_offsets, world
        self._rows = defaultdict(_Row)

    def claim(self, assignment):
        row, scheduler = self._rows[assignment.topic, assignment.partition], self._world.scheduler
        self._travel()
        if (is_applied := self._world.mishaps.store_fault("claim")) is False:
            raise ConnectionError("The database did not get the claim.")
        # As with a lock that is waited for, no later transaction of the old owner overtakes it.
        row.token, until = assignment.token, scheduler.now + _LOCK_TIMEOUT_S
        while any(each.process.code is None for each in row.holders):
            if scheduler.now > until:
                raise TimeoutError("Another transaction holds the partition's row.")
            scheduler.wait(_LOOK_EVERY_S)
        offset = row.offset
        self._travel()
        if is_applied:
            raise ConnectionError("The database did not answer.")
        return offset

    def move(self, assignment, offset):
        self._travel()
        self._own_row(assignment).offset = offset
        self._world.note("moves the store's {}[{}] to {}", assignment.topic, assignment.partition, offset)
        self._travel()

    @contextmanager
    def transaction(self):
        own, history = _Transaction(getcurrent().process), self._world.history
        try:
            yield own
            self._travel()
            if (is_applied := own.call and self._world.mishaps.store_fault("commit")) is False:
                raise ConnectionError("The database did not get the commit.")
            self._commit(own)
        except Exception as error:
            if own.call is not None and own.call.end is None and own.process.code is None:
                history.ended(own.call, type(error))
            raise
        finally:
            if own.row is not None:
                own.row.holders.remove(own)
        self._travel()
        if is_applied:
            own.call.was_in_doubt = True
            raise ConnectionError("The database did not answer.")

    def mark(self, connection, assignment, records):
        self._travel()
        row = connection.row = self._own_row(assignment)
        row.holders.append(connection)
        if self.keeps_offsets:
            connection.fresh = [each for each in records if each.offset >= (row.offset or 0)]
        else:
            connection.fresh = [each for each in records if each.timestamp - EPOCH_MS not in row.ids]
        return connection.fresh

    def _commit(self, own):
        if own.fresh and self.keeps_offsets:
            own.row.offset = own.fresh[-1].offset + 1
        elif own.fresh:
            own.row.ids.update(each.timestamp - EPOCH_MS for each in own.fresh)
        if own.call is not None:
            self._world.history.ended(own.call, None)

    def _own_row(self, assignment):
        if (row := self._rows[assignment.topic, assignment.partition]).token != assignment.token:
            self._world.note("is fenced from {}[{}]", assignment.topic, assignment.partition)
            raise Fenced
        return row

    def _travel(self):
        self._world.scheduler.wait(0.0004 * self._world.scheduler.random.random())


def applied_twice(history, topics):
    """No fault excuses that, not even a lost session. A seek back does, for a store that keeps offsets."""
    stores, ends = {each.name: each.store for each in topics}, defaultdict(list)
    for call in history.calls:
        if call.end and not call.error and stores[call.messages[0].topic()]:
            for message in call.messages:
                ends[message].append(call.end)
    return [
        (message, first, second)
        for message, times in ends.items()
        for first, second in itertools.pairwise(sorted(times))
        if not (stores[message.topic()] == "offsets" and history.was_sent_back(message, first, second))
    ]
