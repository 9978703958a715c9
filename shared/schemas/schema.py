"""What formats and registries hand each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple
from uuid import UUID

from kafkasup.shared.api.codec import RegistryError

SchemaId = int | UUID
Read = Callable[[bytes], Any]
Write = Callable[[Any], bytes]
MOST_CACHED = 10_000


class Schema(NamedTuple):
    kind: str
    """AVRO, PROTOBUF or JSON."""
    text: str
    references: "tuple[tuple[str, Schema], ...]" = ()
    id: int = 0
    """0 unless a subject was asked for it."""
    has_read_rules: bool = False
    has_write_rules: bool = False

    def all_references(self) -> dict[str, str]:
        """Their texts by name, each after those that it refers to."""
        found: dict[str, str] = {}
        for name, schema in self.references:
            found |= schema.all_references() | {name: schema.text}
        return found


class Misfit(ValueError):
    """A value does not fit a schema. The text says where and why, and quotes no value."""


class Unusable(RegistryError):
    """One schema cannot be had or used for now. The registry itself is up."""


class Format(ABC):
    """One format for one of the app's types. It asks no server, and serves all threads."""

    kind: ClassVar[str]

    def __init__(self, kind: Any, schema: str | None) -> None:
        self._type, self._given = kind, schema
        self.reader = lru_cache(MOST_CACHED)(lambda schema: self._reader(self._usable(schema, schema.has_read_rules)))
        self.writer = lru_cache(MOST_CACHED)(lambda schema: self._writer(self._usable(schema, schema.has_write_rules)))

    def prepare_to_read(self) -> None:  # noqa: B027
        """Raises TypeError for a type that no record could be read as."""

    @cached_property
    def own_schema(self) -> Schema:
        """The one that was given, or that the type stands for. Raises TypeError, which says what to do."""
        if self._given is None and self._type is None:
            raise TypeError("A dict does not say what its schema is. Register one, or give a type or schema=.")
        return self._derived() if self._given is None else Schema(self.kind, self._given)

    def _derived(self) -> Schema:
        raise NotImplementedError

    @abstractmethod
    def _reader(self, schema: Schema) -> Read:
        """For what was written with this schema."""

    @abstractmethod
    def _writer(self, schema: Schema) -> Write:
        """What it gives raises Misfit."""

    def _usable(self, schema: Schema, has_rules: bool) -> Schema:
        if schema.kind != self.kind:
            raise ValueError(f"The registry's schema is of type {schema.kind}, and the app expects {self.kind}.")
        if has_rules:
            # To go on would publish a field that was meant to be encrypted, or hand the app its ciphertext.
            raise ValueError("The registry's schema has rules, such as for encryption, and kafkasup runs none.")
        return schema


class Registry(ABC):
    """Each call raises RegistryError, or ValueError if the registry says no."""

    @abstractmethod
    def by_id(self, schema_id: SchemaId, subject: str) -> Schema:
        """Ids count in each of a registry's contexts apart, and it finds the context by the subject."""

    async def by_id_in_loop(self, schema_id: SchemaId, subject: str) -> Schema:
        return self.by_id(schema_id, subject)

    @abstractmethod
    def register(self, subject: str, schema: Schema) -> Schema:
        """Gives it with its id. It becomes the subject's latest version, unless the subject has it already."""

    @abstractmethod
    def write_with_latest(self, subject: str, form: Format, value: Any) -> bytes:
        """A subject with no schema gets the format's own."""
