"""What a consumer needs of those who run its records."""

from collections.abc import Mapping

from kafkasup.shared.clock import Clock
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.shutdown import Shutdown


class Executor:
    """It takes runs from its queue in the core, and settles each with its result."""

    is_behind = False
    """Whether the last `work` kept the consumer from fetching while it still had records to run."""
    is_served = False
    """Whether a thread has come to take its runs."""

    def __init__(self, core: CoreLock, clock: Clock, shutdown: Shutdown, queue: Queue) -> None:
        self._core, self._clock, self._shutdown, self.queue = core, clock, shutdown, queue

    def work(self) -> float:
        """A consumer calls this on each turn. Returns how long that may wait for records."""
        with self._core as core:
            return core.tick(self.queue, self._clock.now())

    def cancel(self, token: int) -> bool:
        """End the calls of a closed assignment, if that can be done. They stay unfinished, and cost no attempt."""
        return False


Executors = Mapping[int, Executor]
"""By route."""
