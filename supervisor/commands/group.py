"""A consumer group as a command sees it: from outside, without joining."""

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import wait
from dataclasses import dataclass, replace

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from kafkasup.shared.config.client_settings import consumer_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.config.topic_names import is_name
from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.lags import Lag
from kafkasup.shared.logs import client_log
from kafkasup.worker.app.layouts import CHANGELOG, REPARTITION, state_of_topic
from kafkasup.worker.app.routes import Subscription
from kafkasup.worker.core.metadata import moved_to
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.kafka.added_partitions import is_added
from kafkasup.worker.kafka.admin import TIMEOUT_S, is_silence
from kafkasup.worker.kafka.cluster import Cluster, Topic
from kafkasup.worker.kafka.log_bounds import Bounds
from kafkasup.worker.kafka.login import login_config
from kafkasup.worker.kafka.member import Offsets, Stored, last_commits, listed
from kafkasup.worker.problems import Problems

_TIMEOUT_S = 10


@dataclass(frozen=True)
class GroupMember:
    name: str
    """Its static id, or else its client id."""
    host: str
    partitions: list[PartitionId]

    def __str__(self) -> str:
        return f"{self.name} at {self.host}"


class Group:
    """Its methods raise Trouble. Close it when done."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._name = settings.group
        self._cluster = cluster
        # The admin client's call for a group's offsets can crash the process while the coordinator starts.
        config = consumer_config(settings) | {"logger": client_log("kafka")} | login_config(settings)
        self._consumer = Consumer(config)

    @classmethod
    def apart(cls, settings: Settings) -> "Group":
        """For a caller that names the topics itself, and outlasts an outage. Raises Misconfigured."""
        return cls(settings, Cluster(settings, Subscription((), settings), Problems(log=False)))

    def close(self) -> None:
        self._consumer.close()

    def partitions(self) -> list[PartitionId]:
        return self._cluster.partitions()

    def counts_of(self, topics: Collection[str]) -> dict[str, int]:
        """The partitions of those that exist."""
        found = self._cluster.describe(list(filter(is_name, topics)))
        return {name: each.partitions for name, each in found.items() if isinstance(each, Topic)}

    def is_repartition(self, topic: str) -> bool:
        return bool(state_of_topic(topic, self._name, REPARTITION))

    def committed(self, partitions: list[PartitionId]) -> dict[PartitionId, int | None]:
        try:
            self._consumer.poll(0)  # For the log, and an OAuth token.
            answers = self._consumer.committed([TopicPartition(*each) for each in partitions], _TIMEOUT_S)
            if errors := [answer.error for answer in answers if answer.error]:
                raise KafkaException(errors[0])
        except KafkaException as error:
            raise Trouble(f"Cannot read the offsets of group {self._name}: {error.args[0].str()}.") from None
        return {(each.topic, each.partition): each.offset if each.offset >= 0 else None for each in answers}

    def last_commits(self, partitions: list[PartitionId]) -> dict[PartitionId, Stored]:
        if len(found := last_commits(self._consumer, partitions, _TIMEOUT_S) if partitions else {}) < len(partitions):
            self.committed(partitions)  # That says why.
            raise Trouble(f"Cannot read the offsets of group {self._name}. Try again.")
        return found

    def lags(self, topics: Collection[str]) -> list[Lag]:
        """Topics that do not exist, and partitions with no leader, are left out."""
        self._cluster.admin.poll(0)  # For the log, and an OAuth token.
        described = self._cluster.describe(topics)
        for error in described.values():
            if isinstance(error, KafkaError) and is_silence(error):
                raise Trouble(f"Kafka does not answer: {error.str()}.")
        led = sorted((name, n) for name, topic in described.items() if isinstance(topic, Topic) for n in topic.led)
        # The commits first, or one could lie past the end that was read.
        committed = self.committed(led) if led else {}
        bounds = self._cluster.logs.bounds(led)
        gone = {
            each: log
            for each, log in bounds.items()
            if (at := committed[each]) is None or not log.first <= at <= log.end
        }
        counts = self._first_counts(uncommitted := [each for each in gone if committed[each] is None])
        added = {each: gone[each].first for each in uncommitted if is_added(each[1], counts[each[0]])}
        starts = {**self._cluster.logs.fallbacks(gone), **added}
        return [
            Lag(*which, committed[which], log.readable_end, starts.get(which), log.end - log.readable_end)
            for which, log in sorted(bounds.items())
        ]

    def members(self) -> list[GroupMember]:
        if isinstance(group := self._cluster.describe_group(), KafkaError):
            if group.code() == KafkaError.GROUP_ID_NOT_FOUND:
                return []
            raise Trouble(f"Cannot describe group {self._name}: {group.str()}.")
        return [
            GroupMember(
                member.group_instance_id or member.client_id,
                member.host.lstrip("/"),
                [(each.topic, each.partition) for each in member.assignment.topic_partitions],
            )
            for member in group.members
        ]

    def delete(self) -> None:
        """For one with a random name, and the topics of its states. If the broker refuses, its offsets expire."""
        topics = self._cluster.all_topics()
        self._cluster.delete_topics(
            [t for t in topics if state_of_topic(t, self._name, CHANGELOG) or self.is_repartition(t)]
        )
        admin = self._cluster.admin
        # With no timeout of its own: see `Admin.ask_about_group`.
        wait(admin.delete_consumer_groups([self._name], request_timeout=3600).values(), TIMEOUT_S)

    def move(self, offsets: Mapping[PartitionId, int], bounds: Mapping[PartitionId, Bounds]) -> None:
        """The broker refuses this while the group has members."""
        topics, counts = self._cluster.topics, self._first_counts(offsets)
        marks = {which: each.commit.mark for which, each in self.last_commits(list(offsets)).items() if each.commit}
        moved = {each: moved_to(at, topics[each[0]].id, bounds[each].epoch) for each, at in offsets.items()}
        self.commit({e: replace(own, first_count=counts[e[0]], mark=marks.get(e, 0)) for e, own in moved.items()})

    def commit(self, offsets: Offsets) -> None:
        """Likewise."""
        try:
            self._consumer.commit(offsets=listed(offsets), asynchronous=False)
        except KafkaException as error:
            raise Trouble(f"The broker refused the new offsets: {error.args[0].str()}. Has a member joined?") from None

    def _first_counts(self, partitions: Iterable[PartitionId]) -> dict[str, int]:
        now = {topic: self._cluster.topics[topic].partitions for topic, _ in partitions}
        if len(counts := self._cluster.logs.first_counts(now)) < len(now):
            raise Trouble(f"Cannot read the offsets of group {self._name}: its coordinator does not answer.")
        return counts
