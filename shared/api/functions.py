"""The user's functions and a handler's options, checked as they are registered."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from kafkasup.shared.api.decoding import DecodeError, Decoder, takes
from kafkasup.shared.api.state import State
from kafkasup.shared.api.store import Store
from kafkasup.shared.config.settings import DECLARED, Order, Settings

Exceptions = type[BaseException] | Iterable[type[BaseException]]
HeaderValues = Mapping[str, str | bytes | Collection[str | bytes]]
OnFailure = Literal["dead-letter", "retry", "skip"]
Step = Callable[[Any], Any]
"""A handler with what stands before it. It takes a Record, or a Batch for a batch handler."""

_MOST_THREADS, _MOST_TASKS, _LARGEST_BATCH = 4096, 10_000, 100_000


@dataclass(frozen=True)
class UserFunction:
    call: Callable[..., Any]
    name: str
    wants_context: bool
    is_async: bool


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__qualname__", type(function).__qualname__)


def checked(function: Callable[..., Any], *arguments: str, may_be_async: bool = False) -> UserFunction:
    """Raises TypeError unless it takes these arguments, and perhaps a context after them."""
    name, forms = name_of(function), (function, type(function).__call__)
    if any(test(form) for test in (inspect.isgeneratorfunction, inspect.isasyncgenfunction) for form in forms):
        raise TypeError(f"{name} is a generator, so calling it would do no work.")
    is_async = any(map(inspect.iscoroutinefunction, forms))
    if is_async and not may_be_async:
        raise TypeError(
            f"{name} must be a plain def. Only handlers, decoders, middleware and thread hooks can be async."
        )
    return UserFunction(function, name, wants_context(function, *arguments), is_async)


def wants_context(function: Callable[..., Any], *arguments: str) -> bool:
    """After these arguments. Raises TypeError if it can be called neither with one nor without."""
    signature = inspect.signature(function)
    plain, with_context = takes(signature, len(arguments)), takes(signature, len(arguments) + 1)
    if not (plain or with_context):
        wanted = f"({', '.join(arguments)}) or ({', '.join([*arguments, 'context'])})"
        raise TypeError(f"{name_of(function)} must take {wanted}, but takes {signature}.")
    # A parameter with a default is the user's own, unless its name asks for the context.
    return with_context and (list(signature.parameters)[len(arguments) :][:1] == ["context"] or not plain)


def takes_one(function: Callable[..., Any]) -> bool:
    """Whether it is a plain function of one argument, as far as that can be told."""
    try:
        return takes(inspect.signature(function), 1) and not inspect.iscoroutinefunction(function)
    except ValueError:
        return True


def header_values(given: HeaderValues | None) -> dict[str, frozenset[bytes]]:
    """Raises TypeError."""
    values: dict[str, frozenset[bytes]] = {}
    if isinstance(given, Mapping):
        for name, wanted in given.items():
            several: list[Any] = list(wanted) if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
            if isinstance(name, str) and several and all(isinstance(each, str | bytes) for each in several):
                values[name] = frozenset(each.encode() if isinstance(each, str) else each for each in several)
    if given is not None and not (values and len(values) == len(given)):
        raise TypeError(
            'header takes names with text, bytes or a list of those, as in header={"type": ["created", "changed"]}, '
            f"not {given!r}."
        )
    return values


def exception_classes(option: str, given: Exceptions) -> tuple[type[BaseException], ...]:
    classes = (given,) if isinstance(given, type) else tuple(given)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
        raise TypeError(f"{option} takes exception classes, as in {option}=(ValueError, KeyError).")
    return classes


@dataclass(frozen=True, kw_only=True)
class Handler:
    """See `App.handler`. Making one raises TypeError or ValueError for options that cannot work."""

    function: UserFunction
    topics: tuple[str, ...]
    header: dict[str, frozenset[bytes]] = field(default_factory=dict)
    decoders: tuple[Decoder, ...] = ()
    no_retry: tuple[type[BaseException], ...] = (DecodeError,)
    transient: tuple[type[BaseException], ...] | None = None
    """They add to the default ones, unless the tuple is empty."""
    concurrency: int | None = None
    batch_size: int | None = None
    batch_wait: float = 0.0
    store: Store | None = None
    state: State | None = None
    key: Callable[[Any], Any] | None = None
    role: Literal["records", "forwarder", "timers", "upkeep"] = "records"
    """kafkasup makes the last three for a state. `upkeep` stands in for `timers` if the app has no function there."""
    own_settings: dict[str, Any] = field(default_factory=dict)
    """Those that it replaces, by the setting's name."""

    def __post_init__(self) -> None:
        name, is_async = self.function.name, self.function.is_async
        limits = {"concurrency": _MOST_TASKS if is_async else _MOST_THREADS, "batch_size": _LARGEST_BATCH}
        for option, most in limits.items():
            if (value := getattr(self, option)) is not None and (type(value) is not int or not 1 <= value <= most):
                raise ValueError(f"{option} of {name} must be a whole number from 1 to {most}, not {value!r}.")
        if not isinstance(self.batch_wait, int | float) or not 0 <= self.batch_wait <= 3600:
            raise ValueError(f"batch_wait of {name} must be from 0 to 3600 seconds, not {self.batch_wait!r}.")
        if (order := self.own_settings.get("order")) not in (None, *get_args(Order)):
            raise ValueError(f'order of {name} must be "key", "partition" or "none", not {order!r}.')
        for setting, given in self.own_settings.items():
            try:
                self.own_settings[setting] = DECLARED[setting].kind.parse(given)
            except (TypeError, ValueError):
                option, expected = setting.removeprefix("handler_"), DECLARED[setting].kind.expects
                raise ValueError(f"{option} of {name} must be {expected}, not {given!r}.") from None
        if both := set(self.no_retry).intersection(self.transient or ()):
            raise ValueError(f"{both.pop().__name__} is in both no_retry and transient of {name}. Take it out of one.")
        self._check_state()
        if self.store is None:
            return
        if not isinstance(self.store, Store):
            raise TypeError(f"store of {name} must be an instance of kafkasup.stores.Store.")
        database = self.store._database
        store_is_async = database is not None and next(
            each for each in (database.is_async, database.has_async_handler, is_async) if each is not None
        )
        if is_async and not store_is_async:
            raise TypeError(
                f"{name} has a store whose calls block, so it must be a plain def. Or give the store async connections."
            )
        if store_is_async and not is_async:
            raise TypeError(f"{name} has a store with async connections, so it must be an async def.")
        if database is not None:
            database.has_async_handler = is_async
        if self.store.keeps_offsets and order not in (None, "partition"):
            raise ValueError(
                f"{name} keeps one offset for each partition in its store, which needs partition order. "
                f"For {order} order use an IdTable."
            )

    def _check_state(self) -> None:
        name = self.function.name
        if self.state is None:
            if self.key is not None:
                raise TypeError(f"key of {name} chooses whose state it gets, so it needs state= too.")
        elif not isinstance(self.state, State):
            raise TypeError(f'state of {name} must be a kafkasup.State, as in state=State("orders").')
        elif self.key is not None and not (callable(self.key) and takes_one(self.key)):
            raise TypeError(f"key of {name} must be a plain function of (record).")
        elif self.batch_size is not None:
            raise TypeError(f"{name} has a state, which is that of one key, so it cannot take batches.")
        elif self.store is not None:
            raise TypeError(f"{name} has a state and a store, which cannot commit as one. Choose one of them.")
        elif self.own_settings.get("order") == "none":
            raise ValueError(f"{name} has a state, so each key's records have to run in order. Remove order=.")

    @property
    def keeps_offsets(self) -> bool:
        return self.store is not None and self.store.keeps_offsets

    @property
    def timeout(self) -> float | None:
        return self.own_settings.get("handler_timeout")

    def settings_under(self, settings: Settings) -> Settings:
        """As they hold for this handler."""
        own = replace(settings, **self.own_settings)
        if "retry_backoff_max" not in self.own_settings:
            longest_s = max(own.retry_backoff_max, self.own_settings.get("retry_backoff", 0))
            own = replace(own, retry_backoff_max=longest_s)
        if self.keeps_offsets or self.role == "forwarder":  # Any two of a forwarder's records may get the same key.
            return replace(own, order="partition")
        return replace(own, order="key") if self.state is not None and own.order == "none" else own
