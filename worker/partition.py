"""One assignment of one partition, from its claim to its revoke."""

import sys
from dataclasses import dataclass, field

from kafkasup.shared.orders import Order
from kafkasup.worker.commit.journal import Journal
from kafkasup.worker.commit.metadata import MOVED, Commit, make_commit, new_token
from kafkasup.worker.commit.progress import Progress
from kafkasup.worker.fetch.backlog import Backlog
from kafkasup.worker.fetch.budget import Load
from kafkasup.worker.handle.stretch import Stretch
from kafkasup.worker.kafka.member import PartitionId
from kafkasup.worker.schedule.scheduler import Window

_NO_LOAD = Load(0, 0)
INTERRUPTED = Load(sys.maxsize, sys.maxsize)
"""As `load_at_pause`: it was not paused for being full, so it need not drain before it is resumed."""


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
    """None until the broker has this assignment's token. No record is dispatched while it is None."""
    flowing: bool = False
    """Whether the client has been resumed and told the position. If not, what it delivers is dropped."""
    load_at_pause: Load = _NO_LOAD
    refused_bytes: int = 0
    """The size of the record that did not fit, when it was last paused for that."""
    paused_until: float = 0.0
    displaced: bool = False
    """The position is no longer in the log, or the log is a new one. It takes a new claim to go on."""
    stretch: Stretch | None = None
    """The head of the backlog, while a pool thread has it to run straight through."""
    served_at: float = 0.0
    """When scheme 1 last gave it a turn."""
    gathering_since: float | None = None
    """When its next batch got its first record."""
    queued: int = 0
    """How many records have been put in the backlog so far."""
    finished_at_commit: int = 0
    key_sample: list[bytes | None] | None = field(default_factory=list)
    """The main thread puts a new list here when it wants to know which keys are hot."""
    order: Order | None = None
    """An operator's, which this assignment carries out. It stands until the broker has the result."""
    _cut: tuple[int, int] | None = None

    def cut_back(self, offset: int) -> None:
        """The log lost its records from `offset` on, and new ones will get those offsets."""
        # The new token voids the journal, which lists them as finished.
        self._cut = offset, new_token()

    def next_commit(self) -> Commit:
        window = self.window
        progress = window.ledger.progress()
        if self._cut is not None:
            offset, token = self._cut
            start = min(offset, progress.commit_point)
            return Commit(MOVED if start == offset else token, self.topic_id, Progress(start))
        if window.suspects:
            window.suspects = {at: case for at, case in window.suspects.items() if not progress.is_finished(at)}
        suspects = (case.suspect for case in window.suspects.values() if case.suspect)
        return make_commit(window.token, self.topic_id, progress, suspects)

    @property
    def load(self) -> Load:
        return Load(self.backlog.records + self.window.unfinished, self.backlog.bytes + self.window.bytes)

    @property
    def is_paused(self) -> bool:
        """By an operator."""
        return self.window.parked is not None

    @property
    def is_full(self) -> bool:
        """Whether fetching waits for the handlers to make room."""
        return not (self.flowing or self.is_paused) and self.load_at_pause not in (_NO_LOAD, INTERRUPTED)

    @property
    def finished(self) -> int:
        """How many records this assignment has finished."""
        return self.queued - self.backlog.records - self.window.unfinished
