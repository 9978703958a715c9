"""Reads a record in one pass of fastavro's, with a schema that is rewritten to convert values and to refuse bad bytes.

fastavro itself refuses a length that the record does not hold, and nesting that is too deep.
"""

from collections.abc import Callable
from datetime import date, datetime, time
from io import BytesIO
from typing import Any

from fastavro import schemaless_reader
from fastavro.const import AVRO_TYPES
from fastavro.read import LOGICAL_READERS, SchemaResolutionError

from kafkasup.shared.schemas.avro.declared import Declared
from kafkasup.shared.schemas.avro.fit import defaults_of
from kafkasup.shared.schemas.avro.logical import logical_of
from kafkasup.shared.schemas.avro.parsed import WHOLE, Parsed
from kafkasup.shared.schemas.schema import Misfit, Read, Schema

_Convert = Callable[[Any], Any]
_BOOLEAN = {"type": "fixed", "name": "boolean", "size": 1}
_MOST_EMPTY_ITEMS = 10_000
_HOOK = "kafkasup"


def _hook(data: Any, written: Any, wanted: Any) -> Any:
    return written[_HOOK](data, wanted or written)


LOGICAL_READERS.update({f"{kind}-{_HOOK}": _hook for kind in AVRO_TYPES})


class TimeOutOfRange:
    """Stands for one that Python cannot hold. A type that has the field refuses it, and so names that field."""


def reader(schema: Schema, wanted_schema: Schema | None, declared: Declared) -> Read:
    """It gives dicts and the like, but for the classes in unions."""
    written = Parsed(schema)
    if written.kind(written.root) == "bytes":  # Confluent's serializers write no length before it.
        return _converter(written.resolved(written.root), WHOLE, declared) or bytes
    wanted = wanted_schema and Parsed(wanted_schema)
    as_wanted = _to_read_as(wanted, declared) if wanted and wanted.named != written.named else None
    count_items = _item_counter(Parsed(schema))
    written.rewrite(lambda node, field: _to_read(written, node, field, declared))

    def read(body: bytes) -> Any:
        try:
            if count_items:
                count_items(body)
            objects: Any = schemaless_reader(stream := BytesIO(body), written.whole, as_wanted)
        except EOFError:
            raise Misfit("It is shorter than its schema says, or has a length that no value can have.") from None
        except (IndexError, KeyError):
            raise Misfit("It picks a symbol or a branch that its schema lacks, or has a bad boolean.") from None
        except RecursionError:
            raise Misfit("It is nested too deeply.") from None
        except UnicodeError:
            raise Misfit("It has a string that is not UTF-8.") from None
        except SchemaResolutionError as error:
            why = "an enum lacks its symbol" if "symbol list" in str(error) else str(error)
            raise Misfit(f"It cannot be read as the app's schema: {why:.200}") from None
        if stream.tell() < len(body):
            raise Misfit("It is longer than its schema says.")
        return objects[WHOLE]

    return read


def _to_read(schema: Parsed, node: Any, field: str, declared: Declared) -> Any:
    if field == WHOLE and declared.is_union and schema.kind(node) not in ("union", "null"):
        return _built(schema, node, declared, must=True)
    if isinstance(node, list):
        is_known = any(_short(schema.name(each)) in declared.builders for each in node)
        if declared.builders and not (field == WHOLE and declared.is_union):
            node = [_built(schema, it, declared, must=is_known) if schema.kind(it) == "record" else it for it in node]
        return _strictly_indexed(node)
    if (resolved := schema.resolved(node))["type"] == "enum":  # In a list, a negative index would count from the end.
        return resolved | {"symbols": dict(enumerate(resolved["symbols"]))}
    if resolved["type"] == "boolean":
        return _hooked(_BOOLEAN, {b"\0": False, b"\1": True}.__getitem__)
    return _hooked(resolved, convert) if (convert := _converter(resolved, field, declared)) else node


