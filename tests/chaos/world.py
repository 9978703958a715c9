"""Two supervisors on one group, under steady load, watched from outside."""

import json
import random
import threading

from confluent_kafka import ConsumerGroupState, KafkaException

from tests.support.waiting import wait_until

PARTITIONS, KEYS, RATE, PROCS, ATTEMPTS = 12, 120, 200, 2, 2
MOST_THREADS, SESSION_S = 4, 4
_COMMON = ["--procs", PROCS, "--attempts", ATTEMPTS, "--handler-timeout", 8, f"-Xsession.timeout.ms={SESSION_S}000"]
HOSTS = {
    "a": (["--scheme", 2, "--threads", MOST_THREADS], 1),
    "b": (["--scheme", 1, "--threads", 2], 2),
    "guest": (["--scheme", 2, "--threads", 2, "--fetchers", 2], 2),
}
"""Each host's flags, and its consumers in each worker."""


class World:
    def __init__(self, scene, seed):
        self.scene = scene
        self.topic = scene.topic(PARTITIONS)
        self.hosts = {}
        self.poison = []
        self._draw = random.Random(seed)
        self._producer = scene.kafka.producer()
        self._undelivered = []
        self._ended = threading.Event()
        self._threads = [threading.Thread(target=each, daemon=True) for each in (self._load, self._sample_commits)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        for thread in self._threads:
            thread.join()

    def start(self, host):
        self.hosts[host] = self.scene.start(*_COMMON, *HOSTS[host][0], host=host)

    def stop(self, host):
        assert self.hosts.pop(host).stop() == 0

    def finish_producing(self):
        self._ended.set()
        self._threads[0].join()
        assert self._producer.flush(60) == 0
        assert self._undelivered == []

    def wait_flowing(self):
        """Until every partition has finished a record that was produced after this call. Returns that time."""
        scene = self.scene
        seen, since = len(scene.history.runs()), len(scene.produced)

        def flowing():
            new, first = set(scene.produced[since:]), {}
            for run in scene.history.runs()[seen:]:
                if run.outcome == "end" and run.record in new:
                    first.setdefault(run.partition, run.end)
            return len(first) == PARTITIONS and max(first.values())

        return wait_until(flowing, "every partition flows", 90)

    def wait_settled(self):
        """Until all are members, every partition has its owner, and work flows."""
        expected = sum(PROCS * HOSTS[host][1] for host in self.hosts)

        def settled():
            try:
                group = self.scene.kafka.describe(self.scene.group)
            except KafkaException:
                return False
            shares = [len(member.assignment.topic_partitions) for member in group.members]
            claimed = sum(len(supervisor.partitions()) for supervisor in self.hosts.values())
            stable = group.state == ConsumerGroupState.STABLE and len(shares) == expected
            return stable and min(shares) > 0 and sum(shares) == claimed == PARTITIONS

        wait_until(settled, "the group settles", 90)
        self.wait_flowing()

    def _load(self):
        def on_delivery(error, sent):
            if error:
                self._undelivered.append(error)
            else:
                self.scene.produced.append((self.topic, sent.partition(), sent.offset()))

        while not self._ended.wait(0.02):
            for _ in range(RATE // 50):
                key = self._draw.randrange(KEYS)
                orders = {"sleep": self._draw.choice([0, 0.002, 0.02]), "fail": int(self._draw.random() < 0.01)}
                self._producer.produce(
                    self.topic, json.dumps(orders), f"k{key}", key % PARTITIONS, on_delivery=on_delivery
                )
            self._producer.poll(0)

    def _sample_commits(self):
        while not self._ended.wait(0.1):
            self.scene.committed()
