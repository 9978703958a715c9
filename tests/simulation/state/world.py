"""A seed whose app has state and timers. It runs `tally.py`, and is judged by Exact state and Never early."""

import asyncio
import json
import math
import signal
import zlib
from collections import Counter
from dataclasses import replace

from greenlet import getcurrent

from kafkasup import App
from kafkasup.shared.ipc.board import LOAN
from kafkasup.shared.timer_ids import is_timer
from tests.chaos.verdict import Verdict
from tests.simulation.faults import Faults
from tests.simulation.kafka.broker import Observer
from tests.simulation.mishaps import Mishaps
from tests.simulation.scenario import draw_scenario
from tests.simulation.scheduler import VirtualClock
from tests.simulation.state.kafka import Cluster, Coordinator, append
from tests.simulation.world import World
from tests.support import promises
from tests.support.tally import add_tally
from tests.support.tally_scene import stored_values

_CHANGELOG, _REPARTITION = "g-tally-changelog", "g-tally-repartition"
_SKEW_S = 0.25
"""Within what kafkasup allows a record for its way to the broker."""
_ORDERS = {"": 100, "slow": 1, "flaky": 4, "raises": 0.7, "kills": 0.15}
_PATIENCE_S = 300


class History(Observer):
    def __init__(self):
        self.steps, self.letters, self.exceptions, self.outlived_an_error = [], [], [], []
        self.calls, self.lent_calls = [], 0
        self.on_loan = lambda borrower, owner: None

    def written(self, entries):
        self.steps += [promises.step_of(each.key, each.value) for each in entries if each.place[0] == "out"]
        self.letters += [dict(each.headers) for each in entries if each.place[0].endswith("-dlt")]

    def queued(self, process, records):
        pass

    def giving_up(self, settings, message):
        pass

    def answered(self, process, answer):
        pass

    def digest(self):
        return zlib.crc32(repr(self.steps).encode())


class Service:
    def __init__(self, world, forwards):
        self._world, self._scheduler, self._tries, self._down_until = world, world.scheduler, Counter(), 0
        self.app, (topic, *_) = App(), world.scenario.topics
        self._call_s, names = topic.call_s, [each.name for each in world.scenario.topics]
        options = {"is_async": bool(topic.tasks), "obey": self._await if topic.tasks else self._obey}
        add_tally(self.app, names, "out", forwards=forwards, obey_timer=self._ring, wall=world.wall, **options)

    def go_down(self, error, seconds):
        self._world.count("outage with ConnectionError")
        self._down_until = self._scheduler.now + seconds

    def _obey(self, record):
        self._scheduler.wait(self._begin(record.data["does"]))
        self._end(repr((record.topic, record.partition, record.offset)), record.data["does"])

    async def _await(self, record):
        await asyncio.sleep(self._begin(record.data["does"]))
        self._end(repr((record.topic, record.partition, record.offset)), record.data["does"])

    def _ring(self, timer):
        does = self._world.timers_do[timer.name]
        self._scheduler.wait(self._begin(does))
        self._end(timer.name, does)

    def _begin(self, does):
        process = getcurrent().process
        if process.neighbours.lender and any(row[LOAN] for row in process.rows):
            self._world.history.lent_calls += 1
            self._world.history.on_loan(process, process.neighbours.lender)
        return (0.6 if does == "slow" else 2 * self._call_s) * self._scheduler.random.random()

    def _end(self, name, does):
        self._tries[name] += 1
        self._world.count(f"record or timer that {does}", does in ("raises", "kills") and self._tries[name] == 1)
        if self._scheduler.now < self._down_until:
            raise ConnectionError
        if does == "raises" or (does == "flaky" and self._tries[name] <= 2):
            raise ValueError
        if does == "kills":
            getcurrent().process.end(-signal.SIGSEGV)
            self._scheduler.wait(math.inf)


class StateFaults(Faults):
    def kinds(self):
        """Those that take records away, or run them again, would change what the state has to be."""
        left_out = self._cut_log, self._age_out, self._add_partition, self._seek, self._skip, self._skip_all_failing
        kinds = {kind: weight for kind, weight in super().kinds().items() if kind not in left_out}
        return kinds | {self._lose_host: 3, self._outlast_a_session: 4}

    def _outlast_a_session(self):
        self._cut_off(seconds=self._world.scenario.session_s * self._random.uniform(1.2, 1.5))


