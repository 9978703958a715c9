"""What each consumer shows the worker's main thread. A consumer replaces its own entries whole."""

from typing import Any

from kafkasup.worker.core.origin import PartitionId


class Roster:
    def __init__(self, *, can_commit: bool) -> None:
        self.can_commit = can_commit
        """Otherwise it has yet to learn whether its login may run transactions."""
        self._assignments: dict[str, list[PartitionId]] = {}
        self._turns: dict[str, float] = {}

    def allow_commits(self) -> None:
        self.can_commit = True

    def assigned(self, member_id: str, partitions: list[PartitionId] | None) -> None:
        """None once it is out of the group."""
        _put(self._assignments, member_id, partitions)

    def turned(self, member_id: str, now: float | None) -> None:
        """For each turn of its loop. None once it is closed."""
        _put(self._turns, member_id, now)

    def assignments(self) -> list[list[PartitionId]]:
        return list(self._assignments.values())

    def oldest_turn(self, now: float) -> float:
        return min(list(self._turns.values()), default=now)


def _put(entries: dict[str, Any], member_id: str, value: object) -> None:
    if value is None:
        entries.pop(member_id, None)
    else:
        entries[member_id] = value
