"""Asks the brokers about partitions' logs: where they start and end, and whether they were cut back."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from confluent_kafka import (
    OFFSET_END,
    OFFSET_INVALID,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from kafkasup.shared.api.targets import Target, parse_target
from kafkasup.shared.config.client_settings import consumer_config, reset_policy
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.logs import client_log
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.kafka.added_partitions import first_count
from kafkasup.worker.kafka.admin import TIMEOUT_S, Admin
from kafkasup.worker.kafka.log_reader import LogReader
from kafkasup.worker.kafka.member import Stored, last_commits

_BEYOND_ANY_LOG = 2**62
_SKIP_NOTHING = "earliest", "error"


class Bounds(NamedTuple):
    first: int
    end: int
    readable_end: int
    """Below `end` while a transaction is open, unless isolation.level is read_uncommitted."""
    epoch: int | None
    """Kafka's leader epoch, which rises whenever the partition gets a new leader. Some services have none."""


class Logs:
    """Partitions that give no answer are left out of each result."""

    def __init__(self, admin: Admin, settings: Settings) -> None:
        self._admin = admin
        self._settings = settings
        self._isolation = IsolationLevel[settings.client.get("isolation.level", "read_committed").strip().upper()]
        self._commit_reader: Consumer | None = None

    def bounds(self, partitions: list[PartitionId]) -> dict[PartitionId, Bounds]:
        earliest, latest = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
        asked = [
            self._ask(partitions, earliest, self._isolation),
            self._ask(partitions, latest, IsolationLevel.READ_UNCOMMITTED),
            self._ask(partitions, latest, self._isolation),
        ]
        first, end, readable = (answer() for answer in asked)
        return {
            each: Bounds(
                first[each].offset,
                max(end[each].offset, readable[each].offset),
                readable[each].offset,
                end[each].leader_epoch,
            )
            for each in first.keys() & end.keys() & readable.keys()
        }

    def ends(self, partitions: list[PartitionId]) -> dict[PartitionId, int]:
        """With what open transactions have written."""
        answers = self._ask(partitions, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)()  # type: ignore[no-untyped-call]
        return {which: each.offset for which, each in answers.items()}

    def commits(self, partitions: list[PartitionId]) -> dict[PartitionId, Stored]:
        """The group's last, with no wait for open transactions. For one thread, which asks often."""
        consumer = self._commit_reader = self._commit_reader or self._new_consumer(
            {"isolation.level": "read_uncommitted"}
        )
        consumer.poll(0)  # For the log, and an OAuth token.
        return last_commits(consumer, partitions, TIMEOUT_S)

    def reader(self) -> LogReader:
        config = {"isolation.level": "read_committed", "auto.offset.reset": "earliest", "queued.min.messages": 50_000}
        return LogReader(self._new_consumer(config))

    def offsets_of(
        self, targets: Mapping[PartitionId, Target], bounds: Mapping[PartitionId, Bounds], *, sees_all: bool = False
    ) -> dict[PartitionId, int]:
        """A time after the last record means the end. With `sees_all`, no open transaction hides a record."""
        isolation = IsolationLevel.READ_UNCOMMITTED if sees_all else self._isolation
        ends = {which: log.end if sees_all else log.readable_end for which, log in bounds.items()}
        found: dict[PartitionId, int] = {}
        by_time: dict[datetime, list[PartitionId]] = {}
        for which, target in targets.items():
            if isinstance(target, datetime):
                by_time.setdefault(target, []).append(which)
            elif isinstance(target, int):
                found[which] = target
            else:
                found[which] = ends[which] if target == "latest" else bounds[which].first
        for at, partitions in by_time.items():
            spec = OffsetSpec.for_timestamp(max(int(at.timestamp() * 1000), 0))
            for which, answer in self._ask(partitions, spec, isolation)().items():
                found[which] = answer.offset if answer.offset >= 0 else ends[which]
        return found

    def fallbacks(self, bounds: Mapping[PartitionId, Bounds]) -> Mapping[PartitionId, int | None]:
        """Where auto.offset.reset leads, or None if it forbids a reset."""
        if (start := self._settings.start_alone) is not None:
            return self.offsets_of(dict.fromkeys(bounds, start), bounds)
        policy = reset_policy(self._settings)
        if policy == "error":
            return dict.fromkeys(bounds)
        target = parse_target(datetime.now(UTC) - policy if isinstance(policy, timedelta) else policy)
        return self.offsets_of(dict.fromkeys(bounds, target), bounds)

    def first_counts(self, counts: Mapping[str, int]) -> dict[str, int]:
        """For topics that have so many partitions now: see `first_count`. It is 0 unless `fallbacks` can skip."""
        if not counts or self._settings.start_alone is not None or reset_policy(self._settings) in _SKIP_NOTHING:
            return dict.fromkeys(counts, 0)
        asked = {topic: [(topic, number) for number in range(count)] for topic, count in counts.items()}
        # The caller's own consumer would wait until no member at all had a transaction open.
        with closing(self._new_consumer({"isolation.level": "read_uncommitted"})) as consumer:
            found = last_commits(consumer, [each for own in asked.values() for each in own], TIMEOUT_S)
        whole = {topic: own for topic, own in asked.items() if found.keys() >= set(own)}
        return {topic: first_count([found[each] for each in own]) for topic, own in whole.items()}

    def epoch_ends(self, epochs: Mapping[PartitionId, int]) -> dict[PartitionId, int | None]:
        """The offset at which each of these leader epochs ends in today's log, or None if the broker cannot tell.

        Whatever was read in that epoch at or past this offset has been cut from the log. The client has no call that
        asks. It does tell when a seek goes past the end, and then stops fetching, so that takes a consumer of its own.
        """
        if not epochs:
            return {}
        consumer = self._new_consumer({})
        ends: dict[PartitionId, int | None] = {}
        unasked, deadline = dict(epochs), time.monotonic() + TIMEOUT_S
        try:
            consumer.assign([TopicPartition(*each, OFFSET_END) for each in epochs])
            while len(ends) < len(epochs) and time.monotonic() < deadline:
                unasked = {which: epoch for which, epoch in unasked.items() if not _seek_beyond(consumer, which, epoch)}
                event: Any
                for event in consumer.consume(len(epochs), 0.005):
                    if (error := event.error()) and error.code() == KafkaError._AUTO_OFFSET_RESET:
                        told = re.search(r"broker end offset is (\d+)", error.str())
                        ends[event.topic(), event.partition()] = int(told[1]) if told else None
        finally:
            consumer.close()
        return ends

    def _new_consumer(self, config: dict[str, Any]) -> Consumer:
        """It never joins the group."""
        own = {"logger": client_log("kafka"), "log_level": 0, "error_cb": lambda _: None, **config}
        return Consumer(consumer_config(self._settings) | self._admin.login | self._admin.bootstrap | own)

    def _ask(
        self, partitions: list[PartitionId], spec: Any, isolation: IsolationLevel
    ) -> Callable[[], dict[PartitionId, Any]]:
        """Returns at once, with a function that waits for the answers."""
        asked = {TopicPartition(*each): spec for each in partitions}
        client = self._admin.client
        futures = client.list_offsets(asked, isolation_level=isolation, request_timeout=TIMEOUT_S) if asked else {}

        def answers() -> dict[PartitionId, Any]:
            # If a leader dies or stays silent, the client gives no error for its partitions, but this offset.
            return {
                (at.topic, at.partition): got
                for at, got in self._admin.outcomes(client, futures).items()
                if not isinstance(got, KafkaError) and got.offset != OFFSET_INVALID
            }

        return answers


def _seek_beyond(consumer: Consumer, which: PartitionId, epoch: int) -> bool:
    """False if the client is not ready for that yet."""
    try:
        consumer.seek(TopicPartition(*which, _BEYOND_ANY_LOG, leader_epoch=epoch))
    except KafkaException:
        return False
    return True
