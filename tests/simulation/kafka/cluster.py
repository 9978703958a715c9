"""The model of `worker/kafka/cluster.py` and `log_bounds.py`, which say what each method does."""

import zlib
from types import SimpleNamespace

from confluent_kafka import KafkaError, TopicPartition

from kafkasup.shared import topic_ids
from kafkasup.shared.api.outputs import Destination
from kafkasup.worker.kafka.admin import TIMEOUT_S
from kafkasup.worker.kafka.cluster import Topic
from kafkasup.worker.kafka.log_bounds import Bounds
from kafkasup.worker.kafka.owners import Owners, unowned
from tests.simulation.kafka.letters import LetterProducer
from tests.simulation.kafka.member import Member
from tests.simulation.kafka.producer import Producer

_WATCH_EVERY_S = 2
_RETRY_S = 0.2
_SILENCE = KafkaError(KafkaError._TIMED_OUT)


def ask(network, serve, otherwise):
    """Blocks. The answer is a little old by the time that it arrives."""
    broker, wait = network.broker, network.broker.scheduler.wait
    until = broker.scheduler.now + TIMEOUT_S
    while not network.is_up:
        if broker.scheduler.now >= until:
            return otherwise
        wait(_RETRY_S)
    answer = serve()
    wait(2 * broker.latency_s())
    return answer


class Logs:
    """With auto.offset.reset at earliest."""

    def __init__(self, network):
        self._network, self._logs = network, network.broker.logs

    def bounds(self, partitions):
        def serve():
            logs = (self._logs[which] for which in partitions if which in self._logs)
            return {log.which: Bounds(log.first, log.end, log.end, log.epoch) for log in logs}

        return ask(self._network, serve, {}) if partitions else {}

    def offsets_of(self, targets, bounds):
        named = {which: {"earliest": each.first, "latest": each.readable_end} for which, each in bounds.items()}
        return {which: at if isinstance(at, int) else named[which][at] for which, at in targets.items()}

    def fallbacks(self, bounds):
        return {which: each.first for which, each in bounds.items()}

    def first_counts(self, counts):
        return dict.fromkeys(counts, 0)

    def epoch_ends(self, epochs):
        def serve():
            return {which: self._logs[which].epoch_end(epoch) for which, epoch in epochs.items()}

        return ask(self._network, serve, {}) if epochs else {}


class Cluster:
    is_embedded = True
    """Like that cluster, it has every topic that is written to."""

    def __init__(self, network, wanted, hand_over_s):
        self._network, self._broker = network, network.broker
        self.wanted = wanted
        self.topics = {}
        self.in_trouble = self.has_looked = False
        self.bootstrap = {}
        self.logs = Logs(network)
        self.owners = Owners(hand_over_s)

    def member(self, config, topics, listener):
        return Member(self._network, config, topics, listener)

    def producer(self, config):
        return (Producer if config.get("enable.idempotence") else LetterProducer)(self._network, config)

    def describe_destinations(self, topics):
        return ask(self._network, lambda: dict.fromkeys(topics, Destination()), {})

    def existing(self):
        return {name: self.topics[name] for name in self.wanted if name in self.topics}

    def partitions(self):
        return [(name, number) for name, topic in self.existing().items() for number in range(topic.partitions)]

    def describe(self, topics):
        if not topics:
            return {}
        names = sorted(topics)
        found = ask(self._network, lambda: {name: self._topic(name) for name in names}, dict.fromkeys(names, _SILENCE))
        self.topics.update({name: topic for name, topic in found.items() if isinstance(topic, Topic)})
        return found

    def look(self):
        self.in_trouble = not all(isinstance(each, Topic) for each in self.describe(self.wanted).values())

    def watch(self, shutdown):
        clock = self._network.clock
        while not shutdown.requested:
            self.look()
            self.has_looked = True
            is_due = not self.in_trouble and self.owners.should_ask(set(self.partitions()), clock.now())
            if is_due and (group := ask(self._network, self._group, None)):
                self.owners.overdue(group, clock.now())
            clock.sleep(0.5 if self.in_trouble else _WATCH_EVERY_S)

    def ask_for_unowned(self):
        answers, scheduler = [None], self._broker.scheduler

        def serve():
            if self._network.is_up:
                answers.append(unowned(self._group(), self.partitions()))
            else:
                scheduler.after(TIMEOUT_S, lambda: answers.append(_SILENCE), self._network.gate)

        scheduler.after(2 * self._broker.latency_s(), serve, self._network.gate)
        return lambda: answers[-1]

    def _topic(self, name):
        if not (count := sum(topic == name for topic, _ in self._broker.logs)):
            return KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART)
        return Topic(topic_ids.topic_id("model", zlib.crc32(name.encode())), count, frozenset(range(count)), 1)

    def _group(self):
        """As the admin client describes one."""
        members = [
            SimpleNamespace(
                member_id=own.member_id,
                assignment=SimpleNamespace(topic_partitions=[TopicPartition(*which) for which in own.assignment]),
            )
            for own in self._broker.group.members.values()
        ]
        return SimpleNamespace(state=self._broker.group.state, members=members)
