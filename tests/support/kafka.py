"""What tests do to the broker, and ask of it, without kafkasup."""

import json
import time
import uuid

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.support.waiting import wait_until


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


class Kafka:
    def __init__(self, broker):
        self.broker = broker
        self.config = {"bootstrap.servers": broker.address, "log_level": 2, "reconnect.backoff.max.ms": 500}
        self.admin = AdminClient(self.config | {"metadata.max.age.ms": 1000})

    def create_topic(self, partitions, name=None, **config):
        name = name or unique("topic")
        config = {key.replace("_", "."): value for key, value in config.items()}
        self.admin.create_topics([NewTopic(name, partitions, config=config)])[name].result()
        wait_until(lambda: self.try_ends(name, partitions), f"{name} has leaders")
        return name

    def delete_topic(self, name):
        self.admin.delete_topics([name])[name].result()
        wait_until(lambda: name not in self.admin.list_topics(timeout=10).topics, f"{name} is gone")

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

        Returns each one's (topic, partition, offset).
        """
        producer = self.producer() if producer is None else producer
        delivered = []
        for record in records:
            if isinstance(record.get("value"), dict):
                record = record | {"value": json.dumps(record["value"])}
            while len(producer) > 50_000:
                producer.poll(0.05)
            producer.produce(topic, **record, on_delivery=lambda error, sent: delivered.append(error or _id(sent)))
        assert producer.flush(120) == 0
        assert all(isinstance(each, tuple) for each in delivered), delivered[:5]
        return delivered

    def ends(self, topic, partitions=None):
        partitions = partitions or len(self.admin.list_topics(timeout=10).topics[topic].partitions)
        asked = {TopicPartition(topic, number): OffsetSpec.latest() for number in range(partitions)}
        answers = self.admin.list_offsets(asked, request_timeout=10)
        return {(topic, each.partition): answer.result().offset for each, answer in answers.items()}

    def committed(self, group):
        asked = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)], request_timeout=10)
        answers = asked[group].result().topic_partitions
        return {(each.topic, each.partition): each.offset for each in answers if each.offset >= 0}

    def sample_commits(self, group):
        """In the form that the checkers take."""
        try:
            committed = self.committed(group)
        except KafkaException:  # The broker is starting.
            return []
        return [(time.monotonic(), *partition, offset) for partition, offset in committed.items()]

    def set_offsets(self, group, offsets):
        listed = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
        self.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, listed)])[group].result()

    def members(self, group):
        return self.admin.describe_consumer_groups([group], request_timeout=10)[group].result().members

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


def _id(message):
    return message.topic(), message.partition(), message.offset()
