"""What the contract tests can do to a cluster, once for the model and once for real Kafka."""

import contextlib
import random
import threading
import time

from kafkasup.shared.api.outputs import NOW, Output
from kafkasup.shared.clock import Clock
from kafkasup.shared.config.client_settings import consumer_config
from kafkasup.shared.config.producer_settings import outputs_config
from kafkasup.shared.config.settings import Settings
from kafkasup.worker.app.routes import Subscription
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.destinations import Destinations
from kafkasup.worker.kafka.member import Member
from kafkasup.worker.kafka.writer import Writer
from kafkasup.worker.problems import Problems
from tests.simulation.kafka import cluster as model
from tests.simulation.kafka.broker import REFUSED_MARK, Broker, Network
from tests.simulation.scheduler import Scheduler, VirtualClock
from tests.support.cut_log import cut_logs
from tests.support.kafka import unique
from tests.support.waiting import wait_until


class Probe:
    """A member, with all that it has delivered and all that its listener was told."""

    def __init__(self, make_member):
        self.told, self.owned, self.records, self.events = [], set(), [], []
        self.in_revoke = lambda partitions: None
        self.is_closed = False
        self.member = make_member(self)

    def assigned(self, partitions):
        self.told.append(("assigned", sorted(partitions)))
        self.owned |= set(partitions)

    def released(self, partitions, *, lost):
        self.told.append(("lost" if lost else "revoked", sorted(partitions)))
        self.in_revoke(partitions)
        self.owned -= set(partitions)

    def poll(self, limit=100):
        for message in self.member.fetch(limit, 0.01):
            (self.events if message.error() else self.records).append(message)

    def offsets(self):
        return [each.offset() for each in self.records]

    def errors(self, code):
        return [each for each in self.events if each.error().code() == code]

    def close(self):
        if not self.is_closed:
            self.is_closed = True
            self.member.close()


class Stage:
    def __init__(self, brokers):
        client = {"heartbeat.interval.ms": "100", "fetch.wait.max.ms": "10", "reconnect.backoff.max.ms": "200"}
        self.settings = Settings(group=unique("group"), brokers=brokers, client=client)
        self.probes = []

    def join(self, name, topic, session_s=30, assignor="cooperative-sticky"):
        own = {"group.instance.id": name, "session.timeout.ms": session_s * 1000, "log_level": 0}
        config = consumer_config(self.settings) | own | {"partition.assignment.strategy": assignor}
        self.probes.append(Probe(lambda listener: self.make_member(config, [topic], listener)))
        return self.probes[-1]

    def writer(self, topic, transactional_id=""):
        destinations = Destinations(self.settings, lambda _: {}, self.clock)
        return Writer(outputs_config(self.settings, transactional_id), self.cluster(topic).producer, destinations)

    def output(self, topic, value):
        """All go to one partition. An `out_topic` refuses one that starts with REFUSED_MARK."""
        return Output(topic, value, b"key", 100, timestamp=1 if value.startswith(REFUSED_MARK) else NOW)

    def until(self, condition, *probes, timeout_s=45):
        """Polls these members until the condition holds, and returns its value."""
        deadline = self.now() + timeout_s
        while not (result := condition()):
            assert self.now() < deadline, [(each.told, each.offsets(), each.events) for each in self.probes]
            self.pass_time(0, *probes)
        return result

    def pass_time(self, seconds, *probes):
        until = self.now() + seconds
        while True:
            for probe in probes:
                probe.poll()
            self.sleep(0.005)
            if self.now() >= until:
                return

    def close(self):
        for probe in self.probes:
            probe.in_revoke = lambda partitions: None
            probe.close()


class ModelStage(Stage):
    def __init__(self):
        super().__init__(("model:9092",))
        scheduler = Scheduler(random.Random(0))
        clock, self._broker = VirtualClock(scheduler), Broker(scheduler)
        self._network = Network(self._broker, scheduler.always, clock)
        self.clock, self.now, self.sleep = clock, clock.now, clock.sleep

    def make_member(self, config, topics, listener):
        return self.cluster(topics[0]).member(config, topics, listener)

    def cluster(self, topic):
        return model.Cluster(self._network, [topic], 40)

    def topic(self, partitions):
        name = unique("topic")
        for _ in range(partitions):
            self._broker.add_partition(name)
        return name

    def out_topic(self):
        return unique("topic")

    def readable(self, topic):
        topics = self._broker.coordinator.topics
        return [each.value for place, own in topics.items() if place[0] == topic for each in own if each.is_visible]

    def produce(self, which, count):
        for _ in range(count):
            self._broker.logs[which].append(b"key", b"value")

    def produce_with_gap(self, which, count):
        self.produce(which, count)
        self._broker.logs[which].add_gap()

    def age_out(self, which, first):
        self._broker.logs[which].age_out(first)

    def cut(self, ends):
        for topic, end in ends.items():
            self._broker.logs[topic, 0].elect(end)

    @contextlib.contextmanager
    def outage(self):
        self._broker.stop()
        yield
        self._broker.start()


class RealStage(Stage):
    clock, now, sleep = Clock(), staticmethod(time.monotonic), staticmethod(time.sleep)

    def __init__(self, kafka):
        super().__init__((kafka.broker.address,))
        self._kafka = kafka
        self.topic, self.outage = kafka.create_topic, kafka.broker.frozen

    def make_member(self, config, topics, listener):
        return Member(config, topics, listener)

    def close(self):
        """A client that is fenced in a rebalance may never end. A worker would be replaced, but a runner would hang."""
        for probe in self.probes:
            probe.in_revoke = lambda partitions: None
            if not probe.is_closed:
                closing = threading.Thread(target=probe.member._client.close, daemon=True)
                closing.start()
                closing.join(15)

    def cluster(self, topic):
        return Cluster(self.settings, Subscription([topic], self.settings), Problems(log=False))

    def out_topic(self):
        return self.topic(1, message_timestamp_before_max_ms=3_600_000)

    def readable(self, topic):
        return [each.value() for each in self._kafka.read(topic)]

    def produce(self, which, count, producer=None):
        self._kafka.produce(which[0], [{"partition": which[1], "key": b"key", "value": b"value"}] * count, producer)

    def produce_with_gap(self, which, count):
        producer, end = self._kafka.producer(**{"transactional.id": which[0]}), self._kafka.ends(which[0])[which]
        producer.init_transactions(30)
        producer.begin_transaction()
        self.produce(which, count, producer)
        producer.commit_transaction(30)
        wait_until(lambda: self._kafka.ends(which[0])[which] > end + count, "the marker is written")

    def age_out(self, which, first):
        self._kafka.delete_before(*which, first)

    def cut(self, ends):
        """Of each topic's partition 0. A call of `produce` must have started at each end."""
        cut_logs(self._kafka, ends)
