"""Keeps a replay within rate_limit and partition_rate_limit, together with other replays of the group. Pure."""

import math

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.config.topic_names import matches
from kafkasup.worker.core.origin import PartitionId

_MOST_OWED_S = 5
"""For the starts of a replay that has no limit, which would otherwise hold this one up long after it has ended."""


class Pace:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._next: dict[PartitionId | None, float] = {}
        """When another record may start: of a partition, and under None of any."""

    def due(self, which: PartitionId) -> float:
        return max(self._next.get(each, -math.inf) for each in (None, which))

    def started(self, which: PartitionId, at: float) -> None:
        """For a record from that partition, in any replay."""
        for scope, per_s in ((None, self._settings.rate_limit), (which, self._limit_of(which[0]))):
            if per_s:
                owed_s = min(max(self._next.get(scope, at) - at, 0), _MOST_OWED_S)
                self._next[scope] = max(at + owed_s + 1 / per_s, self._next.get(scope, at))

    def _limit_of(self, topic: str) -> float | None:
        sets = (each for each in self._settings.of_each_set() if topic in each.topics or matches(each.topics, topic))
        return next(sets, self._settings).partition_rate_limit
