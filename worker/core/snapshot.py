"""What operators are shown of a partition."""

import enum
from typing import NamedTuple

from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.policy import Outside

Key = bytes | None

_SAMPLE, _KEY_BYTES = 64, 64


class Cap(enum.Enum):
    COMMIT = enum.auto()
    """A commit could not list more unfinished records."""
    BUFFER = enum.auto()


class PartitionSnapshot(NamedTuple):
    lowest: int | None
    """The lowest unfinished offset that has had its turn, or is waiting for a thread."""
    lowest_job: Job | None
    """That record, if it has failed."""
    last_failed: Job | None
    keys: list[Key]
    """A sample of those that have come since the last snapshot."""
    cap: Cap | None
    """What keeps it from starting new records while so many wait for their next attempt."""


class KeySample:
    def __init__(self, outside: Outside) -> None:
        self.seen = 0
        self._choices = outside.random.choices
        self._keys: list[Key] = []
        self._is_on = True

    def add(self, jobs: list[Job]) -> None:
        self.seen += len(jobs)
        if self._is_on and len(self._keys) < _SAMPLE:
            keys = [job.message.key() for job in self._choices(jobs, k=min(len(jobs), _SAMPLE // 2))]
            self._keys += [key and key[:_KEY_BYTES] for key in keys]

    def take(self, *, goes_on: bool) -> list[Key]:
        keys, self._keys, self._is_on = self._keys, [], goes_on
        return keys
