"""Builds the member of a union that the record's name stands for.

Going by the fields alone, pydantic would read a Refunded as the Captured that has the same ones.
"""

import typing
from collections.abc import Callable, Iterator
from types import NoneType
from typing import Any

from kafkasup.shared.api.decoding import builder_of
from kafkasup.shared.schemas.avro.derive import is_record, members_of, pydantic_fields
from kafkasup.shared.schemas.avro.parsed import Parsed


class Unions:
    """Those anywhere in one of the app's types that have several classes."""

    def __init__(self, kind: Any) -> None:
        """Raises TypeError."""
        self.builders = {each.__name__: builder_of(each).from_objects for each in _classes(kind, [])}
        members = [each for each in members_of(kind) if each is not NoneType]
        self.is_whole_type = len(members) > 1 and all(map(is_record, members))

    def chooser(self, written: Parsed) -> Callable[[Any], Any]:
        """What it gives takes fastavro's objects, in which a union's record is a pair of its name and its fields."""
        fields = (each["type"] for node in written.nodes() for each in node.get("fields", ()))
        parts = (node.get(part) for node in written.nodes() for part in ("items", "values"))
        unknown: set[str] = set()
        """Records that stand in a union beside one of the app's classes, and have none themselves."""
        for union in (each for each in (written.root, *fields, *parts) if isinstance(each, list)):
            names = {_short(written.name(each)) for each in union if written.kind(each) == "record"}
            if not names.isdisjoint(self.builders):
                unknown |= names - self.builders.keys()

        def choose(objects: Any, needs_class: bool = False) -> Any:
            if isinstance(objects, list):
                return list(map(choose, objects))
            if isinstance(objects, dict):
                return {key: choose(each) for key, each in objects.items()}
            if not isinstance(objects, tuple):
                return objects
            if (name := _short(objects[0])) in self.builders:
                return self.builders[name](choose(objects[1]))
            if needs_class or name in unknown:
                raise ValueError(f"It was written as {name}, and the app takes {' or '.join(self.builders)}.")
            return choose(objects[1])

        def choose_whole(objects: Any) -> Any:
            if objects is None or not self.is_whole_type:
                return choose(objects)
            return choose(objects if isinstance(objects, tuple) else (written.name(written.root), objects), True)

        return choose_whole


def _short(name: str) -> str:
    return name.rpartition(".")[2]


def _classes(kind: Any, seen: list[Any]) -> Iterator[type]:
    if kind in seen:
        return
    seen.append(kind)
    if len(records := list(filter(is_record, members_of(kind)))) > 1:
        yield from records
    parts = [*typing.get_args(kind), getattr(kind, "__value__", None)]  # That of a `type` statement's alias.
    if hasattr(kind, "__pydantic_fields__"):
        parts += [each.annotation for each in pydantic_fields(kind).values()]
    elif is_record(kind):
        parts += typing.get_type_hints(kind).values()
    for each in parts:
        yield from _classes(each, seen)
