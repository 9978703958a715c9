"""Measures the common pool, and resizes it as `pool_size.py` decides."""

import time

from kafkasup.shared.ipc.board import PROCESSED, RUNNING
from kafkasup.shared.ipc.timings import summed
from kafkasup.shared.logs import logger
from kafkasup.worker.core.partition import State
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.counts import Counts
from kafkasup.worker.run.pool_size import Meter, PoolSize
from kafkasup.worker.threads import Threads


class Tuner:
    def __init__(self, core: CoreLock, counts: Counts, rows: list[memoryview], threads: Threads, size: int) -> None:
        self._core, self._counts, self._rows, self._threads = core, counts, rows, threads
        self._size = PoolSize(size)

    def tick(self) -> None:
        plan, before = self._threads.plans[0], self._size.threads
        rows = [self._rows[seat] for seat in plan.seats]
        records, running = sum(row[PROCESSED] for row in rows), sum(row[RUNNING] > 0 for row in rows)
        timings = summed(
            own[route] for seat, own in self._counts.timings().items() if seat in plan.seats for route in plan.routes
        )
        meter = Meter(time.monotonic(), records, sum(timings[:-1]), timings[-1], time.process_time())
        with self._core as core:
            ours = (each for each in core.partitions if not each.routes.isdisjoint(plan.routes))
            queued = sum(each.records for each in ours if each.state is not State.PAUSED)
            is_outage = any(core.handlers[route].breaker.is_outage for route in plan.routes)
        if decision := self._size.observe(meter, running, queued, is_outage=is_outage):
            logger.info("Threads {} -> {}: {}.", before, decision.threads, decision.reason)
        self._threads.resize(self._size.threads)
