"""Runs of another worker's partitions. An executor takes one, like any other, when it has nothing of its own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kafkasup.worker.core.failure import Failure, Fault
from kafkasup.worker.core.handler_state import HandlerState
from kafkasup.worker.core.jobs import Effects
from kafkasup.worker.core.policy import Outside
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.runs import Result, Run
from kafkasup.worker.core.scheduler import Scheduler
from kafkasup.worker.core.throttle import Throttle


class Answered(NamedTuple):
    """For the loan's owner. With no result the last job that was started still runs, and another answer follows."""

    run: Run
    started: int
    effects: dict[int, Effects]
    """Of those that have succeeded."""
    result: Result | None
    at: float


class Borrowing:
    def __init__(self, handlers: Sequence[HandlerState], scheduler: Scheduler, throttle: Throttle, outside: Outside):
        self._handlers, self._scheduler, self._throttle, self._tell = handlers, scheduler, throttle, outside.tell
        self._waiting: dict[Run, Queue] = {}
        self.taken: dict[Run, None] = {}
        self.recalled: set[int] = set()
        """The tokens of taken runs whose owner waits for them to end."""

    def add(self, queue: Queue, run: Run) -> None:
        self._waiting[run] = queue
        queue.add_borrowed(run)

    def take(self, queue: Queue, thread: int, now: float) -> Run | None:
        while queue.borrowed:
            self._waiting.pop(run := queue.borrowed[0]).remove_borrowed(run)
            if now > run.until or not self._throttle.is_calm(now):
                self._answer(run, 0, Result(), now)
                continue
            run.move_to(thread, now)
            self.taken[run] = None
            self._scheduler.count_out(1)
            return run
        return None

    def hand_back(self, run: Run, result: Result, now: float) -> None:
        """Its owner judges a failure. Here that only counts against the thread, whose connection may have died."""
        del self.taken[run]
        if self.recalled:
            self.recalled &= {each.origin.token for each in self.taken}
        self._scheduler.count_out(-1)
        streaks, outcome = self._handlers[run.route].streaks, result.outcome
        if result.calls:
            streaks.ended(run.thread)
        if isinstance(outcome, Failure) and outcome.fault in (Fault.SERVICE, Fault.UNKNOWN):
            streaks.failed(run.thread, now, is_new_record=True)
        self._answer(run, run.started, result, now)

    def note_recall(self, token: int) -> None:
        self.recalled |= {token} & {each.origin.token for each in self.taken}

    def give_back(self, is_meant: Callable[[Run], bool], now: float) -> None:
        """Start no more jobs of these runs."""
        for run in list(filter(is_meant, self._waiting)):
            self._waiting.pop(run).remove_borrowed(run)
            self._answer(run, 0, Result(), now)
        for run in filter(is_meant, self.taken):
            if len(run.jobs) > min(run.started, 1):
                started = len(run.jobs) - len(run.recall())
                self._answer(run, started, None, now)
                run.shorten(started)

    def _answer(self, run: Run, started: int, result: Result | None, now: float) -> None:
        ended = run.jobs[: started if result else max(started - 1, 0)]
        effects = {job.offset: job.effects for job in ended if job.effects}
        self._tell(Answered(run, started, effects, result, now))
