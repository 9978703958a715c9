"""JSON through msgspec. Python's slower `json` gets what only it takes, such as NaN or a key that is None."""

import json
from collections.abc import Callable
from typing import Any

import msgspec


def json_reader(kind: Any = Any) -> Callable[[bytes], Any]:
    decode = msgspec.json.Decoder(kind).decode

    def read(data: bytes) -> Any:
        try:
            return decode(data)
        except msgspec.DecodeError as error:
            # `json` takes leading or trailing zeros for UTF-16 or UTF-32, and so would read the binary number 49 as 1.
            if (kind is not Any and isinstance(error, msgspec.ValidationError)) or b"\0" in data[:2]:
                raise
            try:
                objects = json.loads(data)
            except ValueError:
                raise error from None
        return msgspec.convert(objects, kind, str_keys=True)

    return read


def to_json(value: Any) -> bytes:
    try:
        return _encode(value)
    except (TypeError, UnicodeEncodeError):
        pass
    return json.dumps(value, default=lambda part: json.loads(_encode(part)), separators=(",", ":")).encode()


def _simpler(given: Any) -> Any:
    """For what msgspec does not know. With its aliases, a pydantic model can be read back by the same class."""
    if (serializer := getattr(given, "__pydantic_serializer__", None)) is not None:
        return msgspec.Raw(serializer.to_json(given, by_alias=True, warnings=False))  # Its warnings quote the value.
    if (plain := without_numpy(given)) is not given:
        return plain
    if isinstance(given, float | int | str):  # Of a subclass.
        return msgspec.Raw(json.dumps(given))
    raise TypeError(f"JSON has no form for {type(given).__name__}")


def without_numpy(given: Any) -> Any:
    """numpy's numbers and arrays as Python's. Its times are left alone, because some would become bare numbers."""
    return given.tolist() if getattr(getattr(given, "dtype", None), "kind", "M") in "biufUO" else given


_encode = msgspec.json.Encoder(enc_hook=_simpler).encode
