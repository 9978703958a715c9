"""Names for a partition, and for one assignment of it."""

from typing import Any, NamedTuple

PartitionId = tuple[str, int]


def label(partition: PartitionId) -> str:
    return f"{partition[0]}[{partition[1]}]"


class Origin(NamedTuple):
    """The assignment that a record belongs to. Runs and events carry this, and so cannot change the partition."""

    partition: PartitionId
    token: int
    assignment: Any = None
    """For a handler that has a store."""
    shard: Any = None
    """For a handler that has a state: the values of this partition's keys."""

    def __str__(self) -> str:
        return label(self.partition)
