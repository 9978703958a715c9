"""Commits each partition's progress, one request at a time, so that none overtakes another."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from itertools import product

from confluent_kafka import KafkaError

from kafkasup.shared.api.interceptors import Interceptor
from kafkasup.shared.clock import Clock
from kafkasup.shared.config.client_settings import session_timeout_s
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.logs import logger_for
from kafkasup.worker.app.deadlines import deadline
from kafkasup.worker.app.errors import FailureLog, failure_of
from kafkasup.worker.commit_requests import CommitRequests
from kafkasup.worker.core.metadata import Commit
from kafkasup.worker.core.origin import PartitionId, label
from kafkasup.worker.core.partition import Checkpoint, Partition
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.totals import ConsumerTotals
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.counts import Counts
from kafkasup.worker.kafka.group_errors import REBALANCING
from kafkasup.worker.kafka.member import IDLE_WAIT_S, SHORT_WAIT_S, CommitErrors
from kafkasup.worker.problems import Problems
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.sink.channels import Channel, Checkpoints

_RETRY_S = 0.05
_RENEW_EVERY_S = 20
"""Some brokers count offsets.retention.minutes from an offset's last commit, and that can be as low as one minute."""
_SOON_MENDED = (*REBALANCING, KafkaError._RETRY)
_NOT_OURS = (
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.FENCED_INSTANCE_ID,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._ASSIGNMENT_LOST,
    KafkaError._FATAL,
)
_SMALL_METADATA = "The broker's offset.metadata.max.bytes is below its default of 4096"


