"""Tells a partition that was added to its topic from one that the group has merely not committed yet. Pure.

auto.offset.reset is for a topic that is new to the group. Nothing of a partition that is added later may be skipped.
That other partitions have commits does not show which case it is: at a group's first start, one member commits before
another has looked. So the first commits note how many partitions there were, and later ones carry that on.
"""

from collections.abc import Sequence

from kafkasup.worker.kafka.member import Stored


def first_count(last_commits: Sequence[Stored]) -> int:
    """How many partitions the topic had when the group began to read it. There is an entry for each that it has now."""
    if noted := [each.commit.first_count for each in last_commits if each.commit and each.commit.first_count]:
        return min(noted)
    # Another client has committed, or an earlier release. Partitions are added at the end.
    committed = [number for number, each in enumerate(last_commits) if each.offset is not None]
    return committed[-1] + 1 if committed else len(last_commits)


def is_added(number: int, count: int) -> bool:
    """`count` is from `first_count`, or 0 where that makes no difference."""
    return 0 < count <= number
