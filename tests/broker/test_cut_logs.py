"""A new leader has less of the log than was read, and new records get the same offsets."""

import os
import signal
import sqlite3
from contextlib import closing, contextmanager

import psutil
import pytest

from tests.support.cut_log import cut_logs
from tests.support.scene import KEEP_TRYING
from tests.support.supervisor import JSON
from tests.support.waiting import wait_until

CUT, END, NEW = 90, 100, 50
NO_COMMITS = "--commit-interval", 3600
APP = """
    import sqlite3
    from kafkasup.stores import OffsetTable

    def connect():
        return sqlite3.connect("effects.db", timeout=20)

    @app.handler("STORED", store=OffsetTable(connect))
    def keep(record, context):
        context.connection.execute("INSERT INTO effects VALUES (?, ?)", (record.topic, record.key.decode()))
"""


def old_records(scene, topic, orders=None, first=0):
    """With a batch that starts at the cut."""
    records = [{"key": f"old-{n}", "value": (orders or {}).get(n, {})} for n in range(END)]
    return scene.kafka.produce(topic, records[first:CUT]) + scene.kafka.produce(topic, records[CUT:])


def regrow(scene, topic):
    scene.kafka.produce(topic, [{"key": f"new-{n}", "value": {}} for n in range(NEW)])


def ended(scene, topic, age):
    runs = [run for run in scene.history.runs() if run.topic == topic and run.outcome == "end"]
    return sorted(run.offset for run in runs if bytes.fromhex(run.key).startswith(age))


def assert_each_ran_once(scene, topic, old=range(END)):
    wait_until(lambda: len(ended(scene, topic, b"new")) >= NEW, lambda: f"new ones: {ended(scene, topic, b'new')}")
    assert ended(scene, topic, b"new") == list(range(CUT, CUT + NEW))
    assert ended(scene, topic, b"old") == list(old)


def assert_reported(supervisor, *topics):
    for topic in topics:
        supervisor.wait_for_event("reset", naming=f"{topic}[0]")
    assert supervisor.says(f"has cut its log back to offset {CUT}") == len(topics)
    supervisor.wait_for(lambda: supervisor.workers()[0]["resets"] == len(topics), "each is counted")


@contextmanager
def frozen(supervisor):
    """So that the log has grown again by the time that it looks."""
    worker = psutil.Process(supervisor.pids()[0])
    worker.suspend()
    yield
    worker.resume()


@pytest.mark.long
@pytest.mark.own_broker
def test_a_stopped_group_goes_back_to_the_cut(scene):
    regrown, short, with_holes, untouched = (scene.topic(1) for _ in range(4))
    for topic in (regrown, short, untouched):
        old_records(scene, topic)
    # The one past the cut has charged attempts, which the record that takes its place must not inherit.
    old_records(scene, with_holes, {80: {"fail_until": "up"}, 95: {"fail_until": "up"}})
    first = scene.start(*KEEP_TRYING)
    wait_until(lambda: len(scene.history.finished()) == 4 * END - 2, "all but two are handled")
    assert first.stop() == 0
    cut_logs(scene.kafka, dict.fromkeys((regrown, short, with_holes), CUT))
    for topic in (regrown, with_holes):
        regrow(scene, topic)
    scene.open_gate("up")
    second = scene.start(*JSON, host="b")
    assert_reported(second, regrown, short, with_holes)
    regrow(scene, short)
    assert_each_ran_once(scene, regrown)
    assert_each_ran_once(scene, short)
    assert_each_ran_once(scene, with_holes, old=[n for n in range(END) if n != 95])
    scene.wait_no_lag()
    assert ended(scene, untouched, b"old") == list(range(END))
    assert {run.attempt for run in scene.history.runs() if run.key.startswith(b"new".hex())} == {1}


