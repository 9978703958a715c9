"""Which Python values each of Avro's simple types takes."""

import contextlib
import math
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

from kafkasup.shared.api.json_values import without_numpy
from kafkasup.shared.schemas.avro.logical import Wrong, logical_of

Fit = Callable[[Any], Any]
_FLOAT_LIMIT = 2.0**128 - 2.0**103
"""The least that is rounded to infinity in 32 bits."""


def wrong_type(value: Any, wanted: str) -> Wrong:
    return Wrong(f"is of type {type(value).__name__}, where the schema has {wanted}")


def scalar(node: Mapping[str, Any], *, from_json: bool = False) -> Fit:
    """What it gives raises Wrong. `from_json` takes text for what JSON has no type for, and bytes as base64."""
    logical, plain = logical_of(node), _PLAIN[node["type"]]
    spelled = from_json and (logical.kind if logical else plain is _bytes and bytes)

    def fit(value: Any) -> Any:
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

    return fit


def _whole(value: Any, node: Any) -> Any:
    if not isinstance(value, int) or isinstance(value, bool):
        return NotImplemented
    if (value + (value < 0)).bit_length() >= (bits := 32 if node["type"] == "int" else 64):
        raise Wrong(f"needs more than {bits} bits")
    return value


def _fraction(value: Any, node: Any) -> Any:
    if not (isinstance(value, float) or (type(value) is int and abs(value) <= 2**53)):
        return NotImplemented
    if node["type"] == "float" and _FLOAT_LIMIT <= abs(value) < math.inf:
        raise Wrong("needs more than 32 bits")
    return float(value)


def _string(value: Any, _: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, UUID | Decimal) else NotImplemented


def _bytes(value: Any, node: Any) -> Any:
    if isinstance(value, UUID) and node.get("size") == 16:
        return value.bytes
    if not isinstance(value, bytes | bytearray):
        return value if isinstance(value, timedelta) and node.get("logicalType") == "duration" else NotImplemented
    if len(value) != node.get("size", len(value)):
        raise Wrong(f"is not {node['size']} bytes long")
    return bytes(value)


def _symbol(value: Any, node: Any) -> Any:
    if not isinstance(value, str) or value not in node["symbols"]:
        raise Wrong(f"is no symbol of enum {node['name']}")
    return value


_PLAIN: dict[str, Callable[[Any, Any], Any]] = {
    "null": lambda value, _: None if value is None else NotImplemented,
    "boolean": lambda value, _: value if isinstance(value, bool) else NotImplemented,
    "string": _string,
    "enum": _symbol,
    **dict.fromkeys(("int", "long"), _whole),
    **dict.fromkeys(("float", "double"), _fraction),
    **dict.fromkeys(("bytes", "fixed"), _bytes),
}