def _strictly_indexed(branches: list[Any]) -> Any:
    """A union that raises KeyError for a negative index. fastavro knows a union only by its being a list.

    Its compiled code adds the length to such an index, so that is given as 0. A class for each keeps look-ups in C.
    """
    methods = {"__getitem__": dict(enumerate(branches)).__getitem__, "__len__": lambda _: 0}
    return type("Branches", (list,), methods)(branches)


def _to_read_as(schema: Parsed, declared: Declared) -> Any:
    """fastavro gives a default as the schema spells it, and so a decimal as bytes and a timestamp as a number."""
    defaults = [defaults_of(schema, [each]) for each in schema.fields]
    for field, found in zip(schema.fields, defaults, strict=True):
        if not found:
            field.pop("default", None)
            continue
        node, default = field["type"], found[field["name"]]
        if isinstance(node, list):  # fastavro takes a default to be of the first branch.
            name, default = default
            node.sort(key=lambda each: schema.name(each) != name)
            node = node[0]
        if convert := _converter(schema.resolved(node), field["name"], declared):
            field["default"] = convert(default)
    schema.rewrite(lambda node, _: _BOOLEAN if schema.kind(node) == "boolean" else node)
    return schema.whole


def _converter(node: dict[str, Any], field: str, declared: Declared) -> _Convert | None:
    if (logical := logical_of(node)) is None:
        return None
    classes, is_typed = declared.classes.get(field, set()), bool(declared.classes)
    if classes and classes <= ({int, float} if node["type"] in ("int", "long") else {bytes}):
        return None
    # As text, a UUID can become either type that an app declares. Nanoseconds are cut only if it asks for a time.
    if (logical.name == "uuid" and is_typed) or (logical.name.endswith("nanos") and not classes):
        return None

    def convert(plain: Any) -> Any:
        try:
            value = logical.read(plain)
        except OverflowError:
            return TimeOutOfRange() if is_typed else plain
        return datetime.combine(value, time()) if logical.kind is date and classes == {datetime} else value

    return convert


def _hooked(node: dict[str, Any], convert: _Convert) -> dict[str, Any]:
    return node | {"logicalType": _HOOK, _HOOK: lambda data, _: convert(data)}


def _built(schema: Parsed, node: Any, declared: Declared, *, must: bool) -> dict[str, Any]:
    """It becomes the class of its name, which with an alias is the name in the app's schema."""

    def build(fields: Any, wanted: Any) -> Any:
        if (name := _short(schema.name(wanted))) in declared.builders:
            return declared.builders[name](fields)
        if must:
            raise Misfit(f"It was written as {name}, and the app takes {' or '.join(declared.builders)}.")
        return fields

    return schema.resolved(node) | {"logicalType": _HOOK, _HOOK: build}


def _short(name: str) -> str:
    return name.rpartition(".")[2]


def _item_counter(schema: Parsed) -> Callable[[bytes], object] | None:
    """For the rare schema with an array whose items take no bytes. Ten bytes can declare 2**62 of those."""
    found = []

    def is_empty(node: Any, within: tuple[str, ...]) -> bool:
        if schema.kind(node) not in ("record", "error") or (name := schema.name(node)) in within:
            return schema.kind(node) == "null"
        return all(is_empty(each["type"], (*within, name)) for each in schema.resolved(node)["fields"])

    def counted(node: Any, _: str) -> Any:
        if schema.kind(node) != "array" or not is_empty(node["items"], ()):
            return node
        found.append(node)
        return node | {"items": {"type": "fixed", "name": "empty", "size": 0}}

    schema.rewrite(counted)
    return (lambda body: schemaless_reader(_Counting(body), schema.whole, None)) if found else None


class _Counting(BytesIO):
    _empty_reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self._empty_reads += size == 0
        if self._empty_reads > _MOST_EMPTY_ITEMS + self.tell():  # An empty string makes one too, but takes a byte.
            raise Misfit(f"It declares more than {_MOST_EMPTY_ITEMS:,} items that hold nothing.")
        return super().read(size)
