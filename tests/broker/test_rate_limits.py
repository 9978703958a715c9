"""Only the limit is checked, which a slow machine cannot break."""

from bisect import bisect_right

import pytest

from tests.support.scene import keyed
from tests.support.waiting import wait_until

SLACK_S = 0.5
"""The catching up that a limit allows, and the time between a record's turn and its handler's note."""


def most_in_any_second(runs):
    starts = sorted(run.start for run in runs)
    return max(bisect_right(starts, start + 1) - index for index, start in enumerate(starts))


@pytest.mark.long_unless(scheme=2)
def test_the_hosts_limit_holds_over_all_workers(scene, scheme):
    scene.topic(6)
    supervisor = scene.start("--scheme", scheme, "--procs", 3, "--threads", 2, "--rate-limit", 200)
    supervisor.wait_for(lambda: [bool(each["partitions"]) for each in supervisor.workers()] == [True] * 3, "a spread")
    scene.produce(keyed(600, 100))
    scene.assert_promises()
    assert most_in_any_second(scene.history.runs()) <= 200 * (1 + SLACK_S)


@pytest.mark.long_unless(scheme=1)
def test_the_partitions_of_one_consumer_share_the_hosts_limit(scene, scheme):
    scene.topic(3)
    scene.produce([{"partition": n % 3} for n in range(1800)])
    scene.start("--scheme", scheme, "--threads", 1, "--rate-limit", 100)
    wait_until(lambda: len(scene.history.runs()) >= 200, "some have run")
    assert {run.partition for run in scene.history.runs()[100:200]} == {0, 1, 2}


@pytest.mark.long_unless(scheme=2)
def test_a_hot_partition_is_tamed_and_the_others_go_on(scene, scheme):
    scene.topic(2)
    hot = scene.produce([{"partition": 0}] * 300)
    calm = scene.produce([{"partition": 1}] * 20)
    scene.start("--scheme", scheme, "--threads", 1, "--partition-rate-limit", 100)
    scene.assert_promises()
    assert most_in_any_second(run for run in scene.history.runs() if run.partition == 0) <= 100 * (1 + SLACK_S)
    assert scene.runs_of(calm[-1])[0].start < scene.runs_of(hot[-1])[0].start
