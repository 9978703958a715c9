"""One run of one contender. It is watched from outside, and ends with kill -9, so that its commits have to be true."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import psutil
from confluent_kafka import KafkaException

from kafkasup.shared.config.client_settings import batch_records, consumer_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.pauses import Pauses, write_pauses
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.supervisor.control import ask_for_json
from kafkasup.supervisor.protocol import GetStatus
from tests.load.contenders import ROOT
from tests.load.outputs import output_faults, read_delays_ms, state_faults
from tests.load.traces import DELAY, Traces, faults
from tests.load.workloads import QUICK, steps_for
from tests.support.kafka import unique
from tests.support.supervisor import clean_environ, is_alive, peak_memory
from tests.support.tally_scene import stored_values
from tests.support.waiting import wait_until

TRICKLE_PER_S = 1000
_SHARED_TUNING = ("queued.", "fetch.", "message.max.bytes", "bootstrap.servers", "group.id")


@dataclass
class Result:
    rate: float | None = None
    cpu_us: float | None = None
    """For each record, in all of the contender's processes."""
    p50_ms: float | None = None
    p99_ms: float | None = None
    idle_cpu: float | None = None
    memory_mb: float | None = None
    """The peak of its largest process."""
    owner_us: float | None = None
    """With share_work: the owner's CPU for each record that it lent."""
    fetched: float | None = None
    """What the broker sent, against the size of the topic."""
    total_mb: float | None = None
    """Of all its processes but the parent and the monitor, with shared pages counted once."""
    restart_s: float | None = None
    scaled_s: float | None = None
    """From its start until each of four workers has handled a record."""
    handled: int = 0
    committed: int = 0
    faults: list = field(default_factory=list)
    """With any, the run does not count."""


class _Ended(Exception):
    pass


