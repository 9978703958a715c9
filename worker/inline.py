"""Scheme 1: the consumer's own thread runs the handler, in slices between two polls."""

import time
from bisect import bisect_left

from kafkasup.shared.board import FAILED, PROCESSED
from kafkasup.shared.record import FetchedRecord
from kafkasup.worker.backlog import sizes_of
from kafkasup.worker.dispatcher import IDLE_WAIT_S, Dispatcher
from kafkasup.worker.failures import Failures
from kafkasup.worker.ledger import FRONTIER
from kafkasup.worker.partition import Partition
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.scheduler import Window
from kafkasup.worker.seat import Seat, refuse_unrun

_SLICE_S = 0.05
"""No record starts this long after a poll, so commits, rebalances and a stop wait for one record at most."""


class Inline(Dispatcher):
    """A partition with nothing unfinished runs straight through. After a failure it needs the scheduler."""

    def __init__(self, runtime: Runtime, failures: Failures, seat: Seat) -> None:
        super().__init__(runtime, failures)
        self._seat = seat

    def work(self, partitions: list[Partition]) -> float:
        scheduler, started = self._scheduler, time.monotonic()
        scheduler.release_due(started)
        for partition in partitions:
            if partition.backlog.records and partition.window.ledger.unfinished:
                self._admit(partition)
        due = sorted((each for each in partitions if _has_work(each)), key=lambda each: each.served_at)
        for partition in due:
            now = time.monotonic()
            if now > started + _SLICE_S or self._runtime.shutdown.requested:
                break
            partition.served_at = now
            if partition.window.ledger.unfinished:
                self._run_scheduled(partition.window, now + _SLICE_S / len(due))
            else:
                self._run_straight(partition, now + _SLICE_S / len(due))
        now = time.monotonic()
        has_more = any(map(_has_work, due))
        self.is_behind = has_more and now > started + _SLICE_S / 2
        return 0 if has_more else min(scheduler.release_due(now) - now, 0 if scheduler.turns else IDLE_WAIT_S)

    def _run_straight(self, partition: Partition, until: float) -> None:
        """The hot loop. In offset order the frontier alone is the whole ledger: one store for each record."""
        call, words, clock = (
            self._seat.calls[partition.window.route],
            partition.window.ledger.words,
            time.monotonic,
        )
        messages = partition.backlog.first_chunk()
        failure = None
        for message in messages:
            words[FRONTIER] = message.offset()
            record = FetchedRecord()
            record._message = message
            record._attempt = 1
            try:
                if (result := call(record)) is not None:
                    refuse_unrun(result)
            except BaseException as error:
                failure = error
                break
            if clock() > until:
                break
        if failure is None:
            words[FRONTIER] += 1
        done = bisect_left(messages, words[FRONTIER], key=lambda message: message.offset())
        self._seat.row[PROCESSED] += done
        partition.backlog.drop(done + (failure is not None))
        if failure is not None:
            self._seat.row[FAILED] += 1
            failed = [message]
            self._scheduler.admit(partition.window, failed, [message.offset()], self._lanes(failed), sizes_of(failed))
            self._fail(self._scheduler.take_from(partition.window), failure)

    def _run_scheduled(self, window: Window, until: float) -> None:
        while window.ready:
            job = self._scheduler.take_from(window)
            record = FetchedRecord()
            record._message = job.message
            record._attempt = job.attempt
            try:
                refuse_unrun(self._seat.calls[job.window.route](record))
            except BaseException as error:
                self._seat.row[FAILED] += 1
                self._fail(job, error)
            else:
                self._scheduler.finish(job)
                self._seat.row[PROCESSED] += 1
            if time.monotonic() > until:
                return


def _has_work(partition: Partition) -> bool:
    window = partition.window
    return bool(window.ready) if window.ledger.unfinished else partition.backlog.records > 0
