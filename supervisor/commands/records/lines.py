"""Records as lines: what `tail --json` prints, and what `send` makes of each line that it reads."""

import base64
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from kafkasup.shared.api.codec import ID_HEADERS
from kafkasup.shared.api.outputs import FRAMING_BYTES, Headers, Output, add_options
from kafkasup.shared.api.record import Record
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.display import Display
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.schemas.framing import unframed

if TYPE_CHECKING:
    from kafkasup.shared.schemas.as_json import JsonView

_UNSET = msgspec.UNSET
_EARLIEST_MS = 10**11
"""A time in seconds would be read as 1970, and retention would delete its record at once."""


class _Header(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    value: str | None = None
    value_base64: bytes | None = None


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    value: Any = _UNSET
    value_base64: bytes | None = None
    key: Any = _UNSET
    key_base64: bytes | None = None
    headers: list[_Header | str | None] | dict[str, str | list[str | None] | None] | None = None
    """kcat lists names and values in turn, or maps each name to its values."""
    timestamp: Any = None
    # Where it was read. It gets a new place.
    topic: Any = None
    partition: Any = None
    offset: Any = None
    # From here on, kcat's.
    payload: Any = _UNSET
    ts: Any = None
    tstype: Any = None
    broker: Any = None
    key_schema_id: Any = None
    value_schema_id: Any = None
    key_error: Any = None
    payload_error: Any = None


def json_line(record: Record, display: Display) -> str:
    """It is ASCII, so it is harmless on a terminal."""
    fields = {name: getattr(record, name) for name in ("topic", "partition", "offset", "timestamp")}
    fields |= _spelled("key", record.key, display.decoded(record, is_key=True))
    fields["headers"] = [{"name": name} | _spelled("value", value, []) for name, value in record.headers]
    fields |= _spelled("value", record.value, display.decoded(record, is_key=False))
    return json.dumps(fields).replace("\x7f", "\\u007f")


def _spelled(name: str, data: bytes | None, decoded: list[Any]) -> dict[str, Any]:
    if data is None:
        return {name: None}
    if not decoded and (text := data.decode(errors="replace")).encode() == data:
        return {name: text}
    try:
        json.dumps(decoded, allow_nan=False)
    except ValueError:  # JSON has no NaN, so no reader would take the line.
        decoded = []
    return ({name: decoded[0]} if decoded else {}) | {f"{name}_base64": base64.b64encode(data).decode()}


@dataclass(frozen=True)
class Shape:
    """The flags of `send`."""

    key: str | None
    headers: list[str]
    is_json: bool
    keeps_time: bool
    format: str | None
    key_format: str | None
    schema: Path | None
    message: str | None

    def check(self) -> None:
        """Raises Misconfigured."""
        if not all(each.find("=") > 0 for each in self.headers):
            raise Misconfigured("--header takes NAME=VALUE, such as --header type=created.")
        if (self.schema and not self.format) or (self.message and self.format != "protobuf"):
            raise Misconfigured("--schema needs --format, and --message needs --format protobuf.")
        if self.keeps_time and not self.is_json:
            raise Misconfigured("--keep-time needs --json, because a plain line has no time.")


class LineReader:
    """Making one raises Misconfigured. Both that and `output_of` raise RegistryError, ImportError and ValueError."""

    def __init__(self, settings: Settings, topic: str, shape: Shape) -> None:
        self._settings, self._topic, self._shape = settings, topic, shape
        self._headers: Headers = [(it.partition("=")[0], os.fsencode(it.partition("=")[2])) for it in shape.headers]
        self._encode_value = self._encoder("value", shape.format, shape.schema, shape.message)
        self._encode_key = self._encoder("key", shape.key_format, None, None)
        self._key = None if shape.key is None else os.fsencode(shape.key)
        if self._encode_key and shape.key is not None:
            try:
                key = msgspec.json.decode(shape.key)
            except msgspec.DecodeError:  # Text needs no quotes.
                key = shape.key
            self._key = self._encode_key(key)

    def output_of(self, line: str) -> Output:
        key, headers, timestamp = self._key, self._headers, None
        if self._shape.is_json:
            given = self._read(line)
            timestamp = given.timestamp if self._shape.keeps_time else None
            headers = [*_headers_of(given), *headers]
            value = self._bytes_of(given.value, given.value_base64, headers, is_key=False)
            key = self._bytes_of(given.key, given.key_base64, headers, is_key=True) if key is None else key
            # A format puts its schema's id in the first bytes, and readers would prefer a header that is passed on.
            has_key = given.key is not _UNSET or self._key is not None
            encodes = self._encode_value and given.value is not _UNSET, self._encode_key and has_key
            stale = [name for name, does in zip(ID_HEADERS, encodes, strict=True) if does]
            headers = [each for each in headers if each[0] not in stale]
        else:
            value = self._encode_value(msgspec.json.decode(line)) if self._encode_value else line.encode()
        output = Output(self._topic, value, key, FRAMING_BYTES + len(value or b"") + len(key or b""))
        add_options(output, headers, None, timestamp)
        return output

    def _read(self, line: str) -> _Line:
        """With kcat's fields moved to ours."""
        given, shape = msgspec.json.decode(line, type=_Line), self._shape
        if given.payload is not _UNSET:
            if given.value is not _UNSET or given.value_base64 is not None:
                raise ValueError('It has both a "value" and a "payload". Remove one')
            given.value = given.payload
        if given.value is _UNSET and given.value_base64 is None:
            raise ValueError('It has no "value". For a record with none, write "value": null')
        if given.key_error or given.payload_error:  # Its null would pass for a tombstone.
            raise ValueError("kcat could not decode that record, and has left its bytes out. Use kafkasup tail --json")
        if given.value_schema_id is not None and not shape.format:
            raise ValueError("kcat has decoded its value from Avro. To encode it again, pass --format avro")
        if given.key_schema_id is not None and not shape.key_format and shape.key is None:
            raise ValueError("kcat has decoded its key from Avro. To encode it again, pass --key-format avro")
        given.timestamp = given.ts if given.timestamp is None else given.timestamp
        if shape.keeps_time and given.timestamp is None:
            raise ValueError('It has no "timestamp" for --keep-time')
        if shape.keeps_time and isinstance(given.timestamp, int) and given.timestamp < _EARLIEST_MS:
            raise ValueError(f"Its timestamp {given.timestamp} is before 1973. Give milliseconds, and not seconds")
        return given

    def _bytes_of(self, given: Any, exact: bytes | None, headers: Headers, *, is_key: bool) -> bytes | None:
        name, encode = ("key", self._encode_key) if is_key else ("value", self._encode_value)
        if given is _UNSET or (given is None and exact is None):
            return exact
        if encode is not None:
            return encode(given)
        if exact is None:
            return given.encode() if isinstance(given, str) else msgspec.json.encode(given)
        # The bytes are what is sent, so an edit of the readable form must not pass unnoticed.
        if self._view.read(*unframed(Record(headers=headers), exact, is_key), f"{self._topic}-{name}") != given:
            flag = "--key-format" if is_key else "--format"
            raise ValueError(f'Its "{name}" differs from its "{name}_base64". To send the changed one, pass {flag}')
        return exact

    @cached_property
    def _view(self) -> "JsonView":
        if not self._settings.registry.get("url"):
            raise Misconfigured("Registry formats need schema.registry.url. Put it under [client], or pass it with -X.")
        from kafkasup.shared.schemas.as_json import JsonView

        return JsonView(self._settings.registry)

    def _encoder(
        self, part: str, form: str | None, file: Path | None, message: str | None
    ) -> Callable[[Any], bytes] | None:
        if form is None:
            return None
        view, subject = self._view, f"{self._topic}-{part}"
        from kafkasup.shared.schemas.as_json import KINDS

        if form not in KINDS:
            raise Misconfigured(f"A format is one of {', '.join(KINDS)}, not {form!r}.")
        try:
            text = file.read_text(encoding="utf-8-sig") if file else None
        except (OSError, ValueError) as error:
            raise Misconfigured(f"Cannot read {file} as text in UTF-8: {error}") from None
        schema = view.schema_to_write(subject, KINDS[form], text, file.parent if file else None)
        return lambda value: view.write(subject, schema, value, message)


def _headers_of(line: _Line) -> Headers:
    given, headers = line.headers or [], []
    if isinstance(given, dict):
        for name, values in given.items():
            headers += [_Header(name, each) for each in (values if isinstance(values, list) else [values])]
    elif all(isinstance(each, _Header) for each in given):
        headers = [each for each in given if isinstance(each, _Header)]
    elif len(given) % 2:
        raise ValueError('Its "headers" must list names and values in turn, but the last name has no value')
    else:
        pairs = [{"name": name, "value": value} for name, value in zip(given[::2], given[1::2], strict=True)]
        headers = msgspec.convert(pairs, list[_Header])
    return [(each.name, each.value_base64 if each.value is None else each.value.encode()) for each in headers]
