"""A backlog behind a slow handler crosses the network once, and still keeps no other partition waiting."""

import os

import pytest

from tests.support.scene import KEEP_TRYING, keyed
from tests.support.supervisor import JSON

SMALL = "--buffer-bytes", "16MB"


def backlog(count, partition=None, **orders):
    """Of 2 kB each."""
    place = {} if partition is None else {"partition": partition}
    return [{"key": f"k{n}", "value": orders | {"pad": os.urandom(1000).hex()}} | place for n in range(count)]


@pytest.mark.own_broker
@pytest.mark.long
def test_a_backlog_is_fetched_once(scene, scheme):
    scene.topic(2)
    scene.producer = scene.kafka.producer(**{"batch.size": 100_000})
    scene.produce(backlog(12_000, sleep=0.0003 * scheme**2))
    before = scene.kafka.broker.written_bytes
    # Larger fetches would take a new consumer, which drops what the last one had queued.
    supervisor = scene.start("--scheme", scheme, "--threads", scheme**2, *SMALL, "-Xfetch.max.bytes=200000", *JSON)
    scene.wait_finished()
    assert 1 < (scene.kafka.broker.written_bytes - before) / (12_000 * 2030) < 1.3
    scene.assert_promises()
    assert supervisor.events("lost") == []


@pytest.mark.long_unless(scheme=2)
def test_a_stuck_backlog_keeps_no_other_backlog_waiting(scene, scheme):
    scene.topic(2)
    stuck, other = scene.produce(backlog(4000, 0, fail_until="mended")), scene.produce(backlog(4000, 1))
    scene.start("--scheme", scheme, "--threads", 1, "--order", "partition", *SMALL, *KEEP_TRYING)
    scene.wait_finished(other)
    assert not scene.history.finished() & set(stuck)
    scene.open_gate("mended")
    scene.assert_promises("partition")


def test_a_fresh_record_does_not_wait_for_the_backlog_of_another_partition(scene):
    scene.topic(2)
    slow = scene.produce(backlog(4000, 0, sleep=0.05))
    scene.start("--threads", 2, *SMALL)
    scene.wait_finished(slow[:10])
    scene.wait_finished(scene.produce([{"partition": 1}]))
    # It takes some hundreds to free the room for all that the client has prefetched.
    assert len(scene.history.finished()) < 150


@pytest.mark.long
def test_a_consumer_that_holds_back_still_polls(scene):
    scene.topic(1)
    scene.produce([{"key": "first", "value": {"sleep": 8}}, *keyed(3000, 1)])
    limits = "-Xmax.poll.interval.ms=6000", "-Xsession.timeout.ms=6000", "--buffer-records", 100
    supervisor = scene.start("--order", "partition", *limits, *JSON)
    scene.assert_promises("partition")
    assert supervisor.events("lost") == []
