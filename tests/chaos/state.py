"""A chaos run whose app has state and timers. Its changelog is compacted all the while, and loses its tombstones."""

import json
import math
from collections import Counter

from kafkasup.shared.timer_ids import is_timer
from tests.chaos.verdict import Verdict
from tests.chaos.world import PARTITIONS, PATIENCE_S, World
from tests.support import promises
from tests.support.kafka import origin_of
from tests.support.tally_scene import stored_values
from tests.support.waiting import wait_until

STATE_MODES = "state", "forwarded-state"
_IN_TRANSIT = "stamped before a timer that fired first, but confirmed by the brokers only after its time"
_COMPACTED = {
    "cleanup_policy": "compact",
    "segment_ms": 500,
    "min_cleanable_dirty_ratio": 0,
    "delete_retention_ms": 3000,
}


class StateWorld(World):
    def __init__(self, scene, seed, mode, shares_work):
        super().__init__(scene, seed, "none", shares_work, message_timestamp_type="LogAppendTime")
        self._forwards, self._changelog = mode == "forwarded-state", f"{scene.group}-tally-changelog"
        self.kafka.create_topic(PARTITIONS, self._changelog, replication=3, min_insync_replicas=2, **_COMPACTED)
        self.topics += (self._changelog,)
        self.env = {"TALLY": self._out, "FORWARDS": str(PARTITIONS * self._forwards)}
        self.more_partitions, self.load.more_orders = PARTITIONS * self._forwards, self._orders
        self.load.rate //= 1 + self._forwards  # Each record is handled twice.

    def _orders(self, draw):
        orders = draw.choice(({}, {}, {"forget": True}, {"after": round(5 * draw.random() ** 2, 3)}))
        return orders | ({"as": str(draw.randrange(200))} if self._forwards else {})

    def finish(self):
        super().finish()
        self._sent = {(each.topic(), each.partition(), each.offset()): each for each in self.kafka.read(self.topic)}
        timed = {record for record, each in self._sent.items() if "after" in json.loads(each.value())}

        def left():
            letters = [origin_of(each) for each in self.kafka.read(self._letters)]
            return len(self._sent) + len(timed - set(letters)) - len(letters) - len(self.kafka.read(self._out))

        wait_until(lambda: left() <= 0, lambda: f"the last {left()} records and timers", PATIENCE_S)

    def judge(self, evidence):
        steps = [promises.step_of(each.key(), each.value()) for each in self.kafka.read(self._out)]
        letters, changes = (
            [origin_of(each) for each in self.kafka.read(self._letters)],
            self.kafka.read(self._changelog),
        )
        stored = stored_values((each.key(), each.value()) for each in changes)
        timers = sum(step.fired_at is not None for step in steps)
        print(f"{len(steps) - timers} records and {timers} timers were applied. The changelog keeps {len(changes)}.")
        as_confirmed = [step if step.fired_at else step._replace(time=self._confirmed_ms(step)) for step in steps]
        excused = Counter({_IN_TRANSIT: len(promises.fired_early(steps)) - len(promises.fired_early(as_confirmed))})
        broken = {
            "inexact state": promises.inexact_state(self._sent.keys() - set(letters), steps, stored),
            "fired early, or not once": promises.fired_early(as_confirmed),
            "given up twice": [each for each, count in Counter(letters).items() if count > 1],
            "wrongly given up": [e for e in letters if is_timer(e[2]) or b"poison" not in self._sent[e].value()],
            "the changelog was not compacted": [len(changes)] * (len(changes) > len(steps) / 2),
        }
        return Verdict(broken, excused)

    def _confirmed_ms(self, step):
        """A record that the producer wrote twice has an answer only for the second time."""
        _, partition, offset = step.name.split(":")
        return self.load.confirmed_ms.get((int(partition), int(offset)), math.inf)
