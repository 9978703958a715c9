"""The steady stream of records. Each has an id of its own, because a log that is cut uses offsets again."""

import contextlib
import itertools
import json
import random
import threading
import time
from collections import Counter
from functools import partial

from confluent_kafka import KafkaException

from tests.support.waiting import wait_until

RATE, KEYS_IN_A_PARTITION = 200, 10


class Load:
    """One thread calls `keep_producing`, and any may send."""

    def __init__(self, kafka, topic, partitions, seed, client):
        self.partitions, self.rate = partitions, RATE
        self.next_id = 0
        self.offsets = {}
        """Where each record was written, by its id."""
        self.confirmed_ms = {}
        """When the broker confirmed each record, by its partition and offset."""
        self.ends = Counter()
        """One past the highest offset that each partition has acknowledged."""
        self.more_orders = lambda draw: {}
        self._topic = topic
        self._draw = random.Random(seed)
        # An idempotent producer can fail for good when the log is cut. This one may write a record twice
        # instead, which the verdict takes for two records.
        self._producer = kafka.producer(**client, **{"enable.idempotence": False, "acks": "all"})
        self._sending = threading.Lock()
        self._unanswered = {}
        self._undelivered = []
        self._withheld = set()

    def keep_producing(self, ended, has_rushes):
        """A rush is more work on one partition than its owner gets through in a second."""
        for turn in itertools.takewhile(lambda _: not ended.wait(0.02), itertools.count()):
            if has_rushes and turn % 150 == 0:
                hot = self._draw.randrange(self.partitions)
                for _ in range(60):
                    self.send(hot, {"sleep": 0.05})
            for _ in range(self.rate // 50):
                orders = {"sleep": self._draw.choice([0, 0.002, 0.02]), "fail": int(self._draw.random() < 0.01)}
                self.send(self._draw.randrange(self.partitions), orders)
            self._producer.poll(0)
        assert self._producer.flush(120) == 0
        assert self._undelivered == []

    def send(self, partition, orders):
        """Returns the record's id, or None if the partition is withheld."""
        with self._sending:
            if partition in self._withheld:
                return None
            record_id, self.next_id = self.next_id, self.next_id + 1
            self._unanswered[record_id] = partition
            value = json.dumps({"id": record_id} | orders | self.more_orders(self._draw))
            key = f"k{partition}-{self._draw.randrange(KEYS_IN_A_PARTITION)}"
            self._producer.produce(self._topic, value, key, partition, on_delivery=partial(self._note, record_id))
            return record_id

    def add_partition(self):
        def is_known():
            with contextlib.suppress(KafkaException):
                return self.partitions in self._producer.list_topics(self._topic, 2).topics[self._topic].partitions

        wait_until(is_known, "the producer learns of the partition", 120)
        self.partitions += 1

    @contextlib.contextmanager
    def withheld(self, partition):
        """Meanwhile nothing is written to the partition, and nothing is on its way there."""
        with self._sending:
            self._withheld.add(partition)
        try:
            wait_until(lambda: partition not in list(self._unanswered.values()), "all records are acknowledged", 120)
            yield
        finally:
            self._withheld.remove(partition)

    def _note(self, record_id, error, sent):
        if error:
            self._undelivered.append(error)
        else:
            self.offsets[record_id] = sent.offset()
            self.confirmed_ms[sent.partition(), sent.offset()] = time.time() * 1000
            self.ends[sent.partition()] = max(self.ends[sent.partition()], sent.offset() + 1)
        del self._unanswered[record_id]
