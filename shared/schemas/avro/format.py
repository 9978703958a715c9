"""Reads and writes Avro for one of the app's types."""

import json
from collections.abc import Callable
from functools import cached_property
from io import BytesIO
from typing import Any

from fastavro import schemaless_reader, schemaless_writer
from fastavro.read import SchemaResolutionError

from kafkasup.shared.api.decoding import builder_of
from kafkasup.shared.schemas.avro.derive import derived
from kafkasup.shared.schemas.avro.fit import default_of, fitter
from kafkasup.shared.schemas.avro.parsed import Parsed
from kafkasup.shared.schemas.avro.scan import scanner
from kafkasup.shared.schemas.avro.unions import Unions
from kafkasup.shared.schemas.schema import Format, Read, Schema, Write


class AvroFormat(Format):
    kind = "AVRO"

    def __init__(self, kind: Any, schema: str | None, *, from_json: bool = False) -> None:
        super().__init__()
        self._from_json = from_json
        self._type = kind
        self._given = json.dumps(schema) if schema and schema.isalpha() else schema  # A primitive's bare name.
        self._build: Callable[[Any], Any] = lambda objects: objects
        self._wanted: Any = None
        """The schema to read as."""

    def prepare_to_read(self) -> None:
        self._unions = Unions(self._type)
        if self._type is not None and not self._unions.is_whole_type:
            self._build = builder_of(self._type).from_objects
        if self._given is not None:
            self._wanted = _with_logical_defaults(self._for_reading(self._own)).root

    def own_schema(self) -> Schema:
        return self._own

    @cached_property
    def _own(self) -> Schema:
        if self._given is None and self._type is None:
            raise TypeError("A dict does not say what its schema is. Register one, or give Avro a type or schema=.")
        return Schema(self.kind, json.dumps(derived(self._type)) if self._given is None else self._given)

    def _for_reading(self, schema: Schema) -> Parsed:
        parsed = Parsed(schema)
        if self._type is not None:
            # As text, a UUID can become either of the types that an app declares for it.
            for node in parsed.nodes():
                if node.get("logicalType") == "uuid":
                    del node["logicalType"]
        return parsed

    def _reader(self, schema: Schema) -> Read:
        written = self._for_reading(schema)
        if _is_bare(written):
            return self._build
        scan = scanner(written)
        choose = self._unions.chooser(written) if self._unions.builders else None

        def read(body: bytes) -> Any:
            scan(body)
            try:
                objects = schemaless_reader(BytesIO(body), written.root, self._wanted, return_record_name=bool(choose))
            except SchemaResolutionError as error:
                why = "an enum lacks its symbol" if "symbol list" in str(error) else f"{error!s:.200}"
                raise ValueError(f"It cannot be read as the app's schema: {why}") from None
            except Exception as error:  # Its text may quote the value.
                raise ValueError(f"It has a field that is not of its type: {type(error).__name__}.") from None
            return self._build(choose(objects) if choose else objects)

        return read

    def _writer(self, schema: Schema) -> Write:
        fit = fitter(parsed := Parsed(schema), from_json=self._from_json)
        if _is_bare(parsed):
            return fit

        def write(value: Any) -> bytes:
            schemaless_writer(body := BytesIO(), parsed.root, fit(value))
            return body.getvalue()

        return write


format_of = AvroFormat


def _is_bare(schema: Parsed) -> bool:
    """Confluent's serializers write a value that is only bytes with no length before it."""
    return schema.root in ("bytes", {"type": "bytes"})


def _with_logical_defaults(schema: Parsed) -> Parsed:
    """fastavro gives a default as the schema spells it, and so a decimal as bytes and a timestamp as a number."""
    for field in (each for node in schema.nodes() for each in node.get("fields", ())):
        first = schema.resolved(field["type"][0] if isinstance(field["type"], list) else field["type"])
        if field.get("default") is not None and isinstance(first, dict) and "logicalType" in first:
            schemaless_writer(body := BytesIO(), first, default_of(schema, first, field["default"]))
            field["default"] = schemaless_reader(BytesIO(body.getvalue()), first, None)
    return schema
