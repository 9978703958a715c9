"""One test's group, supervisors and history."""

import contextlib
import json
import shutil
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from confluent_kafka import KafkaException

from kafkasup.supervisor.hosts.topic import control_topic_of
from tests.support import promises
from tests.support.kafka import unique
from tests.support.supervisor import Supervisor, kafkasup
from tests.support.waiting import wait_until

KEEP_TRYING = "--on-failure", "retry", "--retry-backoff-max", 0.2


def keyed(count, keys, **orders):
    """Records over `keys` keys, each with these orders for the recording app."""
    return [{"key": f"key-{n % keys}", "value": orders} for n in range(count)]


class Scene:
    def __init__(self, kafka, folder):
        self.kafka = kafka
        self.folder = folder
        self._sampling = threading.Lock()
        self.topics = []
        self.produced = []
        self.confirmed_ms = {}
        """For records that the producer has stamped, which on a busy machine is long before they are written."""
        self.producer = None  # With none, each `produce` makes its own.
        self.begin_again()
        self.supervisors = []
        shutil.copy(Path(__file__).with_name("recording_app.py"), folder)
        self.write_app("")

    def begin_again(self):
        """With a new group and an empty history, on the same records."""
        self.group, self.commits = unique("group"), []
        (self.folder / "history").unlink(missing_ok=True)
        self.history = promises.History(self.folder / "history")

    def write_app(self, source):
        """app.py: the recording app, and then `source`."""
        (self.folder / "app.py").write_text("from recording_app import *\n" + textwrap.dedent(source))

    def topic(self, partitions, **config):
        self.topics.append(self.kafka.create_topic(partitions, **config))
        return self.topics[-1]

    def produce(self, records, topic=None):
        sent = self.kafka.produce(topic or self.topics[0], records := list(records), self.producer)
        self.produced += sent
        self.confirmed_ms |= {
            at: time.time() * 1000 for at, e in zip(sent, records, strict=True) if "timestamp" not in e
        }
        return sent

    def start(self, *flags, host="a", topics=None, env=None):
        """Supervisors of different `host`s have run directories of their own."""
        run_dir = self.folder / f"run-{host}"
        arguments = ["-b", self.kafka.broker.address, "-g", self.group, "--run-dir", run_dir, "--procs", 1]
        # Unpinned, so that tests running side by side do not all pile on the first CPU.
        arguments += ["--no-pin", *(f"--topic={topic}" for topic in (self.topics if topics is None else topics))]
        return self.start_with([*arguments, *flags], run_dir, env=env)

    def start_with(self, arguments, run_dir, env=None, cwd=None, **options):
        log = self.folder / f"supervisor-{len(self.supervisors)}.log"
        env = {"RECORDER": str(self.folder), "PYTHONDONTWRITEBYTECODE": "1", **(env or {})}
        cwd = cwd or self.folder
        self.supervisors.append(Supervisor(arguments, cwd=cwd, run_dir=run_dir, log=log, env=env, **options))
        return self.supervisors[-1]

    def command(self, *arguments, host="a", env=None, **options):
        """Run a command on that host's supervisor."""
        arguments = *arguments, "--run-dir", self.folder / f"run-{host}"
        return kafkasup(*arguments, cwd=self.folder, env={"RECORDER": str(self.folder), **(env or {})}, **options)

    def succeed(self, *arguments, **options):
        """Run a command that has to work. Returns what it printed."""
        done = self.command(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextlib.contextmanager
    def traffic(self, topic=None):
        """About 200 records a second, of 10 ms each."""
        ended, producer = threading.Event(), self.kafka.producer()

        def keep_producing():
            while not ended.wait(0.1):
                self.produced += self.kafka.produce(topic or self.topics[0], keyed(20, 20, sleep=0.01), producer)

        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(keep_producing)
            try:
                yield
            finally:
                ended.set()
            running.result()

    def said(self):
        """What the app has passed to `say`."""
        path = self.folder / "said"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def open_gate(self, name):
        (self.folder / name).touch()

    def committed(self):
        """Also keeps what it saw, for the No loss checker."""
        with self._sampling:  # Two answers that overtook each other would look like a commit moving back.
            sample = self.kafka.sample_commits(self.group, self.topics)
            self.commits += sample
        return {(topic, partition): offset for _, topic, partition, offset in sample}

    def runs_of(self, record):
        return [run for run in self.history.runs() if run.record == record]

    def wait_spread(self, supervisor, members):
        """Until all these members of the group have equal shares, and `status` shows it. It can look even before."""

        def is_spread():
            by_slot, shares = {}, []
            with contextlib.suppress(KafkaException):
                for each in self.kafka.members(self.group):
                    shares.append(len(own := each.assignment.topic_partitions))
                    by_slot.setdefault(int(each.group_instance_id.split("-")[-2]), []).extend(p.partition for p in own)
            shown = {each["slot"]: each["partitions"].get(self.topics[0]) for each in supervisor.workers()}
            is_even = len(shares) == members and min(shares) == max(shares) > 0
            return is_even and shown == {slot: sorted(numbers) for slot, numbers in by_slot.items()}

        supervisor.wait_for(is_spread, "an even spread")

    def wait_started(self, record):
        return wait_until(lambda: self.runs_of(record), f"{record} starts")[0]

    def wait_finished(self, records=None, timeout_s=45):
        wanted = set(self.produced if records is None else records)

        def done():
            self.committed()
            return wanted <= self.history.finished()

        wait_until(done, lambda: f"these finish: {sorted(wanted - self.history.finished())[:10]}", timeout_s)

    def wait_no_lag(self, timeout_s=45):
        ends = {}
        for topic in self.topics:  # After a long freeze, a broker leads nothing for a moment.
            ends |= wait_until(partial(self.kafka.try_ends, topic, None), f"{topic} has leaders")
        committed = self.committed
        wait_until(lambda: ends.items() <= committed().items(), lambda: f"{committed()} reach {ends}", timeout_s)

    def dead_letters(self):
        return {at: each for topic in self.topics for at, each in self.kafka.dead_letters(topic, self.group).items()}

    def assert_promises(self, order="key", run_again=0, poison=()):
        """Waits for the end of the topics first. `run_again` is how many repeats the faults allow.

        The `poison` records, and no others, must be in the dead-letter topic.
        """
        self.wait_finished(set(self.produced) - set(poison))
        self.wait_no_lag()
        runs, letters = self.history.runs(), self.dead_letters()
        assert sorted(letters) == sorted(poison)
        dead = promises.written_at(letters)
        assert promises.lost(self.produced, runs, self.commits, dead) == []
        assert promises.moved_back(self.commits) == []
        assert promises.out_of_order(runs, order, dead) == []
        assert promises.wedged(self.produced, runs, dead) == []
        assert promises.dear_crashes(runs) == {}
        repeats = promises.run_again(run for run in runs if run.record not in dead)
        assert sum(repeats.values()) <= run_again, repeats

    def end(self):
        for supervisor in self.supervisors:
            supervisor.kill()
        if self.supervisors:  # The broker's cleaner would look at hundreds of these twice a second.
            with contextlib.suppress(KafkaException, TimeoutError):
                self.kafka.admin.delete_topics([name := control_topic_of(self.group)], operation_timeout=0)[
                    name
                ].result(1)
        self.kafka.close()
