"""Finds partitions that no member of the group reads.

A group shares its partitions out only in a rebalance, and one that is owed may never come. The member that leads the
group watches only its own topics, so it misses a partition that is added to another set's. A member that takes over a
static id brings no rebalance either, even if the old process died half-way through a hand-over.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from confluent_kafka import ConsumerGroupState

from kafkasup.worker.core.origin import PartitionId

_ASK_EVERY_S = 15
_NEW_PARTITION_S = 7
"""By then the group's leader has seen a partition that was added, if it ever will."""


def unowned(group: Any, existing: Iterable[PartitionId]) -> set[PartitionId]:
    """`group` is the broker's description. In a rebalance nothing counts as unowned."""
    assigned = (each for member in group.members for each in member.assignment.topic_partitions)
    owned = {(each.topic, each.partition) for each in assigned}
    return set(existing) - owned if group.state == ConsumerGroupState.STABLE else set()


class Owners:
    """Decides when to ask about the group, and which member starts the rebalance that is owed. Pure."""

    def __init__(self, hand_over_s: float) -> None:
        """`hand_over_s` is how long a partition may rightly be between two owners."""
        self._hand_over_s = hand_over_s
        self._known: set[PartitionId] = set()
        self._due: dict[PartitionId, float] = {}
        """For each that may be unowned: from when that counts."""
        self._next_ask = self._next_mend = 0.0
        self._mends = 0
        self.mender = ""
        """The member that should leave and join again."""

    def should_ask(self, existing: set[PartitionId], now: float) -> bool:
        if self._known:
            self._due |= dict.fromkeys(existing - self._known, now + _NEW_PARTITION_S)
        self._known = existing
        self._next_ask = self._next_ask or now + _ASK_EVERY_S
        return bool(self._due) or now >= self._next_ask

    def overdue(self, group: Any, now: float) -> list[PartitionId]:
        self._next_ask = now + _ASK_EVERY_S
        self._due = {each: self._due.get(each, now + self._hand_over_s) for each in unowned(group, self._known)}
        late = sorted(each for each, due in self._due.items() if due <= now)
        if late and now >= self._next_mend:
            # An assignor that leaves a partition out each time must not keep the group in rebalances.
            self._next_mend, self._mends = now + _ASK_EVERY_S * math.pow(2, min(self._mends, 8)), self._mends + 1
            self.mender = _one_member_for(late[0][0], {each.member_id: each.assignment for each in group.members})
        elif not late:
            self.mender = ""
        return late


ANY_MEMBER = "*"


def _one_member_for(topic: str, assignments: Mapping[str, Any]) -> str:
    """Every worker that reads the topic arrives at the same one. With no partition of it owned, each has to act."""
    readers = (name for name, own in assignments.items() if any(each.topic == topic for each in own.topic_partitions))
    return min(readers, default=ANY_MEMBER)
