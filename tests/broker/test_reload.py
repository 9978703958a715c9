"""Reloads and recycling: a worker's successor takes its membership over."""

import os
import shutil
import signal
from itertools import accumulate

import pytest
from confluent_kafka.admin import NewPartitions

from tests.support.scene import keyed
from tests.support.supervisor import JSON, is_alive
from tests.support.waiting import wait_until

SAY_RELEASE = "@app.on_process_start\ndef hello(context): say({!r}, context.slot)\n"


def handlers_of(scene):
    return {run.pid for run in scene.history.runs()}


@pytest.mark.long_unless(scheme=2)
def test_a_reload_under_load_brings_new_code_with_no_rebalance_and_no_repeat(scene, scheme):
    scene.topic(4)
    bystander = scene.start("--threads", 1, "--http", "127.0.0.1:0", host="b")
    supervisor = scene.start("--procs", 2, "--scheme", scheme, "--threads", 1)
    supervisor.wait_running()
    supervisor.wait_for(
        lambda: [len(each.assignment.topic_partitions) > 0 for each in scene.kafka.members(scene.group)] == [True] * 3,
        "all have a share",
    )
    with scene.traffic():
        supervisor.wait_for(lambda: len(handlers_of(scene)) == 3, "all work")
        # Its count lags a little behind the group.
        rebalances = bystander.wait_for(lambda: stable(bystander), "the last rebalance is counted")
        before = supervisor.wait_running()
        scene.write_app(SAY_RELEASE.format("new"))
        assert scene.succeed("reload") == "Replaced slot 0.\nReplaced slot 1.\nReloaded.\n"
        after = supervisor.wait_running()
        supervisor.wait_for(lambda: set(supervisor.pids()) <= handlers_of(scene), "the new workers work")
    assert scene.said() == [["new", 0], ["new", 1]]
    assert [(each["partitions"], each["restarts"]) for each in after] == [(each["partitions"], 0) for each in before]
    assert all(new["processed"] >= old["processed"] for old, new in zip(before, after, strict=True))
    scene.assert_promises()
    assert bystander.metric("kafkasup_rebalances_total") == rebalances


def stable(supervisor):
    """Its count of rebalances, if that stayed the same while it handled some more records."""
    count, handled = supervisor.metric("kafkasup_rebalances_total"), supervisor.metric("kafkasup_records_total")
    wait_until(lambda: supervisor.metric("kafkasup_records_total") > handled + 60, "it handles more")
    return count == supervisor.metric("kafkasup_rebalances_total") and count


@pytest.mark.long
def test_a_release_that_cannot_start_leaves_the_old_workers_at_work(scene):
    scene.topic(2)
    config = scene.folder / "kafkasup.toml"
    supervisor = scene.start("--procs", 2, *JSON)
    pids = [each["pid"] for each in supervisor.wait_running()]
    broken = [
        ("def prices():\n    return 1 / 0\nprices()", "", ["ZeroDivisionError", "in prices"]),
        ("@app.on_process_start\ndef connect(): raise OSError('no route')", "", ["no route", "in connect"]),
        ("@app.on_thread_start\ndef connect(): raise OSError('no pool')", "", ["no pool", "in connect"]),
        ("ctypes.string_at(0)", "", ["SIGSEGV", "string_at"]),
        ("def warm_up():\n    time.sleep(600)\nwarm_up()", "reload_timeout = 4", ["reload_timeout, 4 s", "in warm_up"]),
        ("app.handler('no-such-topic')(handle)", "", ["Topic no-such-topic does not exist"]),
        ("", "treads = 2", ["Did you mean 'threads'?"]),
        ("", "http = '127.0.0.1:0'", ["It takes a restart to change http"]),
    ]
    with scene.traffic():
        for source, settings, expected in broken:
            scene.write_app(source)
            config.write_text(settings)
            done = scene.command("reload")
            assert done.returncode == 1
            assert all(text in done.stderr for text in [*expected, "old workers are still at work"]), done.stderr
            assert supervisor.pids() == pids
        assert "The reload failed" in scene.succeed("status")
        config.write_text("threads = 7")
        supervisor.process.send_signal(signal.SIGHUP)
        supervisor.wait_for_event("reloaded", level="INFO")
    assert [each["threads"] for each in supervisor.wait_running()] == [7, 7]
    assert supervisor.status()["problems"] == []
    scene.assert_promises()