class Run:
    def __init__(self, kafka, workload, contender, topic, folder):
        self._kafka, self._topic, self._folder = kafka, topic, folder
        self._workload, self._contender = workload, contender
        self._group, self._traces, self._run_dir = unique("load"), Traces(folder), RunDir(folder / "run")
        self._marks_each = 1 if workload.work in QUICK else 4 if workload.work == "compute_anywhere" else 2
        self._out = contender.outputs and kafka.create_topic(workload.data.partitions)

    def measure(self, together=None):
        """`together` is a barrier for runs that are measured at once."""
        self._together = together
        workload, result = self._workload, Result()
        with self._started():
            try:
                getattr(self, f"_{workload.measures}")(result)
                result.memory_mb = max(peak_memory(each.pid) for each in self._processes()) / 1e6
            except (_Ended, AssertionError, threading.BrokenBarrierError) as error:
                return Result(faults=[f"{error} Its log ends: {(self._folder / 'log').read_text()[-2000:]}"])
        if data := workload.measures not in ("restart", "scaling") and workload.data.records and workload.data:
            # There is no answer while a transaction that it left open has offsets.
            (committed,) = wait_until(self._committed, "its last transaction ends", 120)
            offsets = [committed.get((self._topic, number), 0) for number in range(data.partitions)]
            result.handled, result.committed = result.handled or self._handled(), sum(offsets)
            is_whole = result.handled >= data.records
            result.faults = faults(
                self._traces.read(),
                data,
                self._contender.order,
                offsets,
                has_ends=self._marks_each > 1,
                is_whole=is_whole,
            )
            if self._out:
                is_exact = self._contender.outputs == "exactly once"
                result.faults += output_faults(sent := self._kafka.read(self._out), data, offsets, is_exact=is_exact)
                if self._contender.has_state:
                    changes = (
                        (each.key(), each.value()) for each in self._kafka.read(f"{self._group}-counts-changelog")
                    )
                    stored = stored_values(changes) if self._contender.kind == "kafkasup" else None
                    result.faults += state_faults(sent, data, stored)
                self._kafka.delete_topic(self._out)
        return result

    def _committed(self):
        with contextlib.suppress(KafkaException):
            return [self._kafka.committed(self._group, [self._topic])]

    def _rate(self, result):
        workload, records = self._workload, self._workload.data.records
        self._wait(self._handled, "it handles a record", 120)
        if workload.is_timed_whole:
            first = self._sample()
            self._sample_until(60, records)
        else:
            # A short topic ends either stage early.
            needs_s = self._contender.warm_up_s
            self._sample_until(max(workload.warm_up_s, needs_s), records * (0.5 if needs_s else 0.15))
            first = self._sample()
            self._sample_until(workload.seconds, records * 0.95)
        seconds, handled, cpu_s = (after - before for before, after in zip(first, self._sample(), strict=True))
        assert handled > 0, "It handled nothing while it was timed. Is the topic too short?"
        result.rate, result.cpu_us = handled / seconds, cpu_s / handled * 1e6
        if self._handled() > records * 0.9:
            self._wait(lambda: self._handled() >= records, "it ends the topic")

    def _lending(self, result):
        """The handler waits in the owner, and takes no CPU there. So all that the owner uses goes into lending."""
        self._wait(self._handled, "it handles a record", 120)
        time.sleep(self._workload.warm_up_s)
        (owner,) = (each["pid"] for each in self._workers() if each["partitions"])

        def sample():
            return time.monotonic(), (self._traces.count() - self._traces.count(owner)) // 2, _cpu_s(owner)

        first = sample()
        time.sleep(self._workload.seconds)
        seconds, lent, cpu_s = (after - before for before, after in zip(first, sample(), strict=True))
        assert lent > 0, "It lent nothing."
        result.rate, result.owner_us = lent / seconds, cpu_s / lent * 1e6

    def _fetched(self, result):
        broker, records = self._kafka.broker, self._workload.data.records
        self._wait(lambda: self._handled() >= records, "it ends the topic", 180)
        size = sum(each.stat().st_size for each in broker.data.glob(f"{self._topic}-*/*.log"))
        result.fetched = (broker.written_bytes - self._written_before) / size

    def _restart(self, result):
        """The median of some kills. What runs again is the tests' business, so these runs have no check."""
        self._wait(self._handled, "it handles a record", 120)
        time.sleep(self._workload.warm_up_s)
        pids = {each["pid"] for each in self._workers()}
        apps = [
            each for each in self._processes()[1:] if each.pid in pids or (self._folder / f"{each.pid}.trace").exists()
        ]
        result.total_mb, times = sum(each.memory_full_info().pss for each in apps) / 1e6, []
        for _ in range(3):
            killed_at = time.monotonic()
            os.kill(self._workers()[0]["pid"], signal.SIGKILL)
            while not any(
                self._traces.count(int(p.stem)) for p in self._folder.glob("*.trace") if int(p.stem) not in pids
            ):
                assert time.monotonic() < killed_at + 30, "No new worker handled a record."
                time.sleep(0.002)
            times.append(time.monotonic() - killed_at)
            time.sleep(1)
            pids |= {each["pid"] for each in self._workers()}
        result.restart_s = float(np.median(times))

    def _scaling(self, result):
        def at_work():
            return sum(self._traces.count(int(each.stem)) > 0 for each in self._folder.glob("*.trace"))

        began = time.monotonic()
        self._wait(lambda: at_work() >= 4, "four workers handle records", 120)
        result.scaled_s = time.monotonic() - began

    def _delay(self, result):
        data = self._workload.data
        self._wait_joined()
        with ThreadPoolExecutor(1) as pool:
            reading = self._out and pool.submit(read_delays_ms, self._kafka, self._out, data, 120)
            self._together.wait(120)
            self._wait(lambda: self._traces.count() >= 2 * data.records, "it handles all")
        ((kinds, numbers),) = self._traces.read()
        delays_ms = reading.result() if reading else numbers[kinds == DELAY] / 1000
        result.p50_ms, result.p99_ms = np.percentile(delays_ms[TRICKLE_PER_S:], [50, 99])
        result.handled = data.records

    def _idle(self, result):
        self._wait_joined()
        time.sleep(self._workload.warm_up_s)
        pid = self._workers()[0]["pid"] if self._contender.kind == "kafkasup" else self._process.pid
        before = _cpu_s(pid)
        time.sleep(self._workload.seconds)
        result.idle_cpu = (_cpu_s(pid) - before) / self._workload.seconds

    @contextlib.contextmanager
    def _started(self):
        contender, address = self._contender, self._kafka.broker.address
        settings, command = Settings(brokers=(address,), group=self._group), contender.command()
        tuning = {name: value for name, value in consumer_config(settings).items() if name.startswith(_SHARED_TUNING)}
        job = {
            "broker": address,
            "group": self._group,
            "topic": self._topic,
            "out": self._out,
            "folder": str(self._folder),
            "partitions": self._workload.data.partitions,
            "records": max(self._workload.data.records, 1),
            "work": self._workload.work,
            "steps": steps_for(self._workload.micros),
            "began": time.monotonic_ns() // 1000,
            "load_mb": self._workload.load_mb,
            "concurrency": contender.concurrency,
            "batch": batch_records(settings),
            "client": tuning | {"auto.offset.reset": "earliest"},
        }
        if contender.kind == "kafkasup":
            command = [*command, "-b", address, "-g", self._group, "-t", self._topic, "--run-dir", self._run_dir.path]
        if contender.consumers > 1:  # Or the first to join would have the topic to itself.
            self._run_dir.prepare()
            write_pauses(self._run_dir, Pauses(self._group, {self._topic: None}))
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        env, ended = clean_environ(LOADTEST_JOB=json.dumps(job), PYTHONPATH=paths), threading.Event()
        self._written_before = self._kafka.broker.written_bytes
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                list(map(str, command)), cwd=self._folder, env=env, stdout=log, stderr=log, start_new_session=True
            )
        try:
            if contender.kind == "kafkasup":
                threading.Thread(target=self._scrape, args=[ended], daemon=True).start()
            if contender.consumers > 1:
                self._wait_joined()
                write_pauses(self._run_dir, Pauses(self._group))
            yield
        finally:
            ended.set()
            processes = self._processes()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            wait_until(lambda: not any(is_alive(each.pid) for each in processes), "its processes end")

    def _scrape(self, ended):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while not ended.wait(1):
            with contextlib.suppress(OSError, Trouble):
                opener.open(f"http://{ask_for_json(self._run_dir.socket, GetStatus())['http']}/metrics").read()

    def _wait_joined(self):
        partitions, members = self._workload.data.partitions, self._contender.consumers

        def is_settled():
            with contextlib.suppress(KafkaException):
                shares = [len(each.assignment.topic_partitions) for each in self._kafka.members(self._group)]
                return len(shares) == members and sum(shares) == partitions and max(shares) - min(shares) <= 1
            return False

        self._wait(is_settled, "the group settles")

    def _workers(self):
        return ask_for_json(self._run_dir.socket, GetStatus())["workers"]

    def _wait(self, condition, what, timeout_s=60):
        deadline = time.monotonic() + timeout_s
        while not condition():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise _Ended(f"It {'timed out' if self._process.poll() is None else 'ended'} before: {what}.")
            time.sleep(0.01)

    def _sample_until(self, seconds, handled):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self._handled() < handled:
            time.sleep(0.02)

    def _sample(self):
        cpu_s = sum(_cpu_s(each.pid) for each in self._processes())
        return time.monotonic(), self._handled(), cpu_s

    def _handled(self):
        return self._traces.count() // self._marks_each

    def _processes(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return [top := psutil.Process(self._process.pid), *top.children(recursive=True)]
        return []


def measure_each(kafka, workload, contenders, topic_with):
    """Gives a result for each, in turn. Delays are measured at once, so that a stall of the broker hits all alike."""
    empty = kafka.create_topic(workload.data.partitions) if workload.measures in ("delay", "idle") else None

    def measure(contender, together=None):
        own = replace(workload, data=contender.data or workload.data)
        with tempfile.TemporaryDirectory(prefix="kafkasup-load-") as folder:
            return Run(kafka, own, contender, empty or topic_with(own.data), Path(folder)).measure(together)

    if workload.measures != "delay":
        return map(measure, contenders)
    together = threading.Barrier(len(contenders), lambda: workload.data.trickle(kafka, empty, TRICKLE_PER_S))
    with ThreadPoolExecutor(len(contenders)) as pool:
        return list(pool.map(measure, contenders, itertools.repeat(together)))


def _cpu_s(pid):
    """To the nanosecond, which /proc's figure is not. The clock's id is what clock_getcpuclockid would give."""
    return time.clock_gettime(~pid << 3 | 2)
