"""Scheme 1: the consumer's own thread runs the handler, in slices between two polls."""

import time
from bisect import bisect_left

from kafkasup.shared.board import PROCESSED, RUNNING, TOKEN
from kafkasup.shared.record import FetchedRecord
from kafkasup.worker.backlog import sizes_of
from kafkasup.worker.dispatcher import SHORT_WAIT_S, Dispatcher
from kafkasup.worker.ledger import FRONTIER
from kafkasup.worker.partition import Partition
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.scheduler import Window
from kafkasup.worker.seat import Seat, refuse_unrun
from kafkasup.worker.triage import Triage

_SLICE_S = 0.05
"""No record starts this long after a poll, so commits, rebalances and a stop wait for one record at most."""


class Inline(Dispatcher):
    """A partition with nothing unfinished runs straight through. After a failure it needs the scheduler."""

    def __init__(self, runtime: Runtime, triage: Triage, seat: Seat) -> None:
        super().__init__(runtime, triage)
        self._seat = seat

    def work(self, partitions: list[Partition]) -> float:
        started = time.monotonic()
        self._release_waiting(partitions, started)
        for partition in partitions:
            if partition.backlog.records and not self._may_run_straight(partition.window):
                self._admit(partition)
        due = sorted(filter(self._has_work, partitions), key=lambda each: each.served_at)
        quarantined = False
        for partition in due:
            now = time.monotonic()
            if now > started + _SLICE_S or self._runtime.shutdown.requested:
                break
            partition.served_at = now
            run = self._run_scheduled if partition.window.ready else self._run_straight
            quarantined |= not run(partition, now + _SLICE_S / len(due))
        now = time.monotonic()
        wait_s = self._release_waiting(partitions, now)
        has_more = any(map(self._has_work, partitions))
        self.is_behind = has_more and now > started + _SLICE_S / 2
        # What still counts as running is a dead letter that awaits its acknowledgement.
        if quarantined or (not has_more and any(each.window.running for each in partitions)):
            return SHORT_WAIT_S
        return 0 if has_more else wait_s

    def _wake(self) -> None:
        """There is no other thread to wake, and this one waits only briefly while a job is out."""

    def _may_run_straight(self, window: Window) -> bool:
        return not (window.ledger.unfinished or window.suspects or self._triage.is_open(window.route))

    def _has_work(self, partition: Partition) -> bool:
        window = partition.window
        return bool(window.ready) or (partition.backlog.records > 0 and not window.ledger.unfinished)

    def _run_straight(self, partition: Partition, until: float) -> bool:
        """The hot loop. In offset order the frontier alone is the whole ledger. False in a quarantine."""
        window, seat, triage, began = partition.window, self._seat, self._triage, time.monotonic()
        if not self._may_run_straight(window):
            return True
        call, words, row, clock = seat.calls[window.route], window.ledger.words, seat.row, time.monotonic
        messages = partition.backlog.first_chunk()
        row[TOKEN] = window.token
        if not triage.may_start(seat, None, messages[0].offset()):
            return False
        failure = None
        for message in messages:
            words[FRONTIER] = offset = message.offset()
            row[RUNNING] = offset + 1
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
        triage.ended(seat)
        done = bisect_left(messages, words[FRONTIER], key=lambda message: message.offset())
        row[PROCESSED] += done
        partition.backlog.drop(done + (failure is not None))
        if done and triage.is_alert:
            triage.succeeded(window.route, began, count=done)
        if failure is not None:
            with self._lock:
                self._scheduler.admit(window, [message], [offset], self._lanes([message]), sizes_of([message]))
                job = self._scheduler.take_from(window)
            self._fail(job, failure, seat)
        return True

    def _run_scheduled(self, partition: Partition, until: float) -> bool:
        """False in a quarantine."""
        window, allowed = partition.window, True
        while window.ready:
            with self._lock:
                job = self._scheduler.take_from(window)
            # The rest get their turn all the same: the suspect that all are waiting for may be among them.
            if not self._run_with_care(job, self._seat):
                self._settle(job, 0.0)
                allowed = False
            if time.monotonic() > until:
                break
        return allowed