@pytest.mark.long
def test_a_reload_follows_a_link_and_copes_with_other_topics(scene):
    kept, added, dropped = (scene.topic(2) for _ in range(3))
    current, run_dir = scene.folder / "current", scene.folder / "run-a"
    for name, topics in (("one", [kept, dropped]), ("two", [kept, added])):
        (release := scene.folder / name).mkdir()
        shutil.copy(scene.folder / "recording_app.py", release)
        (release / "app.py").write_text("from recording_app import *\n" + SAY_RELEASE.format(name))
        (release / "kafkasup.toml").write_text(f"topics = {topics}")
    current.symlink_to("one")
    arguments = "-b", scene.kafka.broker.address, "-g", scene.group, "--run-dir", run_dir, "--procs", 2, "--no-pin"
    supervisor = scene.start_with(arguments, run_dir, cwd=current, env={"PWD": str(current)})
    scene.wait_finished(scene.produce(keyed(20, 20), dropped))
    scene.produce(keyed(20, 20), added)
    current.unlink()
    current.symlink_to("two")
    # Until the reload, a crash brings the same release back.
    os.kill(supervisor.wait_running()[0]["pid"], signal.SIGKILL)
    supervisor.wait_for(lambda: len(scene.said()) == 3, "it is back")
    with scene.traffic(kept):
        scene.succeed("reload")
    assert [name for name, _ in scene.said()] == ["one"] * 3 + ["two"] * 2
    scene.assert_promises()
    supervisor.wait_for(lambda: len(scene.kafka.members(scene.group)) == 2, "the old ids are out of the group")
    assert {topic for topic, _ in supervisor.partitions()} == {kept, added}


def test_a_stop_during_a_reload_ends_the_successor_too(scene):
    scene.topic(1)
    supervisor = scene.start()
    supervisor.wait_running()
    scene.write_app("say(os.getpid())\ntime.sleep(600)")
    supervisor.process.send_signal(signal.SIGHUP)
    ((successor,),) = supervisor.wait_for(scene.said, "the successor imports the app")
    assert supervisor.status()["state"] == "reloading"
    assert supervisor.stop() == 0
    assert not is_alive(successor)


def test_worn_out_workers_are_replaced_one_at_a_time(scene):
    scene.topic(4)
    scene.write_app("""
        @app.on_process_start
        def hello(): say(1)
        @app.on_process_stop
        def goodbye(): say(-1)
    """)
    supervisor = scene.start("--procs", 2, "--max-records", 100, "--http", "127.0.0.1:0")
    with scene.traffic():
        supervisor.wait_for(lambda: supervisor.metric("kafkasup_restarts_total", cause="max_records") >= 4, "4 are")
    alive = list(accumulate(change for (change,) in scene.said()))[1:]
    assert set(alive) == {2, 3}
    assert [each["restarts"] for each in supervisor.workers()] == [0, 0]
    scene.assert_promises()
    supervisor.wait_for(lambda: supervisor.metric("kafkasup_records_total") == len(scene.produced), "all are counted")


@pytest.mark.long
def test_a_worker_that_leaks_is_replaced(scene):
    scene.topic(1)
    scene.write_app("""
        from kafkasup import Interceptor
        class Leak(Interceptor):
            kept = []
            def on_record(self, record):
                if record.key == b"leak":
                    self.kept.append(b"x" * (150 << 20))
        app.intercept(Leak())
    """)
    supervisor = scene.start("--max-memory", "140MB", *JSON)
    scene.produce([{"key": "leak", "value": {}}])
    with scene.traffic():
        supervisor.wait_for(lambda: len(handlers_of(scene)) == 2, "its successor works")
    assert supervisor.events("replacing", cause="max_memory", naming="140")
    scene.assert_promises()


@pytest.mark.long
def test_threads_auto_follows_the_partitions_in_scheme_1(scene):
    topic = scene.topic(2)
    supervisor = scene.start("--scheme", 1, "--threads", "auto", *JSON)
    with scene.traffic():
        assert supervisor.wait_running()[0]["threads"] == 2
        scene.kafka.admin.create_partitions([NewPartitions(topic, 5)])[topic].result()
        supervisor.wait_for(
            lambda: [len(each.assignment.topic_partitions) for each in scene.kafka.members(scene.group)] == [1] * 5,
            "each partition has a thread",
        )
    assert supervisor.events("replacing", cause="threads")
    supervisor.wait_for(lambda: supervisor.workers()[0]["threads"] == 5, "status has the new number")
    scene.assert_promises()
