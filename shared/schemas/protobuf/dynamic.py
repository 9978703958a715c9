"""Protobuf as its JSON form, with classes that are made from the registry's schema."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, json_format, message_factory

from kafkasup.shared.schemas.protobuf.format import ProtobufFormat, name_in
from kafkasup.shared.schemas.protobuf.protoc import BUILT_IN, compiled, walk
from kafkasup.shared.schemas.schema import MOST_CACHED, Format, Misfit, Read, Schema, Write


class DynamicFormat(Format):
    kind = "PROTOBUF"

    def __init__(self, message: str | None) -> None:
        """It writes the message of that name, or else the file's first."""
        super().__init__(None, None)
        self._message = message

    def _reader(self, schema: Schema) -> Read:
        name_of = name_in(schema)

        def read(body: bytes) -> Any:
            message = _format_of(schema, name_of(body)[0])[1].reader(schema)(body)
            return json_format.MessageToDict(message, preserving_proto_field_name=True)

        return read

    def _writer(self, schema: Schema) -> Write:
        names = [name for _, name, _ in walk(compiled(schema).files[-1].message_type, with_maps=False)]
        if (name := self._message or next(iter(names), "")) not in names:
            raise Misfit(f"The schema has no message {name}. It has: {', '.join(names)}.")
        kind, form = _format_of(schema, name)

        def write(value: Any) -> bytes:
            try:
                return form.writer(schema)(json_format.ParseDict(value, kind()))
            except (json_format.ParseError, TypeError) as error:
                raise Misfit(" ".join(str(error).split())) from None

        return write


def with_imports(text: str, folder: Path) -> Schema:
    """The files that it imports from the `folder` become its references."""
    schema = Schema(ProtobufFormat.kind, text)
    files = {each.name: each for each in compiled(schema, folder).files}

    def references(file: Any) -> tuple[tuple[str, Schema], ...]:
        own = [name for name in file.dependency if not name.startswith(BUILT_IN)]
        return tuple(
            (it, Schema(schema.kind, (folder / it).read_text("utf-8-sig"), references(files[it]))) for it in own
        )

    return schema._replace(references=references([*files.values()][-1]))


@lru_cache(MOST_CACHED)
def _format_of(schema: Schema, name: str) -> tuple[Any, ProtobufFormat]:
    files = compiled(schema).files
    pool = descriptor_pool.DescriptorPool()
    for each in files:
        pool.Add(each)
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{files[-1].package}.{name}".lstrip(".")))
    return kind, ProtobufFormat(kind, None)
