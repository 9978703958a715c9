"""Reads and writes one generated class. After the schema's id, a record says which of the file's messages it is."""

import base64
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto
from google.protobuf.message import DecodeError, Message

from kafkasup.shared.schemas.protobuf.protoc import BUILT_IN, Indexes, compiled, walk
from kafkasup.shared.schemas.schema import Format, Misfit, Read, Schema, Write


class ProtobufFormat(Format):
    kind = "PROTOBUF"

    def __init__(self, kind: Any, schema: str | None) -> None:
        if not (isinstance(kind, type) and issubclass(kind, Message)):
            raise TypeError("Protobuf takes a class that protoc has generated, such as Protobuf(orders_pb2.Order).")
        super().__init__(kind, schema)
        descriptor = self._type.DESCRIPTOR
        self._name: str = descriptor.full_name.removeprefix(f"{descriptor.file.package}.")

    @cached_property
    def own_schema(self) -> Schema:
        own = _schema_of(self._type.DESCRIPTOR.file)
        return own._replace(text=self._given or own.text)

    def _reader(self, schema: Schema) -> Read:
        name_of = name_in(schema)

        def read(body: bytes) -> Any:
            name, start = name_of(body)
            if name != self._name:  # Most messages parse as any other, into fields that mean something else.
                raise ValueError(f"It was written as {name}, not {self._name}.")
            try:
                message = self._type.FromString(body[start:])
            except DecodeError:
                raise ValueError(f"It is no valid {self._name}.") from None
            if not message.IsInitialized():
                raise ValueError(f"It lacks required fields of {self._name}.")
            return message

        return read

    def _writer(self, schema: Schema) -> Write:
        files, names = compiled(schema)
        if (path := next((path for path, name in names.items() if name == self._name), None)) is None:
            raise Misfit(f"The schema has no message {self._name}.")
        ours = self._type.DESCRIPTOR
        # The schema's package may have another name in the app.
        packages = [*((each.package, each) for each in files), (ours.file.package, files[-1])]
        theirs = {
            f"{package}.{name}".lstrip("."): message
            for package, file in packages
            for _, name, message in walk(file.message_type)
        }
        lacking = set(_lacking(ours, theirs, set()))
        head = _head(path)

        def write(value: Any) -> bytes:
            if not isinstance(value, self._type):
                raise TypeError(f"The value is of type {type(value).__name__}, not {self._name}.")
            if lacking and (name := next((it for it in _set_fields(value) if it in lacking), None)):
                raise Misfit(
                    f"Field {name} is not in the schema with that number and type. Register a version that has it."
                )
            return head + bytes(value.SerializeToString())

        return write


def _schema_of(file: Any) -> Schema:
    imports = tuple((it.name, _schema_of(it)) for it in file.dependencies if not it.name.startswith(BUILT_IN))
    return Schema(ProtobufFormat.kind, base64.b64encode(file.serialized_pb).decode(), imports)


def name_in(schema: Schema) -> Callable[[bytes], tuple[str, int]]:
    """What it gives tells which message a record is, and where that starts."""
    files, names = compiled(schema)
    # Confluent's Python serializer counts every map's entry. That is followed where it can mean nothing else.
    names = {path: name for path, name, _ in walk(files[-1].message_type)} | names
    heads = {_head(path): name for path, name in names.items()} | {b"\2\0": names.get((0,), "")}
    sizes = sorted(set(map(len, heads)))

    def name_of(body: bytes) -> tuple[str, int]:
        for size in sizes:
            if name := heads.get(body[:size]):
                return name, size
        raise ValueError("It was written as no message of its schema.")

    return name_of


def _head(path: Indexes) -> bytes:
    """What follows the magic byte and the schema's id."""
    return SchemaId(ProtobufFormat.kind, 0, message_indexes=list(path)).id_to_bytes()[5:]


def _lacking(ours: Any, theirs: dict[str, DescriptorProto], seen: set[str]) -> Iterator[str]:
    """The full names of the class's fields that the schema lacks, or has in another shape."""
    seen.add(ours.full_name)
    ours.CopyToProto(own := DescriptorProto())
    shapes = set(map(_shape, theirs.get(ours.full_name, DescriptorProto()).field))
    for field in own.field:
        descriptor = ours.fields_by_number[field.number]
        inner = descriptor.message_type
        if _shape(field) not in shapes:
            yield descriptor.full_name
        elif inner is not None and inner.full_name not in seen and not inner.file.name.startswith(BUILT_IN):
            yield from _lacking(inner, theirs, seen)


def _shape(field: FieldDescriptorProto) -> Sequence[object]:
    return field.number, field.label == field.LABEL_REPEATED, field.type_name.rpartition(".")[2] or field.type


def _set_fields(message: Any) -> Iterator[str]:
    for field, value in message.ListFields():
        yield field.full_name
        if (inner := field.message_type) is None:
            continue
        if inner.GetOptions().map_entry:
            yield from (each.full_name for each in inner.fields)
            value = value.values()
        for each in [value] if isinstance(value, Message) else value:
            if isinstance(each, Message):
                yield from _set_fields(each)
