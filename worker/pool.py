"""Scheme 2: the process's fetch threads feed one pool of handler threads."""

import threading
import time

from kafkasup.shared.board import FAILED, PROCESSED
from kafkasup.shared.record import FetchedRecord
from kafkasup.worker.dispatcher import IDLE_WAIT_S, Dispatcher
from kafkasup.worker.failures import Failures
from kafkasup.worker.partition import Partition
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.scheduler import Job
from kafkasup.worker.seat import Seat, refuse_unrun


class Pool(Dispatcher):
    def __init__(self, runtime: Runtime, failures: Failures) -> None:
        super().__init__(runtime, failures)
        self.has_threads = False
        self._ended = False
        self._sleepers: list[threading.Lock] = []
        self._admitted_at = 0.0

    def work(self, partitions: list[Partition]) -> float:
        now = time.monotonic()
        is_held_up = False
        for partition in partitions:
            if partition.backlog.records and self._admit(partition):
                self._admitted_at = now
            is_held_up = is_held_up or partition.backlog.records > 0 or not partition.flowing
        with self._lock:
            next_retry = self._scheduler.release_due(now)
            if self._scheduler.turns and self._sleepers:
                self._sleepers.pop().release()
        # Nothing can wake a fetcher that waits for records. While it has more to give it looks in at the
        # pace at which the pool has lately made room.
        wait_s = max((now - self._admitted_at) / 4, 0.001) if is_held_up else IDLE_WAIT_S
        return min(wait_s, next_retry - now, IDLE_WAIT_S)

    def end(self) -> None:
        """Let the threads return from `serve`. Call when the fetchers are done."""
        with self._lock:
            self._ended = True
            while self._sleepers:
                self._sleepers.pop().release()

    def serve(self, seat: Seat) -> None:
        """The life of one pool thread. Flat, with its names in locals, because it runs for every record."""
        calls, row, sleepers, turns = seat.calls, seat.row, self._sleepers, self._scheduler.turns
        take, finish = self._scheduler.take, self._scheduler.finish
        try_lock, unlock = self._lock.acquire, self._lock.release
        bell = threading.Lock()
        bell.acquire()
        self.has_threads = True
        job: Job | None = None
        while True:
            # Threads that block on a lock form a convoy with the GIL, at a quarter of this rate.
            while not try_lock(False):
                time.sleep(0.00005)
            try:
                if job is not None:
                    finish(job)
                job = take()
                if job is None:
                    if self._ended:
                        return
                    sleepers.append(bell)
                elif sleepers and turns:
                    sleepers.pop().release()
            finally:
                unlock()
            if job is None:
                record = None  # Or an idle thread would keep its last payload in memory.
                bell.acquire()
                continue
            record = FetchedRecord()
            record._message = job.message
            record._attempt = job.attempt
            try:
                if (result := calls[job.window.route](record)) is not None:
                    refuse_unrun(result)
            except BaseException as error:
                row[FAILED] += 1
                self._fail(job, error)
                job = None
            else:
                row[PROCESSED] += 1
