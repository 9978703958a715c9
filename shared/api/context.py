"""What a handler, a hook or a listener gets as its optional last argument."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Generic

from kafkasup.shared.api.outputs import Destination, Encode, GivenHeaders, Output
from kafkasup.shared.api.state import Duration, Kept
from kafkasup.shared.api.store import Assignment

_NOT_IN_A_HANDLER = (
    "context.send works only inside a running handler, and on the context that this call was given. A thread or a task "
    "that the handler started cannot send once the handler has ended. In a test, use kafkasup.testing.run."
)
NO_STATE = (
    "context.state and timers work only inside a running handler that names a state, as in "
    '@app.handler("orders", state=State("orders")). In a test, use kafkasup.testing.run.'
)


@dataclass(kw_only=True, eq=False)
class Context(Generic[Kept]):
    """`Context[Order]` has an `Order` as its `state`. The constructor is for your own tests."""

    slot: int = 0
    """The worker's number, from 0. It stays the same when the process is replaced."""
    process: SimpleNamespace = field(default_factory=SimpleNamespace)
    """Yours to fill, and shared by all threads of this process."""
    thread: SimpleNamespace = field(default_factory=SimpleNamespace)
    """Yours to fill, and seen by this thread alone: the place for a connection."""
    call: SimpleNamespace = field(default_factory=SimpleNamespace)
    """For middleware to fill, as with a session. Each attempt that has middleware starts with an empty one."""
    connection: Any = None
    """Inside a handler that has a store: its connection, in the open transaction."""
    state: Kept | None = field(default=None, repr=False)
    """Inside a handler that has a state: the value of its key, or None. Assign it or change it. None deletes it."""
    _caller: Any = field(default=None, init=False, repr=False)
    """For a handler with a state: it has the job, and the states of that job's partition."""
    _count_partitions: Callable[[str], int] = field(default=lambda _: 1, init=False, repr=False)
    _count_upkeep: Callable[[], None] = field(default=lambda: None, init=False, repr=False)
    """For a job that has only tidied the state up."""
    _assignment: Assignment | None = field(default=None, init=False, repr=False)
    _ask_for_commit: Callable[[], None] | None = field(default=None, init=False, repr=False)
    _is_stopping: Callable[[], bool] = field(default=lambda: False, init=False, repr=False)
    _outputs: list[Any] = field(default_factory=list, init=False, repr=False)
    """An attempt's effects are put here when it has succeeded."""
    _attempt: "Context | None" = field(default=None, init=False, repr=False)
    _sent: list[Output] = field(default_factory=list, init=False, repr=False)
    """What an attempt has sent so far, on its own context."""
    _room_bytes: int = field(default=sys.maxsize, init=False, repr=False)
    """What one attempt may send."""
    _report: Callable[[str], None] | None = field(default=None, init=False, repr=False)
    """For an error that may be raised where nobody looks."""
    _destinations: Mapping[str, Destination] = field(default_factory=dict, init=False, repr=False)
    _deliver: Callable[[list[Output]], None] | None = field(default=None, init=False, repr=False)
    """For a handler with a store of the app's own making: returns once the broker has these, or raises."""
    _outbox_name: str = field(default="", init=False, repr=False)
    """The name under which other stores save outputs. With none, those are the attempt's effects, as in a test."""
    _on_saved: Callable[[list[Output]], None] | None = field(default=None, init=False, repr=False)
    _traced: Callable[[Output], None] | None = field(default=None, init=False, repr=False)
    """With tracing: adds the headers that continue the trace."""
    _failed_in: tuple[tuple[str, bytes | None], ...] = field(default=(), init=False, repr=False)
    """With tracing: the headers that name the span of the attempt that has just failed."""

    @property
    def stopping(self) -> bool:
        """True once a stop, a reload, a rebalance, a seek or a pause is waiting for this call to end.

        A long job can look at it now and then, save its work, and raise `Retry(after=0)`.
        """
        return self._is_stopping()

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
        """Write a record to `topic` if this attempt succeeds. It does not wait for the broker. Raises SendError.

        value, key: bytes go as they are, text as UTF-8, None as null, and all else as JSON.
        partition: by default the one that Java's producer would choose for the key.
        timestamp: in milliseconds since the epoch. By default the time of writing.
        encode: for the value, unless that is None. It is "json", "text", a format such as `Avro(Order)`, or a function
            that returns bytes or text.
        encode_key: the same for the key.
        """
        raise self._refusal_to_send()  # An attempt has a context of its own, whose `send` works.

    def set_timer(self, name: str, *, after: Duration | None = None, at: int | None = None) -> None:
        """If this attempt succeeds, have the state's `on_timer` called for this key. It replaces a timer of that name.

        after: seconds or a timedelta from the record's timestamp, or in `on_timer` from when that timer was due.
        at: in milliseconds since the epoch.
        """
        raise RuntimeError(NO_STATE)

    def cancel_timer(self, name: str) -> None:
        """If this attempt succeeds, remove this key's timer of that name. It need not exist."""
        raise RuntimeError(NO_STATE)

    def commit(self) -> None:
        """Ask for a commit of all that this worker has finished, and again once the calling handler has returned.

        It does not wait for either.
        """
        if self._ask_for_commit is not None:
            self._ask_for_commit()

    def _refusal_to_send(self) -> RuntimeError:
        if self._report is not None:
            self._report(f"An output was refused. {_NOT_IN_A_HANDLER}")
        return RuntimeError(_NOT_IN_A_HANDLER)
