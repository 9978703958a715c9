"""Memory stays within its budget, whatever the backlog."""

import os

import pytest

from tests.support import promises
from tests.support.supervisor import peak_memory

LIMIT = 300 * 10**6


def assert_bounded(supervisor):
    peaks = {worker["pid"]: peak_memory(worker["pid"]) for worker in supervisor.workers()}
    print("peak MB", [peak // 10**6 for peak in peaks.values()])
    assert len(peaks) == 1
    assert promises.over_budget(peaks, LIMIT) == {}


def slow_down(scene, seconds):
    scene.write_app(f"import recording_app\nrecording_app.obey = lambda record: time.sleep({seconds})")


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
