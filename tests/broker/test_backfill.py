"""`kafkasup backfill`."""

import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager

import pytest

from tests.support import promises
from tests.support.kafka import unique
from tests.support.scene import keyed
from tests.support.supervisor import JSON, KAFKASUP, clean_environ
from tests.support.terminal import Terminal
from tests.support.waiting import wait_until


def arguments(scene, *flags):
    common = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", scene.topics[0], "--no-pin"
    return "backfill", *common, *(() if "--procs" in flags else ("--procs", 1)), *flags


def backfill(scene, *flags):
    return scene.command(*arguments(scene, *flags))


@contextmanager
def running(scene, *flags):
    command = [*KAFKASUP, *map(str, arguments(scene, *flags)), "--run-dir", scene.folder / "run-a"]
    env = clean_environ(RECORDER=str(scene.folder))
    with subprocess.Popen(command, cwd=scene.folder, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def aged(records, minutes):
    return [each | {"timestamp": int(time.time() - minutes * 60) * 1000} for each in records]


def ran(scene):
    return sorted(run.record for run in scene.history.runs())


@pytest.mark.long_unless(scheme=2)
def test_it_runs_the_range_in_order_beside_the_live_group(scene, scheme):
    topic = scene.topic(4)
    spread = [each | {"partition": n % 3} for n, each in enumerate(keyed(300, 30))]  # One partition stays empty.
    scene.produce(aged(spread, 150))
    wanted = scene.produce(aged(spread, 90))
    scene.produce(aged(spread, 30))
    scene.kafka.set_offsets(scene.group, live := {(topic, n): 7 * (n < 3) for n in range(4)})
    # With so little room, the end of the range comes while records are held back.
    flags = "--yes", "--scheme", scheme, "--procs", 2, "--threads", 2, "--buffer-records", 30
    done = backfill(scene, "--from", "-2h", "--until", "-1h", *flags)
    assert done.returncode == 0, done.stderr
    assert "300 offsets" in done.stdout and "handled 300 records" in done.stdout and "Time left" in done.stderr
    assert ran(scene) == sorted(wanted)
    assert promises.out_of_order(scene.history.runs(), "key", {}) == []
    assert scene.committed() == live
    groups = scene.kafka.admin.list_consumer_groups().result().valid
    assert [each.group_id for each in groups if each.group_id.startswith(scene.group)] == [scene.group]
    assert not list((scene.folder / "run-a").glob("backfill-*"))


def test_failures_are_retried_and_dead_lettered_for_the_live_group_and_change_the_exit_code(scene):
    topic = scene.topic(1)
    scene.produce(keyed(5, 5) + keyed(1, 1, fail=1))
    poison = scene.produce(keyed(1, 1, poison="invalid") + keyed(1, 1, poison="segfault"))
    scene.produce(keyed(20, 5))
    done = backfill(scene, "--from", "earliest", "--attempts", 2)
    assert done.returncode == 3, done.stderr
    assert f"Given up: 2, namely {topic}[0]@6, {topic}[0]@7." in done.stdout
    assert scene.history.finished() == set(scene.produced) - set(poison)
    listed = scene.succeed("dlq", "list", "--json", "-b", scene.kafka.broker.address, "-g", scene.group, "-t", topic)
    assert sorted(each["id"] for each in json.loads(listed)) == [f"{topic}:0:6", f"{topic}:0:7"]


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_the_same_command_resumes_the_same_range(scene, number):
    scene.topic(1)
    first = scene.produce(keyed(20, 1))
    (gate,) = scene.produce(keyed(1, 1, wait="gate"))
    wanted = [*first, gate, *scene.produce(keyed(20, 1))]
    with running(scene, "--from", "-1h") as process:
        scene.wait_started(gate)
        assert "running already" in backfill(scene, "--from", "-1h").stderr
        process.send_signal(number)
        if number == signal.SIGTERM:
            wait_until(lambda: '"draining"' in status_of_backfill(scene), "it drains")
            time.sleep(0.5)  # Only makes it likelier that records are left. The checks hold either way.
            scene.open_gate("gate")
        assert process.wait(60) in (75, -signal.SIGKILL)
    scene.open_gate("gate")
    scene.produce(keyed(5, 1))
    done = backfill(scene, "--from", "-1h", "--threads", 2)
    assert (done.returncode, "Resuming" in done.stdout) == (0, True), done.stderr
    scene.wait_finished(wanted, timeout_s=0)
    # The worker of a killed command may live just long enough to finish the gate.
    assert ran(scene) in (sorted(wanted), sorted(wanted + [gate] * (number == signal.SIGKILL)))


def status_of_backfill(scene):
    (directory,) = (scene.folder / "run-a").glob("backfill-*")
    command = [*KAFKASUP, "status", "--json", "--run-dir", directory]
    return subprocess.run(command, capture_output=True, text=True, env=clean_environ()).stdout


@pytest.mark.long
def test_gaps_and_an_open_transaction_do_not_hang_it(scene):
    topic = scene.topic(2)
    producer = scene.kafka.producer(**{"transactional.id": unique("t")})
    producer.init_transactions()
    wanted = []
    for number, ending in [(0, "commit"), (0, "abort"), (0, "commit"), (0, "abort"), (1, "commit"), (1, "")]:
        producer.begin_transaction()
        sent = scene.kafka.produce(topic, [{"partition": number}] * 3, producer)
        wanted += sent * (ending == "commit")
        if ending:
            getattr(producer, f"{ending}_transaction")()
    scene.produce([{"partition": 1}])
    done = backfill(scene, "--from", "earliest")
    assert (done.returncode, f"still open there: {topic}[1] from offset 4" in done.stdout) == (0, True), done.stderr
    assert ran(scene) == sorted(wanted)
    # This range ends inside what was aborted on one partition, and inside what is open on the other.
    scene.begin_again()
    assert backfill(scene, "--from", 1, "--until", 6).returncode == 3
    assert ran(scene) == [(topic, number, offset) for number in (0, 1) for offset in (1, 2)]
    producer.abort_transaction()


@pytest.mark.long
def test_records_that_age_out_meanwhile_are_reported(scene):
    topic = scene.topic(1)
    (gate,) = scene.produce(keyed(1, 1, wait="gate"))
    scene.produce(keyed(9, 1))
    with running(scene, "--from", "earliest"):
        scene.wait_started(gate)
    scene.kafka.delete_before(topic, 0, 8)
    done = backfill(scene, "--from", "earliest")
    assert (done.returncode, f"deleted records of {topic}[0]" in done.stdout) == (3, True), done.stderr
    assert scene.history.finished() == set(scene.produced[8:])


STORE = """
import sqlite3
from kafkasup.stores import IdTable, OffsetTable

app = App()
connect = lambda: sqlite3.connect(FOLDER / "db", timeout=30)

@app.handler(store={})
def book(record, context):
    context.connection.execute("INSERT INTO booked VALUES (?)", [record.offset])
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("store", "booked"),
    [
        ("IdTable(connect, id=lambda record: record.offset)", [0, 1, 2, 3, 4]),
        ("OffsetTable(connect)", [0, 1, 2, 3, 3, 4]),
    ],
    ids=["ids", "offsets"],
)
def test_a_store_keeps_its_live_owner(scene, store, booked):
    topic = scene.topic(1)
    scene.write_app(STORE.format(store))
    with closing(sqlite3.connect(scene.folder / "db", timeout=30)) as db:
        db.execute("CREATE TABLE booked (n)")
        scene.produce(keyed(4, 4))
        scene.kafka.set_offsets(scene.group, {(topic, 0): 3})
        live = scene.start(*JSON)
        scene.wait_no_lag()
        if "Offset" in store:
            refused = backfill(scene, "--from", "earliest")
            assert (refused.returncode, "pass --yes" in refused.stderr) == (1, True)
        assert backfill(scene, "--from", "earliest", "--yes").returncode == 0
        scene.produce(keyed(1, 1))
        scene.wait_no_lag()
        assert sorted(n for (n,) in db.execute("SELECT n FROM booked")) == booked
    assert live.events("reclaiming") == []


@pytest.mark.long
def test_a_terminal_gets_a_bar_and_a_listener_cannot_move_the_range(scene):
    scene.topic(1)
    scene.write_app('app.on_assign(lambda offsets: dict.fromkeys(offsets, "latest"))')
    scene.produce(keyed(10, 1) + keyed(1, 1, wait="gate"))
    env = {"RECORDER": str(scene.folder)}
    with Terminal(*arguments(scene, "--from", "earliest"), cwd=scene.folder, env=env) as terminal:
        terminal.expect("Took over", "10/11 offsets, time left")
        scene.open_gate("gate")
        assert terminal.wait() == 0
    assert ran(scene) == scene.produced


@pytest.mark.long
def test_an_empty_range_ends_at_once_and_a_wrong_one_is_refused(scene):
    scene.topic(2)
    done = backfill(scene, "--from", "-2h", "--until", "-1h")
    assert (done.returncode, "0 offsets" in done.stdout, done.stderr) == (0, True, "")
    for flags, said in [(("--from", "-1h", "--until", "-2h"), "is not before"), (("--from", "noon"), "--from must be")]:
        done = backfill(scene, *flags)
        assert (done.returncode, said in done.stderr) == (78, True)


def test_it_asks_before_it_repeats_the_outputs_of_the_live_group(scene):
    topic, out = scene.topic(1), scene.kafka.create_topic(1)
    scene.write_app(f"app = App()\napp.handler()(lambda record, context: context.send({out!r}, b'paid'))")
    scene.produce(keyed(2, 2))
    scene.kafka.set_offsets(scene.group, {(topic, 0): 2})
    assert backfill(scene, "--from", "earliest").returncode == 1
    assert scene.kafka.ends(out) == {(out, 0): 0}


@pytest.mark.long
def test_it_asks_before_it_runs_records_whose_ids_have_expired(scene):
    scene.topic(1, retention_ms=-1)
    scene.write_app(STORE.format("IdTable(connect, id=lambda record: record.offset)"))
    scene.produce(aged(keyed(1, 1), 8 * 24 * 60) + aged(keyed(1, 1), 60))
    with closing(sqlite3.connect(scene.folder / "db")) as db:
        db.execute("CREATE TABLE booked (n)")
        assert [backfill(scene, "--from", start).returncode for start in ("-9d", "-6d")] == [1, 0]
        assert db.execute("SELECT n FROM booked").fetchall() == [(1,)]


@pytest.mark.long
def test_a_late_resume_neither_starts_over_unasked_nor_passes_for_the_new_range(scene):
    scene.topic(1)
    (gate,) = scene.produce(keyed(1, 1, wait="gate"))
    with running(scene, "--from", "-1d", "--drain-timeout", 0) as process:
        scene.wait_started(gate)
        process.terminate()
        assert process.wait(60) == 75
    scene.open_gate("gate")
    (plan,) = (scene.folder / "run-a").glob("backfill-*/plan.json")
    os.utime(plan, (yesterday := time.time() - 86_400, yesterday))
    group = json.loads(plan.read_text())["group"]
    wait_until(lambda: not scene.kafka.admin.delete_consumer_groups([group])[group].exception(), "its offsets are gone")
    assert backfill(scene, "--from", "-1d").returncode == 1
    done = backfill(scene, "--from", "-1d", "--yes")
    assert (done.returncode, "which was not run" in done.stdout) == (3, True), done.stderr
