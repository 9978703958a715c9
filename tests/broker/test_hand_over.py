"""Revoke, loss and stop, between supervisors that share a group as several hosts would."""

import os
import signal

import pytest
from confluent_kafka.admin import NewPartitions

from tests.support import promises
from tests.support.scene import KEEP_TRYING, keyed
from tests.support.supervisor import JSON, is_alive
from tests.support.waiting import wait_until

SHORT_SESSION = "-X", "session.timeout.ms=3000"


def wait_owning(supervisor, count):
    supervisor.wait_for(lambda: len(supervisor.partitions()) == count, f"it owns {count} partitions")


@pytest.mark.parametrize("assignor", ["cooperative-sticky", pytest.param("range", marks=pytest.mark.long)])
@pytest.mark.long_unless(scheme=2)
def test_joins_and_leaves_under_load_run_nothing_twice(scene, scheme, assignor):
    scene.topic(8)
    flags = "--scheme", scheme, "--threads", 2, "-X", f"partition.assignment.strategy={assignor}"
    flags += ("--fetchers", 2) if scheme == 2 else ()
    scene.produce([{"key": f"k{n % 60}", "value": {"sleep": 0.005, "fail": int(n % 50 == 0)}} for n in range(5000)])
    first = scene.start(*flags, *JSON)
    scene.wait_started(scene.produced[0])
    second = scene.start(*flags, *JSON, host="b")
    wait_owning(second, 4)
    second_pid = second.workers()[0]["pid"]
    wait_until(lambda: any(run.pid == second_pid for run in scene.history.runs()), "the second works")
    assert first.stop() == 0
    wait_owning(second, 8)
    scene.produce(keyed(1000, 60, sleep=0.005))
    third = scene.start(*flags, *JSON, host="c")
    wait_owning(third, 4)
    assert second.stop() == 0
    scene.assert_promises()
    # Two hosts with one name, and nobody was fenced.
    assert [each.entries(level="ERROR") for each in scene.supervisors] == [[]] * 3


def test_a_revoke_drops_what_is_queued_and_waits_for_what_runs(scene):
    scene.topic(2)
    for partition in (0, 1):
        retrying = {"key": "b", "value": {"fail_until": "go"}}
        records = [{"key": "a", "value": {"wait": "go"}}, retrying, *[{"key": "a", "value": b""}] * 20]
        scene.produce([record | {"partition": partition} for record in records])
    first = scene.start(*KEEP_TRYING, *JSON)
    first_pid = scene.wait_started(scene.produced[0]).pid
    second = scene.start(host="b")
    first.wait_for_event("handing_over")
    assert second.partitions() == []
    scene.open_gate("go")
    scene.assert_promises()
    wait_owning(second, 1)
    (moved,) = second.partitions()
    assert [
        run.pid == first_pid for run in scene.history.runs() if run.record[:2] == moved and run.outcome == "end"
    ] == [True] + [False] * 21


@pytest.mark.long
def test_a_partition_paused_for_back_pressure_flows_when_it_comes_back(scene, scheme):
    scene.topic(2)
    for partition in (0, 1):
        scene.produce([{"key": "a", "value": {"fail_until": "up"}, "partition": partition}] * 300)
    flags = "--scheme", scheme, "--threads", 1, "--buffer-records", 20, *KEEP_TRYING
    first = scene.start(*flags)
    wait_until(lambda: {run.partition for run in scene.history.runs()} == {0, 1}, "both are full")
    second = scene.start(*flags, host="b")
    wait_owning(second, 1)
    assert second.stop() == 0
    wait_owning(first, 2)
    scene.open_gate("up")
    scene.assert_promises()


@pytest.mark.long_unless(scheme=2)
def test_nothing_is_committed_after_a_loss(scene, scheme):
    topic = scene.topic(1)
    sent = scene.produce([{"key": "a", "value": {"wait": "go"}}, {"key": "a", "value": b""}])
    flags = "--scheme", scheme, "--threads", 1, *SHORT_SESSION
    first = scene.start(*flags, *JSON)
    frozen = scene.wait_started(sent[0]).pid
    os.kill(frozen, signal.SIGSTOP)
    scene.open_gate("go")
    second = scene.start(*flags, host="b")
    scene.produce(keyed(50, 5))
    scene.wait_no_lag()
    os.kill(frozen, signal.SIGCONT)
    first.wait_for_event("lost", naming=f"{topic}[0]")
    scene.committed()
    assert second.stop() == 0
    scene.wait_finished(scene.produce(keyed(50, 5)))
    scene.wait_no_lag()
    assert promises.moved_back(scene.commits) == []
    assert promises.lost(scene.produced, scene.history.runs(), scene.commits) == []
    # Only what the frozen process had fetched can have run there too.
    assert set(promises.run_again(scene.history.runs())) <= set(sent)


def test_a_lost_partition_that_comes_straight_back_waits_for_its_handler(scene):
    topic = scene.topic(1)
    sent = scene.produce([{"key": "a", "value": {"wait": "go"}}, *[{"key": "a", "value": b""}] * 5])
    supervisor = scene.start(*SHORT_SESSION, *JSON)
    pid = scene.wait_started(sent[0]).pid
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: not scene.kafka.members(scene.group), "its session expires")
    os.kill(pid, signal.SIGCONT)
    supervisor.wait_for_event("lost", naming=f"{topic}[0]")
    scene.open_gate("go")
    scene.assert_promises()


