"""The public classes. A format's libraries are imported when the first instance of it is made."""

import importlib
import json
import os
import pkgutil
import threading
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar

from kafkasup.shared.api.codec import Codec, RegistryError
from kafkasup.shared.api.record import Record
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.schemas.framing import framed, id_in, split
from kafkasup.shared.schemas.memory import MemoryRegistry
from kafkasup.shared.schemas.schema import MOST_CACHED, Format, Read, Registry, Schema


class _Registries:
    """Those of this process."""

    def __init__(self) -> None:
        self._memory = MemoryRegistry()
        self._forget()
        os.register_at_fork(after_in_child=self._forget)  # Threads and connections do not survive one.

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._remote: Any = None

    def current(self) -> Registry:
        if (remote := self._remote) is not None and remote.settings is Codec._registry:
            return remote  # type: ignore[no-any-return]
        if Codec._registry is None and Codec._is_under_test:
            return self._memory
        try:
            return self.of(_of_script() if Codec._registry is None else Codec._registry)
        except Misconfigured as error:  # One that a handler makes is not seen at the start. The record is not at fault.
            raise RegistryError(str(error)) from None

    def of(self, settings: Mapping[str, str]) -> Registry:
        """Raises Misconfigured."""
        if self._remote is None or self._remote.settings is not settings:
            from kafkasup.shared.schemas.remote import RemoteRegistry

            with self._lock:
                if self._remote is None or self._remote.settings is not settings:
                    self._remote = RemoteRegistry(settings)
        return self._remote  # type: ignore[no-any-return]


_REGISTRIES = _Registries()


@cache
def _of_script() -> Mapping[str, str]:
    """From the file and the variables that a command would read. Raises Misconfigured."""
    from kafkasup.shared.config.sources import load_settings

    if not (registry := load_settings({}, (), None, os.environ, needs_group=False).registry).get("url"):
        raise Misconfigured(
            "schema.registry.url is not set. Put it under [client] in kafkasup.toml. In a test, import "
            "kafkasup.testing, which brings a registry in memory."
        )
    return registry


class _RegistryCodec(Codec):
    _extra: ClassVar[str]
    _format_class: ClassVar[str]

    def __init__(
        self,
        type: Any = None,
        *,
        schema: str | Mapping[str, Any] | Sequence[Any] | None = None,
        subject: str | None = None,
    ) -> None:
        if isinstance(type, (str, Mapping)):
            raise TypeError(f"{self.__class__.__name__} takes a type first. A schema goes in schema=.")
        self._type, self._subject = type, subject
        self._given = schema if schema is None or isinstance(schema, str) else json.dumps(schema)
        self._format = _format(self._format_class, self._extra, type, self._given)
        self._readers: dict[Hashable, Read] = {}
        """By all that leads to a record's schema."""
        if Codec._first_made is None:  # To write to a class makes Python forget its look-ups in it.
            Codec._first_made = self

    @property
    def schema(self) -> str:
        """The text of the schema that was given, or else of the one that the type stands for. Raises TypeError."""
        return self._format.own_schema.text

    def decode(self, record: Record, *, is_key: bool = False) -> Any:
        if (data := record.key if is_key else record.value) is None:
            return None
        head, body = split(record, data, is_key)
        key = head, (topic := record.topic), is_key, (registry := _REGISTRIES.current())
        if (read := self._readers.get(key)) is None:
            read = self._keep(key, registry.by_id(id_in(head), self._subject_of(topic, is_key)))
        return read(body)

    async def _decode_in_loop(self, record: Record, *, is_key: bool = False) -> Any:
        if (data := record.key if is_key else record.value) is None:
            return None
        head, body = split(record, data, is_key)
        key = head, (topic := record.topic), is_key, (registry := _REGISTRIES.current())
        if (read := self._readers.get(key)) is None:
            read = self._keep(key, await registry.by_id_in_loop(id_in(head), self._subject_of(topic, is_key)))
        return read(body)

    def _keep(self, key: Hashable, schema: Schema) -> Read:
        if len(self._readers) >= MOST_CACHED:
            self._readers.clear()  # The registry and the format still know the recent ones.
        read = self._readers[key] = self._format.reader(schema)
        return read

    def encode(self, value: Any, topic: str, *, is_key: bool = False) -> bytes:
        subject, form, registry = self._subject_of(topic, is_key), self._format, _REGISTRIES.current()
        if self._given is not None:
            return framed(subject, registry.register(subject, form.own_schema), form, value)
        if self._type is None and not isinstance(value, (dict, list, tuple, Mapping)):
            form = _format(self._format_class, self._extra, value.__class__, None, only_writes=True)
        return registry.write_with_latest(subject, form, value)

    def _check(self) -> None:
        _REGISTRIES.of(Codec._registry or {})

    def _subject_of(self, topic: str, is_key: bool) -> str:
        return (self._subject or ("{topic}-key" if is_key else "{topic}-value")).replace("{topic}", topic)


@lru_cache(MOST_CACHED)
def _format(class_name: str, extra: str, kind: Any, schema: str | None, only_writes: bool = False) -> Format:
    """Cached, so that a handler may write `encode=Avro(Order)` in each call."""
    try:
        importlib.import_module("kafkasup.shared.schemas.client")
        format_class = pkgutil.resolve_name(f"kafkasup.shared.schemas.{class_name}")
    except ModuleNotFoundError as error:
        raise ImportError(f"This format needs {error.name}. Run: pip install 'kafkasup[{extra}]'") from None
    form: Format = format_class(kind, schema)
    if not only_writes:
        form.prepare_to_read()
    return form


class Avro(_RegistryCodec):
    """`Avro()` gives dicts, and `Avro(Order)` a dataclass, TypedDict, msgspec Struct or pydantic model.

    schema: records are read as this schema, and written with it. By default each is read as it was written, and the
        subject's latest schema writes.
    subject: by default "{topic}-value", or "{topic}-key" for a key.
    """

    __module__ = "kafkasup.schemas"
    _extra, _format_class = "avro", "avro.format:AvroFormat"


class JsonSchema(_RegistryCodec):
    """`JsonSchema()` gives dicts, and `JsonSchema(Order)` that type. Each record is checked against its own schema.

    schema: to write with, in place of the subject's latest.
    subject: by default "{topic}-value", or "{topic}-key" for a key.
    """

    __module__ = "kafkasup.schemas"
    _extra, _format_class = "json-schema", "json_schema:JsonFormat"


class Protobuf(_RegistryCodec):
    """`Protobuf(Order)` gives that class, which protoc has generated.

    schema: the text of a .proto file to write with, in place of the subject's latest.
    subject: by default "{topic}-value", or "{topic}-key" for a key.
    """

    __module__ = "kafkasup.schemas"
    _extra, _format_class = "protobuf", "protobuf.format:ProtobufFormat"
