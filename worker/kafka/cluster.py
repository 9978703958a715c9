"""Watches the brokers and the topics, so that a wrong address or name never looks like an empty topic."""

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, cast

from confluent_kafka import KafkaError, KafkaException, Producer, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from kafkasup.shared import topic_ids
from kafkasup.shared.api.outputs import Destination
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.config.topic_names import is_pattern, matches
from kafkasup.shared.errors import Misconfigured, nearest
from kafkasup.shared.logs import logger
from kafkasup.worker.app.routes import Subscription
from kafkasup.worker.core.origin import PartitionId, label
from kafkasup.worker.kafka.admin import TIMEOUT_S, Admin, is_silence, quiet_logger
from kafkasup.worker.kafka.destinations import describe_destinations
from kafkasup.worker.kafka.log_bounds import Logs
from kafkasup.worker.kafka.login import explain_refusal, is_refusal, what_to_check
from kafkasup.worker.kafka.member import Listener, Member, SoleReader
from kafkasup.worker.kafka.no_producer import NoProducer
from kafkasup.worker.kafka.open_files import Shortage, hard_limit, shortage_of
from kafkasup.worker.kafka.owners import Owners, unowned
from kafkasup.worker.problems import Problems
from kafkasup.worker.shutdown import Shutdown

_WATCH_EVERY_S, _FOR_EACH_PARTITION_S, _LONGEST_GAP_S = 2, 0.005, 10
"""Each look makes objects for every partition, which takes 25 ms for 2,000."""
_MOST_NAMED = 8


class Topic(NamedTuple):
    id: int
    """See `topic_ids`."""
    partitions: int
    led: frozenset[int]
    """The partitions that have a leader."""
    replicas: int
    away: frozenset[int] = frozenset()
    """The brokers that hold a replica of it, and are out of the cluster."""


