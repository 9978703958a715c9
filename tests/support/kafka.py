"""What tests do to the broker, and ask of it, without kafkasup."""

import base64
import contextlib
import ctypes
import json
import struct
import tempfile
import time
import uuid
from functools import partial, reduce

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    ElectionType,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from deploy.kafka.broker import LOGIN
from kafkasup.worker.core import metadata
from tests.support.waiting import wait_until

OFFSETS_TOPIC, TRANSACTIONS_TOPIC = "__consumer_offsets", "__transaction_state"


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def unsigned_token(lifetime_s=600):
    parts = {"alg": "none"}, {"sub": LOGIN[0], "exp": int(time.time()) + lifetime_s}
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts) + "."


class Kafka:
    """`broker` is a Broker or a Cluster."""

    def __init__(self, broker):
        self.broker = broker
        self._reader = None
        self.config = {"bootstrap.servers": broker.address, "log_level": 2, "reconnect.backoff.max.ms": 500}
        self._admins = {}

    @property
    def admin(self):
        """A new one after each restart of a single broker. An old one may never connect again: see `Admin._replace`."""
        if (starts := getattr(self.broker, "starts", 0)) not in self._admins:
            self._admins.setdefault(starts, AdminClient(self.config | {"metadata.max.age.ms": 1000}))
        return self._admins[starts]

    def create_topic(self, partitions, name=None, replication=-1, replicas=None, **config):
        """`replicas` lists each partition's brokers, leader first. With neither, the broker's default holds."""
        name = name or unique("topic")
        config = {key.replace("_", "."): value for key, value in config.items()}
        placement = {"replica_assignment": replicas} if replicas else {"replication_factor": replication}
        self.admin.create_topics([NewTopic(name, partitions, config=config, **placement)])[name].result()
        wait_until(lambda: self.try_ends(name, partitions), f"{name} has leaders")
        return name

    def add_partitions(self, topic, total):
        def added():
            """A broker may die with the request, whether or not that has been carried out."""
            try:
                self.admin.create_partitions([NewPartitions(topic, total)])[topic].result()
            except KafkaException as error:
                return error.args[0].code() == KafkaError.INVALID_PARTITIONS
            return True

        wait_until(added, f"{topic} gets {total} partitions", 120)
        wait_until(lambda: self.try_ends(topic, total), f"{topic} has leaders")

    def reassign(self, topic, replicas):
        """Give partitions other brokers, with Kafka's own tool. `replicas` lists them by the partition's number."""
        plan = [{"topic": topic, "partition": number, "replicas": ids} for number, ids in replicas.items()]
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump({"version": 1, "partitions": plan}, file)
            file.flush()
            arguments = "--bootstrap-server", self.broker.address, "--reassignment-json-file", file.name
            tool = "org.apache.kafka.tools.reassign.ReassignPartitionsCommand"
            refusals = []

            def accepted():
                """The tool refuses a plan while a broker that it names is down. Giving it twice does no harm."""
                try:
                    self.broker.tool(tool, *arguments, "--execute", "--additional")
                except RuntimeError as refusal:
                    refusals.append(str(refusal))
                    time.sleep(1)  # Each try starts a JVM, and the broker needs the CPU to come back.
                    return False
                return True

            wait_until(accepted, lambda: refusals[-1], 180)

        def moved():
            placed = self.placement(topic)
            return all(placed[number].replicas == ids for number, ids in replicas.items())

        wait_until(moved, f"{topic} moves to {replicas}", 120)

    def elect_preferred(self):
        """Give each partition back to its first replica, if that is in sync."""
        self.admin.elect_leaders(ElectionType.PREFERRED).result()

    def elect_uncleanly(self, topic, partition, leader):
        """Hold elections until this broker leads, though it has fallen behind. The other replicas must be down."""

        def leads():
            if self.leader(topic, partition) == leader:
                return True
            admin, which = self.new_admin(), [TopicPartition(topic, partition)]
            with contextlib.suppress(KafkaException):
                admin.elect_leaders(ElectionType.UNCLEAN, which).result()
            return False

        wait_until(leads, f"broker {leader} leads {topic}[{partition}]", 120)

    def new_admin(self):
        """A new client asks whichever broker answers first. An old one keeps asking one that has frozen."""
        return AdminClient(self.config | {"log_level": 0, "socket.timeout.ms": 2000})

    def placement(self, topic):
        """For each partition's number, its `leader`, `replicas` and `isrs`. A broker that is frozen is passed over."""

        def described():
            with contextlib.suppress(KafkaException):
                return self.new_admin().list_topics(timeout=1).topics.get(topic)

        return wait_until(described, f"a broker describes {topic}").partitions

    def leader(self, topic, partition=0):
        """The broker's id, or -1 while there is none."""
        return self.placement(topic)[partition].leader

    def coordinator(self, group):
        """The id of the broker that leads the group's partition of the offsets topic, or -1 while there is none.

        That topic exists once any group has been used.
        """
        partitions = self.placement(OFFSETS_TOPIC)
        java_hash = ctypes.c_int32(reduce(lambda total, letter: 31 * total + ord(letter), group, 0)).value
        return partitions[abs(java_hash) % len(partitions)].leader

    def wait_in_sync(self, *topics):
        """Until every replica of these topics has caught up."""

        def in_sync():
            partitions = [each for topic in topics for each in self.placement(topic).values()]
            return all(each.leader >= 0 and set(each.isrs) == set(each.replicas) for each in partitions)

        wait_until(in_sync, f"the replicas of {topics} catch up", 120)

    def delete_topic(self, name):
        self.admin.delete_topics([name])[name].result()
        wait_until(lambda: not self.has_topic(name), f"{name} is gone")

    def has_topic(self, name):
        return self._described(name).error != KafkaError.UNKNOWN_TOPIC_OR_PART

    def _described(self, topic):
        """Asks for no other topic, since a shared broker has hundreds. The tests' brokers create none unasked."""
        return self.admin.list_topics(topic, timeout=10).topics[topic]

    def set_topic_config(self, topic, name, value):
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        (answer,) = self.admin.incremental_alter_configs(
            [ConfigResource("topic", topic, incremental_configs=[entry])]
        ).values()
        answer.result()

    def allow_login(self):
        """Let the broker's one user do all with topics and groups, except what `deny` took away."""
        for resource in ("TOPIC", "GROUP"):
            self._add_acl(resource, "*", "ALL", "ALLOW")

    def login_flags(self, password=LOGIN[1]):
        self.allow_login()
        client = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "sasl.username": LOGIN[0]}
        flags = [f"-X{name}={value}" for name, value in (client | {"sasl.password": password}).items()]
        return ["-b", self.broker.sasl_address, *flags]

    def deny(self, name, operation, resource="TOPIC"):
        """Returns a function that allows it again."""
        terms = self._add_acl(resource, name, operation, "DENY")
        return lambda: [each.result() for each in self.admin.delete_acls([AclBindingFilter(*terms)]).values()]

    def allow_transactions(self, group):
        self._add_acl("TRANSACTIONAL_ID", f"{group}-", "WRITE", "ALLOW", "PREFIXED")

    def _add_acl(self, resource, name, operation, permission, pattern="LITERAL"):
        terms = resource, name, pattern, f"User:{LOGIN[0]}", "*", operation, permission
        for answer in self.admin.create_acls([AclBinding(*terms)]).values():
            answer.result()
        wait_until(lambda: self.admin.describe_acls(AclBindingFilter(*terms)).result(), "the ACL is in force")
        return terms

    def producer(self, **config):
        defaults = {
            "enable.idempotence": True,
            "message.max.bytes": 4 << 20,
            "linger.ms": 5,
            "queue.buffering.max.kbytes": 2 << 20,
        }
        return Producer(self.config | defaults | config)

    def produce(self, topic, records, producer=None):
        """`records` are dicts of `Producer.produce` arguments; a dict as the value is sent as JSON.

        Returns each one's (topic, partition, offset), in the order given.
        """
        producer = self.producer() if producer is None else producer
        delivered = []

        def note(index, error, sent):
            delivered[index] = error or _id(sent)

        for index, record in enumerate(records):
            if isinstance(record.get("value"), dict):
                record = record | {"value": json.dumps(record["value"])}
            while len(producer) > 50_000:
                producer.poll(0.05)
            delivered.append(None)
            producer.produce(topic, **record, on_delivery=partial(note, index))
        assert producer.flush(120) == 0
        assert all(isinstance(each, tuple) for each in delivered), delivered[:5]
        return delivered

    def read(self, topic, isolation="read_committed", only=None):
        """All that a reader of a topic, or of `only` one partition, gets now. Nothing, if there is no such topic."""
        if not self.has_topic(topic):
            return []
        unread = {(topic, only)}
        if only is None:
            unread = set(wait_until(lambda: self.try_ends(topic, None), f"{topic} answers"))
        config = {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        consumer = Consumer(self.config | config | {"enable.partition.eof": True, "isolation.level": isolation})
        consumer.assign([TopicPartition(*partition, OFFSET_BEGINNING) for partition in unread])
        messages = []

        def read_on():
            for message in consumer.consume(10_000, 0.02):
                if message.error() is None:
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard((topic, message.partition()))
            return not unread

        wait_until(read_on, topic)
        consumer.close()
        return messages

    def dead_letters(self, topic, group):
        """By the record that each stands for, read as a tool for Spring's headers would."""
        letters = {}
        for message in self.read(f"{topic}-dlt"):
            if dict(message.headers()).get("kafka_dlt-original-consumer-group") == group.encode():
                letters[origin_of(message)] = message
        return letters

    def ends(self, topic, partitions=None):
        partitions = partitions or len(self._described(topic).partitions)
        asked = {TopicPartition(topic, number): OffsetSpec.latest() for number in range(partitions)}
        answers = self.admin.list_offsets(asked, request_timeout=10)
        return {(topic, each.partition): answer.result().offset for each, answer in answers.items()}

    def committed(self, group, topics):
        return {(each.topic, each.partition): each.offset for each in self._stored(group, topics) if each.offset >= 0}

    def last_commit(self, group, topic):
        """Partition 0's metadata, decoded. For tests to wait on; the checkers do not use it."""
        stored = self._stored(group, [topic])[0]
        return metadata.decode(stored.offset, stored.metadata or "")

    def sample_commits(self, group, topics):
        """In the form that the checkers take."""
        try:
            committed = self.committed(group, topics)
        except KafkaException:  # The broker is down, or starting.
            return []
        return [(time.monotonic(), *partition, offset) for partition, offset in committed.items()]

    def _stored(self, group, topics):
        # Not the admin client's call for this, which segfaults if the coordinator is not ready.
        if self._reader is None or self._reader[0] != group:
            self.close()
            self._reader = group, Consumer(self.config | {"group.id": group, "enable.auto.commit": False})
        consumer = self._reader[1]
        described = [consumer.list_topics(topic, timeout=3).topics[topic] for topic in topics]
        asked = [TopicPartition(each.topic, number) for each in described for number in sorted(each.partitions)]
        return consumer.committed(asked, 10) if asked else []

    def close(self):
        if self._reader is not None:
            self._reader[1].close()
            self._reader = None

    def delete_before(self, topic, partition, offset):
        """As retention does."""
        (answer,) = self.admin.delete_records([TopicPartition(topic, partition, offset)]).values()
        answer.result(30)

    def set_offsets(self, group, offsets):
        listed = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
        errors = []

        def is_taken():
            """A coordinator that is still loading refuses each partition, and the call as a whole succeeds."""
            answer = self.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, listed)])[group]
            errors[:] = [each.error for each in answer.result(30).topic_partitions if each.error]
            return not errors

        wait_until(is_taken, lambda: f"the offsets are set: {errors}")

    def describe(self, group):
        return self.admin.describe_consumer_groups([group], request_timeout=10)[group].result()

    def members(self, group):
        return self.describe(group).members

    def lag_by_kafkas_tool(self, group):
        """The LAG column of ConsumerGroupCommand."""
        arguments = "--bootstrap-server", self.broker.address, "--describe", "--group", group
        printed = self.broker.tool("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", *arguments)
        rows = [line.split() for line in printed.splitlines() if line.startswith(group)]
        return {(row[1], int(row[2])): int(row[5]) for row in rows}

    def try_ends(self, topic, partitions):
        try:
            return self.ends(topic, partitions)
        except KafkaException:
            return None


def origin_of(letter):
    """The topic, partition and offset of the record that a dead letter stands for."""
    headers = dict(letter.headers())
    (partition,) = struct.unpack(">i", headers["kafka_dlt-original-partition"])
    (offset,) = struct.unpack(">q", headers["kafka_dlt-original-offset"])
    return headers["kafka_dlt-original-topic"].decode(), partition, offset


def _id(message):
    return message.topic(), message.partition(), message.offset()
