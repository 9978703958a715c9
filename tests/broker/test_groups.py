"""Assignors, the consumer protocol, and where a group starts."""

import os
import signal
import time

import pytest

from tests.support.scene import keyed

JAVA = "org.apache.kafka.clients.consumer."


def shares(scene, supervisors):
    """Each worker's partitions, written like t0p2."""
    return [
        {f"t{scene.topics.index(topic)}p{n}" for topic, numbers in worker["partitions"].items() for n in numbers}
        for supervisor in supervisors
        for worker in supervisor.workers()
    ]


@pytest.mark.parametrize(
    ("assignor", "expected"),
    [
        ("RangeAssignor", ["t0p0 t0p1 t1p0 t1p1", "t0p2 t1p2"]),
        ("RoundRobinAssignor", ["t0p0 t0p2 t1p1", "t0p1 t1p0 t1p2"]),
    ],
)
def test_eager_assignors_by_their_java_names(scene, assignor, expected):
    for _ in range(2):
        scene.produce(keyed(30, 30), scene.topic(3))
    supervisor = scene.start("--procs", 2, "-X", f"partition.assignment.strategy={JAVA}{assignor}")
    supervisor.wait_for(
        lambda: sorted(" ".join(sorted(share)) for share in shares(scene, [supervisor])) == expected, expected
    )
    scene.assert_promises()


@pytest.mark.long
def test_with_sticky_those_who_stay_keep_what_they_had(scene):
    for _ in range(4):
        scene.topic(2)
    hosts = [scene.start("-X", f"partition.assignment.strategy={JAVA}StickyAssignor", host=host) for host in "abc"]
    hosts[0].wait_for(lambda: sorted(map(len, shares(scene, hosts))) == [2, 3, 3], "an even spread")
    before = shares(scene, hosts[:2])
    assert hosts[2].stop() == 0
    hosts[0].wait_for(lambda: list(map(len, shares(scene, hosts[:2]))) == [4, 4], "the two have all")
    assert all(had < has for had, has in zip(before, shares(scene, hosts[:2]), strict=True))
    assert hosts[0].says("StickyAssignor becomes cooperative-sticky")


@pytest.mark.long_unless(scheme=2)
def test_the_consumer_protocol_hands_over_cleanly_and_keeps_a_crash_cheap(scene, scheme):
    scene.topic(4)
    scene.produce(keyed(1500, 40, sleep=0.01))
    flags = "--scheme", scheme, "--threads", 2, "-X", "group.protocol=consumer"
    first = scene.start(*flags)
    scene.wait_started(scene.produced[0])
    assert first.stop() == 0
    assert scene.kafka.members(scene.group) == []
    second, seen = scene.start(*flags, host="b"), len(scene.history.runs())
    os.kill(second.wait_for(lambda: scene.history.runs()[seen:], "the second works")[0].pid, signal.SIGKILL)
    scene.assert_promises(run_again=2)


def test_a_new_group_can_start_some_time_ago(scene):
    topic, now_ms = scene.topic(2), int(time.time() * 1000)
    for partition in (0, 1):
        scene.kafka.produce(topic, [{"partition": partition, "timestamp": now_ms - 7_200_000}] * 10)
    scene.produce([{"partition": 0, "timestamp": now_ms - 600_000}] * 5)
    supervisor = scene.start("-X", "auto.offset.reset=by_duration:PT1H")
    scene.assert_promises()
    assert len(scene.history.runs()) == 5
    assert supervisor.says("10 offsets skipped") == 2


def test_read_uncommitted_sees_aborted_records(scene):
    topic = scene.topic(1)
    producer = scene.kafka.producer(**{"transactional.id": topic})
    producer.init_transactions(30)
    producer.begin_transaction()
    scene.produced = scene.kafka.produce(topic, keyed(10, 5), producer)
    producer.abort_transaction(30)
    scene.start("-X", "isolation.level=read_uncommitted")
    scene.assert_promises()
