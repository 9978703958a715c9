"""Builds the function that reads what one schema wrote, as the app's schema and its type want it."""

import struct
from collections.abc import Callable
from datetime import date, datetime, time
from functools import partial
from io import BytesIO
from typing import Any

from kafkasup.shared.schemas.avro.binary import READERS, Reader, Take, one_of, read_fixed, read_long, read_string
from kafkasup.shared.schemas.avro.declared import Declared
from kafkasup.shared.schemas.avro.logical import logical_of
from kafkasup.shared.schemas.avro.parsed import RECORDS, WHOLE, Parsed, short
from kafkasup.shared.schemas.avro.resolution import PARTS, counterpart
from kafkasup.shared.schemas.avro.writing import defaults_of
from kafkasup.shared.schemas.schema import Misfit, Read

_MOST_EMPTY_ITEMS = 10_000
_DEEPEST = 100
"""How often records may be inside their own kind. An app may have raised Python's limit beyond what the stack holds."""
_PASSED_OVER = None
"""In place of the app's type for a value, if its schema lacks that field."""


class TimeOutOfRange:
    """Stands for one that Python cannot hold. A type that has the field refuses it, and so names that field."""


def reader(written: Parsed, wanted: Parsed, declared: Declared) -> Read:
    """What it gives raises ValueError."""
    build = declared.build
    if written.kind(written.root) == "bytes":  # Confluent's serializers write no length before it.
        read_whole = _converted(lambda take: take(-1), written.resolved(written.root), WHOLE, declared)
        stream: type[BytesIO] = BytesIO
    else:
        readers = _Readers(written, wanted, declared)
        read_whole = readers.of(written.root, wanted.root, WHOLE)
        stream = _Counting if readers.has_empty_items else BytesIO

    def read(body: bytes) -> Any:
        try:
            objects = read_whole(take := stream(body).read)
        except (EOFError, IndexError, struct.error):
            raise Misfit("It is shorter than its schema says, or has a length that no value can have.") from None
        except KeyError:
            raise Misfit("It picks a symbol or a branch that its schema lacks, or has a bad boolean.") from None
        except RecursionError:
            raise Misfit("It is nested too deeply.") from None
        except UnicodeError:
            raise Misfit("It has a string that is not UTF-8.") from None
        if take(1):
            raise Misfit("It is longer than its schema says.")
        return objects if build is None else build(objects)

    return read


class _Readers:
    """They give dicts and the like, but for the classes in unions.

    A clash of the schemas fails only records that meet it.
    """

    def __init__(self, written: Parsed, wanted: Parsed, declared: Declared) -> None:
        self._written, self._wanted, self._declared = written, wanted, declared
        self._records: dict[tuple[Any, Any], Reader] = {}
        self._defaults = self if written is wanted else _Readers(wanted, wanted, declared)
        self.has_empty_items = False

    def of(self, node: Any, target: Any, field: str, rivals: list[Any] | None = None) -> Reader:
        """`target` is what the app's schema has in the place of `node`, and `rivals` the union that `node` is in."""
        if isinstance(node, list):
            return one_of([self.of(each, target, field, node) for each in node])
        ours = self._written.resolved(node)
        if target is _PASSED_OVER:
            return READERS["bytes"] if ours["type"] == "string" else self._plain(ours, _PASSED_OVER, field)
        if (theirs := counterpart(self._written, node, self._wanted, target)) is None:
            return _refusing(f"it has {self._written.name(node)} where that has {self._wanted.name(target)}", field)
        read, declared = self._plain(ours, theirs, field), self._declared
        if field == WHOLE and declared.is_union and ours["type"] != "null":
            return _built(read, short(self._wanted.name(theirs)), declared, must=True)
        if rivals and ours["type"] == "record":
            is_known = any(short(self._written.name(each)) in declared.builders for each in rivals)
            return _built(read, short(theirs["name"]), declared, must=is_known)
        if (converted := _converted(read, ours, field, declared)) is not read or ours["type"] == theirs["type"]:
            return converted
        if theirs["type"] in ("float", "double"):
            return lambda take: float(read(take))
        return READERS[theirs["type"]]

    def _plain(self, ours: dict[str, Any], theirs: dict[str, Any] | None, field: str) -> Reader:
        if (kind := ours["type"]) in RECORDS:
            return self._records.get((ours["name"], theirs and theirs["name"])) or self._record(ours, theirs)
        if kind == "enum":
            return _enum(ours, theirs or ours, field)
        if kind == "fixed":
            return partial(read_fixed, ours["size"])
        if kind not in PARTS:
            return READERS[kind]
        item = self.of(ours[PARTS[kind]], theirs and theirs[PARTS[kind]], field)
        if kind == "map":
            pairs = _array(lambda take: (read_string(take), item(take)))
            return lambda take: dict(pairs(take))
        if self._is_empty(ours["items"], ()):
            self.has_empty_items = True
            return _array(lambda take: take(0) or item(take))
        return _array(item)

    def _record(self, ours: dict[str, Any], theirs: dict[str, Any] | None) -> Reader:
        key = ours["name"], theirs and theirs["name"]
        fields: list[tuple[str | None, Reader]] = []
        self._records[key] = _not_too_deep(lambda take: read(take))  # For a use of this type inside itself.
        left: dict[Any, Any] = {each["name"]: each for each in theirs["fields"]} if theirs else {}
        names = {alias: name for name, each in left.items() for alias in each.get("aliases", ())}
        names = {alias: name for alias, name in names.items() if all(it["name"] != name for it in ours["fields"])}
        for each in ours["fields"]:
            name: Any = each["name"] if each["name"] in left else names.get(each["name"])
            if name in left:
                fields.append((name, self.of(each["type"], left.pop(name)["type"], name)))
            else:
                fields.append((None, self.of(each["type"], _PASSED_OVER, each["name"])))
        defaults = defaults_of(self._wanted, list(left.values()))
        fields += [(name, self._default(each, defaults.get(name))) for name, each in left.items()]
        read = self._records[key] = _dict_of(fields)
        return read

    def _default(self, field: dict[str, Any], data: bytes | None) -> Reader:
        """It is read anew for each record, so that no two share a list."""
        if data is None:
            return _refusing("it lacks a value, and that has no default", field["name"])
        if isinstance(default := field["default"], float):  # As the app wrote it, and not cut to 32 bits.
            return lambda _: default
        read = self._defaults.of(field["type"], field["type"], field["name"])
        return lambda _: read(BytesIO(data).read)

    def _is_empty(self, node: Any, within: tuple[str, ...]) -> bool:
        if (ours := self._written.resolved(node))["type"] not in RECORDS or ours["name"] in within:
            return bool(ours["type"] == "null")
        return all(self._is_empty(each["type"], (*within, ours["name"])) for each in ours["fields"])


