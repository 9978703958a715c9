"""Runs of another worker's partitions. An executor takes one, like any other, when it has nothing of its own."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from kafkasup.worker.core.history import Failure, Fault
from kafkasup.worker.core.jobs import Job, Run
from kafkasup.worker.core.policy import Outside
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.scheduler import Scheduler
from kafkasup.worker.core.triage import Triage


class Shortened(NamedTuple):
    """The loan now has only the last of `started`. Those before it have succeeded."""

    run: Run
    started: list[Job]


class HandedBack(NamedTuple):
    run: Run
    started: list[Job]
    outcome: object
    """Of the last of those."""
    at: float


class Borrowing:
    def __init__(self, outside: Outside, scheduler: Scheduler, triage: Triage) -> None:
        self._tell = outside.tell
        self._scheduler = scheduler
        self._triage = triage
        self.runs: dict[Run, bool] = {}
        """With whether an executor has taken it."""

    def add(self, run: Run) -> None:
        self.runs[run] = False
        run.branch.queue.borrowed.append(run)

    def take(self, queue: Queue, thread: int, now: float) -> Run | None:
        while queue.borrowed:
            run = queue.borrowed.popleft()
            if (left_s := run.since + run.limit_s - now) < 0 or not self._scheduler.is_calm(now):
                self.hand_back(run, None, now)
                continue
            run.thread, run.since, run.limit_s, self.runs[run] = thread, now, left_s, True
            self._scheduler.runs_out += 1
            return run
        return None

    def hand_back(self, run: Run, outcome: object, now: float) -> None:
        """Its owner judges a failure. Here that only counts against the thread, whose connection may have died."""
        self._scheduler.runs_out -= self.runs.pop(run)
        streaks = run.branch.route.streaks
        if run.calls:
            streaks.ended(run.thread)
        is_fault = isinstance(outcome, Failure) and outcome.fault in (Fault.SERVICE, Fault.UNKNOWN)
        if is_fault and streaks.failed(run.thread, now, is_new_record=True):
            self._triage.worn.add(run.thread)
        self._tell(HandedBack(run, run.jobs[: len(run.jobs) - len(run.unstarted)], outcome, now))

    def give_up(self, is_meant: Callable[[Run], bool], now: float) -> None:
        """Start no more jobs of these runs. A thread may be taking the next just now."""
        for run in list(filter(is_meant, self.runs)):
            if not self.runs[run]:
                run.branch.queue.borrowed.remove(run)
                self.hand_back(run, None, now)
            elif len(run.jobs) > 1 or run.unstarted:
                started = run.jobs.copy()
                with contextlib.suppress(IndexError):
                    while run.unstarted.pop(0):
                        started.pop()
                run.jobs = started[-1:]
                self._tell(Shortened(run, started))
