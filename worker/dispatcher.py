"""What the two schemes share: letting records into the scheduler, and the careful way to run one."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

from confluent_kafka import Message

from kafkasup.shared.board import FAILED, PROCESSED, RUNNING, TOKEN
from kafkasup.shared.interceptors import DROP
from kafkasup.shared.record import FetchedRecord
from kafkasup.worker.backlog import sizes_of
from kafkasup.worker.partition import Partition
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.scheduler import Job, Scheduler, Window
from kafkasup.worker.seat import Seat, refuse_unrun
from kafkasup.worker.stretch import Stretch
from kafkasup.worker.triage import Triage

IDLE_WAIT_S = 0.1
"""The longest that a consumer waits for records, and so the longest it takes to notice a stop."""
SHORT_WAIT_S = 0.005
"""For a consumer that awaits something else too. Not even a callback ends its wait for records."""
SLICE_S = 0.05
"""The longest that a thread runs records straight through before it looks up."""
_READY_ENOUGH = 1024
"""More than this many ready jobs in a partition would only grow its ledger."""


class Dispatcher(ABC):
    """Gets records from the backlogs to handlers. Consumers' threads call the public methods."""

    is_behind = False
    """Whether the last `work` kept the consumer from fetching while it still had records to run."""

    def __init__(self, runtime: Runtime, triage: Triage) -> None:
        self._runtime = runtime
        self._triage = triage
        self._order = runtime.settings.order
        self._scheduler = Scheduler()
        self._lock = threading.Lock()
        self._permit_turn = 0

    @abstractmethod
    def work(self, partitions: list[Partition]) -> float:
        """Move the work of these partitions along. Returns how long the caller may wait for records."""

    def close(self, partitions: list[Partition]) -> None:
        """No record of these starts once this has returned."""
        with self._lock:
            for partition in partitions:
                if partition.stretch is not None:
                    self._cut(partition.stretch, last_is_finished=False)
            self._scheduler.close([partition.window for partition in partitions])

    def _admit(self, partition: Partition) -> bool:
        """Move records from the backlog into the scheduler. Returns whether any went."""
        backlog, window = partition.backlog, partition.window
        before = backlog.records
        while backlog.records and len(window.ready) < _READY_ENOUGH:
            messages = backlog.first_chunk()
            with self._lock:
                if not window.ledger.has_room(messages[0].offset()):
                    break
            offsets: list[int] = list(map(Message.offset, messages))  # type: ignore[arg-type]
            lanes, sizes = self._lanes(messages), sizes_of(messages)
            with self._lock:
                count = self._scheduler.admit(window, messages, offsets, lanes, sizes)
            backlog.drop(count)
        return backlog.records < before

    def _lanes(self, messages: list[Any]) -> Sequence[Hashable]:
        if self._order == "key":
            return list(map(Message.key, messages))
        return [0 if self._order == "partition" else None] * len(messages)

    @abstractmethod
    def _wake(self) -> None:
        """Called under the lock when a job may have become ready."""

    def _release_waiting(self, partitions: list[Partition], now: float) -> float:
        """Make ready what has waited enough. Returns how soon to call again."""
        with self._lock:
            for window in (waiting := [each.window for each in partitions if each.window.spent or each.window.paced]):
                self._review(window, now)
            # One permit for each in turn: only one partition may have records that can succeed.
            paced = [window for window in waiting if window.paced]
            while paced:
                window = paced[self._permit_turn % len(paced)]
                if not self._triage.take_permit(window.route, now):
                    paced = [other for other in paced if other.route != window.route]
                    continue
                self._permit_turn += 1
                job = window.paced.popleft()
                job.has_permit = True
                self._scheduler.make_ready(job)
                if not window.paced:
                    paced.remove(window)
            next_due = self._scheduler.release_due(now)
            self._wake()
        return min(next_due - now, 4 * SHORT_WAIT_S if waiting else IDLE_WAIT_S)

    def _review(self, window: Window, now: float) -> None:
        # Newest first. Rations then dig down one lane to the good records, if there are any.
        while window.spent and (job := window.spent[-1]).case and self._triage.review(job, job.case, now):
            self._scheduler.make_ready(window.spent.pop())

    def _may_run_straight(self, window: Window) -> bool:
        return not (window.ledger.unfinished or window.suspects or self._triage.is_open(window.route))

    def _run_stretch(self, stretch: Stretch, seat: Seat, until: float) -> bool:
        """It is cut when this returns. False, with nothing run, if it may not start."""
        triage, route, began = self._triage, stretch.window.route, time.monotonic()
        seat.row[TOKEN] = stretch.window.token
        allowed = not self._runtime.shutdown.requested and triage.may_start(seat, None, stretch.messages[0].offset())
        error = stretch.run(seat, until) if allowed else None
        with self._lock:
            done = self._cut(stretch, last_is_finished=error is None) - (error is not None)
            if stretch.job is not None and error is None:
                self._scheduler.finish(stretch.job)
        triage.ended(seat)
        seat.row[PROCESSED] += done
        if done > stretch.dropped and triage.is_alert:
            triage.succeeded(route, began, count=done - stretch.dropped)
        if stretch.job is not None and error is not None:
            self._fail(stretch.job, error, seat)
        return allowed

    def _cut(self, stretch: Stretch, *, last_is_finished: bool) -> int:
        """End a stretch, under the lock. An unfinished last record becomes a running job, with a lane and a cell."""
        if stretch.count is not None:
            return stretch.count
        count, window = stretch.cut(), stretch.window
        if last := stretch.messages[count - 1 : count] if count else []:
            if last_is_finished:
                window.ledger.advance(last[0].offset() + 1)
            else:
                self._scheduler.admit(window, last, [last[0].offset()], self._lanes(last), sizes_of(last))
                stretch.job = self._scheduler.take_from(window)
        return count

    def _run_with_care(self, job: Job, seat: Seat) -> bool:
        """Run a job that was taken, or put it where it has to wait. False, with nothing done, if it may not start."""
        triage, window, case, now = self._triage, job.window, job.case, time.monotonic()
        if case is not None:
            if case.suspect is not None and not case.not_before:
                triage.hear_suspect(job, case, case.suspect)
            if case.failure is not None and case.given_up:
                triage.give_up(job, case, case.failure, lambda due: self._settle(job, due))
                return True
            if case.failure is not None:
                self._await_verdict(job)
                return True
            if time.monotonic() < case.not_before:
                self._settle(job, case.not_before)
                return True
        if triage.is_open(window.route) and not job.has_permit:
            with self._lock:
                self._scheduler.set_aside(job, window.paced)
            return True
        seat.row[TOKEN] = window.token
        if self._runtime.shutdown.requested or not triage.may_start(seat, case.suspect if case else None, job.offset):
            return False
        record = FetchedRecord()
        record._message, record._attempt, job.has_permit = job.message, job.attempt, False
        try:
            refuse_unrun(result := seat.calls[window.route](record))
        except BaseException as error:
            triage.ended(seat)
            self._fail(job, error, seat)
        else:
            self._settle(job, None)
            triage.ended(seat)
            if result is not DROP:  # A dropped record says nothing about the handler's health.
                triage.succeeded(window.route, now, had_failed=job.attempt > 1)
            seat.row[PROCESSED] += 1
        return True

    def _fail(self, job: Job, error: BaseException, seat: Seat) -> None:
        seat.row[RUNNING] = 0
        seat.row[FAILED] += 1
        if (due := self._triage.failed(job, error)) is None:
            self._await_verdict(job)
        else:
            self._settle(job, due)

    def _await_verdict(self, job: Job) -> None:
        with self._lock:
            self._scheduler.set_aside(job, job.window.spent)
            self._review(job.window, time.monotonic())

    def _settle(self, job: Job, due: float | None) -> None:
        """Finish a running job, or have it come up again at `due`."""
        with self._lock:
            if due is None:
                self._scheduler.finish(job)
            else:
                self._scheduler.defer(job, due)
            self._wake()
