"""Scheme 2: the process's fetch threads feed one pool of handler threads."""

import threading
import time

from kafkasup.shared.board import PROCESSED, RUNNING, TOKEN
from kafkasup.shared.record import FetchedRecord
from kafkasup.worker.dispatcher import IDLE_WAIT_S, SHORT_WAIT_S, Dispatcher
from kafkasup.worker.partition import Partition
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.scheduler import Job
from kafkasup.worker.seat import Seat, refuse_unrun
from kafkasup.worker.triage import Triage


class Pool(Dispatcher):
    def __init__(self, runtime: Runtime, triage: Triage) -> None:
        super().__init__(runtime, triage)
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
        # Nothing can wake a fetcher that waits for records. While it has more to give it looks in at the
        # pace at which the pool has lately made room.
        wait_s = max((now - self._admitted_at) / 4, 0.001) if is_held_up else IDLE_WAIT_S
        return min(wait_s, self._release_waiting(partitions, now))

    def _wake(self) -> None:
        # One thread. If it finds more to do, it wakes the next.
        if self._scheduler.turns and self._sleepers:
            self._sleepers.pop().release()

    def end(self) -> None:
        """Let the threads return from `serve`. Call when the fetchers are done."""
        with self._lock:
            self._ended = True
            while self._sleepers:
                self._sleepers.pop().release()

    def serve(self, seat: Seat) -> None:
        """The life of one pool thread. Flat, with its names in locals, because it runs for every record."""
        calls, row, sleepers, turns = seat.calls, seat.row, self._sleepers, self._scheduler.turns
        take, finish, triage = self._scheduler.take, self._scheduler.finish, self._triage
        try_lock, unlock = self._lock.acquire, self._lock.release
        shutdown = self._runtime.shutdown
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
                    row[RUNNING] = 0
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
            window = job.window
            row[TOKEN] = window.token
            row[RUNNING] = job.offset + 1
            if triage.is_alert or job.case is not None or shutdown.requested:
                row[RUNNING] = 0
                self._see_through(job, seat)
                job = None
                continue
            record = FetchedRecord()
            record._message = job.message
            record._attempt = job.attempt
            try:
                if (result := calls[window.route](record)) is not None:
                    refuse_unrun(result)
            except BaseException as error:
                self._fail(job, error, seat)
                job = None
            else:
                row[PROCESSED] += 1

    def _see_through(self, job: Job, seat: Seat) -> None:
        while not self._run_with_care(job, seat):
            time.sleep(SHORT_WAIT_S)
            if job.window.closed:
                self._settle(job, 0.0)
                return
