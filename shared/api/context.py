"""What a handler, a hook or a listener gets as its optional last argument."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from kafkasup.shared.api.outputs import Destination, Encode, GivenHeaders, Output
from kafkasup.shared.api.store import Assignment

_NOT_IN_A_HANDLER = (
    "context.send works only inside a running handler, and on the context that this call was given. A thread or a task "
    "that the handler started cannot send once the handler has ended. In a test, use kafkasup.testing.run."
)


@dataclass(kw_only=True, eq=False)
class Context:
    """The constructor is for your own tests."""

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
    _assignment: Assignment | None = field(default=None, init=False, repr=False)
    _ask_for_commit: Callable[[], None] | None = field(default=None, init=False, repr=False)
    _outputs: list[Output] = field(default_factory=list, init=False, repr=False)
    """An attempt's outputs are put here when it has succeeded."""
    _attempt: "Context | None" = field(default=None, init=False, repr=False)
    _sent: list[Output] = field(default_factory=list, init=False, repr=False)
    """What an attempt has sent so far, on its own context."""
    _room_bytes: int = field(default=sys.maxsize, init=False, repr=False)
    """What one attempt may send."""
    _report: Callable[[str], None] | None = field(default=None, init=False, repr=False)
    """For an error that may be raised where nobody looks."""
    _destinations: Mapping[str, Destination] = field(default_factory=dict, init=False, repr=False)
    _deliver: Callable[[list[Output]], None] | None = field(default=None, init=False, repr=False)
    """For a handler with a store: returns once the broker has these, or raises."""
    _traced: Callable[[Output], None] | None = field(default=None, init=False, repr=False)
    """With tracing: adds the headers that continue the trace."""
    _failed_in: tuple[tuple[str, bytes | None], ...] = field(default=(), init=False, repr=False)
    """With tracing: the headers that name the span of the attempt that has just failed."""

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
