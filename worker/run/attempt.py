"""The step that gives each attempt a context of its own, and passes on what it sent if it succeeds."""

from collections.abc import Callable, Mapping
from typing import Any

from kafkasup.shared.api.context import NO_STATE, Context
from kafkasup.shared.api.functions import Step
from kafkasup.shared.api.outputs import (
    FRAMING_BYTES,
    Cause,
    Destination,
    Encode,
    GivenHeaders,
    Output,
    add_options,
    encoded,
    send_error,
)
from kafkasup.shared.api.state import Duration
from kafkasup.worker.run.keyed import Keyed

MOST_IN_A_TRANSACTION = 256_000_000
"""At 300 kB a second, that takes the 15 minutes for which a broker lets a transaction stay open."""


class _Attempt:
    """What is one attempt's own. It is apart from AttemptContext, since a C type cannot inherit from Context."""

    __slots__ = "_destinations", "_has_ended", "_keyed", "_room_bytes", "_sent", "_shared"

    def _begin(self, shared: Context, destinations: Mapping[str, Destination]) -> None:
        self._shared, self._destinations, self._room_bytes = shared, destinations, shared._room_bytes
        self._has_ended = False
        self._keyed: Keyed | None = None
        """While a handler that has a state runs."""
        self._sent: list[Any] = []
        """Never replaced. Compiled and with no GIL, another thread could be left with a list that has been freed."""

    def _end(self, has_succeeded: bool) -> None:
        self._has_ended, self._keyed = True, None
        if self._sent:
            if has_succeeded:
                self._shared._outputs += self._sent
            del self._sent[:]

    def _state(self) -> Keyed:
        if self._keyed is None:
            raise RuntimeError(NO_STATE)
        return self._keyed

    def set_timer(self, name: str, *, after: Duration | None = None, at: int | None = None) -> None:
        """See `Context.set_timer`."""
        self._state().set_timer(name, after, at)

    def cancel_timer(self, name: str) -> None:
        """See `Context.cancel_timer`."""
        self._state().cancel_timer(name)

    def send(
        self,
        topic: str,
        value: Any,
        *,
        key: Any = None,
        headers: GivenHeaders | None = None,
        partition: int | None = None,
        timestamp: int | None = None,
        encode: Encode | None = None,
        encode_key: Encode | None = None,
    ) -> None:
        """See `Context.send`."""
        if self._has_ended:
            raise self._shared._refusal_to_send()
        if encode is not None or type(value) is not bytes:
            value = encoded(value, encode, "value", topic)
        if key is not None and (encode_key is not None or type(key) is not bytes):
            key = encoded(key, encode_key, "key", topic)
        size = (0 if value is None else len(value)) + (0 if key is None else len(key))
        output = Output(topic, value, key, FRAMING_BYTES + size)
        if headers is not None or partition is not None or timestamp is not None:
            add_options(output, headers, partition, timestamp, encode, encode_key)
        if (traced := self._shared._traced) is not None:
            traced(output)
        self._destinations[topic].check(output)
        if (size := output.size) > self._room_bytes:
            text = f"With exactly_once, one call may send {MOST_IN_A_TRANSACTION // 10**6} MB, and this one sends more."
            raise send_error(f"{text} All that it sends has to fit in one transaction.", Cause.OUTPUT)
        self._room_bytes -= size
        self._sent.append(output)
        if self._has_ended:  # On another thread, the attempt has ended meanwhile.
            raise self._shared._refusal_to_send()


class AttemptContext(_Attempt, Context):
    """What one attempt gets. It shares all else with its thread's context, by having the very same `__dict__`.

    A thread or a task that outlives the attempt still has this one, and so cannot send as the next record, nor
    write in its transaction.
    """

    __slots__ = ()

    def __copy__(self, _memo: object = None) -> "AttemptContext":
        """A true copy could go on sending after the attempt."""
        return self

    __deepcopy__ = __copy__

    @property
    def state(self) -> Any:
        return None if (keyed := self._keyed) is None else keyed.value

    @state.setter
    def state(self, value: Any) -> None:
        self._state().assign(value)

    @property
    def connection(self) -> Any:
        return None if self._has_ended else self._shared.connection

    @connection.setter
    def connection(self, connection: Any) -> None:
        self._shared.connection = connection


def given_own_context(call: Callable[..., Any], context: Context) -> Step:
    """For inside `with_own_context`."""
    return lambda given: call(given, context._attempt)


def with_own_context(call: Step, context: Context, destinations: Mapping[str, Destination], *, is_async: bool) -> Step:
    """The steps inside find it as `context._attempt`."""

    def begin_and_call(given: Any) -> Any:
        own, has_succeeded = _begun(context, destinations), False
        try:
            result, has_succeeded = call(given), True
        finally:
            own._end(has_succeeded)
        return result

    async def begin_and_await(given: Any) -> Any:
        own, has_succeeded = _begun(context, destinations), False
        try:
            result, has_succeeded = await call(given), True
        finally:
            own._end(has_succeeded)
        return result

    return begin_and_await if is_async else begin_and_call


def _begun(context: Context, destinations: Mapping[str, Destination]) -> _Attempt:
    context._attempt = own = _Attempt.__new__(AttemptContext)
    own.__dict__ = context.__dict__
    own._begin(context, destinations)
    return own
