"""What the parent and operators have told a worker. Its main thread keeps this fresh for the others."""

from kafkasup.shared.ipc.pauses import Pauses
from kafkasup.worker.core.origin import PartitionId


class Orders:
    def __init__(self) -> None:
        self.has_slot = False
        """No consumer starts before this is set."""
        self.knows_group = True
        """Nor while this is not: the host has yet to learn what is paused for the whole group."""
        self.needs: dict[str, float | None] = {}
        """Of the group's limits."""
        self.pauses = Pauses("")
        self.instructed: frozenset[PartitionId] = frozenset()
        """The partitions for which `seek` or `skip` has left an instruction."""

    def take_slot(self) -> None:
        self.has_slot = True

    def follow_group(self, needs: dict[str, float | None], *, is_known: bool) -> None:
        self.needs, self.knows_group = needs, is_known

    def update(self, pauses: Pauses, instructed: frozenset[PartitionId]) -> None:
        self.pauses, self.instructed = pauses, instructed
