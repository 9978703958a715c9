"""The owner's side: it offers work while it is busy, sends loans off, and settles what comes back."""

import math
from dataclasses import dataclass, field

from kafkasup.shared.clock import Clock
from kafkasup.shared.ipc.deaths import Death
from kafkasup.shared.logs import logger
from kafkasup.worker.app.errors import failure_of_death
from kafkasup.worker.commit_requests import CommitRequests
from kafkasup.worker.core.core import Core
from kafkasup.worker.core.history import History
from kafkasup.worker.core.lending import Account, Lent, Recalled
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.counts import Counts
from kafkasup.worker.share.links import Link
from kafkasup.worker.share.messages import Answer, Leaving, Loan, Recall, Wish, columns_of
from kafkasup.worker.share.neighbours import Neighbours
from kafkasup.worker.source.journals import after_death
from kafkasup.worker.state.loans import entries_for

_NOTE_WITHIN_S = 2
"""The parent's note of a death takes some milliseconds, unless the disk refuses it."""
_LOOK_FOR_NOTE_S = 1
"""A process that the borrower had started may outlive it, and keep the link open."""


@dataclass(eq=False)
class _Borrower:
    link: Link
    heard_at: float
    accounts: list[Account] = field(default_factory=list)
    pid: int = 0
    slot: int = 0
    closed_at: float = math.inf

    @property
    def has_loans(self) -> bool:
        return any(account.loans for account in self.accounts)


class Lender:
    def __init__(
        self,
        core: CoreLock,
        clock: Clock,
        counts: Counts,
        requests: CommitRequests,
        neighbours: Neighbours,
        queues: list[Queue],
    ) -> None:
        """`queues` has one for each pool."""
        self.handled = 0
        """Records that borrowers have run."""
        self._core, self._clock, self._counts, self._requests = core, clock, counts, requests
        self._neighbours, self._queues = neighbours, queues
        self._borrowers: list[_Borrower] = []
        core.listen(self._send)

    def links(self) -> list[Link]:
        return [each.link for each in self._borrowers]

    def turn(self, now: float, *, is_busy: bool) -> None:
        self._neighbours.offer(is_busy)
        self._borrowers += [_Borrower(link, now) for link in self._neighbours.accept()]
        if not self._borrowers:
            return
        # Before the messages, so that all that a dead one has said is heard first.
        notes = {each: self._note_of(each, now) for each in self._borrowers}
        heard = {each: self._hear(each, now) for each in self._borrowers}
        handled = self.handled
        with self._core as core:
            now = self._clock.now()
            for borrower, messages in heard.items():
                for message in messages:
                    if isinstance(message, Answer):
                        self._settle(core, borrower, message, now)
                deaths = {} if messages and isinstance(messages[-1], Leaving) else notes[borrower]
                if deaths is not None or (borrower.link.is_closed and not borrower.has_loans):
                    self._part_from(core, borrower, deaths or {}, now)
            willing = [each for each in self._borrowers if is_busy and each.accounts and not each.link.is_closed]
            for pool, queue in enumerate(self._queues):
                core.lending.offer(queue, [each.accounts[pool] for each in willing], now)
        if self.handled > handled:
            self._counts.add("lent", self.handled - handled)

    def _note_of(self, borrower: _Borrower, now: float) -> dict[int, Death] | None:
        """By token, if it has died with loans."""
        if not borrower.has_loans or not (borrower.link.is_closed or now > borrower.heard_at + _LOOK_FOR_NOTE_S):
            return None
        deaths, borrower.heard_at = self._neighbours.take_deaths(borrower.pid), now
        if deaths is None and now <= borrower.closed_at + _NOTE_WITHIN_S:
            return None
        logger.warning(
            "Slot {} has ended with records of this worker. What it had not finished runs here.", borrower.slot
        )
        return deaths or {}

    def _hear(self, borrower: _Borrower, now: float) -> list[object]:
        if messages := borrower.link.receive():
            borrower.heard_at = now
        if borrower.link.is_closed:
            borrower.closed_at = min(borrower.closed_at, now)
        for wish in (each for each in messages if isinstance(each, Wish)):
            if not borrower.accounts:
                borrower.pid, borrower.slot = wish.pid, wish.slot
                borrower.accounts = [Account(borrower) for _ in self._queues]
                self._neighbours.take_deaths(wish.pid)  # Of an earlier process with that id.
            for account, terms in zip(borrower.accounts, wish.pools, strict=True):
                account.wish(*terms)
        return messages

    def _settle(self, core: Core, borrower: _Borrower, answer: Answer, now: float) -> None:
        pool, number, started, effects, result, asks_for_commit = answer
        if (shard := borrower.accounts[pool].loans[number].origin.shard) is not None:
            shard.finish(effect for own in effects.values() for effect in own)
        if result is None:
            core.lending.shorten(borrower.accounts[pool], number, started, effects, now)
            return
        core.settle(core.lending.take_back(borrower.accounts[pool], number, effects), result, now, started)
        self.handled += result.handled
        if asks_for_commit:
            self._requests.ask(None)

    def _part_from(self, core: Core, borrower: _Borrower, deaths: dict[int, Death], now: float) -> None:
        suspects = {
            token: {each.offset: History(each, failure_of_death(each.cause)) for each in after_death((), death)}
            for token, death in deaths.items()
        }
        for account in borrower.accounts:
            for number, run in list(account.loans.items()):
                core.write_off(account, number, suspects.get(run.origin.token, {}), now)
        borrower.link.close()
        self._borrowers.remove(borrower)

    def _send(self, event: object) -> None:
        """On whichever thread last left the core, so that a loan waits for no other thread to get the GIL."""
        if isinstance(event, Lent):
            message: object = _loan_of(event)
        elif isinstance(event, Recalled):
            message = Recall(event.token, event.cancels)
        else:
            return
        borrower = event.account.borrower
        assert isinstance(borrower, _Borrower)
        borrower.link.send(message)


def _loan_of(lent: Lent) -> Loan:
    _, number, run, jobs, until = lent
    origin = run.origin if run.origin.shard is None else run.origin._replace(shard=entries_for(run.origin.shard, jobs))
    return Loan(
        *(number, origin, run.route, until),
        words=len(run.cells),
        is_behind_effects=run.is_behind_effects,
        columns=columns_of(jobs),
        cells=[job.cell for job in jobs],
        batch_attempt=0 if jobs[0].batch is None else jobs[0].attempt,
        times=[job.time for job in jobs] if jobs[-1].time else [],
    )
