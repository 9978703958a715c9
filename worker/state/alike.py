"""Whether a value has come back from JSON as it was."""

import dataclasses
from collections import deque
from typing import Any

import msgspec

_SEQUENCES = list, tuple, deque


def is_alike(given: Any, read_back: Any) -> bool:
    """As `==`, but a list may stand for a tuple or an array, and a class needs no `__eq__`."""
    if hasattr(given, "tolist"):
        given = given.tolist()
    try:
        if given == read_back:
            return True
    except ValueError:  # It holds an array.
        pass
    if isinstance(given, _SEQUENCES) and isinstance(read_back, _SEQUENCES):
        return len(given) == len(read_back) and all(map(is_alike, given, read_back))
    if type(given) is type(read_back) and (fields := _fields_of(given)) is not None:
        given, read_back = fields, _fields_of(read_back)
    if isinstance(given, dict) and isinstance(read_back, dict):
        return given.keys() == read_back.keys() and all(is_alike(each, read_back[key]) for key, each in given.items())
    return False


def _fields_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return dict(value) if hasattr(value, "model_dump") else None
