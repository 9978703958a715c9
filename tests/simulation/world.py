"""One seed from start to end: a storm of records and faults, a calm in which all work has to end, and the verdict."""

import itertools
import sys
import traceback
from collections import Counter
from dataclasses import dataclass
from random import Random
from unittest.mock import patch

from greenlet import getcurrent

from tests.simulation.faults import Faults
from tests.simulation.history import History
from tests.simulation.host import Host
from tests.simulation.kafka.broker import Broker
from tests.simulation.kafka.cluster import Cluster
from tests.simulation.mishaps import Mishaps
from tests.simulation.scenario import draw_scenario
from tests.simulation.scheduler import Scheduler
from tests.simulation.service import Service
from tests.simulation.switches import Switches
from tests.simulation.threads import model_threads
from tests.simulation.verdict import judge

_PATIENCE_S = 300
"""With no record finished. The longest wait that is meant is for the allowance, at a minute."""
_MOST_SHOWN = 3


@dataclass
class Outcome:
    seed: int
    broken: dict[str, list]
    """The checks that failed, with their violations."""
    faults: Counter
    excused: Counter
    records: int
    calls_in_storm: int
    lent_calls: int
    switches: int
    virtual_s: float
    digest: int

    def explain(self, flags=""):
        lines = [f"Seed {self.seed} failed."]
        for check, violations in self.broken.items():
            lines += [f"  {check}: {len(violations)}", *(f"    {each}" for each in violations[:_MOST_SHOWN])]
        return "\n".join([*lines, f'Replay it with: make simulate ARGS="--seed {self.seed} --seeds 1{flags} --trace"'])


class World:
    cluster_of, faults_of = Cluster, Faults

    def __init__(self, seed, trace=None, scenario=None, sharers=None):
        """`trace` gets a line for all that happens."""
        self._seed, self._trace = seed, trace
        self.scheduler = Scheduler(Random(seed))
        self.scenario = scenario or self._draw(sharers)
        self.pids, self.faults = itertools.count(100), Counter()
        self._build()
        self.broker = Broker(self.scheduler, self.history, self.mishaps, self.scenario.latency_s)
        self.switches = Switches(self.scheduler, self.scenario.switch_chance)
        self.hosts = [Host(self, name) for name in "XYZ"[: self.scenario.hosts]]
        self._topics = {topic.name: topic for topic in self.scenario.topics}
        self._is_storm, self._calls_in_storm = True, 0

    def _draw(self, sharers):
        return draw_scenario(self.scheduler.random, sharers)

    def _build(self):
        self.history, self.mishaps = History(self), Mishaps(self)
        self.service = Service(self)

    def _judge(self):
        return judge(self)

    def _lent_calls(self):
        return sum(call.process is not call.tenure.process for call in self.history.calls)

    def note(self, text, *values):
        if self._trace is not None:
            thread = getcurrent()
            who = f"{thread.process} {thread.name}" if hasattr(thread, "process") else ""
            self._trace(f"{self.scheduler.now:.6f} {who:22} {text.format(*values)}")

    def count(self, fault, times=1, about=""):
        if times:
            self.faults[fault] += times
            self.note("FAULT {} {}", fault, about)

    def run(self, script=None):
        """A `script` takes the place of the storm. It is called once the hosts have been started."""
        began, broken = self.scheduler.now, {}
        self.note("{}", self.scenario)
        # Formatting the trace of each failed call took a tenth of all CPU.
        with model_threads(), patch.object(sys, "tracebacklimit", 0, create=True):
            try:
                self._start()
                (script or self._storm)()
                broken["work left undone"] = self._calm()
            except Exception:
                self.history.exceptions.append(traceback.format_exc(limit=100))
            for host in self.hosts:
                host.kill()
            self.scheduler.close()
        broken["an exception"] = self.history.exceptions
        verdict = self._judge()
        return Outcome(
            seed=self._seed,
            broken={check: violations for check, violations in (broken | verdict.broken).items() if violations},
            faults=self.faults,
            excused=verdict.excused,
            records=sum(log.produced for log in self.broker.logs.values()),
            calls_in_storm=self._calls_in_storm,
            lent_calls=self._lent_calls(),
            switches=self.switches.count,
            virtual_s=self.scheduler.now - began,
            digest=self.history.digest(),
        )

    def _start(self):
        for topic in self.scenario.topics:
            for _ in range(topic.partitions):
                self.broker.add_partition(topic.name)
        for host in self.hosts:
            host.start()

    def _storm(self):
        self.mishaps.begin()
        self._produce()
        faults = self.faults_of(self)
        self.scheduler.wait(self.scenario.storm_s)
        self._is_storm, self._calls_in_storm = False, len(self.history.calls)
        faults.end()
        self.mishaps.end()
        self.note("The storm is over.")

    def _produce(self):
        if not self._is_storm:
            return
        random = self.scheduler.random
        if self._lag() < self.scenario.most_lag:
            self._produce_burst(random)
        self.scheduler.after(random.expovariate(self.scenario.bursts_per_s), self._produce)

    def _lag(self):
        return sum(log.produced for log in self.broker.logs.values()) - len(
            self.history.done.union(self.history.gone_at)
        )

    def _produce_burst(self, random):
        log = random.choice(list(self.broker.logs.values()))
        keys = self._topics[log.which[0]].keys
        for value in self.mishaps.values(random.randint(1, self.scenario.largest_burst)):
            log.append(None if random.random() < 0.05 else b"%d" % int(random.random() * keys), value)
        if random.random() < 0.1:
            log.add_gap()

    def _calm(self):
        """Returns the partitions whose commits never reach the end of their logs."""
        done, moved_at = 0, self.scheduler.now
        while (behind := self._behind()) and self.scheduler.now < moved_at + _PATIENCE_S:
            self.scheduler.wait(0.25)
            if len(self.history.done) != done:
                done, moved_at = len(self.history.done), self.scheduler.now
        return behind

    def _behind(self):
        def is_at_end(log):
            offset, _, epoch = self.broker.group.offsets.get(log.which, (None, "", None))
            return offset == log.end and log.serial_at(offset, epoch) == log.produced

        return [which for which, log in self.broker.logs.items() if not is_at_end(log)]
