"""A record in a repartition topic. docs/reference/formats.md gives the layout. Pure."""

import struct
from typing import Any, NamedTuple

ORIGIN, _VERSION = "kafkasup_origin", 1
_FIXED = struct.Struct(">BiqqqHi")  # version, partition, offset, timestamp, time, and the lengths of topic and key


class Source(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    time: int
    """That which its partition's clock gave it."""
    key: bytes | None


def origin_header(message: Any, time: int) -> tuple[str, bytes]:
    topic, key = message.topic().encode(), message.key()
    numbers = message.partition(), message.offset(), message.timestamp()[1], time
    return ORIGIN, _FIXED.pack(_VERSION, *numbers, len(topic), -1 if key is None else len(key)) + topic + (key or b"")


def source_of(message: Any) -> Source | None:
    """None for a record that no forwarder of this version wrote."""
    data = dict(message.headers() or ()).get(ORIGIN) or b""
    if len(data) < _FIXED.size or data[0] != _VERSION:
        return None
    _, partition, offset, timestamp, time, length, key_length = _FIXED.unpack_from(data)
    topic, key = data[_FIXED.size : _FIXED.size + length], data[_FIXED.size + length :]
    return Source(topic.decode(errors="replace"), partition, offset, timestamp, time, None if key_length < 0 else key)
