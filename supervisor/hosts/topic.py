"""Reads and writes a group's control topic."""

import logging
import time
from collections.abc import Iterable
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from kafkasup.shared.config.client_settings import common_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Trouble
from kafkasup.supervisor.hosts.log import Log
from kafkasup.supervisor.hosts.records import ORDERS, REPORTS, HostReport, Record, decode, encode, key_of
from kafkasup.worker.app.layouts import as_topic_name
from kafkasup.worker.kafka.login import login_config
from kafkasup.worker.kafka.own_topics import NOT_ALLOWED, outcome_of

_TIMEOUT_S = 5
_COMPACTED = {"cleanup.policy": "compact"}
_CONFIGS = (
    _COMPACTED | {"message.timestamp.type": "LogAppendTime", "segment.ms": "600000", "segment.bytes": str(8 << 20)},
    _COMPACTED | {"message.timestamp.type": "LogAppendTime", "segment.ms": "14400000"},
    _COMPACTED,
)
"""The first that the cluster allows. The newest segment is never compacted, and each start reads all of it."""
_SILENT = logging.Logger("kafkasup.control", logging.CRITICAL + 1)
"""The workers report a broker that is down, and all else comes back as an error."""


class Unusable(Trouble):
    """The control topic cannot be used."""


class Unreachable(Unusable):
    """No broker answers."""


class Forbidden(Unusable):
    """The login lacks a right."""


class Missing(Unusable):
    pass


def control_topic_of(group: str) -> str:
    """No release's topic pattern matches a name that starts with `_`."""
    return f"_kafkasup-{as_topic_name(group)}"


