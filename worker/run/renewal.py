"""Passes one thread's work on to a new thread, with no gap.

The new thread runs its start hooks first, while the old one works on. If those fail, as they will while a database is
down, nothing has been lost: the old thread may still be serving handlers that do not need it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Renewal:
    def __init__(self, *wakers: Callable[[], None]) -> None:
        """The `wakers` make the thread that has the work look at `is_wanted` soon."""
        self.is_wanted = False
        """A new thread is ready, so the one that has the work should return."""
        self.last_to_come: threading.Thread | None = None
        self._wakers = wakers
        self._lock = threading.Lock()

    @property
    def is_taken(self) -> bool:
        return self._lock.locked()

    @contextmanager
    def turn(self, on_renewal: Callable[[], None]) -> Iterator[None]:
        """Waits until the last thread has let go. At most one thread may be waiting."""
        self.last_to_come = threading.current_thread()
        if not self._lock.acquire(blocking=False):
            self.is_wanted = True
            for wake in self._wakers:
                wake()
            self._lock.acquire()
            self.is_wanted = False
            on_renewal()
        try:
            yield
        finally:
            self._lock.release()
