"""The pool scheme: its threads run the handler, while the consumers' threads only fetch."""

import sys
import threading

from kafkasup.shared.clock import Clock
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.runs import Result
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.run.caller import Caller
from kafkasup.worker.run.executor import Executor
from kafkasup.worker.run.renewal import Renewal
from kafkasup.worker.shutdown import Shutdown


class Pool(Executor):
    def __init__(self, core: CoreLock, clock: Clock, shutdown: Shutdown) -> None:
        super().__init__(core, clock, shutdown, Queue(is_shared=True))
        self._last_seat = sys.maxsize
        self._sleepers: list[threading.Lock] = []
        core.wake_for(self.queue, self._wake_one)

    def serve(self, caller: Caller, renewal: Renewal) -> None:
        """The life of one thread."""
        lock, clock, shutdown, queue = self._core, self._clock.now, self._shutdown, self.queue
        run, result, bell = None, Result(), self._clock.bell()
        self.is_served = True
        while True:
            with lock as core:
                now = clock()
                if run is not None:
                    core.settle(run, result, now)
                if caller.seat > self._last_seat or renewal.is_wanted:
                    return
                if (run := None if shutdown.requested else core.take(queue, caller.seat, now)) is None:
                    self._sleepers.append(bell)
            if run is None:
                bell.acquire()
            else:
                result = caller.run(run)

    def end(self) -> None:
        """Call when the fetchers are done."""
        self.limit(-1)

    def has_seat(self, number: int) -> bool:
        return number <= self._last_seat

    def limit(self, last_seat: int) -> None:
        """Threads in later seats return from `serve`, each after its present run."""
        self._last_seat = last_seat
        self.wake_all()

    def wake_all(self) -> None:
        with self._core:
            while self._sleepers:
                self._sleepers.pop().release()

    def _wake_one(self) -> None:
        # If it leaves more to do, it wakes the next.
        if self._sleepers and not self._shutdown.requested:
            self._sleepers.pop().release()
