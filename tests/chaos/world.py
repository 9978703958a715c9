"""Two supervisors in one group on three brokers, under steady load, watched from outside. Any thread may use it."""

import itertools
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka import ConsumerGroupState, KafkaException

from tests.chaos.commit_log import CommitLog
from tests.chaos.evidence import ATTEMPTS, HANDLER_TIMEOUT_S, SESSION_S, Entry, Evidence, Owner, Process
from tests.chaos.load import Load
from tests.chaos.outputs import read_outputs
from tests.chaos.verdict import judge
from tests.support import promises
from tests.support.kafka import OFFSETS_TOPIC, TRANSACTIONS_TOPIC, origin_of
from tests.support.waiting import wait_until

PARTITIONS, PROCS, PATIENCE_S = 12, 2, 150
_COMMON = ["--procs", PROCS, "--attempts", ATTEMPTS, "--handler-timeout", HANDLER_TIMEOUT_S]
_COMMON += [f"-Xsession.timeout.ms={SESSION_S * 1000}"]
_HOSTS = {
    "a": (["--scheme", 2, "--threads", 4], 1),
    "b": (["--scheme", 1, "--threads", 2], 2),
    "guest": (["--scheme", 2, "--threads", 2, "--fetchers", 2], 2),
}
"""Each host's flags, and its consumers in each worker."""
_SHARING = ["--scheme", 2, "--threads", 2, "--share-work"]
_SHARING_HOSTS = {"a": ([*_SHARING, "--preload"], 1), "b": (_SHARING, 1), "guest": ([*_SHARING, "--fetchers", 2], 2)}
_CLIENT = {"socket.timeout.ms": 4000, "topic.metadata.refresh.interval.ms": 500, "log_level": 0}
"""The run's own clients turn from a frozen broker quickly, so that a slow recovery is never theirs."""


