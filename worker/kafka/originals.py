"""Makes the client's message of a record that was forwarded to a repartition topic."""

from typing import Any

from confluent_kafka import TIMESTAMP_CREATE_TIME, Message

from kafkasup.worker.app.forwarded import ORIGIN, Source


def original(message: Any, source: Source) -> Any:
    """As it was before it was forwarded."""
    return Message(
        topic=source.topic,
        partition=source.partition,
        offset=source.offset,
        key=source.key,
        value=message.value(),
        headers=[pair for pair in message.headers() if pair[0] != ORIGIN],
        timestamp=(TIMESTAMP_CREATE_TIME, source.timestamp),
    )
