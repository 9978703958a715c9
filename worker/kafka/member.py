"""One member of the group: the only code that calls a Consumer, and only from one thread."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from kafkasup.shared.logs import client_log
from kafkasup.worker.core import metadata
from kafkasup.worker.core.metadata import Commit
from kafkasup.worker.core.origin import PartitionId, label

Offsets = dict[PartitionId, Commit]
CommitErrors = dict[PartitionId, KafkaError]

_SEEK_PATIENCE_S, _COORDINATOR_PATIENCE_S = 10, 1


class Stored(NamedTuple):
    """A partition's last commit."""

    offset: int | None = None
    epoch: int | None = None
    commit: Commit | None = None
    """Its metadata, if that is ours."""


IDLE_WAIT_S = 0.1
"""The longest that a consumer waits for records, and so the longest it takes to notice a stop."""
SHORT_WAIT_S = 0.005
"""For a consumer that awaits something else too. Not even a callback ends its wait for records."""


class MemberBroken(Exception):
    """This consumer cannot go on. A new one with the same id can."""


CLIENT_ERRORS = MemberBroken, KafkaException
"""A new client may mend these. Any other error is kafkasup's own."""


class Listener(Protocol):
    """Called from inside `fetch` and `close`."""

    def assigned(self, partitions: list[PartitionId]) -> None:
        """They start paused: see `fetch_from`."""

    def released(self, partitions: list[PartitionId], *, lost: bool) -> None:
        """They go to their next owner when this returns, or have gone already if `lost`."""


