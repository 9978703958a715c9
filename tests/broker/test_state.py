"""Exact state: each key's value is what its finished records made it, whatever fails."""

import json
import os
import shutil
import signal

import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON
from tests.support.tally_scene import Tally
from tests.support.waiting import wait_until


def restored(supervisor):
    return supervisor.events("restored")


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        pytest.param([], {}, id="pool"),
        pytest.param([], {"is_async": True, "forwards": True}, id="async and forwarded"),
        pytest.param(["--scheme", 1, "--threads", 2], {}, id="consumer per thread", marks=pytest.mark.long),
        pytest.param(["--scheme", 1, "--threads", 2], {"forwards": True}, id="both", marks=pytest.mark.long),
        pytest.param(["--order", "none"], {"is_async": True}, id="async with no order", marks=pytest.mark.long),
        pytest.param(["--order", "partition", "--commit-mode", "batch"], {}, id="in rounds", marks=pytest.mark.long),
    ],
)
def test_state_is_exact_through_failures_a_kill_a_reload_and_a_new_host(scene, flags, options):
    tally = Tally(scene, 4, **options)
    mixed = [*keyed(150, 30, sleep=0.005), *keyed(10, 10, fail=1), *keyed(5, 30, forget=True)]
    (bad,) = scene.produce([{"key": "key-1", "value": {"poison": "raise"}}])
    scene.produce(mixed * 4)
    first = tally.start(*flags)
    tally.wait_steps(100)
    os.kill(first.pids()[0], signal.SIGKILL)
    scene.produce(mixed)
    first.wait_for(lambda: restored(first), "the next process has restored")
    scene.succeed("reload")
    second = tally.start(*flags, host="b")
    scene.produce(mixed * 2)
    second.wait_for(lambda: any(each["afresh"] for each in restored(second)), "the new host has restored")
    assert first.stop() == 0
    scene.produce(mixed)
    tally.assert_promises(poison=[bad])
    assert list(scene.dead_letters()) == [bad]
    assert not any(each["afresh"] and each["records"] > 200 for each in restored(first))


def test_state_commits_past_a_slow_key_and_a_restart_reads_only_what_it_lacks(scene):
    tally = Tally(scene, 1)
    scene.produce([{"key": "slow", "value": {"wait": "gate"}}, *keyed(2000, 1000)])
    supervisor = tally.start("--http", "127.0.0.1:0")
    tally.wait_steps(2000)
    assert (len(tally.stored()), set(scene.committed().values())) == (1000, {0})
    wait_until(lambda: supervisor.metric("kafkasup_state_entries", state="tally") == 1000, "the metric")
    assert "State tally has 1,000 entries" in scene.succeed("status")
    assert json.loads(scene.succeed("status", "--json"))["states"][0]["entries"] == 1000
    os.kill(supervisor.pids()[0], signal.SIGKILL)
    assert supervisor.wait_for_event("restored")["records"] == 0
    scene.open_gate("gate")
    scene.produce(keyed(1000, 1000))
    tally.assert_promises()


def test_a_borrower_gets_the_state_with_its_records(scene):
    tally = Tally(scene, 1)
    supervisor = tally.start("--procs", 2, "--threads", 1, "--share-work", "--http", "127.0.0.1:0")
    supervisor.wait_running()
    timers = 0
    while not supervisor.metric("kafkasup_lent_records_total") > 100:
        scene.produce([*keyed(400, 40, sleep=0.005), *keyed(10, 10, after=0.5, fail=1)])
        tally.wait_steps(len(scene.produced) + (timers := timers + 10))
        assert timers < 150, "Nothing is lent."
    tally.assert_promises(timers)


def test_state_that_no_longer_fits_its_type_holds_its_record(scene):
    scene.topic(1)
    source = """
        from kafkasup import State
        app = App()

        @app.handler(state=State("s", {}))
        def handle(record, context):
            say(record.key.decode(), context.state)
            context.state = {}
    """
    scene.write_app(source.format("str", "'text'"))
    scene.produce(keyed(2, 2))
    supervisor = scene.start("--attempts", 1, "--retry-backoff-max", 0.1, *JSON)
    scene.wait_no_lag()
    scene.write_app(source.format("int", 1))
    scene.succeed("reload")
    scene.produce([{"key": "key-0"}, {"key": "new"}])
    assert "does not fit its type" in supervisor.wait_for_event("attempt_failed", error="UnreadableState")["detail"]
    supervisor.wait_for_event("attempt_failed", attempt=5)
    assert supervisor.stop() == 0
    assert (scene.said()[2:], scene.dead_letters()) == ([["new", None]], {})
    scene.succeed("state", "reset", "s", "--key", "key-0", "--yes")
    scene.start()
    scene.wait_no_lag()
    assert scene.said()[3:] == [["key-0", None]]
    assert scene.succeed("state", "list", "s").splitlines() == ["key-0  1", 'key-1  "text"', "new  1"]


