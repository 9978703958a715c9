"""The Channel of exactly_once. Outputs wait in memory, and each commit writes them all in one short transaction.

So a transaction holds exactly the outputs of what its commit calls finished, while handlers run on. One that is aborted
has changed nothing here: the next commit has the same outputs, and newer ones behind them.
"""

from dataclasses import dataclass

from confluent_kafka import KafkaError

from kafkasup.shared.clock import Clock, ring
from kafkasup.shared.errors import Misconfigured
from kafkasup.worker.core.sending import Collected
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.member import CLIENT_ERRORS, CommitErrors, Member, Offsets
from kafkasup.worker.kafka.transactor import Transactor
from kafkasup.worker.kafka.writer import AGAIN
from kafkasup.worker.problems import Problems
from kafkasup.worker.roster import Roster
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.sink.changelogs import Updates
from kafkasup.worker.sink.channels import Checkpoints, OnAnswer, offsets_of
from kafkasup.worker.sink.outcomes import Outcomes, outputs_of
from kafkasup.worker.sink.room import Room

_LEAST_PATIENCE_S = 0.7
"""For a last commit, which may be past its deadline before it starts."""
_STUCK_AFTER_S = 15
_NOT_A_MEMBER = KafkaError(KafkaError.UNKNOWN_MEMBER_ID, "This consumer is not in the group just now")


@dataclass
class _Transaction:
    offsets: Offsets
    collected: Collected
    member: bytes | None
    on_answer: OnAnswer
    errors: CommitErrors | None = None
    """Set last, by the channel's thread."""


@dataclass(eq=False, kw_only=True)
class Transactions:
    """It has a thread of its own, for as long as its consumer lives."""

    drain_timeout_s: float
    clock: Clock
    shutdown: Shutdown
    problems: Problems
    roster: Roster
    outcomes: Outcomes
    cluster: Cluster
    member: Member
    transactor: Transactor

    def __post_init__(self) -> None:
        self.breakdown, self._room = "", Room(self.transactor.timeout_s)
        self._bell = self.clock.bell()
        self._current: _Transaction | None = None
        self._has_fenced = self._is_closed = False
        self._waiting_since = self._alive_at = self.clock.now()
        self.clock.start_thread(self._serve, "transactions")

    @property
    def room_bytes(self) -> float:
        return self._room.bytes

    def poll(self) -> bool:
        if (current := self._current) is not None and current.errors is not None:
            self._current = None
            current.on_answer(current.errors)
        is_ready = self._has_fenced and self._current is None
        if not is_ready and self.clock.now() > self._alive_at + 2 * self.transactor.timeout_s + _STUCK_AFTER_S:
            self.breakdown = self.breakdown or "A transaction is stuck inside the Kafka client."
        return is_ready and not self.breakdown

    def start(self, checkpoints: Checkpoints, on_answer: OnAnswer) -> None:
        self._alive_at = self.clock.now()
        collected = {partition: each.returned for partition, each in checkpoints.items()}
        self._current = _Transaction(offsets_of(checkpoints), collected, self.member.group_metadata(), on_answer)
        ring(self._bell)

    def wait_for(self, in_flight: Checkpoints, due: Checkpoints, until: float) -> None:
        self._wait(until)

    def commit(self, checkpoints: Checkpoints, until: float) -> CommitErrors:
        answers: list[CommitErrors] = []
        if self._has_fenced and self._current is None and not self.breakdown:
            self.start(checkpoints, answers.append)
            self._wait(until)
        error = KafkaError(KafkaError._FATAL, self.breakdown or "The transaction had no answer in time")
        return answers[0] if answers else dict.fromkeys(offsets_of(checkpoints), error)

    def close(self) -> None:
        self._is_closed = True
        ring(self._bell)

    def _wait(self, until: float) -> None:
        until = max(until, self.clock.now() + _LEAST_PATIENCE_S)
        while not (self.poll() or self.breakdown) and self.clock.now() < until:
            self.clock.sleep(0.002)

    def _serve(self) -> None:
        cause = "The thread for transactions has ended."
        try:
            with self.shutdown.on_error(unless=CLIENT_ERRORS):
                self._connect_and_run()
        except Misconfigured as refusal:
            self.shutdown.refuse(refusal, self.drain_timeout_s)
            cause = str(refusal)
        except CLIENT_ERRORS as failure:
            cause = str(failure)
        self.breakdown = cause
        self.transactor.close()

    def _connect_and_run(self) -> None:
        while not self._is_closed and (error := self.transactor.connect(self._is_wanted)):
            if self._is_wanted():
                self.problems.report("fence", f"Transactions cannot start yet: {error.str()}.", lasts_s=2)
                self.clock.sleep(0.5)
        self._has_fenced = True
        if not self._is_closed:
            self.roster.allow_commits()
        while not self._is_closed:
            if (current := self._current) is not None and current.errors is None:
                error = self._run(current)
                current.errors = {} if error is None else dict.fromkeys(current.offsets, error)
            elif not self._bell.acquire(timeout=1):
                self.transactor.poll()

    def _run(self, transaction: _Transaction) -> KafkaError | None:
        offsets, collected, member = transaction.offsets, transaction.collected, transaction.member
        if member is None:
            return _NOT_A_MEMBER
        (updates := Updates(collected, offsets)).check_partitions(self.cluster)
        error: KafkaError | None = AGAIN
        if not updates.failed():
            self._waiting_since = self.clock.now()
            error = self.transactor.commit(outputs_of(collected) + updates.records(), offsets, member, self._is_wanted)
            if (began_at := self.transactor.began_at) is not None:  # No smaller one would connect sooner.
                size = sum(entry.size for entries in collected.values() for entry in entries)
                self._room.fit(size, self.clock.now() - began_at, is_committed=error is None)
        if error is None:
            # Here, and not with the answer: nothing that happens to that may get these outputs written again.
            self.outcomes.delivered(collected, updates, self.transactor.id_in_use)
        elif error is AGAIN:
            updates.note_refusals()
            self.outcomes.rewind(updates.failed())
            self.outcomes.rewind_refused(collected)
        return error

    def _is_wanted(self) -> bool:
        self._alive_at = self.clock.now()
        self.outcomes.waiting("A transaction", self._waiting_since)
        return not self._is_closed
