"""Reads records for a command. It never joins a group or commits, so no consumer notices it."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from kafkasup.shared.config.client_settings import consumer_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Trouble
from kafkasup.shared.logs import client_log
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.kafka.headers import headers_of
from kafkasup.worker.kafka.login import login_config

FOR_EVER = 2**62
"""As the end of a span: wait for new records."""
_PATIENCE_S = 15


def new_reader(settings: Settings) -> Consumer:
    config = {"logger": client_log("kafka"), "auto.offset.reset": "earliest"}
    return Consumer(consumer_config(settings) | config | login_config(settings))


def read(settings: Settings, spans: Mapping[PartitionId, range]) -> Iterator[Any]:
    """The records at these offsets. Raises Trouble."""
    if not (ends := {which: span.stop for which, span in spans.items() if span}):
        return
    follows = FOR_EVER in ends.values()
    consumer: Any = new_reader(settings)
    try:
        consumer.assign([TopicPartition(*which, spans[which].start) for which in ends])
        while ends:
            asked_at, topic = time.monotonic(), next(iter(ends))[0]
            while (message := consumer.poll(0.2)) is None:
                if not follows and time.monotonic() > asked_at + _PATIENCE_S:
                    raise Trouble(f"Kafka stopped answering while {topic} was being read. Try again.")
            which, error = (message.topic(), message.partition()), message.error()
            if error is None:
                if message.offset() < ends.get(which, 0):
                    headers_of(message)  # Mends a header name that is not UTF-8.
                    yield message
                is_at_end = message.offset() + 1 >= ends.get(which, 0)
            elif error.code() in (KafkaError._PARTITION_EOF, KafkaError.GROUP_AUTHORIZATION_FAILED):
                is_at_end = not follows  # The client looks the group up, though nothing here needs it.
            else:
                raise unreadable(which[0] or topic, error)
            if is_at_end and ends.pop(which, None) is not None:
                consumer.pause([TopicPartition(*which)])
    finally:
        consumer.close()


def unreadable(topic: str, error: KafkaError) -> Trouble:
    remedy = " This login needs Read on it." if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED else ""
    return Trouble(f"Cannot read topic {topic}: {error.str()}.{remedy}")
