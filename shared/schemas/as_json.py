"""Registry formats to and from JSON's types, with no type of the app's. For `send`, `tail` and `dev`."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from kafkasup.shared.schemas.client import Client, NotFound
from kafkasup.shared.schemas.framing import NoSchema, framed
from kafkasup.shared.schemas.schema import MOST_CACHED, Format, Schema, SchemaId, Unusable

KINDS = {"avro": "AVRO", "protobuf": "PROTOBUF", "json-schema": "JSON"}


class JsonView:
    """Its methods raise RegistryError, ImportError for a missing extra, and ValueError for all else."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        """Raises Misconfigured."""
        self._client = Client(settings)
        self._by_id = lru_cache(MOST_CACHED)(self._ask_by_id)

    def read(self, schema_id: SchemaId, body: bytes, subject: str | None = None) -> Any:
        if (schema := self._by_id(schema_id, subject)) is None:
            raise NoSchema(f"The registry has no schema {schema_id}.")
        try:
            return msgspec.to_builtins(_format(schema.kind, None).reader(schema)(body))
        except Unusable as error:
            raise ValueError(str(error)) from None

    def schema_to_write(self, subject: str, kind: str, text: str | None, folder: Path | None = None) -> Schema:
        """`text` is registered, with what it imports from the `folder`. With none, the subject's latest."""
        if text is not None and kind == "PROTOBUF":
            from kafkasup.shared.schemas.protobuf.dynamic import with_imports

            return self._client.register(subject, with_imports(text, folder or Path()))
        if text is not None:
            return self._client.register(subject, Schema(kind, text))
        if (latest := self._client.latest(subject)) is None:
            raise ValueError(f"Subject {subject} has no schema. Register one, or for values pass --schema FILE.")
        if latest.kind != kind:
            raise ValueError(f"Subject {subject} has a schema of type {latest.kind}, not {kind}.")
        return latest

    def write(self, subject: str, schema: Schema, value: Any, message: str | None) -> bytes:
        return framed(subject, schema, _format(schema.kind, message), value)

    def _ask_by_id(self, schema_id: SchemaId, subject: str | None) -> Schema | None:
        try:
            return self._client.by_id(schema_id, subject)
        except NotFound:  # Remembered too: many a number in binary starts like a schema id.
            return None


@lru_cache
def _format(kind: str, message: str | None) -> Format:
    form: Format
    if kind == "PROTOBUF":
        from kafkasup.shared.schemas.protobuf.dynamic import DynamicFormat

        form = DynamicFormat(message)
    elif kind == "JSON":
        from kafkasup.shared.schemas.json_schema import JsonFormat

        form = JsonFormat(None, None)
    else:
        from kafkasup.shared.schemas.avro.format import AvroFormat

        form = AvroFormat(None, None, from_json=True)
    form.prepare_to_read()
    return form
