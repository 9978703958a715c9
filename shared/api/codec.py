"""What the worker knows of `kafkasup.schemas`, so that an app which uses none of it imports none of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from kafkasup.shared.api.record import Record

ID_HEADERS: tuple[str, ...] = "__value_schema_id", "__key_schema_id"
"""In which newer producers can name a record's schemas."""


class RegistryError(ConnectionError):
    """The schema registry does not answer, or refuses the login. No record is given up for that."""

    __module__ = "kafkasup.schemas"


class Codec(ABC):
    """A format for `decode=` and `encode=`. One instance serves all threads."""

    _registry: ClassVar[Mapping[str, str] | None] = None
    """The registry's settings. None where kafkasup has not loaded the app, as in a script or a test."""
    _is_under_test: ClassVar[bool] = False
    """Only then may a registry in memory stand in. Its ids mean other schemas to every other process."""
    _longest_wait_s: ClassVar[float] = math.inf
    """For the registry. A call that ran into its handler's timeout there would be blamed for that."""
    _first_made: ClassVar["Codec | None"] = None
    """Tells that the app uses a registry, though perhaps only to send."""

    @abstractmethod
    def decode(self, record: Record, *, is_key: bool = False) -> Any:
        """The record's value, or its key. Raises RegistryError, or anything else for bytes that are no valid record."""

    @abstractmethod
    def encode(self, value: Any, topic: str, *, is_key: bool = False) -> bytes:
        """Raises RegistryError, or anything else for a value that does not fit the schema."""

    @abstractmethod
    async def _decode_in_loop(self, record: Record, *, is_key: bool = False) -> Any:
        """Like `decode`, but the event loop goes on while it waits for the registry."""

    @abstractmethod
    def _check(self) -> None:
        """Raises Misconfigured if the settings cannot work. It asks no server."""
