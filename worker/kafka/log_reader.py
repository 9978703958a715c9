"""Reads changelogs and tables. It joins no group, and is for one thread."""

from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, TopicPartition

from kafkasup.worker.core.origin import PartitionId

_AT_ONCE = 2000


class Read(NamedTuple):
    records: dict[PartitionId, list[Any]]
    positions: dict[PartitionId, int]
    """All below these has been read. They pass transaction markers, and gaps that compaction has left."""
    errors: list[tuple[PartitionId, KafkaError]]


class LogReader:
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer

    def add(self, which: PartitionId, offset: int) -> None:
        self._consumer.incremental_assign([TopicPartition(*which, offset)])

    def remove(self, which: PartitionId) -> None:
        self._consumer.incremental_unassign([TopicPartition(*which)])

    def read(self, wait_s: float) -> Read:
        messages: list[Any] = self._consumer.consume(_AT_ONCE, 0) or self._consumer.consume(1, wait_s)
        return sorted_out(messages)

    def close(self) -> None:
        self._consumer.close()


def sorted_out(messages: list[Any]) -> Read:
    read = Read({}, {}, [])
    if not messages:
        return read
    kind = type(messages[0])
    is_mixed = any(map(kind.error, messages)) or len(set(map(kind.partition, messages))) > 1
    if not is_mixed and len(set(map(kind.topic, messages))) == 1:
        which = messages[0].topic(), messages[0].partition()
        return Read({which: messages}, {which: messages[-1].offset() + 1}, [])
    for message in messages:
        which, error = (message.topic(), message.partition()), message.error()
        if error is None:
            read.records.setdefault(which, []).append(message)
            read.positions[which] = message.offset() + 1
        elif error.code() == KafkaError._PARTITION_EOF:
            read.positions[which] = message.offset()
        elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # The client looks a group up, for nothing.
            read.errors.append((which, error))
    return read
