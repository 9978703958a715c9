"""The user's side: handlers, hooks and listeners."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, overload

from kafkasup.shared.api.decoding import DecodeError, decoder_for
from kafkasup.shared.api.functions import (
    Exceptions,
    Handler,
    HeaderValues,
    OnFailure,
    UserFunction,
    checked,
    exception_classes,
    header_values,
)
from kafkasup.shared.api.interceptors import Interceptor
from kafkasup.shared.api.middleware import Middleware, middleware_of
from kafkasup.shared.api.record import Record
from kafkasup.shared.api.state import Late, NoKey, State, StateTooLarge
from kafkasup.shared.api.store import Store
from kafkasup.shared.api.table import Row, Table
from kafkasup.shared.config.settings import Order
from kafkasup.shared.sql.outbox import Outbox

Function = TypeVar("Function", bound=Callable[..., Any])


class App:
    """A set of handlers and hooks. Each worker process imports it afresh."""

    def __init__(self) -> None:
        self._handlers: list[Handler] = []
        self._on_due: dict[State, UserFunction] = {}
        """For each state: its `on_timer`, or its `on_close`."""
        self._tables: list[Table] = []
        self._outboxes: list[Outbox] = []
        self._process_start: list[UserFunction] = []
        self._process_stop: list[UserFunction] = []
        self._thread_start: list[UserFunction] = []
        self._thread_stop: list[UserFunction] = []
        self._on_assign: list[UserFunction] = []
        self._on_revoke: list[UserFunction] = []
        self._on_lost: list[UserFunction] = []
        self._interceptors: list[Interceptor] = []
        self._middleware: list[Middleware] = []
        self._oauth_token: Callable[[], tuple[Any, ...]] | None = None

    def handler(
        self,
        *topics: str,
        header: HeaderValues | None = None,
        decode: object = None,
        decode_key: object = None,
        no_retry: Exceptions = (),
        order: Order | None = None,
        concurrency: int | None = None,
        batch_size: int | None = None,
        batch_wait: float = 0.1,
        store: Store | None = None,
        state: State | None = None,
        key: Callable[[Record], bytes | str | int | None] | None = None,
        transient: Exceptions | None = None,
        attempts: int | None = None,
        retry_backoff: float | None = None,
        retry_backoff_max: float | None = None,
        on_failure: OnFailure | None = None,
        timeout: float | None = None,
    ) -> Callable[[Function], Function]:
        """Call the function for each record of `topics`, or of the `topics` setting if none is named.

        It takes `(record)` or `(record, context)`, and may be async. Returning finishes the record; raising does not.

        header: it gets only records with these header values. The topic's handler without this gets the rest.
        decode: fills `record.data`. It is "text", "json", a type to build from JSON, a format such as `Avro(Order)`,
            or a function of `(data)` or `(data, record)`, which may be async.
        decode_key: the same for `record.key_data`.
        no_retry: these exceptions mean that the record is bad. It is given up at once.
        transient: these mean that a service is down, also as a cause. The record waits for it.
            They add to the default ones, such as a lost connection, a 503 or a deadlock. () switches those off.
        order, attempts, retry_backoff, retry_backoff_max, on_failure: replace the settings of those names.
        timeout: replaces the `handler_timeout` setting.
        concurrency: this many threads in each worker serve this handler alone. If it is async, calls in flight.
        batch_size: it gets a list of up to this many records of one partition, gathered for up to `batch_wait` seconds.
        store: it runs in that store's transaction, on `context.connection`, and its effects there happen once.
        state: it gets its key's value of that `State` as `context.state`. This turns exactly_once on.
        key: a function of the record that gives the key for `state`. By default that is the record's own.
        """
        if not all(isinstance(topic, str) for topic in topics):
            raise TypeError('handler() takes topic names, as in @app.handler("orders", "refunds").')
        classes = (*exception_classes("no_retry", no_retry), DecodeError, *(Late, NoKey, StateTooLarge) * bool(state))
        passing = None if transient is None else exception_classes("transient", transient)
        formats, values = ((decode_key, True), (decode, False)), header_values(header)
        decoders = tuple(decoder_for(wanted, is_key=is_key) for wanted, is_key in formats if wanted is not None)
        settings = {
            "order": order,
            "attempts": attempts,
            "retry_backoff": retry_backoff,
            "retry_backoff_max": retry_backoff_max,
            "on_failure": on_failure,
            "handler_timeout": timeout,
        }

        def register(function: Function) -> Function:
            handler = Handler(
                function=checked(function, "record" if batch_size is None else "records", may_be_async=True),
                topics=topics,
                header=values,
                decoders=decoders,
                no_retry=classes,
                transient=passing,
                concurrency=concurrency,
                batch_size=batch_size,
                batch_wait=batch_wait,
                store=store,
                state=state,
                key=key,
                own_settings={name: value for name, value in settings.items() if value is not None},
            )
            self._handlers.append(handler)
            return function

        return register

    def on_timer(self, state: State) -> Callable[[Function], Function]:
        """Call `function(timer, context)` when a timer of this state is due. `context.state` is that of its key.

        It may be async. It never overlaps a record of that key, and is retried and given up as a record is.
        """
        if not isinstance(state, State) or state._window_ms:
            raise TypeError("on_timer() takes a State that has no window, as in @app.on_timer(orders).")
        return lambda function: self._call_when_due(state, function, "timer")

    def on_close(self, state: State) -> Callable[[Function], Function]:
        """Call `function(window, context)` as a window of this state closes. `context.state` is its last value."""
        if not isinstance(state, State) or not state._window_ms:
            raise TypeError("on_close() takes a State that has a window, as in @app.on_close(revenue).")
        return lambda function: self._call_when_due(state, function, "window")

    def _call_when_due(self, state: State, function: Function, argument: str) -> Function:
        if state in self._on_due:
            raise TypeError(f"State {state.name} has such a function already: {self._on_due[state].name}.")
        self._on_due[state] = checked(function, argument, may_be_async=True)
        return function

    @overload
    def table(self, topic: str, *, decode: type[Row]) -> Table[Row]: ...

    @overload
    def table(self, topic: str, *, decode: object = None) -> Table[Any]: ...

    def table(self, topic: str, *, decode: object = None) -> Table[Any]:
        """The latest value of each key of `topic`, for handlers to look up with `get(key)`.

        Each host reads the topic to its end before a handler starts, and then follows it. `decode` is as a handler's.
        """
        self._tables.append(table := Table[Any](topic, decode))
        return table

    def relay(self, outbox: Outbox) -> None:
        """Publish the events that web apps add to this outbox. Of all workers on all hosts, one does so at a time."""
        if not isinstance(outbox, Outbox):
            raise TypeError("relay() takes a kafkasup.stores.Outbox.")
        if outbox not in self._outboxes:
            self._outboxes.append(outbox)

    def run(self, **settings: Any) -> NoReturn:
        """Turn this process into `kafkasup start` for this app. Call it under `if __name__ == "__main__":`.

        Settings have their names from kafkasup.toml, and rank as flags do. `client` and `producer` take dicts,
        and `config` a path.
        Each worker imports the app afresh, so it has to be a global of some module.
        """
        from kafkasup.shared.launch import become_supervisor

        become_supervisor(self, sys._getframe(1).f_globals, settings)

    def middleware(self, function: Function) -> Function:
        """Run the generator `function(records)` or `function(records, context)` around each attempt of every handler.

        The attempt runs at its one `yield`, which raises what the attempt raised. `records` is a list, of one record
        unless the handler takes batches. It may be async. The first to be added is the outermost.
        """
        self._middleware.append(middleware_of(function))
        return function

    def use_django(self, settings: str | None = None) -> None:
        """Set Django up, and look after its database connections around each attempt as it does around a request.

        `settings` names the settings module, unless DJANGO_SETTINGS_MODULE does. Import your models after this call.
        """
        from kafkasup.shared.django import attach

        attach(self, settings)

    def intercept(self, interceptor: Interceptor) -> None:
        """Add an interceptor to the end of the chain, which serves every handler."""
        if not isinstance(interceptor, Interceptor):
            raise TypeError("intercept() takes an instance of a subclass of kafkasup.Interceptor.")
        checked(interceptor.on_record, "record")
        checked(interceptor.on_commit, "offsets", "error")
        self.on_process_stop(interceptor.close)
        self._interceptors.append(interceptor)

    def oauth_token(self, function: Function) -> Function:
        """With sasl.mechanism=OAUTHBEARER, log in with what `function()` returns.

        That is a token, and when it expires in seconds since the epoch. A principal and a dict of SASL extensions
        may follow. Each Kafka client calls it from a thread of its own, at first and again before that time.
        """
        if checked(function).wants_context:
            raise TypeError("An oauth_token function takes no argument.")
        self._oauth_token = function
        return function

    def on_process_start(self, hook: Function) -> Function:
        """Call `hook()` or `hook(context)` once in each worker, before its threads start."""
        self._process_start.append(checked(hook))
        return hook

    def on_process_stop(self, hook: Function) -> Function:
        """Call `hook()` or `hook(context)` once in each worker, after its threads have ended."""
        self._process_stop.append(checked(hook))
        return hook

    def on_thread_start(self, hook: Function) -> Function:
        """Call `hook()` or `hook(context)` on each handler thread, before its first record.

        An async hook runs only on the thread of the async handlers, in their event loop.
        """
        self._thread_start.append(checked(hook, may_be_async=True))
        return hook

    def on_thread_stop(self, hook: Function) -> Function:
        """Call `hook()` or `hook(context)` on each handler thread, after its last record. It too may be async."""
        self._thread_stop.append(checked(hook, may_be_async=True))
        return hook

    def on_assign(self, listener: Function) -> Function:
        """Call `listener(offsets)` or `listener(offsets, context)` before work on new partitions starts.

        `offsets` maps each `(topic, partition)` to where it would start, or to None if the group has no offset for it.
        To start some elsewhere, return a mapping to "earliest", "latest", an offset, a datetime or such as "-2h".
        """
        self._on_assign.append(checked(listener, "offsets"))
        return listener

    def on_revoke(self, listener: Function) -> Function:
        """Likewise, once their running records have ended and before their next owner gets them."""
        self._on_revoke.append(checked(listener, "offsets"))
        return listener

    def on_lost(self, listener: Function) -> Function:
        """Likewise, for partitions that another member may own already. Nothing more is committed for them."""
        self._on_lost.append(checked(listener, "offsets"))
        return listener
