"""Kafka in, for one consumer: it fetches, and acts on what the client reports."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from confluent_kafka import KafkaError

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.logs import logger_for
from kafkasup.shared.topic_ids import is_same_topic
from kafkasup.worker.core.partition import State
from kafkasup.worker.kafka import group_errors
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.member import Member, MemberBroken
from kafkasup.worker.problems import Problems
from kafkasup.worker.roster import Roster
from kafkasup.worker.source.claims import Claims
from kafkasup.worker.source.feed import Feed, Flow
from kafkasup.worker.source.fetch_size import FetchSize
from kafkasup.worker.source.group_state import GroupState
from kafkasup.worker.source.intake import Intake
from kafkasup.worker.source.open_transactions import OpenTransactions

_CATCH_UP_S = 0.01
_REVIEW_EVERY_S = 0.05
_REFUSED = "the broker has refused an output"
_AFTER_A_CUT_S = 10
"""For queued records, which the log may have lost. One that keeps failing must not hold back the new ones."""


@dataclass(eq=False, kw_only=True)
class Source:
    settings: Settings
    cluster: Cluster
    problems: Problems
    roster: Roster
    clock: Clock
    member: Member
    group: GroupState
    intake: Intake
    claims: Claims
    fetch_size: FetchSize

    def __post_init__(self) -> None:
        self.feeds = self.intake.feeds
        self._open_transactions = OpenTransactions(self.member, self.problems)
        self._has_rebalanced = False
        self._next_review = 0.0
        self._reviewed: tuple[int, dict[str, int]] | None = None

    def rebalanced(self) -> None:
        self._has_rebalanced = True

    def add(self, feed: Feed) -> None:
        self.intake.add(feed)
        self._reviewed = None

    def fetch(self, wait_s: float, *, catches_up: bool = False, may_hold: bool = True) -> None:
        """With `catches_up` it reads on until a partition is full. Without `may_hold` such a one is paused at once.

        Behind a slow handler, a quiet partition's record would otherwise wait behind all that others have prefetched.
        """
        clock, intake = self.clock.now, self.intake
        if intake.holding:
            if wait_s > 0:
                self.clock.sleep(wait_s)
            intake.admit_held()
            wait_s = 0
        until = clock() + _CATCH_UP_S if catches_up else 0.0
        while True:
            # One record is the least that keeps the membership, and brings rebalances and the answers to commits.
            at_once = 1 if intake.holding else intake.at_once
            # The client would wait for all that it is asked for, so the wait is for one record alone.
            if not (messages := self.member.fetch(at_once, 0)) and wait_s > 0:
                messages = self.member.fetch(1, wait_s)
                if messages and self.fetch_size.may_grow:
                    self._consider_larger_fetches()
            if self._has_rebalanced:
                # The client paused and resumed every partition. Do not rely on where it thinks it was.
                self._has_rebalanced = False
                intake.interrupt(self.feeds.values())
                self.roster.assigned(self.group.membership.id, [*self.feeds, *self.claims.wanted])
            if messages and any(map(type(messages[0]).error, messages)):
                for is_event, group in groupby(messages, lambda message: message.error() is not None):
                    if is_event:
                        for event in group:
                            self._on_event(event)
                    else:
                        intake.accept(list(group))
            elif messages:
                intake.accept(messages)
            if intake.holding:
                intake.make_way(at_once=not may_hold)
            if intake.holding or len(messages) < at_once or clock() > until:
                return

    def review(self, now: float) -> Iterator[tuple[Feed, str]]:
        """Follows the cluster's changes. Gives those to claim again, each with the reason."""
        if now < self._next_review:
            return
        self._next_review, topics = now + _REVIEW_EVERY_S, dict(self.cluster.topics)
        self._open_transactions.tick(self.feeds.values(), now)
        news = self.intake.totals.halted, {name: topic.id for name, topic in topics.items()}
        if news == self._reviewed and not self.intake.displaced:
            return
        self._reviewed = news
        for which, feed in self.feeds.items():
            partition = feed.partition
            if partition.state is State.FENCED:
                yield feed, "its store has another owner's token"
            elif partition.state is State.REFUSED:
                yield feed, (partition.origin.shard and partition.origin.shard.failure) or _REFUSED
            elif feed.flow is Flow.DISPLACED:
                # The client cannot seek a partition that ran out of range, but a new consumer with the
                # same id costs no rebalance. First finish what we hold: the broker no longer has it.
                if not partition.records or now >= feed.until:
                    self.group.rejoin()
            elif partition.topic_id != (topic_id := topics[which[0]].id):
                if not is_same_topic(partition.topic_id, topic_id):
                    # The client would read on from the old offset, past the new topic's first records.
                    self.intake.displace(feed)
                elif topic_id & ~partition.topic_id:
                    yield feed, "the cluster has given its topic an id"

    def _consider_larger_fetches(self) -> None:
        """Call after a wait for the client, before what ended it is accepted."""
        unpacked, last = self.intake.take_tally()
        # Each fetch says where the log ends, so this shows whether the last one was cut short.
        is_behind = (
            last is not None
            and last.flow is Flow.FLOWING
            and last.readable_end < last.partition.position < self.member.log_end(last.partition.id)
        )
        is_idle = is_behind and not any(feed.partition.is_busy for feed in self.feeds.values())
        if self.fetch_size.waited(unpacked, is_behind=is_behind, is_idle=is_idle):
            logger_for("rejoining").info(
                "The handlers wait for the broker, so this consumer starts again with larger fetches."
            )
            self.group.rejoin()

    def _on_event(self, event: Any) -> None:
        error: KafkaError = event.error()
        which, now = (event.topic(), event.partition()), self.clock.now()
        feed = self.feeds.get(which)
        if error.code() == KafkaError._PARTITION_EOF:
            if feed is not None and feed.flow is Flow.FLOWING:
                self.intake.reached_end(feed, event.offset())
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            if feed is None and which in self.claims.wanted:
                self.group.rejoin()
            elif feed is not None:
                # The next claim finds out where to go on. Records that have aged out can only be run from here.
                self.intake.displace(feed, _AFTER_A_CUT_S if "truncation" in error.str() else math.inf)
        elif error.code() == KafkaError._FATAL:
            raise MemberBroken(group_errors.explain_fatal(error))
        elif refusal := group_errors.explain_refusal(error, self.settings):
            self.group.refused(refusal, now)
        elif error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:  # The cluster watch reports that one.
            place = ""
            if feed is not None:
                # The client goes on past a batch that it cannot read. We must not.
                self.intake.interrupt([feed], until=now + 1)
                place = f"{feed.partition}@{feed.partition.position}: "
            text = place + group_errors.explain(error)
            self.problems.report(("fetch", error.code(), which), text, lasts_s=10)
