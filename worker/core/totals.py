"""What one consumer's partitions add up to, so that nobody has to walk them for it."""

import math


class ConsumerTotals:
    def __init__(self) -> None:
        self.records = self.bytes = 0
        """Fetched and unfinished. Outputs that wait count as bytes."""
        self.returned = self.finished = 0
        """How many records are in outboxes, and how many have finished so far."""
        self.confirming = self.halted = 0
        """How many partitions are confirming, and how many have come to be fenced or refused."""
        self.wants_commit = False
        """If outputs go with commits: so many wait that the next should not be put off."""
        self.changed: dict[int, None] = {}
        """The tokens of all its partitions but those that are idle, with nothing to commit."""
        self.trusted_until = math.inf
        """After this no record starts, and no output is written. The consumer may have been frozen and replaced."""

    def add(self, records: int, size: int, returned: int = 0, finished: int = 0) -> None:
        self.records += records
        self.bytes += size
        self.returned += returned
        self.finished += finished

    def count_states(self, confirming: int, halted: int) -> None:
        self.confirming += confirming
        self.halted += halted

    def note_change(self, token: int, *, has_changed: bool = True) -> None:
        if has_changed:
            self.changed[token] = None
        else:
            self.changed.pop(token, None)

    def want_commit(self, is_wanted: bool) -> None:
        self.wants_commit = is_wanted

    def trust(self, until: float) -> None:
        self.trusted_until = until
