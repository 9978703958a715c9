"""The consumer-per-thread scheme: the consumer's own thread runs the handler, in slices between two polls.

No run starts later than a slice after a poll, so commits, rebalances and a stop wait for little more than one record.
"""

from kafkasup.shared.clock import Clock
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.runs import Result
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.run.caller import Caller
from kafkasup.worker.run.executor import Executor
from kafkasup.worker.shutdown import Shutdown

_SLICE_S = 0.05


class Inline(Executor):
    def __init__(self, core: CoreLock, clock: Clock, shutdown: Shutdown, caller: Caller) -> None:
        super().__init__(core, clock, shutdown, Queue(is_shared=False))
        self._caller = caller

    def renew(self, caller: Caller) -> None:
        """For the thread that calls `work` from now on."""
        self._caller = caller

    def work(self) -> float:
        lock, clock, shutdown, queue, caller = self._core, self._clock.now, self._shutdown, self.queue, self._caller
        run, result, began = None, Result(), clock()
        while True:
            with lock as core:
                now = clock()
                if run is None:
                    core.tick(queue, now)
                else:
                    core.settle(run, result, now)
                is_over = now > began + _SLICE_S or shutdown.requested
                if is_over or (run := core.take(queue, caller.seat, now)) is None:
                    wait_s = core.tick(queue, now)
                    break
            result = caller.run(run)
        self.is_behind = is_over and bool(queue.turns)
        return 0 if queue.turns else wait_s