@pytest.mark.own_broker
@pytest.mark.long
def test_a_journal_and_a_store_that_are_ahead_of_the_commit_are_void_past_the_cut(scene):
    """The broker restarts twice, so that they are also ahead of the leader that the assignment began with."""
    plain = scene.topic(1)
    stored = scene.topic(1, name=f"{plain}-stored")
    scene.write_app(APP.replace("STORED", stored))

    def effects():
        with closing(sqlite3.connect(scene.folder / "effects.db", timeout=20)) as db:
            db.execute("CREATE TABLE IF NOT EXISTS effects (topic, key)")
            return sorted(key for (key,) in db.execute("SELECT key FROM effects"))

    assert effects() == []
    first = scene.start(*NO_COMMITS, topics=[plain])
    wait_until(lambda: len(scene.committed()) == 2, "both are claimed")
    cut_logs(scene.kafka, {})
    for topic in (plain, stored):
        scene.kafka.produce(topic, [{"key": "old-0", "value": {}}])
    wait_until(lambda: len(scene.history.finished()) == len(effects()) == 1, "the new leader's first records run")
    for topic in (plain, stored):
        old_records(scene, topic, first=1)
    wait_until(lambda: len(scene.history.finished()) == len(effects()) == END, "all are handled")
    assert max(scene.committed().values()) <= 1
    first.kill()
    cut_logs(scene.kafka, dict.fromkeys((plain, stored), CUT))
    for topic in (plain, stored):
        regrow(scene, topic)
    assert_reported(scene.start(*JSON, topics=[plain]), plain, stored)
    assert_each_ran_once(scene, plain)
    scene.wait_no_lag()
    assert effects() == sorted([*(f"old-{n}" for n in range(END)), *(f"new-{n}" for n in range(NEW))])


@pytest.mark.own_broker
def test_a_running_worker_goes_back_to_the_cut(scene):
    """One partition has caught up, one is full, and one has yet to pass records that an earlier owner finished."""
    idle, full, inherited = (scene.topic(1) for _ in range(3))
    old_records(scene, idle)
    old_records(scene, inherited, {n: {"fail_until": "up"} for n in range(0, CUT, 2)})
    first = scene.start(*KEEP_TRYING, topics=[idle, inherited])
    wait_until(lambda: len(scene.history.finished()) == 2 * END - CUT // 2, "all that can be handled are")
    assert first.stop() == 0
    scene.kafka.produce(full, [{"key": f"old-{n}", "value": {}} for n in range(CUT)])
    # It must still be a member when it thaws, however long the broker takes to restart.
    second = scene.start(*KEEP_TRYING, "--buffer-records", 30, "-Xsession.timeout.ms=300000", *JSON)
    wait_until(lambda: len(ended(scene, full, b"old")) == CUT, "the third is read up to the cut")
    held = scene.kafka.produce(full, [{"key": f"old-{n}", "value": {"fail_until": "up"}} for n in range(100)])
    scene.wait_started(held[0])
    with frozen(second):
        cut_logs(scene.kafka, dict.fromkeys((idle, full, inherited), CUT))
        for topic in (idle, full, inherited):
            regrow(scene, topic)
    scene.open_gate("up")
    assert_each_ran_once(scene, idle)
    assert_each_ran_once(scene, inherited)
    wait_until(lambda: len(ended(scene, full, b"new")) >= NEW, "the new records of the full one run")
    assert ended(scene, full, b"new") == list(range(CUT, CUT + NEW))
    assert_reported(second, idle, full, inherited)


@pytest.mark.long
@pytest.mark.own_broker
def test_a_new_leader_with_the_whole_log_is_no_reset(scene):
    """The partition ends in a transaction's marker, which the second leader wrote."""
    topic = scene.topic(1)
    scene.produce([{"key": "old", "value": {}}] * 10)
    supervisor = scene.start(*JSON)
    scene.wait_no_lag()
    cut_logs(scene.kafka, {})
    producer = scene.kafka.producer(**{"transactional.id": scene.group})
    producer.init_transactions(30)
    producer.begin_transaction()
    scene.kafka.produce(topic, [{"key": "aborted", "value": {}}], producer)
    producer.abort_transaction(30)
    wait_until(lambda: scene.committed().get((topic, 0)) == 12, "the marker is passed")
    os.kill(supervisor.pids()[0], signal.SIGKILL)
    scene.produce([{"key": "new", "value": {}}] * 10)
    scene.assert_promises()
    assert supervisor.events("reset") == []
