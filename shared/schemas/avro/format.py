"""Reads and writes Avro for one of the app's types."""

import json
from typing import Any

from kafkasup.shared.schemas.avro.declared import Declared
from kafkasup.shared.schemas.avro.derive import derived
from kafkasup.shared.schemas.avro.parsed import Parsed
from kafkasup.shared.schemas.avro.reading import reader
from kafkasup.shared.schemas.avro.writing import writer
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
        written = Parsed(schema)
        return reader(written, written if self._given is None else Parsed(self.own_schema), self._declared)

    def _writer(self, schema: Schema) -> Write:
        return writer(Parsed(schema), from_json=self._from_json)