class Member:
    def __init__(self, config: dict[str, Any], topics: list[str], listener: Listener) -> None:
        self.joined = False
        self._listener = listener
        self._thread = threading.get_ident()
        self._eager = "cooperative" not in config.get("partition.assignment.strategy", "cooperative")
        self._seek_failing_since: dict[PartitionId, float] = {}
        self._config = config
        self._stand_in: Consumer | None = None
        self._awaiting: tuple[Offsets, Callable[[CommitErrors], None]] | None = None
        self._client = Consumer(
            {
                # A coordinator that is frozen would otherwise be noticed only when the session has run out.
                "coordinator.query.interval.ms": 2000,
                **config,
                "logger": client_log("kafka"),
                "on_commit": self._on_commit,
                # Connection errors are in the client's log already, and the cluster watch explains them.
                "error_cb": lambda _: None,
            }
        )
        self.subscribe(topics)

    @property
    def _consumer(self) -> Consumer:
        if threading.get_ident() != self._thread:
            # The client would make this thread wait behind consume(), which can deadlock a revoke.
            raise RuntimeError("A consumer was called from a thread other than its own.")
        return self._client

    @property
    def _fetcher(self) -> Consumer:
        return self._consumer if self._stand_in is None else self._stand_in

    def begin_stand_in(self, partitions: list[PartitionId]) -> None:
        """Inside a revoke: another client fetches these, until `end_stand_in`. They start paused."""
        config = {name: value for name, value in self._config.items() if name != "group.instance.id"}
        self._stand_in = Consumer(config | {"logger": client_log("kafka"), "error_cb": lambda _: None})
        self._stand_in.assign(placed := [TopicPartition(*each, OFFSET_BEGINNING) for each in partitions])
        self._stand_in.pause(placed)

    def end_stand_in(self) -> None:
        stand_in, self._stand_in = self._stand_in, None
        self._seek_failing_since.clear()
        if stand_in is not None:
            stand_in.close()

    def adopt(self) -> None:
        """From now on it belongs to the calling thread. The last one must be done with it."""
        self._thread = threading.get_ident()

    def subscribe(self, topics: list[str]) -> None:
        """A later call starts a rebalance."""
        self.topics = topics
        self._consumer.subscribe(topics, on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_lost)

    def fetch(self, limit: int, wait_s: float) -> list[Any]:
        """Records and error events. Returns once it has `limit` of them, or after `wait_s`."""
        return self._fetcher.consume(limit, wait_s)

    def pause(self, partitions: Iterable[PartitionId]) -> None:
        self._fetcher.pause([TopicPartition(*each) for each in partitions])

    def fetch_from(self, partition: PartitionId, offset: int, epoch: int | None) -> bool:
        """Resume a partition at `offset`. False if the client is not ready for that yet.

        The client first asks the broker whether leader epoch `epoch` reached that far, and reports a reset if not.
        """
        self._fetcher.resume([TopicPartition(*partition)])
        try:
            self._fetcher.seek(TopicPartition(*partition, offset, leader_epoch=-1 if epoch is None else epoch))
        except KafkaException as error:
            self.pause([partition])
            now = time.monotonic()
            if now - self._seek_failing_since.setdefault(partition, now) > _SEEK_PATIENCE_S:
                # A fetcher that met an offset out of range stays stopped, and a pause can swallow that news.
                raise MemberBroken(f"It cannot fetch {label(partition)}: {error.args[0].str()}") from None
            return False
        self._seek_failing_since.pop(partition, None)
        return True

    def last_epoch(self, partition: PartitionId) -> int | None:
        """Of what the client has delivered of a partition, transaction markers included."""
        return self._fetcher.position([TopicPartition(*partition)])[0].leader_epoch

    def log_end(self, partition: PartitionId) -> int:
        """As of the last fetch, with what open transactions have written. Negative before the first."""
        return self._fetcher.get_watermark_offsets(TopicPartition(*partition), cached=True)[1]

    def is_called(self, member_id: str) -> bool:
        return self._consumer.memberid() == member_id

    def committed(self, partitions: Iterable[PartitionId], timeout_s: float) -> dict[PartitionId, Stored]:
        """Those with no answer are left out."""
        return last_commits(self._consumer, partitions, timeout_s)

    def commit(self, offsets: Offsets) -> CommitErrors:
        """Blocks, with no timeout of its own."""
        try:
            answers = self._consumer.commit(offsets=listed(offsets), asynchronous=False)
        except KafkaException as error:
            return dict.fromkeys(offsets, error.args[0])
        return {(each.topic, each.partition): each.error for each in answers if each.error}

    def start_commit(self, offsets: Offsets, on_answer: Callable[[CommitErrors], None]) -> None:
        """`on_answer` runs inside a later `fetch`. Start no other until it has."""
        self._consumer.commit(offsets=listed(offsets), asynchronous=True)
        self._awaiting = offsets, on_answer

    def group_metadata(self) -> bytes | None:
        """For a transaction. None with no member id, since the broker might then take its offsets unchecked."""
        metadata, member_id = self._consumer.consumer_group_metadata(), self._consumer.memberid()
        return metadata if member_id and member_id.encode() in metadata else None

    def leave(self, deadline: float) -> bool:
        """Leave the group for real, which closing a static member does not. False if time ran out."""
        # During a join the member has no id yet, so it would look as if it had left.
        # The client also forgets its id as it sends the leave, even to a coordinator that is frozen and replaced.
        while not (self.joined and self._does_coordinator_answer()):
            if time.monotonic() >= deadline:
                return False
            self.fetch(1, 0.02)
        self._consumer.unsubscribe()
        # The leave is sent only after polling has served the revoke.
        while self._consumer.memberid() and time.monotonic() < deadline:
            self.fetch(1, 0.02)
        return not self._consumer.memberid()

    def close(self) -> None:
        self._consumer.close()

    def _does_coordinator_answer(self) -> bool:
        """It is asked of a partition that cannot exist, since an open transaction would hold up the answer."""
        try:
            self._consumer.committed([TopicPartition(self.topics[0], 2**31 - 1)], _COORDINATOR_PATIENCE_S)
        except KafkaException:
            return False
        return True

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        # The real start comes with a seek. Until then any offset will do that spares the client its own
        # lookup, and this one could only ever repeat records, not skip them.
        placed = [TopicPartition(each.topic, each.partition, OFFSET_BEGINNING) for each in partitions]
        if self._eager:
            consumer.assign(placed)
        else:
            consumer.incremental_assign(placed)
        consumer.pause(placed)
        self.joined = True
        self._seek_failing_since.clear()
        self._listener.assigned(_ids(partitions))

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._listener.released(_ids(partitions), lost=False)

    def _on_lost(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.joined = False
        self._listener.released(_ids(partitions), lost=True)

    def _on_commit(self, error: KafkaError | None, answers: list[TopicPartition]) -> None:
        if self._awaiting is not None:
            (offsets, on_answer), self._awaiting = self._awaiting, None
            errors = {(each.topic, each.partition): each.error for each in answers if each.error}
            on_answer(dict.fromkeys(offsets, error) | errors if error else errors)


class SoleReader(Member):
    """It takes every partition, and commits as a group that has no members. So there is never a rebalance."""

    def __init__(
        self, config: dict[str, Any], topics: list[str], listener: Listener, existing: Callable[[], list[PartitionId]]
    ) -> None:
        self._existing = existing
        self._taken: set[PartitionId] = set()
        super().__init__(config, topics, listener)
        self._eager = False

    def subscribe(self, topics: list[str]) -> None:
        self.topics = topics

    def fetch(self, limit: int, wait_s: float) -> list[Any]:
        if new := [each for each in self._existing() if each not in self._taken]:
            self._taken.update(new)
            self._on_assign(self._consumer, [TopicPartition(*each) for each in new])
        return super().fetch(limit, wait_s)

    def group_metadata(self) -> bytes | None:
        return bytes(self._consumer.consumer_group_metadata())


def last_commits(consumer: Consumer, partitions: Iterable[PartitionId], timeout_s: float) -> dict[PartitionId, Stored]:
    """Those with no answer are left out."""
    try:
        answers = consumer.committed([TopicPartition(*each) for each in partitions], timeout_s)
    except KafkaException:
        return {}
    return {(each.topic, each.partition): _stored(each) for each in answers if each.error is None}


def _ids(partitions: list[TopicPartition]) -> list[PartitionId]:
    return [(each.topic, each.partition) for each in partitions]


def _stored(answer: Any) -> Stored:
    if answer.offset < 0:
        return Stored()
    try:
        commit = metadata.decode(answer.offset, answer.metadata or "")
    except UnicodeDecodeError:  # Another client's metadata can read back with junk at its end.
        commit = None
    return Stored(answer.offset, answer.leader_epoch, commit and replace(commit, epoch=answer.leader_epoch))


def listed(offsets: Offsets) -> list[TopicPartition]:
    """As the client takes commits."""
    return [
        TopicPartition(
            *which, each.progress.commit_point, metadata.encode(each), -1 if each.epoch is None else each.epoch
        )
        for which, each in offsets.items()
    ]
