"""The side of a worker with CPU to spare. It borrows from one busy worker at a time.

It marks what has finished in the owner's journal, as the owner's own threads do. So whichever of the two dies, only
what was inside a handler runs again.
"""

import threading
from dataclasses import dataclass

from kafkasup.worker.commit_requests import CommitRequests
from kafkasup.worker.core.borrowing import Answered
from kafkasup.worker.core.core import Core
from kafkasup.worker.core.failure import Failure, Fault
from kafkasup.worker.core.ledger import Cells
from kafkasup.worker.core.runs import Run
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.run.executor import Executor, Executors
from kafkasup.worker.share.borrow_window import BorrowWindow
from kafkasup.worker.share.links import Link
from kafkasup.worker.share.messages import Answer, Leaving, Loan, Recall, Wish
from kafkasup.worker.share.neighbours import Neighbours
from kafkasup.worker.shutdown import Shutdown

_LEAVES_AFTER_S = 0.5
"""With no loan."""
_MOST_MAPPED = 256


@dataclass(eq=False, kw_only=True)
class Borrower:
    slot: int
    core: CoreLock
    shutdown: Shutdown
    disk: Disk
    requests: CommitRequests
    neighbours: Neighbours
    executors: Executors
    seats: dict[Executor, int]
    """The size of each pool."""

    def __post_init__(self) -> None:
        self.link: Link | None = None
        self._pools = list(self.seats)
        self._lock = threading.Lock()
        """For the next three, which whoever hands a loan back changes too."""
        self._windows = [BorrowWindow(count) for count in self.seats.values()]
        self._unanswered: set[int] = set()
        self._commit_requests = 0
        self._wish: Wish | None = None
        self._worked_at = 0.0
        self._has_left = False
        self._ledgers: dict[int, Cells] = {}
        """The owner's, by token."""
        self.core.listen(self._answer)

    def look(self, now: float, cpu: float, has_own_work: bool, waiting: list[bool]) -> None:
        """`waiting` says for each pool whether records of this worker wait for a thread."""
        with self._lock:
            for window, waits in zip(self._windows, waiting, strict=True):
                window.look(now, cpu=cpu, has_own_work=has_own_work, own_work_waits=waits)

    def join(self, now: float) -> None:
        if self.link is None and any(each.window for each in self._windows):
            self.link = self.neighbours.connect()
            self._wish, self._worked_at, self._has_left = None, now, False

    def turn(self, now: float) -> None:
        if (link := self.link) is None:
            return
        messages = link.receive()
        is_ending = link.is_closed or self.shutdown.requested
        if not self._has_left:
            self._take_up(messages, now, gives_all_up=is_ending)
            if self._unanswered:
                self._worked_at = now
            elif is_ending or now > self._worked_at + _LEAVES_AFTER_S:
                link.send(Leaving())
                self._has_left = True
        if not self._has_left:
            terms = [(0 if is_ending else each.window, each.length) for each in self._windows]
            wish = Wish(self.neighbours.pid, self.slot, terms)
            if wish != self._wish:
                link.send(wish)
                self._wish = wish
        elif link.is_closed or not link.has_unsent:
            link.close()
            self.link, self._ledgers = None, {}
            self.neighbours.left()

    def _take_up(self, messages: list[object], now: float, *, gives_all_up: bool) -> None:
        runs = {each.number: self._run_of(each, now) for each in messages if isinstance(each, Loan)}
        if not (messages or self._unanswered):
            return
        with self.core as core:
            for message in messages:
                if isinstance(message, Loan):
                    core.borrowing.add(self.executors[message.route].queue, runs[message.number])
                elif isinstance(message, Recall):
                    self._recall(core, message, now)
            core.borrowing.give_back(lambda run: gives_all_up or now > run.until, now)

    def _recall(self, core: Core, recall: Recall, now: float) -> None:
        core.borrowing.give_back(lambda run: run.origin.token == recall.token, now)
        core.borrowing.note_recall(recall.token)
        for run in core.borrowing.taken:
            if recall.cancels and run.origin.token == recall.token:
                self.executors[run.route].cancel(recall.token)

    def _run_of(self, loan: Loan, now: float) -> Run:
        (partition, token, *_), jobs = loan.origin, loan.jobs()
        if (cells := self._ledgers.get(token)) is None or len(cells) < loan.words:
            if len(self._ledgers) >= _MOST_MAPPED:
                self._ledgers.clear()
            cells = self._ledgers[token] = Cells(self.disk.open_ledger(partition, token, loan.words))
        with self._lock:
            self._unanswered.add(loan.number)
            self._windows[self._pools.index(self.executors[loan.route])].got()
        return Run(loan.origin, loan.route, 0, now, jobs, cells, loan.is_behind_effects).borrow(loan.number, loan.until)

    def _answer(self, event: object) -> None:
        """On whichever thread last left the core."""
        if not isinstance(event, Answered):
            return
        (run, started, effects, result, now), link = event, self.link
        assert link is not None
        pool, asks = self._pools.index(self.executors[run.route]), False
        if result is not None:
            has_failed = isinstance(result.outcome, Failure) and result.outcome.fault in (Fault.SERVICE, Fault.UNKNOWN)
            requests, window = self.requests.count(), self._windows[pool]
            with self._lock:
                window.gave_back(result.calls, now - run.since, now, has_failed=has_failed, was_started=bool(started))
                asks, self._commit_requests = requests != self._commit_requests, requests
        link.send(Answer(pool, run.loan, started, effects, result, asks))
        if result is not None:
            with self._lock:
                self._unanswered.remove(run.loan)
