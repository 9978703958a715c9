"""The Avro schema that one of the app's types stands for."""

import contextlib
import dataclasses
import re
import typing
from collections import abc
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union
from uuid import UUID

import msgspec
from typing_extensions import get_type_hints, is_typeddict

from kafkasup.shared.api.decoding import aliased
from kafkasup.shared.schemas.avro.logical import Wrong, logical_of

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_INSTANT = {"type": "long", "logicalType": "timestamp-micros"}
_SIMPLE: dict[Any, Any] = {
    None: "null",
    NoneType: "null",
    bool: "boolean",
    int: "long",
    float: "double",
    str: "string",
    bytes: "bytes",
    datetime: _INSTANT,
    date: {"type": "int", "logicalType": "date"},
    time: {"type": "long", "logicalType": "time-micros"},
    UUID: {"type": "string", "logicalType": "uuid"},
}
_OF_PYDANTIC = {
    "AwareDatetime": _INSTANT,
    "NaiveDatetime": {"type": "long", "logicalType": "local-timestamp-micros"},
    "EmailStr": "string",
}
_PRECISION, _SCALE = 38, 9
"""For a Decimal that states neither. It is the NUMERIC of BigQuery, and fits those of other warehouses."""
_DIGITS = "max_digits", "decimal_places"
"""As pydantic's Field states them."""
_NO_DEFAULT = object()


class _Field(NamedTuple):
    name: str
    kind: Any
    default: Any = _NO_DEFAULT
    factory: Any = None


def derived(kind: Any) -> Any:
    """Raises TypeError."""
    return _Deriver().of(kind, getattr(kind, "__name__", "the type"))


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind)
        or is_typeddict(kind)
        or issubclass(kind, msgspec.Struct)
        or (hasattr(kind, "model_fields") and not getattr(kind, "__pydantic_root_model__", False))
    )


def members_of(kind: Any) -> tuple[Any, ...]:
    """Of a union. Any other type has none."""
    return typing.get_args(kind) if typing.get_origin(kind) in (Union, UnionType) else ()


def pydantic_fields(kind: Any) -> dict[str, Any]:
    """A model that names a class from further down its module knows that type only once it has been rebuilt."""
    if hasattr(kind, "model_rebuild"):
        kind.model_rebuild(raise_errors=False)
    return dict(kind.__pydantic_fields__)


class _Deriver:
    def __init__(self) -> None:
        self._named: dict[str, type] = {}

    def of(self, kind: Any, place: str, notes: Sequence[Any] = ()) -> Any:
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin is Annotated:
            inner = [each for note in arguments[1:] for each in getattr(note, "metadata", [note])]
            return self.of(arguments[0], place, [*notes, *inner])
        if origin in (typing.Required, typing.NotRequired, typing.Final):
            return self.of(arguments[0], place, notes)
        if (meant := aliased(kind)) is not None:
            return self.of(meant, place, notes)
        if members_of(kind) or origin is Literal:
            kinds = map(type, arguments) if origin is Literal else arguments
            return _union([self.of(each, place, notes) for each in kinds], place)
        if origin in (list, set, frozenset, abc.Sequence, abc.Set) or (origin is tuple and arguments[1:] == (...,)):
            return {"type": "array", "items": self.of(arguments[0] if arguments else Any, place)}
        if origin in (dict, abc.Mapping) and arguments[:1] == (str,):
            return {"type": "map", "values": self.of(arguments[1], place)}
        if kind is Decimal:
            stated = {it: getattr(note, it) for note in notes for it in _DIGITS if getattr(note, it, None) is not None}
            scale = stated.get("decimal_places", _SCALE)
            precision = stated.get("max_digits", _PRECISION) if "decimal_places" in stated else _PRECISION
            return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}
        if origin is None and kind in _SIMPLE:
            return _SIMPLE[kind]
        if isinstance(kind, type) and kind.__module__.startswith("pydantic.") and kind.__name__ in _OF_PYDANTIC:
            return _OF_PYDANTIC[kind.__name__]
        if isinstance(kind, type) and issubclass(kind, Enum):
            values = [each.value for each in kind]
            if not all(isinstance(each, str) and _NAME.fullmatch(each) for each in values):
                return _union([self.of(type(each), place) for each in values], place)
            return self._known(kind, place) or {"type": "enum", "name": _name_of(kind), "symbols": values}
        if is_record(kind):
            return self._known(kind, place) or {
                "type": "record",
                "name": _name_of(kind),
                "fields": [self._field(each, f"{kind.__name__}.{each.name}") for each in _fields(kind)],
            }
        raise _refusal(place, f"Avro has no type for {getattr(kind, '__name__', kind) if origin is None else kind}")

    def _known(self, kind: type, place: str) -> str | None:
        """Its name, if it has been spelled out."""
        if (name := _name_of(kind)) not in self._named:
            self._named[name] = kind
            return None
        if self._named[name] is not kind:
            raise _refusal(place, f"two classes are called {name}")
        return name

    def _field(self, field: _Field, place: str) -> dict[str, Any]:
        if not _NAME.fullmatch(field.name):
            raise _refusal(place, "Avro allows no such name")
        schema = self.of(field.kind, place)
        branches = schema if isinstance(schema, list) else [schema]
        # Any other factory may give something new each time.
        default = field.factory() if field.factory in (list, dict, set, tuple) else field.default
        for branch in branches:
            if (written := _default(branch, default)) is not _NO_DEFAULT:
                # Avro wants the default's branch first.
                ordered = [branch, *(each for each in branches if each is not branch)]
                return {"name": field.name, "type": ordered if branches[1:] else branch, "default": written}
        return {"name": field.name, "type": schema}


