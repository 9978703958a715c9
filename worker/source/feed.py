"""One partition as its consumer sees it. Only that consumer's thread touches this."""

import enum
from dataclasses import dataclass, field
from typing import Any

from kafkasup.shared.ipc.instructions import Instruction
from kafkasup.shared.timer_ids import is_timer
from kafkasup.worker.core.metadata import Commit
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.host.disk import Disk, Journal
from kafkasup.worker.source.budget import Load


class Flow(enum.Enum):
    FLOWING = enum.auto()
    """The client has been resumed and told the position. In every other state, what it delivers is dropped."""
    STOPPED = enum.auto()
    """It is resumed once there is room."""
    DISPLACED = enum.auto()
    """The position is no longer in the log, or the log is a new one. It takes a new claim to go on."""


@dataclass(eq=False, slots=True)
class Feed:
    partition: Partition
    journal: Journal
    instruction: Instruction | None
    """An operator's, which this assignment carries out. It stands until the broker has the result."""
    stop_at: int = 2**63
    """No record from here on is taken. Only a backfill sets it."""
    flow: Flow = Flow.STOPPED
    until: float = 0.0
    """It is not resumed before this. If it is displaced: when to claim it again, even with records still queued."""
    held: list[Any] = field(default_factory=list)
    """Records that the client has delivered, and that have no room yet."""
    held_end: int | None = None
    """Where the log ended, if the client said so after the last of them."""
    load_when_full: Load | None = None
    refused_bytes: int = 0
    """The size of the record that did not fit, when it was last full."""
    checked_epoch: int = -1
    """A later leader epoch that has shown up, for which the position has been checked."""
    readable_end: int = -1
    """Where the client last found nothing more to read."""

    def committed(self, commit: Commit, disk: Disk) -> None:
        """The broker has it."""
        self.journal.remove_superseded()
        if (told := self.instruction) is None:
            return
        has_fired = is_timer(told.offset) and not self.partition.has_history(told.offset)
        if told.kind == "seek" or has_fired or commit.progress.is_finished(told.offset):
            disk.remove_instruction(self.partition.id, told)
            self.instruction = None

    @property
    def load(self) -> Load:
        return Load(self.partition.records, self.partition.bytes)

    @property
    def brisk_backlog(self) -> int | None:
        """See `budget.room`."""
        return self.partition.backlog if self.partition.is_brisk else None
