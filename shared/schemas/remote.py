"""The real registry, as one process knows it."""

import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from kafkasup.shared.schemas.client import Client, NotFound
from kafkasup.shared.schemas.framing import framed
from kafkasup.shared.schemas.questions import Questions
from kafkasup.shared.schemas.schema import MOST_CACHED, Format, Misfit, Registry, Schema, SchemaId

_PATIENCE_S = 5.0
"""For a replica of the registry to learn of a new schema."""


class RemoteRegistry(Registry):
    def __init__(self, settings: Mapping[str, str]) -> None:
        """Raises Misconfigured. It connects to nothing and starts no thread."""
        self.settings = settings
        self._client = Client(settings)
        self._questions = Questions(self._client.url, self._client.timeout_s)
        self._kept: Mapping[Any, Schema] = self._questions.kept
        self._first_missed = lru_cache(MOST_CACHED)(lambda schema_id, subject: time.monotonic())
        self._good_ids: dict[str, SchemaId] = {}
        """By subject, the last that a record named and the registry had."""

    def by_id(self, schema_id: SchemaId, subject: str) -> Schema:
        key = schema_id, subject
        return self._kept.get(key) or self._questions.ask(key, lambda: self._fetch(*key))

    async def by_id_in_loop(self, schema_id: SchemaId, subject: str) -> Schema:
        key = schema_id, subject
        return self._kept.get(key) or await self._questions.ask_in_loop(key, lambda: self._fetch(*key))

    def register(self, subject: str, schema: Schema) -> Schema:
        key = subject, schema
        return self._kept.get(key) or self._questions.ask(key, lambda: self._client.register(*key))

    def write_with_latest(self, subject: str, form: Format, value: Any) -> bytes:
        """It stays with the version that it first found, so that a new one cannot break a running app.

        It moves on only for a value that the newest version fits and that one does not.
        """
        key = "in use", subject, form
        schema = self._kept.get(key) or self._questions.ask(key, lambda: self._first(subject, form))
        try:
            return framed(subject, schema, form, value)
        except Misfit:
            newest = self._questions.ask(("newest", subject), lambda: self._client.latest(subject), keep=False)
            if newest is None or newest.id == schema.id:
                raise
        data = framed(subject, newest, form, value)
        self._questions.keep(key, newest)
        return data

    def _fetch(self, schema_id: SchemaId, subject: str) -> Schema:
        """A record is blamed for an unknown id only once that has lasted, and while another of its topic is known."""
        try:
            schema = self._client.by_id(schema_id, subject)
        except NotFound as error:
            if time.monotonic() - self._first_missed(schema_id, subject) < _PATIENCE_S or subject not in self._good_ids:
                raise NotFound(f"{error} Check schema.registry.url and the login's rights.") from None
            self._client.by_id(self._good_ids[subject], subject)
            try:
                schema = self._client.by_id(schema_id, subject)  # The registry may have come back just now.
            except NotFound:
                raise ValueError(f"The schema registry has no schema {schema_id}, or none that it refers to.") from None
        self._good_ids[subject] = schema_id
        return schema

    def _first(self, subject: str, form: Format) -> Schema:
        if (latest := self._client.latest(subject)) is not None:
            return latest
        try:
            schema = form.own_schema
        except TypeError as error:
            raise TypeError(f"Subject {subject} has no schema. {error}") from None
        return self._client.register(subject, schema)