def test_added_partitions_give_no_key_empty_state(scene):
    tally = Tally(scene, 2)
    scene.produce(keyed(40, 40))
    supervisor = tally.start()
    tally.wait_steps(40)
    scene.kafka.add_partitions(tally.topics[0], 3)
    moved = scene.produce(keyed(40, 40))
    supervisor.wait_for(lambda: supervisor.problems().count("has 3 partitions") == 3, "all wait")
    assert all(step.found for step in tally.steps()[40:])
    assert "do not match" in scene.command("check", "-b", scene.kafka.broker.address, "-g", scene.group).stdout
    assert "only while its group is stopped" in scene.command("state", "reset", "tally", "--yes").stderr
    assert supervisor.stop() == 0
    scene.succeed("state", "reset", "tally", "--yes")
    tally.start()
    assert len(tally.wait_steps(80)) == 40 + len(moved)


def test_state_and_offsets_cannot_part_unnoticed(scene):
    tally, topic = Tally(scene, 1), scene.topics[0]
    scene.produce(keyed(10, 2))
    supervisor = tally.start()
    tally.wait_steps(10)
    assert "--state keep" in scene.command("seek", "--to", "earliest", "--yes").stderr
    assert supervisor.stop() == 0

    scene.kafka.set_offsets(scene.group, {(topic, 0): 0})
    supervisor = tally.start()
    assert "--to 10 --state keep" in supervisor.wait_for_event("state_held")["message"]
    scene.succeed("seek", "-p", f"{topic}:0", "--to", 10, "--state", "keep", "--yes")
    scene.produce(keyed(2, 2))
    tally.assert_promises()
    assert supervisor.stop() == 0

    scene.kafka.delete_topic(tally.changelog)
    supervisor = tally.start()
    supervisor.wait_for(lambda: "no longer has what was committed" in supervisor.problems(), "it waits")
    assert supervisor.stop() == 0
    scene.succeed("seek", "--to", "earliest", "--state", "reset", "--yes")
    tally.start()
    assert [step.left[0] for step in tally.wait_steps(24)[12:] if step.key == b"key-0"] == [1, 2, 3, 4, 5, 6]
    found = json.loads(scene.succeed("state", "get", "tally", "key-0", "--json"))
    assert (found["key"], found["value"]) == ("key-0", [6, f"{topic}:0:10"])
    assert "nothing for key" in scene.command("state", "get", "tally", "other").stderr
    assert "Did you mean 'tally'" in scene.command("state", "get", "taly", "key-0").stderr


def test_a_dead_writers_open_transaction_hides_no_state(scene):
    tally = Tally(scene, 1)
    scene.produce(keyed(2, 2))
    first = tally.start()
    tally.wait_steps(2)
    dead = scene.kafka.producer(**{"transactional.id": f"{scene.group}-dead", "transaction.timeout.ms": 60_000})
    dead.init_transactions(30)
    dead.begin_transaction()
    dead.produce(tally.changelog, b"[99]", b"kkey-0", 0)
    assert dead.flush(30) == 0
    scene.produce(keyed(2, 2))
    tally.wait_steps(4)
    assert first.stop() == 0
    scene.produce(keyed(2, 2))
    tally.start(host="b")
    wait_until(lambda: "is being restored for 1 partition: " in scene.command("status", host="b").stdout, "progress")
    assert "is being restored" in scene.succeed("top", "--once", "--interval", 0.2, host="b")
    assert len(tally.steps()) == 4
    dead.abort_transaction(30)
    tally.assert_promises()


