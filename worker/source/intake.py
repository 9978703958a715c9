"""From the client's batches into the core, with back-pressure.

Records that have no room are held, and meanwhile the client is hardly read. That keeps what it has prefetched. Their
partition is paused only if that would starve another: see `starvation.py`.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Mapping
from itertools import groupby
from typing import Any

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.client_settings import batch_records
from kafkasup.shared.config.prefetch import queued_records
from kafkasup.shared.config.settings import Settings
from kafkasup.worker.core.jobs import Job, bytes_of
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.core.partition import Partition, State
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.totals import ConsumerTotals
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.kafka.member import IDLE_WAIT_S, Member
from kafkasup.worker.source import budget
from kafkasup.worker.source.budget import Load
from kafkasup.worker.source.feed import Feed, Flow
from kafkasup.worker.source.sizes import measured
from kafkasup.worker.source.starvation import Starvation

_FIRST_AT_ONCE = 8
_MORE_HELD = 250
_PACE_OVER_S = 0.01


class Intake:
    def __init__(
        self,
        settings: Settings,
        core: CoreLock,
        clock: Clock,
        member: Member,
        terms: list[str],
        queues: Mapping[int, Queue],
    ) -> None:
        self.totals = ConsumerTotals()
        self.feeds: dict[PartitionId, Feed] = {}
        self._stopped: dict[Feed, None] = {}
        """The feeds that are paused in the client until there is room for more."""
        self.holding: dict[Feed, None] = {}
        self.displaced: dict[Feed, None] = {}
        self._starvation = Starvation(member, self.totals, queues)
        self._core, self._now = core, clock.now
        self._member = member
        self._limit = Load(
            max(settings.buffer_records // settings.consumers, 1), settings.buffer_bytes // 2 // settings.consumers
        )
        self._batch = batch_records(settings)
        self.at_once = min(self._batch, _FIRST_AT_ONCE)
        """How many records to take from the client. It makes objects for them all before we can count any."""
        self._largest_mean = self._tally = self._finished = 0
        self._finished_at = self._each_s = 0.0
        self._last: Feed | None = None
        self._only_topic = member.topics[0] if member.topics[:1] == terms else ""
        """Empty if there can be several. Knowing it spares a call for each record."""

    def partitions(self) -> list[Partition]:
        return [feed.partition for feed in self.feeds.values()]

    def add(self, feed: Feed) -> None:
        self.feeds[feed.partition.id], self._stopped[feed] = feed, None

    def remove(self, feed: Feed) -> None:
        del self.feeds[feed.partition.id]
        for feeds in (self._stopped, self.holding, self.displaced):
            feeds.pop(feed, None)

    def accept(self, messages: list[Any]) -> None:
        """Admit what fits, and hold the rest."""
        kind, self._largest_mean = type(messages[0]), 0
        by_topic = [(self._only_topic, messages)] if self._only_topic else groupby(messages, kind.topic)
        for topic, of_topic in by_topic:
            for number, records in groupby(of_topic, kind.partition):
                if (feed := self.feeds.get((topic, number))) is None or feed.flow is not Flow.FLOWING:
                    continue
                if feed.held:
                    feed.held += records
                    feed.held_end = None
                else:
                    self._admit(feed, list(records))
                    self._last = feed
        if self._largest_mean:
            self.at_once = min(self._batch, 4 * self.at_once, self._limit.bytes // 4 // self._largest_mean + 1)

    def admit_held(self) -> None:
        for feed in list(self.holding):
            messages, end = feed.held, feed.held_end
            self._let_go_of_held(feed)
            self._admit(feed, messages)
            if end is not None and feed.flow is Flow.FLOWING:
                self.reached_end(feed, end)

    def make_way(self, *, at_once: bool) -> None:
        """Pause those that hold records, if the client has to be read on."""
        held = [message for feed in self.holding for message in feed.held]
        # Each poll adds one. So a partition that is stuck, or very slow, comes to this even if it is alone.
        is_much = len(held) > self._batch + _MORE_HELD or sum(map(len, held)) > self._limit.bytes // 3
        # The client's limit in bytes leaves out keys and headers. With large ones, its queue must not be left to fill.
        uncounted = max(feed.refused_bytes - len(feed.held[0]) for feed in self.holding)
        is_much |= uncounted * queued_records(self._limit.records) > self._limit.bytes // 2
        if at_once or is_much or self._starvation.is_pressing(self.feeds.values(), self._now()):
            for feed in self.holding:
                feed.load_when_full = feed.load
            self.interrupt(list(self.holding))

    def take_tally(self) -> tuple[int, Feed | None]:
        """The bytes that were admitted since the last call, and the partition that came last, if it is still ours."""
        tally, last, self._tally, self._last = self._tally, self._last, 0, None
        return tally, last if last is not None and self.feeds.get(last.partition.id) is last else None

    def reached_end(self, feed: Feed, offset: int) -> None:
        """The log ends at `offset`, so whatever lies between the last record and there is a gap."""
        if feed.held:
            feed.held_end = offset
            return
        if offset >= feed.stop_at:
            self._stop_for_good(feed)
            return
        partition, inherited = feed.partition, feed.partition.inherited
        if partition.epoch is None and inherited is not None and offset < inherited.frontier:
            # With no epochs, only this shows a cut. New records will reuse offsets that were listed as finished.
            with self._core as core:
                core.forget_inherited(partition)
        if offset <= partition.position or self._follow_leader(feed, self._member.last_epoch(partition.id)):
            feed.readable_end = offset
            with self._core as core:
                core.admit(partition, [], offset, self._now(), is_full=False)

    def interrupt(self, feeds: Collection[Feed], until: float = 0.0) -> None:
        """Pause these, and fetch each from its position again once there is room, no sooner than `until`."""
        for feed in feeds:
            self._let_go_of_held(feed)
            if feed.flow is not Flow.DISPLACED:
                feed.flow, feed.until, self._stopped[feed] = Flow.STOPPED, max(feed.until, until), None
        self._member.pause([feed.partition.id for feed in feeds])

    def displace(self, feed: Feed, patience_s: float = math.inf) -> None:
        """Fetch no more of it until it has been claimed again. What is queued may run for `patience_s` before that."""
        self.interrupt([feed])
        self._stopped.pop(feed, None)
        feed.flow, feed.until, self.displaced[feed] = Flow.DISPLACED, self._now() + patience_s, None

    def resume_those_with_room(self, now: float) -> float:
        """Returns how soon to call again."""
        totals = self.totals
        least_held = min((feed.partition.records or 1 for feed in self.holding), default=math.inf)
        for feed in list(self._stopped):
            partition = feed.partition
            if now < feed.until or partition.state is State.PAUSED or partition.position >= feed.stop_at:
                continue
            total = Load(totals.records, totals.bytes)
            terms = self._limit, total, feed.load, feed.load_when_full, feed.refused_bytes, len(self.feeds)
            # An empty one is not asked whether it is brisk, since thousands may be paused.
            has_room = budget.may_resume(*terms, feed.brisk_backlog if partition.backlog else None)
            if has_room and self._member.fetch_from(partition.id, partition.position, partition.epoch):
                # The wait that follows is for the seek, and says nothing of the size of fetches.
                feed.flow, feed.load_when_full, self._last = Flow.FLOWING, None, None
                del self._stopped[feed]
                with self._core as core:
                    core.admit(partition, [], partition.position, now, is_full=False)
            else:
                least_held = min(least_held, partition.records or 1)
        if now > self._finished_at + _PACE_OVER_S:
            self._each_s = (now - self._finished_at) / (totals.finished - self._finished or 1)
            if totals.finished != self._finished:
                self._finished, self._finished_at = totals.finished, now
        # Nothing can wake a consumer that waits for records. It looks in before a full partition can have run dry.
        return min(max(least_held * self._each_s / 8, 0.001), IDLE_WAIT_S) if least_held < math.inf else IDLE_WAIT_S

    def _stop_for_good(self, feed: Feed) -> None:
        """Whatever lies between its last record and `stop_at` is a gap."""
        with self._core as core:
            core.admit(feed.partition, [], feed.stop_at, self._now(), is_full=False)
        self.interrupt([feed])

    def _let_go_of_held(self, feed: Feed) -> None:
        feed.held, feed.held_end = [], None
        self.holding.pop(feed, None)

    def _follow_leader(self, feed: Feed, epoch: int | None) -> bool:
        """Whether to take what came with this leader epoch. A new leader may have had less of the log than we read."""
        partition = feed.partition
        known, inherited = partition.epoch, partition.inherited
        if epoch is None or (known is not None and epoch <= known):
            return True
        if known is not None:
            if inherited is not None and partition.position < inherited.frontier:
                # A seek checks only the position. What an earlier owner finished beyond it may have been cut too.
                self.displace(feed, patience_s=0)
                return False
            if feed.checked_epoch < epoch:
                # The client checks by itself, but not if its last fetch ended inside a batch's header. A seek does.
                feed.checked_epoch = epoch
                self.interrupt([feed])
                return False
        with self._core as core:
            core.set_epoch(partition, epoch)
        return True

    def _admit(self, feed: Feed, messages: list[Any]) -> None:
        partition = feed.partition
        if (epoch := messages[-1].leader_epoch()) != partition.epoch and not self._follow_leader(feed, epoch):
            return
        position, last = messages[-1].offset() + 1, messages[-1]
        if position > feed.stop_at:
            if wanted := [message for message in messages if message.offset() < feed.stop_at]:
                self._admit(feed, wanted)
            if feed.flow is Flow.FLOWING:
                self.reached_end(feed, position)
            return
        if messages[0].offset() < partition.position:
            # The client pauses by itself for a rebalance, and may resume from before its last batch.
            messages = messages[bisect_left(messages, partition.position, key=lambda message: message.offset()) :]
        if (inherited := partition.inherited) is not None:
            messages = [message for message in messages if not inherited.is_finished(message.offset())]
        jobs = self._cut_to_fit(feed, messages) if messages else []
        if rest := messages[len(jobs) :]:
            # With the last, even if that is finished: it tells how far the client has come.
            feed.held, position = rest if rest[-1] is last else [*rest, last], rest[0].offset()
            self.holding[feed] = None
        with self._core as core:
            core.admit(partition, jobs, position, self._now(), is_full=bool(rest))

    def _cut_to_fit(self, feed: Feed, messages: list[Any]) -> list[Job]:
        total, own = Load(self.totals.records, self.totals.bytes), feed.load
        room = budget.room(self._limit, total, own, len(self.feeds), feed.brisk_backlog)
        size = bytes_of(jobs := measured(messages, room.records, room.bytes))
        self._largest_mean = max(self._largest_mean, size // len(jobs) + 1)
        least, feed.refused_bytes = budget.may_take_one(self._limit, total, own), 0
        while len(jobs) > least and (len(jobs) > room.records or size > room.bytes):
            feed.refused_bytes = jobs.pop().size
            size -= feed.refused_bytes
        self._tally += size
        return jobs
