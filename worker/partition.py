"""One assignment of one partition, from its claim to its revoke."""

from dataclasses import dataclass, field

from kafkasup.worker.backlog import Backlog
from kafkasup.worker.budget import Load
from kafkasup.worker.journal import Journal
from kafkasup.worker.member import PartitionId
from kafkasup.worker.metadata import Commit, make_commit
from kafkasup.worker.scheduler import Window


@dataclass(eq=False, slots=True)
class Partition:
    """The consumer's thread owns all of it but `window`, which is under the dispatcher's lock."""

    id: PartitionId
    topic_id: int
    journal: Journal
    window: Window
    position: int
    """Where fetching goes on. Records below it that arrive again are dropped."""
    backlog: Backlog = field(default_factory=Backlog)
    committed: Commit | None = None
    """None until the broker has this assignment's token. No record starts before that."""
    flowing: bool = False
    """Whether the client has been resumed and told the position. If not, what it delivers is dropped."""
    load_at_pause: Load = field(default=Load(0, 0))
    paused_until: float = 0.0
    displaced: bool = False
    """The position is no longer in the log, or the log is a new one. It takes a new claim to go on."""
    served_at: float = 0.0
    """When scheme 1 last gave it a turn."""

    def next_commit(self) -> Commit:
        window = self.window
        progress = window.ledger.progress()
        if window.suspects:
            window.suspects = {at: case for at, case in window.suspects.items() if not progress.is_finished(at)}
        suspects = (case.suspect for case in window.suspects.values() if case.suspect)
        return make_commit(window.token, self.topic_id, progress, suspects)

    @property
    def load(self) -> Load:
        return Load(self.backlog.records + self.window.ledger.unfinished, self.backlog.bytes + self.window.bytes)
