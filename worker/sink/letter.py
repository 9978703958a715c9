"""A dead letter. It has its record's headers, and then those that Spring for Apache Kafka writes."""

from typing import Any

from kafkasup.shared.api.outputs import FRAMING_BYTES, Headers, headers_bytes
from kafkasup.worker.core.failure import Failure
from kafkasup.worker.kafka.writer import Letter

SPRING = "kafka_dlt-"
_VERSION = "kafkasup_dlt-version"
ATTEMPTS = "kafkasup_dlt-attempts"
_TIMESTAMP_TYPES = ("NoTimestampType", "CreateTime", "LogAppendTime")


def letter_of(message: Any, topic: str, headers: Headers, timestamp: int) -> Letter:
    size = FRAMING_BYTES + len(message) + len(message.key() or b"") + headers_bytes(headers)
    return Letter(topic, message.value(), message.key(), size, headers, timestamp=timestamp)


def own_headers(headers: Headers | None) -> Headers:
    """Without those of an earlier dead letter, which would pile up each time round."""
    return [pair for pair in headers or () if not pair[0].startswith((SPRING, "kafkasup_dlt-"))]


def letter_headers(message: Any, group: str, failure: Failure, attempts: int, *, brief: bool) -> Headers:
    """`brief` leaves out the long parts, for a record that is close to the topic's size limit.

    With tracing, the headers of the failed attempt's span take the place of those that the record came with.
    """
    timestamp_type, timestamp = message.timestamp()
    texts = {
        "original-topic": message.topic(),
        "original-consumer-group": group,
        "original-timestamp-type": _TIMESTAMP_TYPES[timestamp_type],
        "exception-fqcn": failure.kind,
        "exception-cause-fqcn": failure.cause_kind,
        "exception-message": failure.message[: 100 if brief else None],
        "exception-stacktrace": "" if brief else failure.trace,
    }
    replaced = {name.lower() for name, _ in failure.span}
    return [
        *(pair for pair in own_headers(message.headers()) if pair[0].lower() not in replaced),
        *failure.span,
        *((SPRING + name, text.encode(errors="backslashreplace")) for name, text in texts.items() if text),
        (SPRING + "original-partition", message.partition().to_bytes(4)),
        (SPRING + "original-offset", message.offset().to_bytes(8)),
        (SPRING + "original-timestamp", timestamp.to_bytes(8, signed=True)),
        (_VERSION, b"1"),
        (ATTEMPTS, str(attempts).encode()),
    ]
