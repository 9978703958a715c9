"""The user's side: handlers, hooks and what they are given."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, TypeVar

from kafkasup.shared.decoding import DecodeError, decoder_for
from kafkasup.shared.interceptors import Interceptor

Function = TypeVar("Function", bound=Callable[..., Any])
Exceptions = type[BaseException] | Iterable[type[BaseException]]


@dataclass(frozen=True, kw_only=True)
class Context:
    """The optional last argument of a handler or a hook. Each thread has its own."""

    slot: int = 0
    """The worker's number, from 0. It stays the same when the process is replaced."""
    process: SimpleNamespace = field(default_factory=SimpleNamespace)
    """Yours to fill, and shared by all threads of this process."""
    thread: SimpleNamespace = field(default_factory=SimpleNamespace)
    """Yours to fill, and seen by this thread alone: the place for a connection."""


@dataclass(frozen=True)
class UserFunction:
    """A handler or a hook whose signature has been checked."""

    call: Callable[..., Any]
    name: str
    wants_context: bool
    no_retry: tuple[type[BaseException], ...] = ()
    decode: Callable[[bytes], Any] | None = None


def _checked(function: Callable[..., Any], *arguments: str) -> UserFunction:
    name = getattr(function, "__qualname__", type(function).__qualname__)
    lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in lazy):
        raise TypeError(f"{name} is async or a generator, so calling it would do no work. Use a plain def.")
    signature = inspect.signature(function)

    def takes(count: int) -> bool:
        try:
            signature.bind(*[None] * count)
        except TypeError:
            return False
        return True

    plain, with_context = takes(len(arguments)), takes(len(arguments) + 1)
    if not (plain or with_context):
        forms = f"({', '.join(arguments)}) or ({', '.join([*arguments, 'context'])})"
        raise TypeError(f"{name} must take {forms}, but takes {signature}.")
    # A parameter with a default is the user's own, unless its name asks for the context.
    named = list(signature.parameters)[len(arguments) :][:1] == ["context"]
    return UserFunction(function, name, with_context and (named or not plain))


class App:
    """A set of handlers and hooks. Each worker process imports it afresh."""

    def __init__(self) -> None:
        self._handlers: list[tuple[UserFunction, tuple[str, ...]]] = []
        self._process_start: list[UserFunction] = []
        self._process_stop: list[UserFunction] = []
        self._thread_start: list[UserFunction] = []
        self._thread_stop: list[UserFunction] = []
        self._interceptors: list[Interceptor] = []
        self._oauth_token: Callable[[], tuple[str, float]] | None = None

    def handler(self, *topics: str, decode: object = None, no_retry: Exceptions = ()) -> Callable[[Function], Function]:
        """Call the function for each record of `topics`, or of the `topics` setting if none is named.

        It takes `(record)` or `(record, context)`. Returning finishes the record; raising does not.
        An exception of a class in `no_retry` makes that attempt the last.

        `decode` fills `record.data`. It is "text", "json", a type to build from JSON, or a function of the bytes.
        """
        if not all(isinstance(topic, str) for topic in topics):
            raise TypeError('handler() takes topic names, as in @app.handler("orders", "refunds").')

        classes = (no_retry,) if isinstance(no_retry, type) else tuple(no_retry)
        if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
            raise TypeError("no_retry takes exception classes, as in no_retry=(ValueError, KeyError).")

        decoder = None if decode is None else decoder_for(decode)

        def register(function: Function) -> Function:
            self._handlers.append(
                (replace(_checked(function, "record"), no_retry=(*classes, DecodeError), decode=decoder), topics)
            )
            return function

        return register

    def intercept(self, interceptor: Interceptor) -> None:
        """Add an interceptor to the end of the chain, which serves every handler."""
        if not isinstance(interceptor, Interceptor):
            raise TypeError("intercept() takes an instance of a subclass of kafkasup.Interceptor.")
        _checked(interceptor.on_record, "record")
        _checked(interceptor.on_commit, "offsets", "error")
        self.on_process_stop(interceptor.close)
        self._interceptors.append(interceptor)

    def oauth_token(self, function: Function) -> Function:
        """With sasl.mechanism=OAUTHBEARER, log in with what `function()` returns.

        That is a token, and when it expires in seconds since the epoch. Each Kafka client calls it from a
        thread of its own, at first and again before that time.
        """
        if _checked(function).wants_context:
            raise TypeError("An oauth_token function takes no argument.")
        self._oauth_token = function
        return function

    def on_process_start(self, hook: Function) -> Function:
        """Call `hook()` or `hook(context)` once in each worker, before its threads start."""
        self._process_start.append(_checked(hook))
        return hook

    def on_process_stop(self, hook: Function) -> Function:
        """Call `hook()` or `hook(context)` once in each worker, after its threads have ended."""
        self._process_stop.append(_checked(hook))
        return hook

    def on_thread_start(self, hook: Function) -> Function:
        """Call `hook()` or `hook(context)` on each handler thread, before its first record."""
        self._thread_start.append(_checked(hook))
        return hook

    def on_thread_stop(self, hook: Function) -> Function:
        """Call `hook()` or `hook(context)` on each handler thread, after its last record."""
        self._thread_stop.append(_checked(hook))
        return hook
