"""The registry of an app's own tests."""

import threading
from typing import Any

from kafkasup.shared.schemas.framing import framed
from kafkasup.shared.schemas.schema import Format, Registry, Schema, SchemaId


class MemoryRegistry(Registry):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._registered: dict[Schema, Schema] = {}
        self._by_id: dict[SchemaId, Schema] = {}
        self._latest: dict[str, Schema] = {}

    def by_id(self, schema_id: SchemaId, subject: str) -> Schema:
        if schema_id not in self._by_id:
            raise ValueError(
                f"The registry in memory has no schema {schema_id}. In a test, make each value with the format's "
                "encode, in the same process."
            )
        return self._by_id[schema_id]

    def register(self, subject: str, schema: Schema) -> Schema:
        with self._lock:
            known = self._registered.setdefault(schema, schema._replace(id=len(self._registered) + 1))
            self._by_id[known.id] = self._latest[subject] = known
            return known

    def write_with_latest(self, subject: str, form: Format, value: Any) -> bytes:
        """The type's own schema comes first, so that no test depends on what an earlier one wrote to that topic."""
        try:
            schema = self.register(subject, form.own_schema)
        except TypeError:
            if subject not in self._latest:
                raise
            schema = self._latest[subject]
        return framed(subject, schema, form, value)
