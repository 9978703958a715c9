"""The one lock around the core."""

import threading
from collections import deque
from collections.abc import Callable

from kafkasup.shared.clock import Clock
from kafkasup.worker.app.forks import FORKED, end_if_forked
from kafkasup.worker.core.core import Core
from kafkasup.worker.core.queue import Queue

_RETRY_S = 0.00005


class CoreLock:
    """`with lock as core:` is the only way to the core. Do nothing inside that waits, or that runs the app's code."""

    def __init__(self, core: Core, events: deque[object], clock: Clock) -> None:
        """The core appends to `events`."""
        self._listeners: list[Callable[[object], None]] = []
        self._core = core
        self._events = events
        self._sleep = clock.sleep
        self._lock, self._telling = threading.Lock(), threading.Lock()
        self._wakers: list[tuple[Queue, Callable[[], None]]] = []

    def listen(self, listener: Callable[[object], None]) -> None:
        """It gets all events, in order, outside the lock: writing to the log can block."""
        self._listeners.append(listener)

    def wake_for(self, queue: Queue, wake: Callable[[], None]) -> None:
        """Whoever leaves work in that queue calls `wake`, still under the lock. So no work waits beside a sleeper."""
        self._wakers.append((queue, wake))

    def __enter__(self) -> Core:
        if FORKED:
            end_if_forked()
        # Threads that block on a lock form a convoy with the GIL, at a quarter of this rate.
        while not self._lock.acquire(False):
            self._sleep(_RETRY_S)
        return self._core

    def __exit__(self, *_: object) -> None:
        try:
            for queue, wake in self._wakers:
                if queue.turns or queue.borrowed:
                    wake()
        finally:
            self._lock.release()
        while self._events and self._telling.acquire(False):
            try:
                for event in [self._events.popleft() for _ in range(len(self._events))]:
                    for listener in self._listeners:
                        listener(event)
            finally:
                self._telling.release()
