"""What one of the app's types says about how a record is to be read."""

import typing
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import NoneType
from typing import Any

import msgspec

from kafkasup.shared.api.decoding import aliased, builder_of
from kafkasup.shared.schemas.avro.derive import is_record, members_of, pydantic_fields
from kafkasup.shared.schemas.avro.parsed import WHOLE


class Declared:
    def __init__(self, kind: Any) -> None:
        """`kind` is None for dicts. Raises TypeError."""
        members = [each for each in members_of(kind) if each is not NoneType]
        self.is_union = len(members) > 1 and all(map(is_record, members))
        self.build = None if kind is None or self.is_union else builder_of(kind).from_objects
        self.builders: dict[str, Callable[[Any], Any]] = {}
        """For the classes in unions, by name. By fields alone, pydantic would take a Refunded for a Captured."""
        self.classes: dict[str, set[type]] = defaultdict(set)
        """Those that a field of this name has, anywhere in the type."""
        waiting, seen = [(WHOLE, kind)], []
        while waiting:
            field, part = waiting.pop()
            if part is None or (field, part) in seen:
                continue
            seen.append((field, part))
            if len(records := list(filter(is_record, members_of(part)))) > 1:
                self.builders |= {each.__name__: builder_of(each).from_objects for each in records}
            if isinstance(part, type) and part not in (NoneType, Any, object):
                self.classes[field].add(part)
            inner = *typing.get_args(part), aliased(part)
            waiting += _fields(part) if is_record(part) else ((field, each) for each in inner)


def _fields(kind: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(kind, "__pydantic_fields__"):
        for name, it in pydantic_fields(kind).items():
            yield from ((each, it.annotation) for each in (name, it.validation_alias) if isinstance(each, str))
    elif issubclass(kind, msgspec.Struct):
        yield from ((it.encode_name, it.type) for it in msgspec.structs.fields(kind))
    else:
        yield from typing.get_type_hints(kind).items()
