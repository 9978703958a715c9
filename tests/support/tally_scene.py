"""A scene that runs `tally.py`, and reads changelogs as docs/reference/formats.md describes them."""

import json
import shutil
import struct
import time
from pathlib import Path

from tests.support import promises
from tests.support.waiting import wait_until

_APP = """
from tally import add_tally

async def obey_async(record):
    await asyncio.sleep(record.data.get("sleep", 0))
    obey(record.replace(value=json.dumps(record.data | {{"sleep": 0}}).encode()))

def obey_timer(timer):
    if (told := FOLDER / f"timer-{{timer.key.decode()}}").exists():
        POISONS[told.read_text()]()

app = App()
tally = add_tally(
    app, {topics}, {out!r}, forwards={forwards}, is_async={is_async}, obey={obey}, obey_timer=obey_timer
)
"""


def stored_values(pairs):
    """By key, from the keys and values of a changelog's records."""
    values = {}
    for key, value in pairs:
        if key.startswith(b"k"):
            if value and value[0] == 1:
                value = value[21 + struct.unpack_from(">I", value, 17)[0] :]
            values[key[1:]] = json.loads(value) if value else None
    return {key: value for key, value in values.items() if value is not None}


def now_ms():
    return round(time.time() * 1000)


class Tally:
    def __init__(self, scene, *partitions, forwards=False, is_async=False, **config):
        """With a topic for each number of `partitions`."""
        self.scene, self.kafka = scene, scene.kafka
        self.topics = [scene.topic(count, **config) for count in partitions]
        self.out, self.changelog = scene.kafka.create_topic(1), f"{scene.group}-tally-changelog"
        self.repartition = f"{scene.group}-tally-repartition"
        shutil.copy(Path(__file__).with_name("tally.py"), scene.folder)
        self._terms = {"topics": self.topics, "out": self.out, "is_async": is_async}
        self._terms["obey"] = "obey_async" if is_async else "obey"
        self.write_app(forwards=max(partitions) * (forwards or len(partitions) > 1))

    def write_app(self, forwards):
        self.scene.write_app(_APP.format(forwards=forwards, **self._terms))

    def start(self, *flags, **options):
        return self.scene.start("--log-format", "json", *flags, topics=[], **options)

    def steps(self):
        return [promises.step_of(each.key(), each.value()) for each in self.kafka.read(self.out)]

    def wait_steps(self, count):
        seen = []

        def has_enough():
            seen[:] = self.steps()
            return len(seen) >= count

        wait_until(has_enough, lambda: f"{count} calls are committed, and not only {len(seen)}")
        return seen

    def stored(self):
        return stored_values((each.key(), each.value()) for each in self.kafka.read(self.changelog))

    def assert_promises(self, timers=0, poison=(), given_up=()):
        """Waits for all records but the `poison`, and for so many timers."""
        records = set(self.scene.produced) - set(poison)
        steps = self.wait_steps(len(records) + timers)
        wait_until(
            lambda: not promises.inexact_state(records, steps, self.stored()), lambda: self._why(records, steps), 5
        )
        written = {"{}:{}:{}".format(*record): at for record, at in self.scene.confirmed_ms.items()}
        wrong = promises.fired_early(
            [each._replace(time=written.get(each.name, each.time)) for each in steps], given_up
        )
        assert not wrong, wrong[:5]
        return steps

    def _why(self, records, steps):
        return promises.inexact_state(records, steps, self.stored())[:5]
