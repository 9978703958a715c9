"""Builds the function that checks a value against one schema, and gives its bytes.

It makes no guess. It drops no unknown field, cuts no 1.5 to 1 for a long, takes no naive datetime as local time, and
does not pick the first of two records that look alike.
"""

import contextlib
from collections.abc import Callable, Mapping, Set
from enum import Enum
from functools import partial
from io import BytesIO
from typing import Any

from kafkasup.shared.api.json_values import without_numpy
from kafkasup.shared.schemas.avro.binary import READERS, long_bytes
from kafkasup.shared.schemas.avro.logical import Wrong
from kafkasup.shared.schemas.avro.objects import Fields, fields_of
from kafkasup.shared.schemas.avro.parsed import RECORDS, Parsed, short
from kafkasup.shared.schemas.avro.scalars import scalar, wrong_type
from kafkasup.shared.schemas.schema import Misfit, Write

_LATER = {"map": 1, "double": 2, "float": 3, "string": 4}
"""These also take values that another branch of a union would hold more exactly."""
_LEFT_OUT = object()


def writer(schema: Parsed, *, from_json: bool = False) -> Write:
    """What it gives raises Misfit."""
    records: dict[str, Write] = {}

    def writer_of(node: Any) -> Write:
        match (resolved := schema.resolved(node))["type"]:
            case "union":
                return _union(schema, node, writer_of)
            case "array":
                return _array(writer_of(node["items"]))
            case "map":
                return _map(writer_of(node["values"]))
            case "record" | "error":
                if (name := resolved["name"]) not in records:
                    fields: dict[str, Write] = {}  # Filled afterwards, because a field may be of this type.
                    records[name] = _record(name, fields, defaults_of(schema, resolved["fields"]))
                    fields |= {each["name"]: writer_of(each["type"]) for each in resolved["fields"]}
                return records[name]
        return scalar(resolved, from_json=from_json)

    write = writer_of(schema.root)

    def write_whole(value: Any) -> bytes:
        try:
            return write(value)
        except Wrong as wrong:
            text = f"{'Field ' + '.'.join(wrong.path) if wrong.path else 'The value'} {wrong}."
        raise Misfit(text)

    if schema.kind(schema.root) == "bytes":  # Confluent's serializers write no length before it.
        return lambda value: READERS["bytes"](BytesIO(write_whole(value)).read)
    return write_whole


def defaults_of(schema: Parsed, fields: list[Any]) -> dict[str, bytes]:
    """The schema has them as JSON, and these are as they are written. One that does not fit is left out."""
    defaults = {}
    for each in fields:
        with contextlib.suppress(Wrong, AttributeError, KeyError, StopIteration, TypeError, ValueError):
            defaults[each["name"]] = _default(schema, each["type"], each["default"])
    return defaults


def _default(schema: Parsed, node: Any, default: Any) -> bytes:
    match (resolved := schema.resolved(node))["type"]:
        case "union":
            index = next(n for n, it in enumerate(node) if (schema.kind(it) == "null") == (default is None))
            return long_bytes(index) + _default(schema, node[index], default)
        case "array":
            return _array(partial(_default, schema, node["items"]))(default)
        case "map":
            return _map(partial(_default, schema, node["values"]))(default)
        case "record" | "error":
            given = {it["name"]: it.get("default") for it in resolved["fields"]} | default
            return b"".join(_default(schema, it["type"], given[it["name"]]) for it in resolved["fields"])
        case "bytes" | "fixed":
            default = default.encode("latin-1")
        case "float" | "double":
            default = float(default)  # NaN is spelled as text.
    return scalar(resolved)(default)


def _block(items: list[bytes]) -> bytes:
    return long_bytes(len(items)) + b"".join(items) + b"\0" if items else b"\0"


def _array(item: Write) -> Write:
    def write(value: Any) -> bytes:
        if type(value) is not list and not isinstance(value := without_numpy(value), list | tuple | Set):
            raise wrong_type(value, "an array")
        return _block([item(each) for each in value])

    return write


def _map(item: Write) -> Write:
    key = scalar({"type": "string"})

    def write(value: Any) -> bytes:
        if type(value) is not dict and not isinstance(value, Mapping):
            raise wrong_type(value, "a map")
        return _block([key(name) + item(each) for name, each in value.items()])

    return write


def _record(record_name: str, writers: dict[str, Write], defaults: dict[str, bytes]) -> Write:
    fields = writers.items()

    def refuse_unknown(given: Mapping[str, Any]) -> None:
        for name in given:
            if name not in writers:
                shown = name if isinstance(name, str) and name.isidentifier() else "?"
                raise Wrong("is not in the schema. Register a version that has it, or leave it out", shown)

    def write(value: Any) -> bytes:
        if (given := value if type(value) is dict else fields_of(value)) is None:
            raise wrong_type(value, f"record {record_name}")
        parts, left_out = [], 0
        for name, write_field in fields:
            if (each := given.get(name, _LEFT_OUT)) is not _LEFT_OUT:
                try:
                    parts.append(write_field(each))
                except Wrong as wrong:
                    wrong.path.insert(0, name)
                    raise
            elif name in defaults:
                parts.append(defaults[name])
                left_out += 1
            else:
                refuse_unknown(given)  # A misspelled name says more.
                raise Wrong("is missing, and has no default", name)
        if len(given) + left_out != len(parts):
            refuse_unknown(given)
        return b"".join(parts)

    return write


def _union(schema: Parsed, node: list[Any], writer_of: Callable[[Any], Write]) -> Write:
    ordered = sorted(enumerate(node), key=lambda each: _LATER.get(schema.kind(each[1]), 0))
    branches = {schema.name(each): (long_bytes(index), writer_of(each)) for index, each in ordered}
    null = branches.pop("null")[0] if "null" in branches else None
    if len(branches) == 1:
        ((only_index, only),) = branches.values()
        return lambda value: null if value is None and null else only_index + only(value)
    records = {
        name: {it["name"] for it in schema.named[name]["fields"]} for name in branches if schema.kind(name) in RECORDS
    }
    by_class = {short(name): name for name in branches if name in schema.named}
    if len(by_class) < sum(name in schema.named for name in branches):
        by_class = {}  # Two differ only in their namespace.

    def write_as(name: str, value: Any) -> bytes:
        index, branch = branches[name]
        return index + branch(value)

    def write(value: Any) -> bytes:
        if value is None and null:
            return null
        if type(value) is tuple and len(value) == 2 and isinstance(value[0], str) and value[0] in records:
            return write_as(*value)
        given = fields_of(value) if records else None
        class_name = given.class_name if type(given) is Fields else isinstance(value, Enum) and type(value).__name__
        if class_name in by_class:
            return write_as(by_class[class_name], value if given is None else given)
        fitting = {}
        for name in branches:
            try:
                if name not in records:
                    fitting[name] = write_as(name, value)
                    if given is None:  # Only records can be alike.
                        break
                elif given is not None and given.keys() <= records[name]:
                    fitting[name] = write_as(name, given)
            except Wrong:
                continue
        if not fitting:
            raise Wrong(f"fits none of {', '.join(map(schema.name, node))}")
        if len(alike := [name for name in fitting if name in records]) > 1:
            alike = [name for name in alike if len(records[name]) == len(given or ())] or alike
        if len(alike) > 1:
            raise Wrong(f"fits {' and '.join(alike)} alike. Give it as a class of that name, or as (NAME, value)")
        return fitting[alike[0] if alike else next(iter(fitting))]

    return write
