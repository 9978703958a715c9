"""What a handler receives."""

from collections.abc import Sequence
from typing import Any, Generic, TypedDict, Unpack

from typing_extensions import TypeVar

Data = TypeVar("Data", default=Any, covariant=True)


class _Changes(TypedDict, total=False):
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


class Record(Generic[Data]):
    """One Kafka record. `Record[Order]` has an `Order` as its `data`. The constructor is for your own tests."""

    # A view of the client's message. Copying its fields up front measured 200 ns a record, half of
    # what the client itself takes, and most handlers read two or three.
    __slots__ = ("_attempt", "_data", "_message")
    _attempt: int
    _data: Any
    _message: Any

    def __init__(
        self,
        *,
        topic: str = "",
        partition: int = 0,
        offset: int = 0,
        key: bytes | None = None,
        value: bytes | None = None,
        headers: list[tuple[str, bytes | None]] | None = None,
        timestamp: int | None = None,
        attempt: int = 1,
    ) -> None:
        from confluent_kafka import TIMESTAMP_CREATE_TIME, Message

        stamp = (TIMESTAMP_CREATE_TIME, -1 if timestamp is None else timestamp)
        pairs: Any = list(headers or ())
        self._message = Message(
            topic=topic,
            partition=partition,
            offset=offset,
            key=key,
            value=value,
            headers=pairs,
            timestamp=stamp,
        )
        self._attempt = attempt

    @property
    def topic(self) -> str:
        return self._message.topic()  # type: ignore[no-any-return]

    @property
    def partition(self) -> int:
        return self._message.partition()  # type: ignore[no-any-return]

    @property
    def offset(self) -> int:
        return self._message.offset()  # type: ignore[no-any-return]

    @property
    def key(self) -> bytes | None:
        return self._message.key()  # type: ignore[no-any-return]

    @property
    def value(self) -> bytes | None:
        return self._message.value()  # type: ignore[no-any-return]

    @property
    def data(self) -> Data:
        """The value as the handler's `decode` made it, or with no `decode` the value itself. Null stays None."""
        return getattr(self, "_data", self._message.value())  # type: ignore[no-any-return]

    @property
    def headers(self) -> list[tuple[str, bytes | None]]:
        """In the order they were written, repeats included. Each read gives a new list."""
        return list(self._message.headers() or ())

    @property
    def timestamp(self) -> int | None:
        """Milliseconds since the epoch, if the record has a time."""
        milliseconds: int = self._message.timestamp()[1]
        return None if milliseconds < 0 else milliseconds

    @property
    def attempt(self) -> int:
        """1 the first time the handler sees this record, 2 after one failure, and so on."""
        return self._attempt

    def replace(self, **changes: Unpack[_Changes]) -> "Record":
        """A copy with another `key`, `value` or `headers`, for an interceptor to return."""
        if unknown := changes.keys() - _Changes.__optional_keys__:
            raise TypeError(f"Only key, value and headers can be replaced, not {unknown.pop()}.")
        return self._with(**changes)

    def _with(self, **changes: Any) -> "Record":
        names = ("topic", "partition", "offset", "key", "value", "headers", "timestamp", "attempt")
        return Record(**{name: getattr(self, name) for name in names} | changes)

    def __repr__(self) -> str:
        # The value is left out because a repr ends up in logs.
        return f"<Record {self.topic}[{self.partition}]@{self.offset} key={self.key!r} attempt={self.attempt}>"


class FetchedRecord(Record):
    """A record that the hot loops make empty and fill in, which spares them a Python-level call."""

    __slots__ = ()
    __init__ = object.__init__


class Batch(list[Record]):
    """A batch on its way to the handler."""

    dropped: Sequence[Record] = ()
    """Those that an interceptor took out."""


def record_of(message: Any, attempt: int) -> Record:
    record: Record = FetchedRecord()
    record._message, record._attempt = message, attempt
    return record
