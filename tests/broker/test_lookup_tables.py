"""A table is read to its end before a handler starts, and then kept current."""

import json
import os
import signal

import pytest

from tests.support.kafka import unique
from tests.support.waiting import wait_until

APP = """
app = App()
table = app.table({!r}, decode="json")

@app.handler()
def look_up(record):
    if record.value == b"bad" and not (FOLDER / "cured").exists():
        raise ValueError
    say(record.key.decode(), table.get(record.key))
"""


def looked_up(scene, key):
    count = len(scene.said())
    scene.produce([{"key": key}])
    return wait_until(lambda: scene.said()[count:], "its answer")[-1][1]


def test_all_workers_share_one_copy_that_outlives_its_writer(scene):
    scene.topic(2)
    rows = scene.kafka.create_topic(3, cleanup_policy="compact")
    scene.write_app(APP.format(rows))
    scene.kafka.produce(rows, [{"key": f"k{n}", "value": {"n": n}} for n in range(20_000)] + [{"key": "k1"}])
    scene.produce([{"key": f"k{n}"} for n in (19_999, 1, 20_000)])
    supervisor = scene.start("--procs", 2, "--http", "127.0.0.1:0")
    wait_until(lambda: len(scene.said()) == 3, "all are looked up")
    assert dict(scene.said()) == {"k19999": {"n": 19_999}, "k1": None, "k20000": None}
    assert len(list((scene.folder / "run-a/tables").glob("*.sqlite"))) == 1
    for n, pid in enumerate(supervisor.wait_running()):
        os.kill(pid["pid"], signal.SIGKILL)
        scene.kafka.produce(rows, [{"key": "k2", "value": {"n": -n}}, {"key": f"k{n + 10}"}])
        wait_until(lambda n=n: (looked_up(scene, "k2"), looked_up(scene, f"k{n + 10}")) == ({"n": -n}, None), "current")
    wait_until(lambda: f"Table {rows} has a lag of 0." in scene.succeed("status"), "status shows its lag")
    assert json.loads(scene.succeed("status", "--json"))["tables"] == [{"topic": rows, "is_loaded": True, "lag": 0}]
    assert supervisor.says(f"Loading table {rows}") == 1


def test_no_handler_starts_without_its_table_and_a_new_topic_replaces_the_old(scene):
    scene.topic(1)
    scene.write_app(APP.format(rows := unique("rows")))
    scene.produce([{"key": "a"}])
    supervisor = scene.start()
    supervisor.wait_for(lambda: f"Table {rows} cannot be loaded" in supervisor.problems(), "it says so")
    supervisor.wait_for(lambda: supervisor.workers()[0]["state"] == "waiting", "it waits")
    assert (
        "does not exist"
        in scene.command("check", "-b", scene.kafka.broker.address, "-g", "g", "-t", scene.topics[0]).stdout
    )
    assert (supervisor.stop(), scene.said()) == (0, [])
    scene.kafka.produce(scene.kafka.create_topic(1, rows), [{"key": "a", "value": {"n": 1}}])
    scene.start()
    assert wait_until(scene.said, "it runs") == [["a", {"n": 1}]]
    scene.kafka.delete_topic(rows)
    scene.kafka.produce(scene.kafka.create_topic(2, rows), [{"key": "b", "value": {"n": 2}}])
    wait_until(lambda: (looked_up(scene, "a"), looked_up(scene, "b")) == (None, {"n": 2}), "it has the new one")


@pytest.mark.long
def test_a_key_in_two_partitions_has_its_later_value_and_a_replay_has_the_table(scene):
    scene.topic(1)
    rows = scene.kafka.create_topic(2, cleanup_policy="compact")
    scene.write_app(APP.format(rows))
    for key, late in ("a", 0), ("b", 1):
        both = [{"key": key, "value": {"in": n}, "partition": n, "timestamp": 10**12 + (n == late)} for n in (0, 1)]
        scene.kafka.produce(rows, both)
    scene.produce([{"key": "a"}, {"key": "b", "value": "bad"}])
    scene.start("--attempts", 1)
    wait_until(scene.dead_letters, "its letter")
    scene.open_gate("cured")
    scene.succeed("dlq", "replay")
    assert dict(scene.said()) == {"a": {"in": 0}, "b": {"in": 1}}
