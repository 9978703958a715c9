"""The synchronous commit modes: records are let in by rounds, and a round starts once the last is committed.

The commit itself is sent like any other, so polling goes on while the broker is slow. A record that waits for its next
attempt stops its own partition, but keeps no round open for the others.
"""

import math

from kafkasup.shared.config.client_settings import batch_records
from kafkasup.shared.config.settings import Settings
from kafkasup.worker.core.partition import Partition, State
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.kafka.member import IDLE_WAIT_S, SHORT_WAIT_S
from kafkasup.worker.sink.commits import Commits

_POLL_S = 0.0005
"""Neither a commit's answer nor a handler's end can wake a consumer, and all work waits for both."""


class Rounds:
    def __init__(self, settings: Settings, core: CoreLock, commits: Commits) -> None:
        self._core, self._commits = core, commits
        self._records = 1 if settings.commit_mode == "record" else batch_records(settings)
        # A partition that is slowed must not keep a round open for long.
        self._share = math.ceil((settings.partition_rate_limit or 10 * self._records) / 10)
        self._spans_partitions = settings.commit_mode == "batch"
        # With a pool each partition has rounds of its own, or the pool would run one record at a time.
        self._is_shared = self._spans_partitions or not settings.has_pool
        self._unsettled: set[Partition] = set()
        self._began: dict[Partition, float] = {}

    def advance(self, now: float) -> float:
        """Returns how soon to call again."""
        with self._core as core:
            partitions = [each for each in core.changed(self._commits.totals) if each.state is State.ACTIVE]
            self._unsettled.intersection_update(partitions)
            busy = {each for each in self._unsettled if each.is_busy}
            resting = [each for each in partitions if each in self._unsettled and each not in busy]
            working = {each for each in resting if each.is_working}
        if on_their_way := self._commits.in_flight.keys() & resting:
            busy, resting = busy | on_their_way, [each for each in resting if each not in on_their_way]
        uncommitted = set() if busy and self._is_shared else self._commits.uncommitted(resting).keys()
        if uncommitted:
            self._commits.hurry()
        held = busy | uncommitted
        if not (held and self._is_shared):
            self._unsettled = held | working
            waiting = [each for each in partitions if each.backlog and each not in self._unsettled]
            held |= self._begin(waiting, now)
        return _POLL_S if held else 4 * SHORT_WAIT_S if self._unsettled else IDLE_WAIT_S

    def _begin(self, waiting: list[Partition], now: float) -> set[Partition]:
        self._began = {each: self._began.get(each, 0.0) for each in waiting}
        left, begun = self._records, set()
        for partition in sorted(waiting, key=self._began.__getitem__):
            with self._core as core:
                count = core.let_in(partition, min(left, self._share), now)
            if count:
                begun.add(partition)
                self._began[partition] = now
                left -= count if self._spans_partitions else 0
                if left <= 0 or (self._is_shared and not self._spans_partitions):
                    break
        self._unsettled |= begun
        return begun
