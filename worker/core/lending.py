"""Runs that other workers carry out. The partition stays here, and a loan holds its lanes as any run does.

A loan is as long as its borrower asks, because it costs a round trip between two processes. Only records that have
never failed are lent, so retries, outages and the search for a record that kills its process stay with the owner.
"""

import itertools
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from kafkasup.worker.core.backlog import Chunk
from kafkasup.worker.core.batches import pieces_of
from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.history import History
from kafkasup.worker.core.jobs import BORROWER, Job, Run
from kafkasup.worker.core.ledger import BATCHES
from kafkasup.worker.core.partition import ACTIVE, LOOK_AHEAD, Partition
from kafkasup.worker.core.policy import Outside, Policy
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.scheduler import Scheduler

LOAN_LIMIT_S = 0.4
"""After this a borrower starts no further record of a loan, and gives the rest back."""
_MOST_BYTES = 1 << 20
_TURNS_TRIED = 8


@dataclass(eq=False, slots=True)
class Account:
    """What one pool of one borrower has, and would like."""

    borrower: object
    window: int = 0
    length: int = 1
    """How many loans it takes at once, and how many jobs in each."""
    loans: dict[int, Run] = field(default_factory=dict)
    """By their numbers."""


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
    def __init__(self, policy: Policy, outside: Outside, scheduler: Scheduler) -> None:
        self._lets_in = not policy.is_fed_in_rounds
        self._tell = outside.tell
        self._scheduler = scheduler
        self._numbers = itertools.count(1)
        self._out: dict[Run, Account] = {}

    def offer(self, queue: Queue, accounts: Iterable[Account], now: float) -> None:
        """From now on these get runs of that queue, ahead of its own threads."""
        queue.accounts = deque(sorted(accounts, key=lambda each: len(each.loans)))
        self.fill(queue, now)

    def fill(self, queue: Queue, now: float) -> None:
        accounts = queue.accounts
        while accounts:
            if len((account := accounts[0]).loans) >= account.window:
                accounts.popleft()
                continue
            if (run := self._take(queue, account.length, now)) is None:
                return
            account.loans[number := next(self._numbers)], self._out[run] = run, account
            until = min(now + LOAN_LIMIT_S, run.partition.owner.trust.until)
            self._tell(Lent(account, number, run, run.jobs, until))
            accounts.rotate(-1)

    def runs_of(self, partition: Partition) -> list[Run]:
        return [run for run in self._out if run.partition is partition] if partition.running else []

    def recall(self, partition: Partition, *, cancels: bool = False) -> None:
        for account in dict.fromkeys(self._out[run] for run in self.runs_of(partition)):
            self._tell(Recalled(account, partition.token, cancels))

    def shorten(self, run: Run, started: int) -> None:
        """The borrower keeps only the last job that it has started. Those before that have succeeded."""
        self._scheduler.shorten(run, run.jobs[started:])

    def take_back(self, account: Account, number: int, started: int) -> Run:
        """It is then settled like any other."""
        del self._out[run := account.loans.pop(number)]
        run.unstarted = run.jobs[started:][::-1]
        return run

    def write_off(self, account: Account, number: int, suspects: dict[int, History]) -> None:
        """Its borrower has ended. The ledger shows how far that came. `suspects` is by offset."""
        partition, jobs = (run := account.loans[number]).partition, run.jobs
        words, done = partition.ledger.words, 0
        while done < len(jobs) and _is_marked(jobs[done], words):
            done += 1
        run.jobs = jobs[:done]
        for job in jobs[done:]:
            if (history := suspects.get(job.offset)) is None:
                run.jobs.append(job)
                continue
            partition.histories[job.offset] = history
            if job.batch is None:
                job.history = history
                run.jobs.append(job)
            else:
                sizes = [0] * (len(job.batch) - 1) + [job.size]
                run.jobs += pieces_of(Chunk(job.batch, [], sizes), {job.offset: history}, job.branch)
        self._scheduler.end(self.take_back(account, number, done), has_failed=False)

    def _take(self, queue: Queue, length: int, now: float) -> Run | None:
        scheduler, turns = self._scheduler, queue.turns
        for _ in range(min(len(turns), _TURNS_TRIED) if scheduler.is_calm(now) else 0):
            partition, branch = turns[0]
            jobs = self._jobs_of(partition, branch, length, now) if self._may_lend(partition, branch, now) else []
            if jobs and not branch.ready:
                turns.popleft()[1].has_turn = False
                if partition.backlog.records and not partition.is_one_lane:
                    queue.offer(partition, branch)
            else:
                turns.rotate(-1)
            if jobs:
                partition.running += 1
                scheduler.runs_out += 1
                return Run(
                    partition, branch, BORROWER, now, jobs, [], partition.ledger.words, bool(partition.outbox.entries)
                )
        return None

    def _may_lend(self, partition: Partition, branch: Branch, now: float) -> bool:
        route = branch.route
        if not route.is_worth_lending or route.breaker.is_outage or partition.state is not ACTIVE:
            return False
        return now <= partition.owner.trust.until and not (route.has_sent and self._scheduler.is_held(partition, now))

    def _jobs_of(self, partition: Partition, branch: Branch, length: int, now: float) -> list[Job]:
        """Long stretches of few lanes, so that there are lanes left for others."""
        ready = branch.ready
        length = 1 if partition.batch_wait is not None else min(length, partition.records // 4 or 1)
        if self._lets_in and partition.backlog.records:
            if not partition.is_one_lane:
                if branch.ready_jobs < LOOK_AHEAD + length:
                    partition.let_in(max(LOOK_AHEAD, length), now)
            elif partition.lanes.is_empty or (ready and partition.records - partition.backlog.records < length):
                partition.let_in(length, now)
        # What is lent runs later than it would here. So not the last that this worker has to do.
        has_more = len(branch.queue.turns) > 1 or self._scheduler.runs_out > len(self._out)
        keep, size = len(ready) // 2 if len(ready) > 1 or has_more else 1, 0
        jobs: list[Job] = []
        while len(ready) > keep and len(jobs) < length and size < _MOST_BYTES and ready[0][0].history is None:
            group = branch.take(1)
            partition.lanes.lengthen(group, min(length - len(jobs), _MOST_BYTES // (group[0].size + 1)))
            jobs += group
            for job in group:
                size += job.size
        return jobs


def _is_marked(job: Job, words: memoryview) -> bool:
    return not words[job.cell] if job.batch is None else words[BATCHES] > job.last_offset