class Cluster:
    """One admin client for the process. Any thread may ask it about topics and offsets."""

    def __init__(self, settings: Settings, subscription: Subscription, problems: Problems) -> None:
        self._settings = settings
        self.is_embedded = settings.is_embedded
        self.is_dry_run = settings.is_dry_run
        self._subscription = subscription
        self.wanted = subscription.names
        """What to subscribe to: the names, and the topics that the patterns match. It is replaced, never changed."""
        self._problems = problems
        self._last_error = "no answer"
        self._login_error = ""
        self.has_answered = False
        self._cluster_id: str | None = None
        """None until the cluster has named a controller."""
        self.topics: dict[str, Topic] = {}
        """The latest word on each topic that has been seen to exist."""
        self._listed: list[str] = []
        """All topics that there are. It is known only if the app has a pattern."""
        self.in_trouble = self.has_looked = False
        self._admin = Admin(settings, self._on_error)
        self.logs = Logs(self._admin, settings)
        self.owners = Owners(settings.drain_timeout + 10)

    @property
    def admin(self) -> AdminClient:
        """Keep it for as long as a request of it is open, and no longer."""
        return self._admin.client

    @property
    def replicas(self) -> int:
        """For a topic that serves no other."""
        return min(len(self._admin.brokers), 3) or 1

    @property
    def _gap_s(self) -> float:
        partitions = sum(topic.partitions for topic in self.existing().values())
        return min(max(partitions * _FOR_EACH_PARTITION_S, _WATCH_EVERY_S), _LONGEST_GAP_S)

    def member(self, config: dict[str, Any], topics: list[str], listener: Listener) -> Member:
        if self._settings.start_alone is not None:
            return SoleReader(config | self._admin.bootstrap, topics, listener, self.partitions)
        return Member(config | self._admin.bootstrap, topics, listener)

    def producer(self, config: dict[str, Any]) -> Producer:
        if self.is_dry_run:
            return cast(Producer, NoProducer())
        return Producer(config | self._admin.login | self._admin.bootstrap | {"logger": quiet_logger("kafka.producer")})

    def describe_destinations(self, topics: list[str]) -> dict[str, Destination]:
        if self._cluster_id is None and not self._subscription.terms and not self.is_embedded:  # Nothing else asks.
            self._describe(topics[:1])
        if self._cluster_id is None:  # See `_describe`.
            return {}
        may_create = self._settings.producer.get("allow.auto.create.topics", "").lower() == "true"
        found = describe_destinations(self._admin, topics, may_create=may_create)
        # A dry run needs neither the topic nor the right to write to it.
        return {name: replace(each, obstacle="") for name, each in found.items()} if self.is_dry_run else found

    def watch(self, shutdown: Shutdown) -> None:
        """Runs until the worker ends."""
        while not shutdown.requested:
            try:
                self.look()
                # Never later: a worker that runs shows that it has enough.
                if not self.has_looked and (shortage := self.shortage_of_files()) and shortage.is_certain:
                    raise Misconfigured(shortage.text)
            except Misconfigured as refusal:
                shutdown.refuse(refusal, self._settings.drain_timeout)
            self.has_looked = True
            self._look_at_brokers()
            self._look_at_owners()
            time.sleep(0.5 if self.in_trouble else self._gap_s)

    def existing(self) -> dict[str, Topic]:
        return {name: self.topics[name] for name in self.wanted if name in self.topics}

    def apps_topics(self) -> dict[str, Topic]:
        """Those that exist, without kafkasup's own."""
        return {name: each for name, each in self.existing().items() if name not in self._subscription.internal}

    def partitions(self) -> list[PartitionId]:
        return [(name, number) for name, topic in self.existing().items() for number in range(topic.partitions)]

    def partitions_of(self, terms: Collection[str], is_meant: Callable[[str], bool]) -> list[PartitionId]:
        """Of topics that this worker may not read itself. Asks the cluster now, and is empty with no answer."""
        if any(map(is_pattern, terms)) and not self._subscription.patterns and self._match() is None:
            return []
        found = self.describe(set(filter(is_meant, [*(each for each in terms if not is_pattern(each)), *self._listed])))
        if any(isinstance(e, KafkaError) and e.code() != KafkaError.UNKNOWN_TOPIC_OR_PART for e in found.values()):
            return []
        return [
            (name, n) for name, each in sorted(found.items()) if isinstance(each, Topic) for n in range(each.partitions)
        ]

    def all_topics(self) -> list[str]:
        """Asks the cluster now. Empty with no answer."""
        try:
            return list(self._admin.metadata().topics)
        except KafkaException:
            return []

    def delete_topics(self, names: list[str]) -> str:
        """Returns why one could not be deleted. That is empty if all are gone."""
        client = self.admin
        outcomes = self._admin.outcomes(client, client.delete_topics(names, request_timeout=TIMEOUT_S) if names else {})
        errors = (each for each in outcomes.values() if isinstance(each, KafkaError))
        return next((each.str().rstrip(".") for each in errors if each.code() != KafkaError.UNKNOWN_TOPIC_OR_PART), "")

    def delete_records(self, before: Mapping[PartitionId, int]) -> dict[PartitionId, str]:
        """Returns the broker's refusals that will not pass by themselves."""
        if self.is_embedded or not before:
            return {}
        client, asked = self.admin, [TopicPartition(*which, offset) for which, offset in before.items()]
        outcomes = self._admin.outcomes(client, client.delete_records(asked, request_timeout=TIMEOUT_S))
        refusals = KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.POLICY_VIOLATION
        return {
            (at.topic, at.partition): each.str()
            for at, each in outcomes.items()
            if isinstance(each, KafkaError) and each.code() in refusals
        }

    def shortage_of_files(self) -> Shortage | None:
        """For a worker, with the brokers and partitions that are known by now."""
        return shortage_of(self._settings, len(self.partitions()), max(len(self._admin.brokers), 1), hard_limit())

    def describe(self, topics: Collection[str]) -> dict[str, Topic | KafkaError]:
        """Asks the cluster now. Where there are several brokers, the silence of one is not taken for an answer."""
        found = self._describe(topics)
        if len(self._admin.brokers) > 1 and any(map(is_silence, found.values())):
            found = self._describe(topics)
        for name, topic in found.items():
            if isinstance(topic, Topic):
                known_id = topic_ids.best_known(self.topics.get(name, topic).id, topic.id)
                found[name] = self.topics[name] = topic._replace(id=known_id)
        return found

    def describe_group(self, *, with_rights: bool = False) -> Any:
        """The broker's description of the group, or a KafkaError."""
        if self.is_embedded:  # It describes none, and has none with members.
            return KafkaError(KafkaError.GROUP_ID_NOT_FOUND)
        client, asked = self._admin.ask_about_group(name := self._settings.group, with_rights=with_rights)
        return self._admin.outcomes(client, {name: asked})[name]

    def ask_for_unowned(self) -> Callable[[], set[PartitionId] | KafkaError | None]:
        """Never blocks. What it returns gives the answer, or None until there is one."""
        client, asked = self._admin.ask_about_group(name := self._settings.group)
        until = time.monotonic() + 5

        def answer() -> set[PartitionId] | KafkaError | None:
            if not asked.done():
                return None if time.monotonic() < until else KafkaError(KafkaError._TIMED_OUT)
            group = self._admin.outcomes(client, {name: asked})[name]
            return group if isinstance(group, KafkaError) else unowned(group, self.partitions())

        return answer

    def look(self) -> None:
        """Brings the problems up to date. Raises Misconfigured if the first login is refused."""
        wanted = self._match() if self._subscription.patterns or not self.wanted else self.wanted
        found = self.describe(wanted or ())
        self.admin.poll(0)
        errors = {topic: error for topic, error in found.items() if isinstance(error, KafkaError)}
        for topic in self._subscription.internal:  # A worker is about to make it.
            if (
                topic in errors
                and topic not in self.topics
                and errors[topic].code() == KafkaError.UNKNOWN_TOPIC_OR_PART
            ):
                del errors[topic], found[topic]
        if wanted is None or any(map(is_silence, errors.values())):
            self._report_silence()
            return
        self.in_trouble = bool(errors) or (not wanted and bool(self._subscription.terms))
        self.wanted = wanted
        self.has_answered, self._login_error = True, ""
        if self._problems.clear("brokers"):
            logger.info("Kafka answers again.")
        for topic in found:
            if topic in errors:
                lasts_s = float("inf") if topic in self._subscription.names else 2 * self._gap_s
                self._problems.report(("topic", topic), self.explain(topic, errors[topic]), lasts_s)
            elif self._problems.clear(("topic", topic)):
                logger.info("Topic {} can be read now.", topic)

    def _describe(self, topics: Collection[str]) -> dict[str, Topic | KafkaError]:
        if not topics:
            return {}
        try:
            if self._cluster_id is None:
                answer = self._admin.metadata(next(iter(topics)))
                # Only a controller tells topic ids, and librdkafka's embedded cluster has none.
                if answer.controller_id not in answer.brokers:
                    return {each: _listed(self._admin.metadata(each).topics[each]) for each in topics}
                self._cluster_id = str(answer.cluster_id)
            client = self.admin
            futures = client.describe_topics(TopicCollection(list(topics)), request_timeout=TIMEOUT_S)
        except KafkaException as error:
            return dict.fromkeys(topics, error.args[0])
        outcomes = self._admin.outcomes(client, futures)
        return {topic: _described(outcome, self._cluster_id) for topic, outcome in outcomes.items()}

    def _look_at_brokers(self) -> None:
        if self.in_trouble:
            return
        for broker in {each for topic in self.existing().values() for each in topic.away}:
            address = f" at {self._admin.brokers[broker]}" if broker in self._admin.brokers else ""
            text = f"Broker {broker}{address} is down or does not answer. The other brokers stand in where they can."
            self._problems.report(("broker", broker), text, lasts_s=2 * self._gap_s + TIMEOUT_S)

    def _look_at_owners(self) -> None:
        if self.in_trouble or not self.owners.should_ask(set(self.partitions()), time.monotonic()):
            return
        if isinstance(group := self.describe_group(), KafkaError):
            return
        if late := self.owners.overdue(group, time.monotonic()):
            names = ", ".join(map(label, late[:_MOST_NAMED])) + (" and more" if late[_MOST_NAMED:] else "")
            text = f"No owner reads {names}: the group gave that to none of its members. A rebalance is being started."
            self._problems.report("owners", text)
        else:
            self._problems.clear("owners")

    def _match(self) -> list[str] | None:
        """None with no answer. The client's own patterns are of another dialect, and would match our dead letters."""
        try:
            listed = self._admin.metadata().topics
        except KafkaException:
            return None
        self._listed = list(listed)
        matched = [name for name in listed if self._subscription.covers(name)]
        for pattern in self._subscription.patterns:
            if any(matches([pattern], name) for name in listed):
                self._problems.clear(("pattern", pattern))
            else:
                self._problems.report(("pattern", pattern), f"No topic matches {pattern} yet.")
        return sorted({*self._subscription.names, *matched})

    def _report_silence(self) -> None:
        if len(self._admin.brokers) > 1 and self._does_any_broker_answer():
            text = f"One of Kafka's brokers does not answer: {self._last_error}."
            self._problems.report("one broker", text, lasts_s=2 * self._gap_s + TIMEOUT_S)
            self.in_trouble |= not self.has_answered
            return
        self.in_trouble, address = True, ",".join(self._settings.brokers)
        if self._login_error:
            text = explain_refusal(self._settings, self._login_error)
            if not self.has_answered:
                raise Misconfigured(text)
        else:
            text = f"Cannot reach Kafka at {address}: {self._last_error}. {what_to_check(self._settings)}"
        self._problems.report("brokers", text, event="unreachable")

    def _does_any_broker_answer(self) -> bool:
        try:
            self._admin.metadata(next(iter(self.wanted), None))
        except KafkaException:
            return False
        return True

    def explain(self, topic: str, error: KafkaError) -> str:
        if error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            return f"Topic {topic} cannot be read: {error.str()}."
        return f"Topic {topic} does not exist.{nearest(topic, self.all_topics())}"

    def _on_error(self, error: KafkaError) -> None:
        if is_refusal(error):
            self._login_error = error.str()
        elif error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()


def _listed(answer: Any) -> Topic | KafkaError:
    led = frozenset(number for number, each in answer.partitions.items() if each.leader >= 0)
    return answer.error or Topic(0, len(answer.partitions), led, len(answer.partitions[0].replicas))


def _described(answer: Any, cluster_id: str) -> Topic | KafkaError:
    if isinstance(answer, KafkaError):
        return answer
    partitions = answer.partitions
    return Topic(
        id=topic_ids.topic_id(cluster_id, answer.topic_id.get_least_significant_bits()),
        partitions=len(partitions),
        led=frozenset(each.id for each in partitions if each.leader is not None and each.leader.id >= 0),
        replicas=min(len(each.replicas) for each in partitions),
        away=frozenset(broker.id for each in partitions for broker in each.replicas if not broker.host),
    )
