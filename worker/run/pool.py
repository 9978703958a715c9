"""The pool scheme: its threads run the handler, while the consumers' threads only fetch."""

import sys
import threading

from kafkasup.shared.clock import Clock, ring
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.runs import Result
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.run.caller import Caller
from kafkasup.worker.run.executor import Executor
from kafkasup.worker.run.full_cpu import FullCpu
from kafkasup.worker.run.renewal import Renewal
from kafkasup.worker.shutdown import Shutdown

_CATCH_UP_EVERY_S = 0.5


class Pool(Executor):
    def __init__(self, core: CoreLock, clock: Clock, shutdown: Shutdown, cpu: FullCpu) -> None:
        super().__init__(core, clock, shutdown, Queue(is_shared=True))
        self._cpu, self._last_seat = cpu, sys.maxsize
        self._sleepers: list[threading.Lock] = []
        self._woken: threading.Lock | None = None
        """The bell of one that has yet to come for the work. Waking more meanwhile would only cost switches."""
        self._ran_dry, self._catches_up_at = clock.bell(), 0.0
        core.wake_for(self.queue, self._wake_one)

    def serve(self, caller: Caller, renewal: Renewal) -> None:
        """The life of one thread."""
        lock, clock, queue = self._core, self._clock.now, self.queue
        run, result, bell = None, Result(), self._clock.bell()
        self.is_served = True
        while True:
            with lock as core:
                now = clock()
                if self._woken is bell:
                    self._woken = None
                if run is not None:
                    core.settle(run, result, now)
                if caller.seat > self._last_seat or renewal.is_wanted:
                    return
                if (run := core.take(queue, caller.seat, now) if self._may_start() else None) is None:
                    self._sleepers.append(bell)
                    if not queue.turns:
                        ring(self._ran_dry)
            if run is None:
                bell.acquire()
            else:
                result = caller.run(run)

    def work(self) -> float:
        """It lets quick records run before more are fetched, while the CPU's cache still has them."""
        with self._core as core:
            self._cpu.look(now := self._clock.now())
            wait_s, turns = core.tick(self.queue, now), self.queue.turns
            is_brisk = bool(turns) and turns[0].partition.is_brisk
            self._ran_dry.acquire(False)
        # Only a consumer that reads on until a partition is full finds out whether that one starves the others.
        self.is_behind = is_brisk and now >= self._catches_up_at
        if self.is_behind:
            self._catches_up_at = now + _CATCH_UP_EVERY_S
        elif is_brisk:
            self._ran_dry.acquire(timeout=max(wait_s, 0))
        return 0 if is_brisk else wait_s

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

    def _may_start(self) -> bool:
        """A run that has blocked holds no other thread back."""
        queue = self.queue
        is_spare = self._cpu.is_one_enough and queue.long_runs and queue.overdue(self._clock.now()) is None
        return not (is_spare or self._shutdown.requested)

    def _wake_one(self) -> None:
        # If it leaves more to do, it wakes the next.
        if self._sleepers and self._woken is None and self._may_start():
            self._woken = self._sleepers.pop()
            self._woken.release()