def test_a_revoke_that_misses_its_deadline_commits_what_finished_and_ends_the_process(scene):
    scene.topic(2)
    stuck = scene.produce([{"key": "stuck", "value": {"wait": "go"}, "partition": n} for n in (0, 1)])
    others = scene.produce(keyed(100, 10))
    first = scene.start("--drain-timeout", 1, "--commit-interval", 600, *JSON)
    scene.wait_finished(others)
    pid = scene.runs_of(stuck[0])[0].pid
    second = scene.start(host="b")
    second_pid = second.wait_running()[0]["pid"]
    wait_until(lambda: any(run.pid == second_pid for run in scene.history.runs()), "the hand-over")
    assert not is_alive(pid)
    assert first.events("cut_off", level="ERROR", pid=pid)
    scene.open_gate("go")
    scene.wait_finished()
    assert first.stop() == 0
    scene.assert_promises(run_again=2)
    assert set(promises.run_again(scene.history.runs())) == set(stuck)


@pytest.mark.long_unless(scheme=1)
def test_a_stop_lets_running_handlers_finish_and_starts_no_more(scene, scheme):
    topic = scene.topic(1)
    # Scheme 1 looks up only after its slice of 50 ms.
    sent = scene.produce([*keyed(10, 1), {"key": "key-0", "value": {"sleep": 0.1, "wait": "go"}}, *keyed(10, 1)])
    supervisor = scene.start("--scheme", scheme, "--commit-interval", 600)
    scene.wait_started(sent[10])
    supervisor.process.terminate()
    supervisor.wait_draining()
    scene.open_gate("go")
    assert supervisor.wait() == 0
    assert scene.history.finished() == set(sent[:11])
    assert scene.committed() == {(topic, 0): 11}
    assert scene.kafka.members(scene.group) == []


def test_slow_handlers_and_a_full_queue_cost_no_membership_in_scheme_2(scene):
    scene.topic(2)
    scene.produce(keyed(2, 2, sleep=8) + keyed(200, 2))
    supervisor = scene.start("--threads", 2, "--buffer-records", 10, "-X", "max.poll.interval.ms=3000", *JSON)
    scene.assert_promises()
    assert len(supervisor.events("took_over")) == 1


@pytest.mark.long
def test_a_long_back_off_costs_no_membership_in_scheme_1(scene):
    scene.topic(1)
    scene.produce(keyed(1, 1, fail=1) + keyed(20, 1))
    supervisor = scene.start(
        "--scheme", 1, "--threads", 1, "--retry-backoff", 8, "-X", "max.poll.interval.ms=3000", *JSON
    )
    scene.assert_promises()
    assert len(supervisor.events("took_over")) == 1


@pytest.mark.long_unless(change="fewer workers")
@pytest.mark.parametrize("change", ["fewer workers", "fewer threads", "other topics"])
def test_ids_that_are_no_longer_used_give_their_partitions_up(scene, change):
    scene.topic(8)
    flags = ["--scheme", 1, "--procs", 2, "--threads", 2, "-X", "session.timeout.ms=300000"]
    first = scene.start(*flags)
    first.wait_for(lambda: [len(each["partitions"]) for each in first.workers()] == [1, 1], "both have partitions")
    wait_until(lambda: len(scene.kafka.members(scene.group)) == 4, "all have joined")
    first.kill()
    if change == "other topics":
        scene.produce(keyed(50, 50), scene.topic(2))
    scene.produce(keyed(200, 100))
    second = scene.start(*flags, *{"fewer workers": ["--procs", 1], "fewer threads": ["--threads", 1]}.get(change, []))
    scene.assert_promises()
    assert second.stop() == 0
    assert scene.kafka.members(scene.group) == []
    assert list((second.run_dir / "members").iterdir()) == []


@pytest.mark.long_unless(when="running")
@pytest.mark.parametrize("when", ["running", "between a kill and the next start"])
def test_new_partitions_are_read(scene, when):
    topic = scene.topic(1)
    supervisor = scene.start()
    supervisor.wait_running()
    if when != "running":
        supervisor.kill()
    scene.kafka.admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
    wait_until(lambda: scene.kafka.try_ends(topic, 3), "the partitions exist")
    scene.produce(keyed(60, 60))
    if when != "running":
        scene.start()
    scene.assert_promises()
    assert {run.partition for run in scene.history.runs()} == {0, 1, 2}


@pytest.mark.long
def test_a_consumer_that_hangs_in_the_client_costs_its_process(scene):
    scene.topic(1)
    scene.write_app("""
        from kafkasup.worker.kafka.member import Member
        if not (FOLDER / "hung").exists():
            (FOLDER / "hung").touch()
            Member.fetch = lambda *_: time.sleep(600)
    """)
    scene.produce(keyed(5, 5))
    supervisor = scene.start("--drain-timeout", 0, "-X", "max.poll.interval.ms=1000")
    supervisor.wait_until_it_says("stuck in the client")
    scene.assert_promises()


@pytest.mark.own_broker
@pytest.mark.long
def test_a_broker_restart_restarts_nothing_and_repeats_nothing(scene, scheme):
    scene.topic(4)
    scene.produce(keyed(1500, 40, sleep=0.01))
    supervisor = scene.start("--scheme", scheme, "--threads", 2, *SHORT_SESSION, *JSON)
    scene.wait_started(scene.produced[0])
    scene.kafka.broker.stop()
    try:
        supervisor.wait_for(lambda: "Cannot reach Kafka" in supervisor.problems(), "a report")
        supervisor.wait_for_event("unreachable")
        supervisor.wait_for_event("lost")
    finally:
        scene.kafka.broker.start()
    scene.assert_promises()
    assert supervisor.wait_running()[0]["restarts"] == 0
