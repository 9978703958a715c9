"""What `App.table` returns."""

import inspect
from collections.abc import Callable
from typing import Any, Generic

from typing_extensions import TypeVar

from kafkasup.shared.api.codec import RegistryError
from kafkasup.shared.api.decoding import DecodeError, decoder_for
from kafkasup.shared.api.outputs import Headers
from kafkasup.shared.api.record import Record
from kafkasup.shared.api.redaction import redacted
from kafkasup.shared.api.retry import Retry
from kafkasup.shared.api.state import key_bytes
from kafkasup.shared.config.topic_names import is_name

Row = TypeVar("Row", default=Any, covariant=True)
Look = Callable[[bytes], tuple[bytes, Headers] | None]
"""Gives a key's latest value, with those of its headers that name a schema."""


class Table(Generic[Row]):
    """The latest value of each key of a topic."""

    def __init__(self, topic: str, decode: object) -> None:
        if not (isinstance(topic, str) and is_name(topic)):
            raise TypeError(f'table() takes one topic name, as in app.table("customers"), not {topic!r}.')
        if inspect.iscoroutinefunction(decode):
            raise TypeError(f"decode of table {topic} must be a plain def.")
        self.topic = topic
        self._decoder = None if decode is None else decoder_for(decode)
        self._look: Look | None = None
        """Set once the topic has been read to its end."""

    def get(self, key: bytes | str | int | None) -> Row | None:
        """The key's value, as `decode` makes it, or None if it has none. Raises DecodeError."""
        if self._look is None:
            raise RuntimeError(
                f"Table {self.topic} is not loaded yet. Use it in a handler or a key function, or in a test with "
                "kafkasup.testing.run."
            )
        if key is None or (found := self._look(own := key_bytes(key, "The key of a table"))) is None:
            return None
        row: Row = self._decoded(own, *found)
        return row

    def _decoded(self, key: bytes, value: bytes, headers: Headers) -> Any:
        if (decoder := self._decoder) is None:
            return value
        try:
            if decoder.of_bytes is not None:
                return decoder.of_bytes(value)
            assert decoder.of_record is not None
            return decoder.of_record(value, Record(topic=self.topic, key=key, value=value, headers=headers))
        except (RegistryError, Retry):
            raise
        except Exception as error:
            cause = redacted(error, decoder.validator)
            raise DecodeError(f"In table {self.topic}: {type(cause).__name__}: {cause}") from cause

    def __repr__(self) -> str:
        return f"<Table {self.topic}>"
