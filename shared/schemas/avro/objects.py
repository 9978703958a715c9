"""The fields of the app's objects, under the names that they have in a record."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from types import NoneType
from typing import Any

import msgspec

from kafkasup.shared.schemas.schema import MOST_CACHED

_CONTAINERS = dict, list, tuple
_SIMPLE = frozenset((str, int, float, bool, NoneType))
"""To look a class up here is quicker than an `isinstance` that fails."""


class Fields(dict[str, Any]):
    __slots__ = ("class_name",)
    class_name: str
    """It picks among a union's records."""


def fields_of(value: Any) -> Mapping[str, Any] | None:
    """None for what is no record. A field's own value may still be an object."""
    return _getter(value.__class__)(value)


@lru_cache(MOST_CACHED)
def _getter(kind: Any) -> Callable[[Any], Mapping[str, Any] | None]:
    if issubclass(kind, Mapping):
        return lambda value: value
    if hasattr(kind, "__pydantic_serializer__"):
        return _of_model
    if issubclass(kind, msgspec.Struct):
        return _of_struct
    if dataclasses.is_dataclass(kind):
        return partial(_of_dataclass, [each.name for each in dataclasses.fields(kind)])
    return lambda _: None


def _of_dataclass(names: list[str], value: Any) -> Fields:
    fields = Fields()
    fields.class_name = type(value).__name__
    for name in names:
        fields[name] = getattr(value, name)
    return fields


def _of_struct(value: Any) -> Fields:
    pairs = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
    fields = Fields({name: each for name, each in pairs if each is not msgspec.UNSET})
    fields.class_name = type(value).__name__
    if (config := value.__struct_config__).tag_field is not None:
        fields[config.tag_field] = config.tag
    return fields


def _of_model(value: Any) -> Fields | None:
    # Its warnings quote the value.
    dumped = value.__pydantic_serializer__.to_python(value, by_alias=True, warnings=False)
    return _with_names(dumped, value) if isinstance(dumped, dict) else None


def _with_names(dumped: Any, original: Any) -> Any:
    """pydantic's dump has run the model's own serializers, but no longer tells which class each part was."""
    if not isinstance(dumped, dict):
        is_alike = (
            isinstance(dumped, _CONTAINERS) and isinstance(original, list | tuple) and len(dumped) == len(original)
        )
        return list(map(_with_names, dumped, original)) if is_alike else dumped
    if (names := _names_by_alias(original.__class__)) is None:
        return {key: _with_names(each, original.get(key)) for key, each in dumped.items()}
    fields = Fields(dumped)
    fields.class_name = type(original).__name__
    for key, each in dumped.items():
        if type(each) not in _SIMPLE and isinstance(each, _CONTAINERS):
            fields[key] = _with_names(each, getattr(original, names.get(key) or key, None))
    return fields


@lru_cache(MOST_CACHED)
def _names_by_alias(kind: Any) -> dict[Any, Any] | None:
    """None for a mapping."""
    declared = getattr(kind, "__pydantic_fields__", {})
    return None if issubclass(kind, Mapping) else {it.serialization_alias: name for name, it in declared.items()}