class World:
    more_partitions = 0
    """Those of kafkasup's own topics that the group reads."""

    def __init__(self, scene, seed, mode, shares_work, **config):
        self._shares_work, self._plans = shares_work, _SHARING_HOSTS if shares_work else _HOSTS
        self.scene, self.kafka, self.cluster = scene, scene.kafka, scene.kafka.broker
        self.topic = scene.topic(PARTITIONS, replication=3, **config)
        self._letters = self.kafka.create_topic(3, f"{self.topic}-dlt", replication=3)
        self._mode, self._out = mode, self.kafka.create_topic(6, replication=3, min_insync_replicas=2)
        self.kafka.producer(**{"transactional.id": scene.group}).init_transactions(60)  # That makes their topic.
        self.topics = self.topic, self._letters, self._out, OFFSETS_TOPIC, TRANSACTIONS_TOPIC
        support = Path(promises.__file__).parent
        for app in (Path(__file__).with_name("app.py"), support / "sending_app.py", support / "tally.py"):
            shutil.copy(app, scene.folder)
        self.env = {} if mode == "none" else {"OUT": self._out}
        self.hosts = {}
        self.refusals = []
        """What commands said when they failed, and were tried again."""
        self.load = Load(self.kafka, self.topic, PARTITIONS, seed, _CLIENT)
        self.commit_log = CommitLog(self.kafka, scene.group, self.topic, _CLIENT)
        self._load_ended, self._ended = threading.Event(), threading.Event()
        self._threads = ThreadPoolExecutor(2)

    def __enter__(self):
        self._producing = self._threads.submit(self.load.keep_producing, self._load_ended, self._shares_work)
        self._following = self._threads.submit(self.commit_log.follow, self._ended)
        return self

    def __exit__(self, failure, *_):
        if failure is AssertionError:
            for host, command in itertools.product(self.hosts, ("status", "stacks")):
                (self.scene.folder / f"{command}-{host}.txt").write_text(self.scene.command(command, host=host).stdout)
        self._load_ended.set()
        self._ended.set()
        self._threads.shutdown()
        self._following.result()

    def start(self, host):
        flags = [*_COMMON, *self._plans[host][0], *["--exactly-once"] * (self._mode == "exactly-once")]
        self.hosts[host] = self.scene.start(*flags, host=host, env={"CHAOS_HOST": host} | self.env)

    def stop(self, host):
        assert (code := self.hosts.pop(host).stop()) == 0, f"Host {host} stopped with exit code {code}."

    def command(self, host, *arguments):
        """Returns what it printed. Another fault can rightly make it fail, so it is typed again until it works."""

        def succeeded():
            if (done := self.scene.command(*arguments, host=host)).returncode == 0:
                return done
            self.refusals.append(f"{arguments[0]} on host {host}: {done.stderr.strip()}")
            return None

        return wait_until(succeeded, lambda: self.refusals[-1], PATIENCE_S).stdout

    def processes(self):
        return [Process(*rest) for word, *rest in self.scene.said() if word == "process"]

    def owners(self):
        return [Owner(*rest) for word, *rest in self.scene.said() if word == "owner"]

    def workers(self):
        return [each for each in self.processes() if each.find()]

    def wait_flowing(self):
        """Until every partition has finished a record that was produced after this call. Returns that time."""
        history, partitions = self.scene.history, set(range(self.load.partitions))
        seen, since, first = len(history.runs()), self.load.next_id, {}

        def flowing():
            for run in history.runs()[seen:]:
                if run.outcome == "end" and run.id >= since:
                    first.setdefault(run.partition, run.end)
            return partitions <= first.keys()

        wait_until(flowing, lambda: f"these partitions flow: {partitions - first.keys()}", PATIENCE_S)
        return max(first.values())

    def wait_committed(self, ends):
        def behind():
            offsets = self.commit_log.offsets
            return {number: (offsets.get(number), end) for number, end in ends.items() if offsets.get(number, 0) < end}

        wait_until(lambda: not behind(), lambda: f"commits reach their targets: {behind()}", PATIENCE_S)

    def wait_settled(self):
        """Until the leaders are spread again, all are members, and every partition has committed what it held."""
        expected = sum(PROCS * self._plans[host][1] for host in self.hosts)

        seen = []

        def is_stable():
            admin, name = self.kafka.new_admin(), self.scene.group
            try:
                group = admin.describe_consumer_groups([name], request_timeout=5)[name].result()
            except KafkaException as error:
                seen.append(error)
                return False
            shares = [len(member.assignment.topic_partitions) for member in group.members]
            seen.append((group.state, shares))
            is_whole = group.state == ConsumerGroupState.STABLE and len(shares) == expected
            return is_whole and min(shares) > 0 and sum(shares) == self.load.partitions + self.more_partitions

        self.kafka.wait_in_sync(*self.topics)
        self.kafka.elect_preferred()
        wait_until(is_stable, lambda: f"the group settles: {seen[-1]}", PATIENCE_S)
        self.wait_committed({number: self.load.ends[number] + 1 for number in range(self.load.partitions)})

    def finish(self):
        """Stop producing, and wait until all is committed."""
        self._load_ended.set()
        self._producing.result()
        self.wait_committed({number: end for (_, number), end in self.kafka.ends(self.topic).items()})

    def judge(self, evidence):
        return judge(evidence)

    def evidence(self, bursts):
        self.commit_log.wait_caught_up()
        log = [Entry(each.partition(), each.offset(), _id(each)) for each in self.kafka.read(self.topic)]
        latest_first = sorted(self.kafka.read(self._letters), key=lambda each: each.timestamp(), reverse=True)
        letters = promises.written_at({Entry(*origin_of(each)[1:], _id(each)): each for each in latest_first})
        runs, commits = self.scene.history.runs(), self.commit_log.commits
        evidence = Evidence(
            self.topic,
            log,
            letters,
            runs,
            commits,
            self.processes(),
            self.owners(),
            bursts,
            self._mode,
            shares_work=self._shares_work,
        )
        if self._mode != "none":
            evidence.outputs = read_outputs(self.cluster, self._out, runs)
            evidence.every_letter = [Entry(*origin_of(each)[1:], _id(each)) for each in latest_first]
        return evidence


def _id(message):
    return json.loads(message.value())["id"]
