"""Runs that other workers carry out. The partition stays here, and a loan holds its lanes as any run does.

A loan is as long as its borrower asks, because it costs a round trip between two processes. Only records that have
never failed are lent, so retries, outages and the search for a record that kills its process stay with the owner.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kafkasup.worker.core.history import History
from kafkasup.worker.core.jobs import Effects, Job
from kafkasup.worker.core.partition import ACTIVE, Partition
from kafkasup.worker.core.policy import Outside
from kafkasup.worker.core.queue import Queue, Turn
from kafkasup.worker.core.runs import Run
from kafkasup.worker.core.scheduler import Scheduler
from kafkasup.worker.core.sending import Sending
from kafkasup.worker.core.throttle import Throttle

LOAN_LIMIT_S = 0.4
"""After this a borrower starts no further record of a loan, and gives the rest back."""
_TURNS_TRIED = 8


class Account:
    """What one pool of one borrower has, and would like."""

    def __init__(self, borrower: object) -> None:
        self.borrower = borrower
        self.window, self.length = 0, 1
        """How many loans it takes at once, and how many jobs in each."""
        self.loans: dict[int, Run] = {}
        """By their numbers."""

    def wish(self, window: int, length: int) -> None:
        self.window, self.length = window, length

    def add(self, number: int, run: Run) -> None:
        self.loans[number] = run

    def remove(self, number: int) -> Run:
        return self.loans.pop(number)


class Lent(NamedTuple):
    account: Account
    number: int
    run: Run
    jobs: list[Job]
    until: float


class Recalled(NamedTuple):
    """The borrower is to start no more of this assignment's records."""

    account: Account
    token: int
    cancels: bool
    """Also to end the calls that run, if they are async."""


class Lending:
    def __init__(self, scheduler: Scheduler, throttle: Throttle, sending: Sending, outside: Outside) -> None:
        self._scheduler, self._throttle, self._sending, self._tell = scheduler, throttle, sending, outside.tell
        self.willing: dict[Queue, deque[Account]] = {}
        self._numbers = itertools.count(1)
        self._out: dict[Run, Account] = {}

    def offer(self, queue: Queue, accounts: Iterable[Account], now: float) -> None:
        """From now on these get runs of that queue, ahead of its own threads."""
        self.willing[queue] = deque(sorted(accounts, key=lambda each: len(each.loans)))
        self.fill(queue, now)

    def fill(self, queue: Queue, now: float) -> None:
        accounts = self.willing[queue]
        while accounts:
            if len((account := accounts[0]).loans) >= account.window:
                accounts.popleft()
                continue
            if (run := self._take(queue, account.length, now)) is None:
                return
            account.add(number := next(self._numbers), run)
            self._out[run], totals = account, self._scheduler.partitions[run.origin.token].totals
            self._tell(Lent(account, number, run, run.jobs, min(now + LOAN_LIMIT_S, totals.trusted_until)))
            accounts.rotate(-1)
        del self.willing[queue]

    def runs_of(self, partition: Partition) -> list[Run]:
        return [run for run in self._out if run.origin is partition.origin] if partition.running else []

    def recall(self, partition: Partition, *, cancels: bool = False) -> None:
        for account in dict.fromkeys(self._out[run] for run in self.runs_of(partition)):
            self._tell(Recalled(account, partition.token, cancels))

    def shorten(self, account: Account, number: int, started: int, effects: Mapping[int, Effects], now: float) -> None:
        """The borrower keeps only the last job that it has started. Those before that have succeeded."""
        run = _with(effects, account.loans[number])
        self._scheduler.shorten(self._scheduler.partitions[run.origin.token], run, started, now)

    def take_back(self, account: Account, number: int, effects: Mapping[int, Effects]) -> Run:
        del self._out[run := account.remove(number)]
        return _with(effects, run)

    def write_off(self, account: Account, number: int, suspects: Mapping[int, History], now: float) -> Partition | None:
        """Its borrower has died, and was running the `suspects`. Returns the partition, if it had any job of it."""
        if not (run := self.take_back(account, number, {})).jobs:
            return None
        self._scheduler.count_out(-len(run.jobs))
        (partition := self._scheduler.partitions[run.origin.token]).write_off(run, suspects, now)
        self._sending.added(partition, run.route)
        return partition

    def _take(self, queue: Queue, length: int, now: float) -> Run | None:
        scheduler, turns = self._scheduler, queue.turns
        for _ in range(min(len(turns), _TURNS_TRIED) if self._throttle.is_calm(now) else 0):
            partition, branch, run = turns[0].partition, turns[0].branch, None
            if self._may_lend(turns[0], now):
                # What is lent runs later than it would here. So not the last that this worker has to do.
                has_more = len(turns) > 1 or scheduler.jobs_out > sum(len(each.jobs) for each in self._out)
                run = partition.lend(branch, length, now, keeps_last=not has_more)
                scheduler.offer(partition, only_if_ready=True)
            queue.end_turn(stays=run is None or bool(branch.ready) or partition.has_other_lanes)
            if run is not None:
                scheduler.count_out(len(run.jobs))
                return run
        return None

    def _may_lend(self, turn: Turn, now: float) -> bool:
        partition, handler, sending = turn.partition, turn.branch.handler, self._sending
        if not handler.is_worth_lending or handler.breaker.is_outage or partition.state is not ACTIVE:
            return False
        is_trusted = now <= partition.totals.trusted_until
        return is_trusted and not (handler.route in sending.routes and sending.holds(partition, now))


def _with(effects: Mapping[int, Effects], run: Run) -> Run:
    for job in run.jobs if effects else ():
        if job.offset in effects:
            run.succeeded(job, effects[job.offset])
    return run