class StateMishaps(Mishaps):
    def refuses(self, entries):
        if is_refused := self._random.random() < self._letter_rate / 30:
            self._count("write refused")
        return is_refused


class StateWorld(World):
    cluster_of, faults_of = Cluster, StateFaults

    def _draw(self, sharers):
        scenario = draw_scenario(self.scheduler.random, sharers)
        shared = scenario.shared | {"on_failure": "dead-letter", "order": scenario.topics[0].order}
        return replace(scenario, modes=(True,), shared=shared, most_lag=min(scenario.most_lag, 150))

    def _build(self):
        topics, random = self.scenario.topics, self.scheduler.random
        self.wall, self.timers_do, self._records = VirtualClock(self.scheduler).wall, {}, []
        self._shards = max(each.partitions for each in topics)
        self._forwards = bool(topics[1:]) or random.random() < 0.3
        self.history, self.mishaps = History(), StateMishaps(self)
        self.service = Service(self, self._shards * self._forwards)

    def _start(self):
        self.broker.coordinator = Coordinator(self.broker, _CHANGELOG, self._shards)
        for _ in range(self._shards * self._forwards):
            self.broker.add_partition(_REPARTITION)
        for host in self.hosts:
            host.skew_s *= _SKEW_S / 2
        super()._start()
        self._compact(self.scheduler.random.choice((0.05, 1, 100)))

    def _compact(self, tombstones_s):
        random = self.scheduler.random
        for log in self.broker.coordinator.changelogs.values() if self._is_storm else ():
            gone = log.compact(len(log.slots) - random.choice((0, 3, 30)), self.scheduler.now, tombstones_s)
            self.count("tombstones compacted away", bool(gone))
        self.scheduler.after(random.expovariate(1), lambda: self._compact(tombstones_s))

    def _lag(self):
        return (
            len(self._records)
            + len(self.timers_do)
            - len(self.history.steps)
            - len(self.history.letters)
            - self._unborn()
        )

    def _produce_burst(self, random):
        log = random.choice([each for each in self.broker.logs.values() if each.which[0] != _REPARTITION])
        keys = self._topics[log.which[0]].keys
        for _ in range(random.randint(1, self.scenario.largest_burst)):
            does, rings = random.choices(list(_ORDERS), list(_ORDERS.values()), k=2)
            orders = {"does": does} | random.choice(({}, {}, {"forget": True}, {"after": 4 * random.random() ** 3}))
            key = b"%d-%d" % (log.which[1], random.random() * keys)
            orders |= {"as": str(int(random.random() * keys))} if self._forwards else {}
            self._records.append(record := (*log.which, log.end))
            self.timers_do |= {"{}:{}:{}".format(*record): rings} if "after" in orders else {}
            append(log, key, json.dumps(orders).encode(), int(self.wall() * 1000))

    def _given_up(self):
        """The records, and the names of those whose timers were."""
        records, timers = [], []
        for letter in self.history.letters:
            place = [letter[f"kafka_dlt-original-{part}"] for part in ("topic", "partition", "offset")]
            if is_timer(offset := int.from_bytes(place[2])):
                timers.append(letter["kafkasup_timer"].decode())
            else:
                records.append((place[0].decode(), int.from_bytes(place[1]), offset))
        return records, timers

    def _unborn(self):
        """The timers of records that were given up."""
        return sum("{}:{}:{}".format(*each) in self.timers_do for each in self._given_up()[0])

    def _calm(self):
        lag, moved_at = 0, self.scheduler.now
        while self._lag() > 0 and self.scheduler.now < moved_at + _PATIENCE_S:
            self.scheduler.wait(0.25)
            lag, moved_at = (lag, moved_at) if lag == self._lag() else (self._lag(), self.scheduler.now)
        self.scheduler.wait(1)  # For anything that would come twice.
        return [f"{self._lag()} records and timers"] * (self._lag() > 0)

    def _judge(self):
        history, (records, timers) = self.history, self._given_up()
        logs = self.broker.coordinator.changelogs.values()
        stored = stored_values((each.key, each.value) for log in logs for _, each in log.visible(0, None))
        broken = {
            "inexact state": promises.inexact_state(set(self._records) - set(records), history.steps, stored),
            "fired early, or not once": promises.fired_early(history.steps, timers),
            "given up twice": [each for each, count in Counter([*records, *timers]).items() if count > 1],
            "went on after an error of its own": history.outlived_an_error,
        }
        return Verdict(broken, Counter())

    def _lent_calls(self):
        return self.history.lent_calls
