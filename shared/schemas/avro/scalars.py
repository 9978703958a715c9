"""Which Python values each of Avro's simple types takes, and their bytes."""

import contextlib
from collections.abc import Callable, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

from kafkasup.shared.api.json_values import without_numpy
from kafkasup.shared.schemas.avro.binary import DOUBLE, FLOAT, LENGTHS, long_bytes
from kafkasup.shared.schemas.avro.logical import Wrong, logical_of
from kafkasup.shared.schemas.schema import Write

_Fit = Callable[[Any], Any]


def wrong_type(value: Any, wanted: str) -> Wrong:
    return Wrong(f"is of type {type(value).__name__}, where the schema has {wanted}")


def scalar(node: Mapping[str, Any], *, from_json: bool = False) -> Write:
    """What it gives raises Wrong. `from_json` takes text for what JSON has no type for, and bytes as base64."""
    logical, (plain, writer) = logical_of(node), _TYPES[node["type"]]
    spelled = from_json and (logical.kind if logical else plain is _bytes and bytes)

    def fit(value: Any) -> Any:
        """As the one class that the writer takes."""
        if isinstance(value, Enum):
            value = value.value
        elif spelled and isinstance(value, str | float):
            with contextlib.suppress(msgspec.ValidationError):  # Then it does not fit.
                value = msgspec.convert(value, spelled)
        if (fitted := plain(logical.write(value) if logical else value, node)) is not NotImplemented:
            return fitted
        if (of_python := without_numpy(value)) is not value and not hasattr(of_python, "dtype"):
            return fit(of_python)
        raise wrong_type(value, logical.name if logical else node["type"])

    write = writer(node, fit)
    if logical is None:
        return write
    kind, convert = logical.kind, logical.write
    return lambda value: write(convert(value) if type(value) is kind else fit(value))


def _whole(value: Any, _: Any) -> Any:
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else NotImplemented


def _fraction(value: Any, _: Any) -> Any:
    return float(value) if isinstance(value, float) or (type(value) is int and abs(value) <= 2**53) else NotImplemented


def _string(value: Any, _: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, UUID | Decimal) else NotImplemented


def _bytes(value: Any, node: Any) -> Any:
    if isinstance(value, UUID) and node.get("size") == 16:
        return value.bytes
    return bytes(value) if isinstance(value, bytes | bytearray) else NotImplemented


def _null_writer(_: Any, fit: _Fit) -> Write:
    return lambda value: fit(value) or b""


def _boolean_writer(_: Any, fit: _Fit) -> Write:
    return lambda value: b"\1" if (value if type(value) is bool else fit(value)) else b"\0"


def _whole_writer(node: Any, fit: _Fit) -> Write:
    bits = 32 if node["type"] == "int" else 64
    least, most = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1

    def write(value: Any) -> bytes:
        if not least <= (number := value if type(value) is int else fit(value)) <= most:
            raise Wrong(f"needs more than {bits} bits")
        return long_bytes(number)

    return write


def _fraction_writer(node: Any, fit: _Fit) -> Write:
    pack = (FLOAT if node["type"] == "float" else DOUBLE).pack

    def write(value: Any) -> bytes:
        number = value if type(value) is float else fit(value)
        try:
            return pack(number)
        except OverflowError:  # It would be rounded to infinity.
            raise Wrong("needs more than 32 bits") from None

    return write


def _string_writer(_: Any, fit: _Fit) -> Write:
    def write(value: Any) -> bytes:
        try:
            data = value.encode() if type(value) is str else str.encode(fit(value))
        except UnicodeEncodeError:
            raise Wrong("has a lone surrogate, which UTF-8 cannot hold") from None
        return (LENGTHS[size] if (size := len(data)) < 64 else long_bytes(size)) + data

    return write


def _bytes_writer(node: Any, fit: _Fit) -> Write:
    size, has_length = node.get("size"), node["type"] == "bytes"

    def write(value: Any) -> bytes:
        data = value if type(value) is bytes else fit(value)
        if size is not None and len(data) != size:
            raise Wrong(f"is not {size} bytes long")
        return long_bytes(len(data)) + data if has_length else data

    return write


def _symbol_writer(node: Any, fit: _Fit) -> Write:
    indexes = {symbol: long_bytes(index) for index, symbol in enumerate(node["symbols"])}

    def write(value: Any) -> bytes:
        if (index := indexes.get(value if type(value) is str else fit(value))) is None:
            raise Wrong(f"is no symbol of enum {node['name']}")
        return index

    return write


_TYPES: dict[str, tuple[Callable[[Any, Any], Any], Callable[[Any, _Fit], Write]]] = {
    "null": (lambda value, _: None if value is None else NotImplemented, _null_writer),
    "boolean": (lambda value, _: value if isinstance(value, bool) else NotImplemented, _boolean_writer),
    "string": (_string, _string_writer),
    "enum": (lambda value, _: value if isinstance(value, str) else None, _symbol_writer),
    **dict.fromkeys(("int", "long"), (_whole, _whole_writer)),
    **dict.fromkeys(("float", "double"), (_fraction, _fraction_writer)),
    **dict.fromkeys(("bytes", "fixed"), (_bytes, _bytes_writer)),
}
"""For each, what converts a value or gives NotImplemented, and what makes its writer."""
