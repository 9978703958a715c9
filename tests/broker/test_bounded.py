"""Memory stays within its budget, whatever the backlog."""

import os

import pytest

from tests.support import promises
from tests.support.supervisor import JSON, peak_memory

LIMIT = 300 * 10**6


def assert_bounded(supervisor):
    peaks = {worker["pid"]: peak_memory(worker["pid"]) for worker in supervisor.workers()}
    print("peak MB", [peak // 10**6 for peak in peaks.values()])
    assert len(peaks) == 1
    assert promises.over_budget(peaks, LIMIT) == {}


def slow_down(scene, seconds):
    scene.write_app(f"import recording_app\nrecording_app.obey = lambda record: time.sleep({seconds})")


@pytest.mark.long
def test_a_gigabyte_of_large_records(scene):
    topic = scene.topic(32)
    value = b"x" + os.urandom(2**20 - 1)
    scene.produce({"key": f"k{n % 200}", "value": value} for n in range(1000))
    slow_down(scene, 0.04)
    try:
        # One backlog serves all three, because writing it is most of the work.
        for flags in (["--scheme", 2], ["--scheme", 1], ["--scheme", 1, "--threads", 32]):
            scene.begin_again()
            supervisor = scene.start("--threads", 8, *flags)
            scene.assert_promises()
            assert_bounded(supervisor)
            assert supervisor.stop() == 0
    finally:
        scene.kafka.delete_topic(topic)


@pytest.mark.parametrize("bulk", ["many tiny records", "large headers"])
@pytest.mark.long
def test_a_backlog_behind_a_slow_handler(scene, scheme, bulk):
    topic = scene.topic(8)
    if bulk == "large headers":
        scene.produce({"key": f"k{n}", "headers": {"bulk": bytes(2**20)}} for n in range(400))
    else:
        scene.produce({"key": b"%d" % (n % 5000)} for n in range(600_000))
    slow_down(scene, 0.2)
    # The client's queue does not count headers, and scheme 1 cannot pause it from inside a handler.
    advised = ["-X", "queued.min.messages=1"] if (bulk, scheme) == ("large headers", 1) else []
    supervisor = scene.start("--scheme", scheme, "--threads", 8, *advised)
    supervisor.wait_for(lambda: len(scene.history.finished()) > 150, "the queues have long been full")
    assert_bounded(supervisor)
    scene.end()
    scene.kafka.delete_topic(topic)


@pytest.mark.parametrize("shrinks", [100, 1000])
@pytest.mark.long_unless(scheme=2, shrinks=1000)
def test_records_that_compress_very_well(scene, scheme, shrinks):
    topic, size = scene.topic(4), 100_000
    producer = scene.kafka.producer(**{"compression.type": "zstd", "linger.ms": 100, "batch.size": 1_000_000})
    values = (os.urandom(size // shrinks - 20).ljust(size) for _ in range(7000))
    scene.kafka.produce(topic, ({"value": value, "partition": n % 4} for n, value in enumerate(values)), producer)
    slow_down(scene, 0.01)
    supervisor = scene.start("--scheme", scheme)
    supervisor.wait_for(lambda: len(scene.history.finished()) > 700, "the queues have long been full")
    assert_bounded(supervisor)


@pytest.mark.long
def test_records_with_thousands_of_empty_headers(scene, scheme):
    scene.topic(2)
    scene.produce({"headers": [("", b"")] * 20_000} for _ in range(600))
    slow_down(scene, 0.05)
    supervisor = scene.start("--scheme", scheme)
    supervisor.wait_for(lambda: len(scene.history.finished()) > 100, "the queues have long been full")
    assert_bounded(supervisor)


@pytest.mark.long
def test_a_batch_that_unpacks_to_more_than_the_client_allows_names_the_setting(scene):
    topic = scene.topic(1)
    producer = scene.kafka.producer(**{"compression.type": "zstd", "message.max.bytes": 200_000_000})
    scene.produced = scene.kafka.produce(topic, [{"value": bytes(95_000_000)}], producer)
    supervisor = scene.start()
    supervisor.wait_for(lambda: "receive.message.max.bytes" in supervisor.problems(), "a report")
    assert supervisor.stop() == 0
    scene.start("-Xreceive.message.max.bytes=300000000")
    scene.assert_promises()


@pytest.mark.long
def test_a_quick_handler_gets_larger_fetches_with_no_rebalance_and_nothing_run_twice(scene, scheme):
    """At first each fetch brings one record."""
    topic, producer = scene.topic(2), scene.kafka.producer(**{"batch.num.messages": 1})
    scene.produced = scene.kafka.produce(topic, ({"value": b"x" + os.urandom(10_000)} for _ in range(3000)), producer)
    supervisor = scene.start("--scheme", scheme, "--threads", 1, "--buffer-bytes", "16MB", *JSON)
    scene.assert_promises()
    assert len(supervisor.events("rejoining")) == 1
    assert supervisor.events("handing_over") == []