def _dict_of(fields: list[tuple[str | None, Reader]]) -> Reader:
    """A field with no name is read and dropped.

    One expression takes a sixth less time than a loop. Its text is made of numbers alone, and of nothing in the schema.
    """
    scope: dict[str, Any] = {}
    for place, (name, read_field) in enumerate(fields):
        scope |= {f"name{place}": name, f"read{place}": read_field}
    pairs = ", ".join(f"name{place}: read{place}(take)" for place in range(len(fields)))
    read: Reader = eval(f"lambda take: {{{pairs}}}", scope)

    def read_and_drop(take: Take) -> Any:
        del (record := read(take))[None]
        return record

    return read if all(name is not None for name, _ in fields) else read_and_drop


def _not_too_deep(read: Reader) -> Reader:
    def read_deeper(take: Any) -> Any:
        if (depth := getattr(stream := take.__self__, "depth", 0)) == _DEEPEST:
            raise RecursionError
        stream.depth = depth + 1
        record = read(take)
        stream.depth = depth
        return record

    return read_deeper


def _array(item: Reader) -> Reader:
    def read(take: Take) -> Any:
        items = []
        while count := read_long(take):
            if count < 0:  # The block's size in bytes follows.
                count = -count
                read_long(take)
            while count:
                items.append(item(take))
                count -= 1
        return items

    return read


def _enum(ours: dict[str, Any], theirs: dict[str, Any], field: str) -> Reader:
    known, refuse = set(theirs["symbols"]), _refusing("an enum lacks its symbol", field)
    symbols = {index: it if it in known else theirs.get("default") for index, it in enumerate(ours["symbols"])}
    return lambda take: symbols[read_long(take)] or refuse(take)


def _refusing(why: str, field: str) -> Reader:
    def refuse(_: Take) -> Any:
        raise Misfit(f"It cannot be read as the app's schema: {'' if field == WHOLE else f'in field {field}, '}{why}.")

    return refuse


def _converted(read: Reader, node: dict[str, Any], field: str, declared: Declared) -> Reader:
    if (logical := logical_of(node)) is None:
        return read
    classes, is_typed = declared.classes.get(field, set()), bool(declared.classes)
    if classes and classes <= ({int, float} if node["type"] in ("int", "long") else {bytes}):
        return read
    # As text, a UUID can become either type that an app declares. Nanoseconds are cut only if it asks for a time.
    if (logical.name == "uuid" and is_typed) or (logical.name.endswith("nanos") and not classes):
        return read
    convert: Callable[[Any], Any] = logical.read
    if logical.kind is date and classes == {datetime}:
        convert = lambda days: datetime.combine(logical.read(days), time())  # noqa: E731

    def read_and_convert(take: Take) -> Any:
        plain = read(take)
        try:
            return convert(plain)
        except OverflowError:
            return TimeOutOfRange() if is_typed else plain

    return read_and_convert


def _built(read: Reader, name: str, declared: Declared, *, must: bool) -> Reader:
    """It becomes the class of its name, which with an alias is the name in the app's schema."""
    if (build := declared.builders.get(name)) is not None:
        return lambda take: build(read(take))

    def refuse(_: Take) -> Any:
        raise Misfit(f"It was written as {name}, and the app takes {' or '.join(declared.builders)}.")

    return refuse if must else read


class _Counting(BytesIO):
    """For the rare schema with an array whose items take no bytes. Ten bytes can declare 2**62 of those."""

    _empty_reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self._empty_reads += size == 0
        if self._empty_reads > _MOST_EMPTY_ITEMS + self.tell():  # An empty string makes one too, but takes a byte.
            raise Misfit(f"It declares more than {_MOST_EMPTY_ITEMS:,} items that hold nothing.")
        return super().read(size)
