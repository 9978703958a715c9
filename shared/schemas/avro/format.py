"""Reads and writes Avro for one of the app's types."""

import json
from io import BytesIO
from typing import Any

from fastavro import schemaless_writer

from kafkasup.shared.schemas.avro.declared import Declared
from kafkasup.shared.schemas.avro.derive import derived
from kafkasup.shared.schemas.avro.fit import fitter
from kafkasup.shared.schemas.avro.parsed import WHOLE, Parsed
from kafkasup.shared.schemas.avro.reading import reader
from kafkasup.shared.schemas.schema import Format, Read, Schema, Write


class AvroFormat(Format):
    kind = "AVRO"

    def __init__(self, kind: Any, schema: str | None, *, from_json: bool = False) -> None:
        super().__init__(kind, json.dumps(schema) if schema and schema.isalpha() else schema)  # A primitive's name.
        self._from_json = from_json
        if schema is not None:
            Parsed(self.own_schema)

    def prepare_to_read(self) -> None:
        self._declared = Declared(self._type)

    def _derived(self) -> Schema:
        return Schema(self.kind, json.dumps(derived(self._type)))

    def _reader(self, schema: Schema) -> Read:
        read = reader(schema, None if self._given is None else self.own_schema, self._declared)
        if (build := self._declared.build) is None:
            return read
        return lambda body: build(read(body))

    def _writer(self, schema: Schema) -> Write:
        fit = fitter(parsed := Parsed(schema), from_json=self._from_json)
        if parsed.kind(parsed.root) == "bytes":  # Confluent's serializers write no length before it.
            return fit

        def write(value: Any) -> bytes:
            schemaless_writer(body := BytesIO(), parsed.whole, {WHOLE: fit(value)})
            return body.getvalue()

        return write
