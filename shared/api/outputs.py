"""What `context.send` makes of its arguments, and the checks that need no answer from the broker."""

import enum
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import msgspec

from kafkasup.shared.api.codec import ID_HEADERS, Codec, RegistryError
from kafkasup.shared.api.json_values import to_json
from kafkasup.shared.api.redaction import redacted

Encode = Literal["json", "text"] | Codec | Callable[[Any], bytes | str]
Headers = list[tuple[str, bytes | None]]
GivenHeaders = Mapping[str, bytes | str | None] | Iterable[tuple[str, bytes | str | None]]

FRAMING_BYTES = 80
"""What Kafka's format adds to a record that is alone in its batch, at most. Each header adds `_HEADER_BYTES` more."""
_HEADER_BYTES = 4
ANY_PARTITION, NOW = -1, 0
"""As the client spells them."""
NO_TOPIC_NAME = "The first argument of send is no topic name. Those have letters, digits, '.', '_' and '-'."
"""Not quoted: with the arguments swapped it is a payload."""
_NAMED: dict[str, Callable[[Any], bytes]] = {"json": to_json, "text": str.encode}


class Cause(enum.Enum):
    OUTPUT = enum.auto()
    """It would be refused however often it was sent."""
    TOPIC = enum.auto()
    """An operator can mend that."""
    APP = enum.auto()


class SendError(Exception):
    """An output cannot be sent. Unless the handler catches this, its attempt fails and sends nothing."""

    __module__ = "kafkasup"  # As dead letters name it.
    _cause = Cause.APP


def send_error(text: str, cause: Cause) -> SendError:
    error = SendError(text)
    error._cause = cause
    return error


class Output(msgspec.Struct, eq=False, gc=False):
    """One record on its way to a topic."""

    topic: str
    value: bytes | None
    key: bytes | None
    size: int
    """As the topic's max.message.bytes counts it, if it is not compressed."""
    headers: Headers | None = None
    partition: int = ANY_PARTITION
    timestamp: int = NOW
    error: Any = None
    """The client's word on its last write, if that failed."""
    is_written: bool = False
    """Set only if others that went with it have to be written again."""

    def __call__(self, error: Any, _: object = None) -> None:
        """It is its own delivery report, which spares an object for each."""
        self.error = error

    def __repr__(self) -> str:
        return f"<Output of {self.size} bytes to {self.topic}>"


class Destination(msgspec.Struct, frozen=True):
    """What is known of a topic that outputs go to. The defaults refuse nothing."""

    most_bytes: int = 2**63
    partitions: int = 2**31
    needs_key: bool = False
    obstacle: str = ""
    """Why nothing can be sent to it."""

    def check(self, output: Output) -> None:
        """Raises SendError."""
        topic = output.topic
        if self.obstacle:
            raise send_error(self.obstacle, Cause.TOPIC)
        if output.size > self.most_bytes:
            raise send_error(
                f"An output of {output.size:,} bytes is too large for topic {topic}, which takes {self.most_bytes:,}. "
                "Send less, or raise the topic's max.message.bytes.",
                Cause.OUTPUT,
            )
        if output.partition >= self.partitions:
            text = f"Topic {topic} has no partition {output.partition}. Its last is {self.partitions - 1}."
            raise send_error(text, Cause.TOPIC)
        if self.needs_key and output.key is None:
            raise send_error(f"Topic {topic} is compacted, so each output to it needs a key.", Cause.APP)


def encoded(given: Any, encode: Encode | None, what: str, topic: str) -> bytes | None:
    """Raises SendError or RegistryError."""
    try:
        if given is not None and encode is not None:
            if isinstance(encode, Codec):
                return encode.encode(given, topic, is_key=what == "key")
            if isinstance(encode, str) and encode not in _NAMED:
                raise TypeError(f'encode takes "json", "text", a function or such as Avro(), not {encode!r}')
            if not isinstance(given := (_NAMED[encode] if isinstance(encode, str) else encode)(given), bytes | str):
                raise TypeError(f"encode returned a {type(given).__name__}, not bytes or text")
        if isinstance(given, str):
            return given.encode()
        if isinstance(given, bytes | bytearray | memoryview):
            return bytes(given)
        return None if given is None else to_json(given)
    except RegistryError:
        raise
    except Exception as error:
        cause = redacted(error)
        text = f"The {what} of an output to {topic} cannot be encoded. {type(cause).__name__}: {cause}"
        raise send_error(text, Cause.APP) from cause


def add_options(
    output: Output,
    headers: GivenHeaders | None,
    partition: int | None,
    timestamp: int | None,
    encode: Encode | None = None,
    encode_key: Encode | None = None,
) -> None:
    """Raises SendError. The client would raise only later, on another thread."""
    if headers:
        # A format puts its schema's id in the first bytes, and readers would prefer a header that is passed on.
        stale = ID_HEADERS[:1] if encode is not None and isinstance(encode, Codec) else ()
        stale += ID_HEADERS[1:] if encode_key is not None and isinstance(encode_key, Codec) else ()
        try:
            pairs = list(headers.items() if isinstance(headers, Mapping) else headers)
            output.headers = [_header(name, value) for name, value in pairs if name not in stale]
        except (TypeError, ValueError):
            wanted = "a dict or a list of pairs, with text for names and bytes, text or None for values"
            raise send_error(f"The headers of an output to {output.topic} must be {wanted}.", Cause.APP) from None
        output.size += headers_bytes(output.headers)
    if partition is not None:
        output.partition = _number(partition, range(2**31), "partition must be a whole number from 0")
    if timestamp is not None:
        output.timestamp = _number(timestamp, range(1, 2**63), "timestamp must be whole milliseconds since the epoch")


def headers_bytes(headers: Headers) -> int:
    return sum([_HEADER_BYTES + len(name.encode()) + len(value or b"") for name, value in headers])


def _header(name: object, value: object) -> tuple[str, bytes | None]:
    if not isinstance(name, str) or not isinstance(value, bytes | str | None):
        raise TypeError
    name.encode()  # It raises for a lone surrogate.
    return name, value.encode() if isinstance(value, str) else value


def _number(given: object, allowed: range, rule: str) -> int:
    if type(given) is not int or given not in allowed:
        shown = given if isinstance(given, int | float) else f"a {type(given).__name__}"
        raise send_error(f"An output's {rule}, not {shown}.", Cause.APP)
    return given