@pytest.mark.long
def test_a_copy_that_has_missed_a_tombstone_brings_no_key_back(scene):
    tally = Tally(scene, 1)
    fast = {"segment_ms": 100, "delete_retention_ms": 100, "min_cleanable_dirty_ratio": 0}
    scene.kafka.create_topic(1, tally.changelog, cleanup_policy="compact", **fast)
    scene.produce(keyed(3, 3))
    first = tally.start()
    tally.wait_steps(3)
    assert first.stop() == 0
    second = tally.start(host="b")
    scene.produce(keyed(1, 1, forget=True))

    def is_compacted_away():
        scene.produce([{"key": "key-1", "value": {}}])
        tally.wait_steps(len(scene.produced))
        return all(each.key() != b"kkey-0" for each in scene.kafka.read(tally.changelog))

    wait_until(is_compacted_away, "the tombstone is gone", 150)
    assert second.stop() == 0
    third = tally.start()
    scene.produce(keyed(3, 3))
    tally.assert_promises()
    assert third.wait_for_event("restored")["afresh"]


@pytest.mark.long
@pytest.mark.parametrize("harm", ["garbled", "deleted while it runs"])
def test_a_local_copy_is_only_a_cache(scene, harm):
    tally = Tally(scene, 1)
    scene.produce(keyed(3000, 3000))
    supervisor = tally.start("--buffer-bytes", "1MB")
    tally.wait_steps(3000)
    if harm == "garbled":
        assert supervisor.stop() == 0
        (path,) = (scene.folder / "run-a/state").glob("*/*.sqlite")
        with path.open("r+b") as file:
            file.seek(20_000)
            file.write(b"\xff" * 30_000)
        tally.start()
    else:
        shutil.rmtree(scene.folder / "run-a/state")
    scene.produce(keyed(3000, 3000))
    tally.assert_promises()


def test_a_record_that_cannot_have_state_is_dead_lettered_and_not_replayed(scene):
    tally = Tally(scene, 1)
    (keyless,) = scene.produce([{"value": {}}])
    tally.start()
    wait_until(scene.dead_letters, "its letter")
    assert dict(scene.dead_letters()[keyless].headers())["kafka_dlt-exception-fqcn"] == b"kafkasup.NoKey"
    replay = scene.command("dlq", "replay")
    assert (replay.returncode, "its handler has a state" in replay.stdout) == (1, True)


def test_check_names_a_missing_right_and_the_worker_goes_on_once_it_has_it(scene):
    tally, login = Tally(scene, 1, forwards=True), scene.kafka.login_flags()
    scene.kafka.allow_transactions(scene.group)
    allow = scene.kafka.deny(tally.changelog, "CREATE")
    checked = scene.command("check", "-g", scene.group, *login)
    assert checked.returncode == 1
    assert f"A state needs topic {tally.changelog}, and kafkasup cannot create it" in checked.stdout
    assert not scene.kafka.has_topic(tally.repartition)
    scene.produce(keyed(4, 2))
    supervisor = tally.start(*login)
    assert "cannot be created" in supervisor.wait_for_event("state_held")["message"]
    allow()
    tally.assert_promises()
    scene.kafka.deny(tally.changelog, "WRITE")
    assert "these rights on it: Write." in scene.command("check", "-g", scene.group, *login).stdout
    scene.produce(keyed(2, 2))
    assert "takes no writes" in supervisor.wait_for_event("reclaiming")["message"]
    assert len(tally.steps()) == 4


@pytest.mark.parametrize("forwards", [pytest.param(False, marks=pytest.mark.long), True])
def test_a_backfill_has_state_of_its_own_and_fires_what_is_due_in_its_range(scene, forwards):
    tally = Tally(scene, 2, forwards=forwards)
    scene.produce([*keyed(20, 4), *keyed(2, 2, after=0.001), *keyed(1, 1, after=3600)])
    live = tally.start()
    tally.wait_steps(25)
    before = tally.stored()
    done = scene.command("backfill", "--from", "earliest", "--yes", "-b", scene.kafka.broker.address, "-g", scene.group)
    assert (done.returncode, "handled 25 records" in done.stdout) == (0, True), done.stdout + done.stderr
    steps = tally.steps()
    assert (len(steps), tally.stored()) == (50, before)
    assert sum(step.found is None for step in steps) == 8
    assert [
        name for name in scene.kafka.admin.list_topics(timeout=10).topics if f"{scene.group}-backfill" in name
    ] == []
    assert live.problems() == ""
