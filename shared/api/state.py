"""What an app declares to keep a value for each key, and what its timers and windows are called with."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, overload

from typing_extensions import TypeVar

from kafkasup.shared.api.decoding import builder_of

Kept = TypeVar("Kept", default=Any)
Duration = float | timedelta

_LONGEST_MS = 100 * 366 * 86_400_000
_MOST_OVERLAPS = 1000
_GRACE_S = 1
"""Records of different producers pass each other by some milliseconds even when all is well."""


class Late(Exception):
    """The record's window had closed when it came. It is not retried."""

    __module__ = "kafkasup"  # As dead letters name it.


class NoKey(Exception):
    __module__ = "kafkasup"


class StateTooLarge(Exception):
    __module__ = "kafkasup"


@dataclass(frozen=True, slots=True)
class Timer:
    key: bytes
    name: str
    due: int
    """In milliseconds since the epoch."""


@dataclass(frozen=True, slots=True)
class Window:
    key: bytes
    start: int
    end: int
    """In milliseconds since the epoch. A record of that time belongs to the next."""


class State(Generic[Kept]):
    """A value for each key, which is kept in Kafka. A handler that names it gets its record's as `context.state`.

    name: tells it from the group's other states. With a new name it starts empty.
    kind: any type that `decode` builds from JSON. By default, plain JSON values.
    ttl: a value is deleted this long after it was last assigned or changed.
    window: a key has a value for each period of this length, counted from the epoch.
    every: how often a window begins. If that is less than `window`, they overlap.
    grace: for how long past its end a window takes records. By default 1 second.

    Durations are seconds or a timedelta.
    """

    @overload
    def __init__(
        self,
        name: str,
        kind: type[Kept],
        *,
        ttl: Duration | None = None,
        window: Duration | None = None,
        every: Duration | None = None,
        grace: Duration | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "State[Any]",
        name: str,
        kind: Any = Any,
        *,
        ttl: Duration | None = None,
        window: Duration | None = None,
        every: Duration | None = None,
        grace: Duration | None = None,
    ) -> None: ...

    def __init__(
        self,
        name: str,
        kind: Any = Any,
        *,
        ttl: Duration | None = None,
        window: Duration | None = None,
        every: Duration | None = None,
        grace: Duration | None = None,
    ) -> None:
        if not (isinstance(name, str) and is_state_name(name)):
            raise ValueError(f"A state's name has up to 64 letters, digits, '.', '_' and '-', unlike {name!r}.")
        if window is None and not (every is None and grace is None):
            raise ValueError(f"every and grace describe windows, so state {name} needs window= too.")
        if window is not None and ttl is not None:
            raise ValueError(f"State {name} has windows, which are deleted as they close, so it takes no ttl.")
        self.name = name
        builder = builder_of(Any if kind == "json" else kind)
        self._from_json: Callable[[bytes], Any] = builder.from_json
        self._quick = builder.quick or builder.from_json
        self._ttl_ms = 0 if ttl is None else milliseconds(ttl, f"ttl of state {name}", least=1)
        self._window_ms = 0 if window is None else milliseconds(window, f"window of state {name}", least=1)
        self._every_ms = self._window_ms if every is None else milliseconds(every, f"every of state {name}", least=1)
        self._grace_ms = milliseconds(_GRACE_S if grace is None else grace, f"grace of state {name}")
        if not self._every_ms <= self._window_ms <= _MOST_OVERLAPS * self._every_ms:
            raise ValueError(f"every of state {name} must be from a {_MOST_OVERLAPS}th of its window to all of it.")

    def __repr__(self) -> str:
        return f"<State {self.name}>"


def is_state_name(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z0-9._-]{1,64}", name) is not None


def milliseconds(duration: object, what: str, least: int = 0) -> int:
    """Raises TypeError or ValueError."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float) or isinstance(seconds, bool):
        raise TypeError(f"{what} must be seconds or a timedelta, not a {type(duration).__name__}.")
    if not (math.isfinite(seconds) and least <= round(seconds * 1000) <= _LONGEST_MS):
        raise ValueError(f"{what} must be from {least / 1000:g} seconds to 100 years, not {seconds:g} seconds.")
    return round(seconds * 1000)


def key_bytes(key: object, what: str) -> bytes:
    """Raises TypeError."""
    if isinstance(key, bytes):
        return key
    if isinstance(key, str):
        return key.encode()
    if type(key) is int:
        return b"%d" % key
    raise TypeError(f"{what} must be bytes, text or a whole number, not a {type(key).__name__}.")