def _fields(kind: Any) -> Iterator[_Field]:
    if hasattr(kind, "__pydantic_fields__"):
        for name, it in pydantic_fields(kind).items():
            if not it.exclude:
                noted = Annotated[it.annotation, *it.metadata] if it.metadata else it.annotation
                yield _Field(it.serialization_alias or name, noted, it.default, it.default_factory)
        for name, it in getattr(kind, "model_computed_fields", {}).items():
            function = getattr(it.wrapped_property, "fget", None) or it.wrapped_property.func
            yield _Field(it.alias or name, get_type_hints(function).get("return", it.return_type))
        return
    if issubclass(kind, msgspec.Struct):
        if (config := kind.__struct_config__).tag_field is not None:
            yield _Field(config.tag_field, type(config.tag), config.tag)
        yield from (
            _Field(it.encode_name, it.type, it.default, it.default_factory) for it in msgspec.structs.fields(kind)
        )
        return
    hints = get_type_hints(kind, include_extras=True)
    if dataclasses.is_dataclass(kind):
        yield from (_Field(it.name, hints[it.name], it.default, it.default_factory) for it in dataclasses.fields(kind))
        return
    for name, hint in hints.items():
        is_optional = name in kind.__optional_keys__ or getattr(hint, "__origin__", None) is typing.NotRequired
        if is_optional and NoneType not in members_of(get_type_hints(kind)[name]):
            raise _refusal(f"{kind.__name__}.{name}", "Avro cannot leave a field out, so its type must allow None")
        yield _Field(name, hint, None if is_optional else _NO_DEFAULT)


def _default(branch: Any, default: Any) -> Any:
    """As JSON, if it is a simple value of that branch."""
    default = default.value if isinstance(default, Enum) else default
    if isinstance(branch, str):
        if branch == "double" and type(default) is int:
            return float(default)
        return default if branch != "bytes" and _SIMPLE.get(type(default)) == branch else _NO_DEFAULT
    if branch.get("logicalType") == "decimal" and (decimal := logical_of(branch | {"logical": "decimal"})):
        with contextlib.suppress(Wrong):
            if isinstance(written := decimal.write(default), bytes):
                return written.decode("latin-1")
    if isinstance(default, str) and default in branch.get("symbols", ()):
        return default
    if branch["type"] == "array" and default in ([], (), set()):
        return []
    return {} if branch["type"] == "map" and default == {} else _NO_DEFAULT


def _union(schemas: list[Any], place: str) -> Any:
    branches: dict[str, Any] = {}
    for each in (branch for it in schemas for branch in (it if isinstance(it, list) else [it])):
        name = each if isinstance(each, str) else each.get("name", each["type"])
        if branches.setdefault(name, each) != each:
            raise _refusal(place, f"its union would have {name} twice")
    return list(branches.values()) if len(branches) > 1 else branches.popitem()[1]


def _name_of(kind: type) -> str:
    """With no namespace, so that moving the class to another module changes no schema."""
    return re.sub(r"\W", "_", kind.__name__, flags=re.ASCII)


def _refusal(place: str, why: str) -> TypeError:
    return TypeError(
        f"No schema can be derived from {place}: {why}. Change the type, register a schema, or pass schema=."
    )
