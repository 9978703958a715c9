"""For a call of the client that may never return, whatever its timeout."""

from collections.abc import Callable

from kafkasup.shared.clock import Clock, ring


class SideThread:
    """Makes calls for one thread, on a thread of its own."""

    def __init__(self, clock: Clock, name: str) -> None:
        self._asked, self._answered = clock.bell(), clock.bell()
        self._function: Callable[[], object] | None = None
        self._raised: Exception | None = None
        clock.start_thread(self._serve, name)

    def call(self, function: Callable[[], object], timeout_s: float) -> None:
        """Raises what the function raises, or TimeoutError. After that, it can only be closed."""
        self._function, self._raised = function, None
        self._asked.release()
        if not self._answered.acquire(timeout=timeout_s):
            raise TimeoutError
        self._function = None  # It would keep its client alive.
        if (raised := self._raised) is not None:
            self._raised = None
            raise raised

    def close(self) -> None:
        self._function = None
        ring(self._asked)

    def _serve(self) -> None:
        while self._asked.acquire() and (function := self._function) is not None:
            try:
                function()
            except Exception as raised:
                self._raised = raised
            del function
            self._answered.release()
