"""The one thread that makes a worker a lender while it is busy, and a borrower while it is not."""

import math
from dataclasses import dataclass

from kafkasup.shared.clock import Clock
from kafkasup.worker.core.handler_state import LEAST_LENT_S
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.orders import Orders
from kafkasup.worker.run.executor import Executor
from kafkasup.worker.share.borrower import Borrower
from kafkasup.worker.share.lender import Lender
from kafkasup.worker.share.neighbours import Neighbours
from kafkasup.worker.shutdown import Shutdown

_LOOK_EVERY_S, _LINKED_TURN_S = 0.1, 0.02
_GATHER_S = 0.008
_BUSY_CPU = 0.8
_STAYS_BUSY_S = 1


@dataclass(eq=False, kw_only=True)
class Sharing:
    core: CoreLock
    clock: Clock
    shutdown: Shutdown
    orders: Orders
    neighbours: Neighbours
    pools: list[Executor]
    lender: Lender
    borrower: Borrower

    def __post_init__(self) -> None:
        self._is_ended = False
        self._looked_at, self._cpu_s, self._busy_until = self.clock.now(), self.neighbours.cpu_s(), -math.inf
        self._handled_here = 0
        self._was_waiting = [False] * len(self.pools)

    def serve(self) -> None:
        lender, borrower, clock = self.lender, self.borrower, self.clock.now
        while not self._is_ended or borrower.link is not None:
            if (now := clock()) >= self._looked_at + _LOOK_EVERY_S:
                self._look(now)
            lender.turn(now, is_busy=now < self._busy_until)
            borrower.turn(now)
            links = lender.links() + ([] if borrower.link is None else [borrower.link])
            if links[1:]:  # A turn costs much the same for one message as for ten.
                self.clock.sleep(max(now + _GATHER_S - clock(), 0))
            self.neighbours.wait(links, _LINKED_TURN_S if links else _LOOK_EVERY_S)
        self.neighbours.offer(False)

    def end(self) -> None:
        """Call when the fetchers are done. `serve` returns once all that is borrowed has been handed back."""
        self._is_ended = True
        self.neighbours.wake()

    def _look(self, now: float) -> None:
        cpu_s = self.neighbours.cpu_s()
        used_s, cpu = cpu_s - self._cpu_s, (cpu_s - self._cpu_s) / (now - self._looked_at)
        with self.core as core:
            is_waiting, has_own_work = [bool(each.queue.turns) for each in self.pools], core.has_own_runs
            handled_here = sum(each.handled for each in core.handlers) - self.lender.handled
            for handler in core.handlers:
                handler.weigh_lending()
        waits = [now and before for now, before in zip(is_waiting, self._was_waiting, strict=True)]
        if cpu > _BUSY_CPU:
            is_busy = has_own_work and used_s >= (handled_here - self._handled_here) * LEAST_LENT_S
        else:
            is_busy = any(waits)
        self._looked_at, self._cpu_s, self._handled_here, self._was_waiting = now, cpu_s, handled_here, is_waiting
        self.borrower.look(now, cpu, has_own_work, waits)
        if is_busy and self.borrower.link is None:
            self._busy_until = now + _STAYS_BUSY_S
        is_ready = self.orders.has_slot and all(pool.is_served for pool in self.pools) and not self.shutdown.requested
        if is_ready and now >= self._busy_until:
            self.borrower.join(now)
