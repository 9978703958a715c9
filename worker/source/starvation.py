"""Whether a full partition may keep the others waiting.

The client has one queue for all partitions. While the next record in it has no room, reading no further costs nothing,
but all that lies behind it waits too. The only way past is a pause, which throws that partition's prefetch away, to be
fetched and paid for again. So a full partition is paused only once another has run out and cannot wait.

Nothing else gives the others a turn: a client whose queue was full always fetches the same partitions first.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.sorter import LOOK_AHEAD
from kafkasup.worker.core.totals import ConsumerTotals
from kafkasup.worker.kafka.member import Member
from kafkasup.worker.source.feed import Feed, Flow

_LOOK_EVERY_S, _FOR_EACH_S = 0.02, 0.00005
_IDLE_LOOKS = 3
"""How many more looks must find threads idle than busy."""
_BUSY_THREADS_S = 30
"""How long a partition that has a backlog of its own waits, while its handler's threads have other work."""
_BACKLOG = 500
"""A partition with fewer records left has caught up."""
_FRESH_S = 2
"""How long a record of such a partition waits while others move briskly. It then comes by itself, as a rule."""
_BRISK_BYTES_PER_S, _PACE_OVER_S = 1 << 20, 0.25
"""At less, the client fetches so seldom that we would not even hear of that record. And little is lost by a pause."""


class _Want(NamedTuple):
    position: int
    until: float


class Starvation:
    def __init__(self, member: Member, totals: ConsumerTotals, queues: Mapping[int, Queue]) -> None:
        self._totals, self._queues = totals, queues
        self._is_brisk, self._finished, self._paced_at = False, 0, -math.inf
        self._member = member
        self._wants: dict[Feed, _Want] = {}
        self._next_look = 0.0
        self._until = math.inf
        self._idle_looks = 0

    def is_pressing(self, feeds: Collection[Feed], now: float) -> bool:
        """Call while some of them hold records back. If so, pause those."""
        if now >= self._next_look:
            self._next_look = now + _LOOK_EVERY_S + len(feeds) * _FOR_EACH_S
            self._look(feeds, now)
        if self._idle_looks < _IDLE_LOOKS:
            return now >= self._until
        self._idle_looks -= 1  # One more partition may be all that the threads need.
        return True

    def _look(self, feeds: Collection[Feed], now: float) -> None:
        totals = self._totals
        if now >= self._paced_at + _PACE_OVER_S:
            done_bytes = (totals.finished - self._finished) * totals.bytes / (totals.records or 1)
            self._is_brisk = done_bytes >= _BRISK_BYTES_PER_S * (now - self._paced_at)
            self._finished, self._paced_at = totals.finished, now
        before, self._wants, until, is_idle = self._wants, {}, math.inf, False
        for feed in feeds:
            partition = feed.partition
            if feed.flow is not Flow.FLOWING or feed.held or partition.backlog:
                continue
            if (want := before.get(feed)) is None or want.position != partition.position:
                if (left := self._member.log_end(partition.id) - partition.position) < _BACKLOG and not self._is_brisk:
                    until = now
                if left <= 0:
                    continue
                want = _Want(partition.position, now + (_BUSY_THREADS_S if left >= _BACKLOG else _FRESH_S))
            self._wants[feed], until = want, min(until, want.until)
            is_idle = is_idle or not all(self._queues[route].turns for route in partition.routes)
        is_idle = is_idle or (bool(self._wants) and any(self._is_short_of_keys(feed) for feed in feeds if feed.held))
        self._until, self._idle_looks = until, max(self._idle_looks + (1 if is_idle else -1), 0)

    def _is_short_of_keys(self, feed: Feed) -> bool:
        """An event loop hardly ever looks idle. But many records that wait behind their keys show the same."""
        partition = feed.partition
        behind = partition.records - partition.backlog - partition.unsent.records - partition.running - LOOK_AHEAD
        is_async = self._queues[next(iter(partition.routes))].width > 1
        return is_async and behind > max(partition.running, 2 * LOOK_AHEAD)
