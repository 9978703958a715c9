"""Finds partitions that a takeover left with no owner.

Taking over a static id brings no rebalance, even when one is owed: the old process may have died half-way
through a cooperative hand-over, or the topic may have grown meanwhile. Nobody would ever read those partitions.
"""

from concurrent.futures import Future
from typing import Any

from confluent_kafka import ConsumerGroupState

from kafkasup.worker.kafka.cluster import Cluster

_RETRY_S = 5
_HOLD_S = 0.5


class TakeoverCheck:
    def __init__(self, cluster: Cluster, group: str) -> None:
        self._cluster = cluster
        self._group = group
        self._asked: Future[Any] | None = None
        self._next_try = 0.0
        self._first_asked = float("inf")

    def holds_work_back(self, now: float) -> bool:
        """For the few ms that the answer takes. Once records run, leaving would have to wait for them."""
        return now < self._first_asked + _HOLD_S

    def finds_orphans(self, now: float) -> bool | None:
        """Call once joined, until it answers. Never blocks."""
        if self._asked is None and now >= self._next_try:
            self._first_asked = min(self._first_asked, now)
            self._asked = self._cluster.admin.describe_consumer_groups([self._group], request_timeout=5)[self._group]
        if self._asked is None or not self._asked.done():
            return None
        asked, self._asked, self._next_try = self._asked, None, now + _RETRY_S
        if asked.exception() is not None:
            return None
        group = asked.result()
        assigned = (each for member in group.members for each in member.assignment.topic_partitions)
        owned = {(each.topic, each.partition) for each in assigned}
        topics = self._cluster.existing().items()
        existing = {(name, number) for name, topic in topics for number in range(topic.partitions)}
        return group.state == ConsumerGroupState.STABLE and not existing <= owned