class ControlTopic:
    """Its methods raise Unusable. Any thread may write, and one may read. Close it when done."""

    def __init__(self, settings: Settings, *, creates: bool) -> None:
        self.name, self.log = control_topic_of(settings.group), Log()
        self.written_at = 0.0
        """The timestamp that its last record got. That is the broker's, if kafkasup has made the topic."""
        self._settings = settings
        self._config: dict[str, Any] = common_config(settings) | login_config(settings)
        self._config |= {"logger": _SILENT, "allow.auto.create.topics": settings.is_embedded}
        self._config |= {"retry.backoff.ms": 10}
        self._config |= {"topic.metadata.refresh.interval.ms": 60_000, "metadata.max.age.ms": 180_000}
        for_writing = {"acks": "all", "linger.ms": 0, "max.in.flight": 1, "compression.type": "lz4"}
        self._producer = Producer(self._config | for_writing | {"delivery.timeout.ms": 1000 * _TIMEOUT_S})
        self._consumer: Consumer | None = None
        self._next: dict[int, int] = {}
        self._ended: set[int] = set()
        self._find(creates=creates)

    def write(self, *records: Record) -> int:
        """Returns the last one's offset, once the broker has them all."""
        return self._send([(_partition_of(each), key_of(each), encode(each)) for each in records])

    def forget(self, hosts: Iterable[str]) -> None:
        kinds = (ORDERS, "presence"), (ORDERS, "answer"), (REPORTS, "report")
        self._send([(number, f"{kind}/{host}", None) for host in hosts for number, kind in kinds])

    def catch_up(self, partition: int = ORDERS, *, start: int = 0, past: int | None = None) -> None:
        """Reads `past` that offset, or else until it has once met the end. `start` counts the first time."""
        if self._consumer is None:
            for_reading = {"enable.auto.commit": False, "enable.partition.eof": True, "fetch.queue.backoff.ms": 10}
            # Only a fetch that has waited this long in vain shows the end.
            wait_ms = 20 if self._settings.is_for_command else 500
            for_reading |= {"fetch.wait.max.ms": wait_ms, "queued.max.messages.kbytes": 4096}
            own = {"group.id": self._settings.group, "auto.offset.reset": "earliest"}
            self._consumer = Consumer(self._config | for_reading | own)
        if partition not in self._next:
            self._next[partition] = 0
            self._consumer.incremental_assign([TopicPartition(self.name, partition, start)])
        heard_at = time.monotonic()
        while partition not in self._ended if past is None else self._next[partition] <= past:
            before = self._next[partition]
            self.read(0.02)
            if self._next[partition] > before:
                heard_at = time.monotonic()
            elif time.monotonic() > heard_at + _TIMEOUT_S:
                raise Unusable(f"Topic {self.name} does not answer.")

    def read(self, wait_s: float) -> list[Record]:
        """What has come. It is in `log` too."""
        assert self._consumer is not None
        self._producer.poll(0)  # For an OAuth token.
        messages: list[Any] = self._consumer.consume(10_000, 0) or self._consumer.consume(1, wait_s)
        records: list[Record] = []
        for message in messages:
            if (error := message.error()) is None:
                self._next[message.partition()] = message.offset() + 1
                records += filter(None, [decode(message.value(), message.timestamp()[1])])
            elif error.code() == KafkaError._PARTITION_EOF:
                self._ended.add(message.partition())
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # The client looks a group up, for nothing.
                raise self._failure(error, "Read")
        for record in records:
            self.log.add(record)
        return records

    def close(self) -> None:
        self._producer.purge()
        if self._consumer is not None:
            self._consumer.close()

    def _send(self, records: list[tuple[int, str, bytes | None]]) -> int:
        answers: list[tuple[KafkaError | None, Any]] = []
        try:
            for number, key, value in records:
                self._producer.produce(self.name, value, key, number, lambda *answer: answers.append(answer))
        except KafkaException as error:
            raise self._failure(error.args[0], "Write") from None
        while len(answers) < len(records):
            self._producer.poll(0.01)
        for failure in filter(None, (error for error, _ in answers)):
            raise self._failure(failure, "Write")
        if not answers:
            return -1
        self.written_at = answers[-1][1].timestamp()[1] / 1000
        return int(answers[-1][1].offset())

    def _find(self, *, creates: bool) -> None:
        until, has_created = time.monotonic() + _TIMEOUT_S, False
        while True:
            try:
                cluster = self._producer.list_topics(self.name, timeout=_TIMEOUT_S)
            except KafkaException as error:
                brokers = ",".join(self._settings.brokers)
                raise Unreachable(f"Cannot reach Kafka at {brokers}: {error.args[0].str()}.") from None
            found = cluster.topics[self.name]
            is_missing = found.error is not None and found.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
            if found.error is None and len(found.partitions) <= REPORTS:
                raise Unusable(f"Topic {self.name} needs 2 partitions, and has {len(found.partitions)}.")
            if found.error is None:
                return
            if is_missing and not creates:
                raise Missing(
                    f"There is no topic {self.name}, so no host of group {self._settings.group} has reported."
                )
            if is_missing and not has_created:
                self._create(replicas=min(len(cluster.brokers), 3))
                until, has_created = time.monotonic() + _TIMEOUT_S, True
            elif found.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED or time.monotonic() > until:
                raise self._failure(found.error, "Read and Write")
            time.sleep(0.02)

    def _create(self, replicas: int) -> None:
        admin = AdminClient(self._config)
        for config in _CONFIGS:
            (asked,) = admin.create_topics([NewTopic(self.name, 2, replicas, config=config)]).values()
            if not (isinstance(error := outcome_of(asked), KafkaError) and error.code() in NOT_ALLOWED):
                break
        if isinstance(error, KafkaError) and error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
            remedy = "Create it with 2 partitions and cleanup.policy=compact, or give this login Create on it."
            kind = Forbidden if error.code() in (KafkaError.TOPIC_AUTHORIZATION_FAILED, *NOT_ALLOWED) else Unusable
            raise kind(f"Topic {self.name} cannot be created: {error.str().rstrip('.')}. {remedy}")

    def _failure(self, error: KafkaError, right: str) -> Unusable:
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return Forbidden(f"This login needs {right} on topic {self.name}.")
        return Unusable(f"Topic {self.name} cannot be used: {error.str().rstrip('.')}.")


def _partition_of(record: Record) -> int:
    return REPORTS if isinstance(record, HostReport) else ORDERS
