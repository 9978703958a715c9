"""The stores of a dry run: a handler gets its connection as ever, and nothing that it does there is kept."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from kafkasup.shared.api.functions import Handler
from kafkasup.shared.api.record import Record
from kafkasup.shared.api.store import Assignment, Store


class _RollBack(Exception):
    """A store rolls back whatever transaction an exception ends."""


class RolledBack(Store):
    """It owns no partition, as in a replay of dead letters, because a claim would be committed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.keeps_offsets, self._database = store.keeps_offsets, store._database

    def claim(self, assignment: Assignment) -> None:
        pass

    def move(self, assignment: Assignment, offset: int) -> None:
        pass

    @contextmanager
    def transaction(self) -> Iterator[Any]:
        with suppress(_RollBack), self._store.transaction() as connection:
            yield connection
            raise _RollBack

    def mark(self, connection: Any, assignment: Assignment, records: Sequence[Record]) -> Sequence[Record]:
        return self._store.mark(connection, replace(assignment, token=None), records)

    def close(self) -> None:
        self._store.close()


def rolling_back(handlers: list[Handler]) -> list[Handler]:
    """Those that share a store still do."""
    stores = {id(each.store): RolledBack(each.store) for each in handlers if each.store is not None}
    return [replace(each, store=stores.get(id(each.store))) for each in handlers]
