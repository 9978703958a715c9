"""Replays that run at the same time, as from two hosts, and what a replay takes from the workers' settings."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.supervisor import kafkasup
from tests.support.waiting import wait_until

APP = """
import os, pathlib, time
from kafkasup import App

app = App()
shared = pathlib.Path(os.environ["SHARED"])

@app.on_process_start
def meet():
    \"""Each replay has chosen its letters by now.\"""
    (shared / f"here-{os.getpid()}").touch()
    while len(list(shared.glob("here-*"))) < int(os.environ["REPLAYS"]):
        time.sleep(0.01)

@app.handler()
def handle(record, context):
    with (shared / "calls").open("a") as calls:
        calls.write(f"{time.monotonic()} {record.offset}\\n")
    context.send(os.environ["OUT"], str(record.offset))
    if refused := os.environ.get("REFUSED"):
        context.send(refused, b"", timestamp=1)
"""


class Replays:
    def __init__(self, scene, count, settings):
        self.scene, self.topic, self.out = scene, scene.topic(1), scene.kafka.create_topic(1)
        self.letters, self.marks, self._settings = f"{self.topic}-dlt", f"{self.topic}-dlt-replays", settings
        scene.kafka.create_topic(1, self.letters, retention_ms="-1")
        self.add_letters(range(count))

    def add_letters(self, offsets, **more):
        origin = {"topic": self.topic, "consumer-group": self.scene.group, "partition": bytes(4)}
        headers = {f"kafka_dlt-original-{name}": value for name, value in origin.items()}
        letters = [
            {"key": "k", "value": "v", "headers": headers | {"kafka_dlt-original-offset": n.to_bytes(8)}, **more}
            for n in offsets
        ]
        self.scene.kafka.produce(self.letters, letters)

    def mark(self, offset, state):
        """As version 1 does."""
        key = json.dumps([self.scene.group, self.topic, 0, offset, None])
        self.scene.kafka.produce(self.marks, [{"key": key, "value": {"version": 1, "state": state}}])

    def dlq(self, *arguments, host="a", **env):
        (folder := self.scene.folder / host).mkdir(exist_ok=True)
        (folder / "app.py").write_text(APP)
        (folder / "kafkasup.toml").write_text(self._settings)
        flags = "-b", self.scene.kafka.broker.address, "-g", self.scene.group, "-t", self.topic
        env = {"SHARED": str(self.scene.folder), "OUT": self.out, "REPLAYS": "1"} | env
        return kafkasup("dlq", *arguments, *flags, cwd=folder, env=env)

    def states(self):
        return [row["state"] for row in json.loads(self.dlq("list", "--json").stdout)]

    def calls(self):
        lines = (self.scene.folder / "calls").read_text().splitlines()
        return [(float(at), int(offset)) for at, offset in map(str.split, lines)]

    def outputs(self, at_least=0):
        """A transaction's markers reach its topics a moment after its commit."""
        wait_until(lambda: len(self.scene.kafka.read(self.out)) >= at_least, f"{at_least} outputs")
        return [int(each.value()) for each in self.scene.kafka.read(self.out)]


@pytest.mark.parametrize(
    ("count", "limit", "settings"),
    [
        (60, 20, "exactly_once = true\nrate_limit = 20"),
        pytest.param(200, 20, "exactly_once = true\nrate_limit = 20", marks=pytest.mark.long),
        pytest.param(60, 20, "partition_rate_limit = 20", marks=pytest.mark.long),
        pytest.param(200, float("inf"), "", marks=pytest.mark.long),
    ],
    ids=["exactly once", "200 exactly once", "at least once", "with no limit"],
)
def test_two_replays_run_each_letter_once_in_order_and_within_the_limit(scene, count, limit, settings):
    replays = Replays(scene, count, settings)
    with ThreadPoolExecutor(2) as pool:
        ends = list(pool.map(lambda host: replays.dlq("replay", host=host, REPLAYS="2"), "ab"))
    assert [each.returncode for each in ends] == [0, 0], [each.stderr for each in ends]
    times, offsets = zip(*replays.calls(), strict=True)
    assert list(offsets) == replays.outputs(count) == list(range(count))
    assert times[-1] - times[0] >= 0.8 * count / limit
    assert Counter(replays.states()) == {"replayed": count}
    last = {each.key(): json.loads(each.value())["state"] for each in scene.kafka.read(replays.marks)}
    assert Counter(last.values()) == {"replayed": count}, "Compaction and earlier releases go by the last mark."


def test_with_exactly_once_a_replay_that_fails_leaves_no_output(scene):
    replays = Replays(scene, 1, "exactly_once = true")
    takes_no_old_records = scene.kafka.create_topic(1, message_timestamp_before_max_ms="1000")
    done = replays.dlq("replay", REFUSED=takes_no_old_records)
    assert (done.returncode, "refused an output" in done.stdout) == (1, True), done.stdout + done.stderr
    assert replays.dlq("replay").returncode == 0
    assert replays.outputs(1) == [0]


@pytest.mark.long
def test_a_letter_whose_mark_may_have_expired_runs_only_if_it_is_named(scene):
    replays = Replays(scene, 0, "")
    replays.add_letters([0], timestamp=int(time.time() - 7200) * 1000)
    replays.add_letters([1, 2])
    scene.kafka.create_topic(1, replays.marks, retention_ms="3600000")
    replays.mark(0, "replayed")
    replays.mark(1, "replayed")
    scene.kafka.delete_before(replays.marks, 0, 1)
    assert replays.dlq("replay").returncode == 0
    assert (replays.outputs(), replays.states()) == ([2], ["unknown", "replayed", "replayed"])
    assert replays.dlq("replay", "--id", f"{replays.topic}:0:0").returncode == 0
    assert replays.outputs() == [2, 0]