@dataclass(eq=False, kw_only=True)
class Commits:
    settings: Settings
    core: CoreLock
    clock: Clock
    shutdown: Shutdown
    problems: Problems
    counts: Counts
    requests: CommitRequests
    interceptors: list[Interceptor]
    channel: Channel
    totals: ConsumerTotals
    partitions: Callable[[], list[Partition]]
    """All of its consumer's."""
    on_committed: Callable[[Partition, Commit], None]

    def __post_init__(self) -> None:
        self._trusted_for_s = session_timeout_s(self.settings) / 2
        self._requests_seen = self._finished_before = 0
        self._due = self._rests_until = 0.0
        self._renewed_at = self.clock.now()
        self._offsets_only = self._is_distrusted = False
        self._log = FailureLog()
        self.in_flight: Checkpoints = {}
        self._outwaited: Checkpoints = {}
        self.is_failing = False

    @property
    def is_at_rest(self) -> bool:
        """Whether the commits that the broker has are the last: none of ours, or of our predecessor's, can follow."""
        return self.channel.poll() and not self.in_flight

    @property
    def breakdown(self) -> str:
        return self.channel.breakdown

    def hurry(self, within_s: float = 0.0) -> None:
        """Bring the next commit forward."""
        self._due = min(self._due, self.clock.now() + within_s)

    def doubt(self, partitions: Iterable[Partition]) -> None:
        """It takes a new commit to show that these are ours. An answer that is on its way may be old news."""
        with self.core as core:
            for partition in partitions:
                core.confirm(partition, None)
        self._is_distrusted = bool(self.in_flight)
        self.hurry()

    def keep_trust(self, now: float) -> None:
        """Call on each turn of any loop of the consumer's thread. A long gap between two calls may have been a freeze.

        The group may have replaced this member meanwhile, and the client have yet to learn of that.
        """
        if now > self.totals.trusted_until:
            self.doubt(self.partitions())
        with self.core:
            self.totals.trust(now + self._trusted_for_s)

    def tick(self, now: float) -> float:
        """Start a commit if one is due. Never blocks. Returns how soon to call again."""
        settings, totals = self.settings, self.totals
        has_outputs = settings.exactly_once  # Then a record is finished only by its commit.
        finished = totals.finished + totals.returned * has_outputs - self._finished_before
        if self.is_at_rest and (
            (requests := self.requests.count()) != self._requests_seen
            or now >= self._due
            or ((totals.confirming or (has_outputs and totals.wants_commit)) and now >= self._rests_until)
            or 0 < (settings.commit_every or 0) <= finished
        ):
            self._due, self._requests_seen = now + settings.commit_interval, requests
            self._finished_before += finished
            with self.core as core:
                totals.want_commit(False)
                changed = core.changed(totals)
            if now > self._renewed_at + _RENEW_EVERY_S:
                self._renewed_at, due = now, self._checkpoints(self.partitions())
            else:
                due = self.uncommitted(changed)
            if due:
                self.channel.start(due, self._on_answer)
                self.in_flight = due
        is_counting = settings.commit_every and (finished or totals.records)
        if totals.confirming or is_counting or (has_outputs and totals.wants_commit):
            return SHORT_WAIT_S
        return min(max(self._due - now, SHORT_WAIT_S), IDLE_WAIT_S) if has_outputs and totals.records else IDLE_WAIT_S

    def tick_in_a_revoke(self, partitions: Collection[Partition], now: float) -> None:
        """For those that stay. It waits for the answer, which cannot come by itself. Transactions use `tick`."""
        if self.settings.exactly_once or now < self._due or not (due := self.uncommitted(partitions)):
            return
        if self.in_flight is not self._outwaited:
            self.channel.wait_for(self.in_flight, self.in_flight, now)
            self._outwaited = self.in_flight
        self._due = self.clock.now() + self.settings.commit_interval
        self._note(due, errors := self.channel.commit(due, now))
        self._tell(due, errors)

    def uncommitted(self, partitions: Iterable[Partition]) -> Checkpoints:
        """A timer's effects move no offset."""
        checkpoints = self._checkpoints(partitions).items()
        return {each: own for each, own in checkpoints if own.returned or own.commit != each.committed}

    def settle(self, partitions: Collection[Partition], until: float) -> None:
        """Commit these and wait for the answer. For a revoke, where there is no polling."""
        if due := self.uncommitted(partitions):
            self.channel.wait_for(self.in_flight, due, until)
        while due := self.uncommitted(partitions):
            errors = self.channel.commit(due, until)
            self._note(due, errors)
            self._tell(due, errors)
            # While our revoke is open the group cannot move on, unless it has moved on without us.
            is_final = any(error.code() in _NOT_OURS + REBALANCING for error in errors.values())
            if errors and (is_final or self.clock.now() >= until):
                logger_for("commit_failed").warning(
                    "The last commit of {} failed: {}. An owner on another host will run again what finished "
                    "since the commit before.",
                    ", ".join(map(label, errors)),
                    next(iter(errors.values())).str(),
                )
                return
            if errors:
                self.clock.sleep(_RETRY_S)

    def close(self) -> None:
        self.channel.close()

    def _checkpoints(self, partitions: Iterable[Partition]) -> Checkpoints:
        checkpoints, room_bytes = {}, self.channel.room_bytes
        if room_bytes < math.inf:  # The oldest outputs get the room.
            with self.core:
                partitions = sorted(partitions, key=lambda each: each.unsent.since)
        for partition in partitions:
            with self.core as core:
                commit, returned = core.checkpoint(partition, room_bytes)
            room_bytes -= sum(each.size for each in returned)
            if self._offsets_only:
                bare = Progress(commit.progress.commit_point)
                commit = replace(commit, progress=bare, suspects=commit.suspects[:4], attempts=())
            checkpoints[partition] = Checkpoint(commit, returned)
        return checkpoints

    def _on_answer(self, errors: CommitErrors) -> None:
        sent, self.in_flight, self.is_failing = self.in_flight, {}, bool(errors)
        self._tell(sent, errors)
        if self._is_distrusted:
            self._is_distrusted = False
            return
        self._note(sent, errors)
        if errors:
            wait_s = _RETRY_S if all(error.code() in _SOON_MENDED for error in errors.values()) else 0.5
            self._rests_until = self.clock.now() + wait_s
            self.hurry(wait_s)

    def _tell(self, sent: Checkpoints, errors: CommitErrors) -> None:
        self.counts.add("failed_commits" if errors else "commits")
        if not self.interceptors:
            return
        by_outcome: dict[str | None, dict[PartitionId, int]] = {}
        for partition, (commit, _) in sent.items():
            outcome = errors[partition.id].str() if partition.id in errors else None
            by_outcome.setdefault(outcome, {})[partition.id] = commit.progress.commit_point
        for (outcome, offsets), interceptor in product(by_outcome.items(), self.interceptors):
            try:
                with deadline(name := f"{type(interceptor).__name__}.on_commit"):
                    interceptor.on_commit(dict(offsets), outcome)
            except BaseException as failure:  # Even SystemExit: it would end the consumer.
                self._log.write(f"{name} failed.", failure_of(failure).trace, self.clock.now())

    def _note(self, sent: Checkpoints, errors: CommitErrors) -> None:
        problems = self.problems
        for partition, (commit, _) in sent.items():
            if partition.id not in errors:
                self.on_committed(partition, commit)
                with self.core as core:
                    core.confirm(partition, commit)
        for error in errors.values():
            if error.code() != KafkaError.OFFSET_METADATA_TOO_LARGE:
                if error.code() not in _SOON_MENDED:
                    problems.report(
                        ("commit", error.code()), f"A commit failed: {error.str()}.", lasts_s=5, event="commit_failed"
                    )
            elif (settings := self.settings).exactly_once:
                text = f"{_SMALL_METADATA}, and exactly_once needs that much to list what has finished. Raise it."
                self.shutdown.refuse(Misconfigured(text), settings.drain_timeout)
            else:
                self._offsets_only = True
                text = "so commits now leave out the records that finished ahead of others"
                problems.report(
                    "metadata", f"{_SMALL_METADATA}, {text}. A hand-over will run those again.", event="commit_failed"
                )
