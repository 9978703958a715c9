"""Where a partition with no commit starts, and what the log and `lag` say of it."""

import json

import pytest

from tests.support.supervisor import JSON
from tests.support.waiting import wait_until

LATEST = "-X", "auto.offset.reset=latest"


def into(*partitions):
    return [{"key": "a", "value": {}, "partition": number} for number in partitions for _ in range(5)]


def flags(scene):
    return "-b", scene.kafka.broker.address, "-g", scene.group, "-t", scene.topics[0], *LATEST


def lags(scene):
    return [row["lag"] for row in json.loads(scene.succeed("lag", "--json", *flags(scene)))]


def test_with_latest_only_the_partitions_of_the_first_start_are_skipped(scene):
    topic = scene.topic(2)
    scene.kafka.produce(topic, into(0, 1))
    # The first start gets no further than one member's commit, as if the other were slow.
    scene.write_app("""
        from kafkasup.worker.source.claim import Claim
        settle = Claim.settle
        Claim.settle = lambda claim: claim.which[1] == 0 and settle(claim)
    """)
    supervisor = scene.start(*LATEST)
    wait_until(lambda: scene.committed() == {(topic, 0): 5}, "the first commit")
    assert supervisor.stop() == 0
    scene.kafka.add_partitions(topic, 4)
    sent = scene.produce(into(2, 3))
    assert lags(scene) == [0, 0, 5, 5]

    scene.write_app("")
    scene.start(*LATEST)
    scene.wait_no_lag()
    assert scene.history.finished() == set(sent)


@pytest.mark.long
def test_a_partition_that_is_added_to_a_running_group_loses_nothing(scene):
    topic = scene.topic(1)
    scene.kafka.produce(topic, into(0))
    scene.kafka.set_offsets(scene.group, {(topic, 0): 5})  # As another client would.
    supervisor = scene.start(*LATEST, "--procs", 2, "--exactly-once", *JSON)
    supervisor.wait_for_event("took_over")
    with scene.traffic():
        scene.kafka.add_partitions(topic, 3)
        scene.wait_finished(scene.produce(into(1, 2)))
    scene.assert_promises()


@pytest.mark.long
def test_a_seek_of_one_partition_does_not_make_the_others_look_added(scene):
    topic = scene.topic(2)
    scene.kafka.produce(topic, into(0, 1))
    scene.succeed("seek", "-p", 0, "--to", 2, "--yes", *flags(scene))
    assert lags(scene) == [3, 0]


def test_the_log_says_that_a_group_has_no_commit_and_where_it_starts(scene):
    topic = scene.topic(2)
    scene.kafka.produce(topic, into(0, 1))
    scene.kafka.set_offsets(scene.group, {(topic, 0): 5})
    scene.kafka.delete_before(topic, 1, 3)
    scene.start().wait_until_it_says(
        f"Group {scene.group} has no commit for these partitions, and starts at {topic}[1]@3."
    )
