"""A position that is gone: every reset is logged and counted, with what it skipped."""

import pytest

from tests.support.scene import KEEP_TRYING, keyed


def delete_before(scene, offset):
    scene.kafka.delete_before(scene.topics[0], 0, offset)


def wait_resets(supervisor, count):
    supervisor.wait_for(lambda: sum(each["resets"] for each in supervisor.workers()) == count, f"{count} resets")


def test_a_new_group_can_start_at_the_end_and_says_what_it_skipped(scene):
    scene.kafka.produce(scene.topic(1), keyed(30, 3))
    supervisor = scene.start("-X", "auto.offset.reset=latest")
    supervisor.wait_until_it_says("the group has no offset for it; 30 offsets skipped")
    scene.produce(keyed(5, 3))
    scene.assert_promises()
    assert len(scene.history.runs()) == 5
    wait_resets(supervisor, 1)


def test_an_offset_that_aged_out_while_the_group_was_stopped(scene):
    topic = scene.topic(1)
    sent = scene.produce(keyed(100, 3))
    scene.kafka.set_offsets(scene.group, {(topic, 0): 10})
    delete_before(scene, 70)
    supervisor = scene.start()
    scene.wait_no_lag()
    assert scene.history.finished() == set(sent[70:])
    assert supervisor.says("offset 10 has aged out, and the log starts at 70; 60 offsets skipped")
    wait_resets(supervisor, 1)


@pytest.mark.long_unless(scheme=2)
def test_an_offset_that_ages_out_behind_back_pressure(scene, scheme):
    scene.topic(1)
    scene.producer = scene.kafka.producer(**{"batch.num.messages": 10})
    sent = scene.produce([{"key": "a", "value": {"fail_until": "up"}}] * 500)
    # Or the client would have all of them before any is deleted.
    little = "--buffer-records", 40, "-Xqueued.min.messages=1", "-Xmax.partition.fetch.bytes=1", "-Xmax.poll.records=5"
    supervisor = scene.start("--scheme", scheme, "--threads", 1, *little, *KEEP_TRYING)
    supervisor.wait_for(lambda: len(scene.history.runs()) > 2, "the queue is full")
    delete_before(scene, 400)
    scene.open_gate("up")
    scene.wait_no_lag()
    # What had been queued is still handled, though the broker no longer has it.
    queued = len(scene.history.finished()) - 100
    assert (queued >= 20, scene.history.finished()) == (True, set(sent[:queued] + sent[400:]))
    assert supervisor.says(f"{400 - queued} offsets skipped")
    wait_resets(supervisor, 1)
    assert supervisor.workers()[0]["restarts"] == 0


def test_reset_error_holds_that_partition_alone(scene):
    topic = scene.topic(2)
    scene.kafka.produce(topic, [{"value": b"", "partition": 0}] * 10)
    scene.kafka.set_offsets(scene.group, {(topic, 0): 500, (topic, 1): 0})
    supervisor = scene.start("-X", "auto.offset.reset=none")
    scene.wait_finished(scene.produce([{"value": b"", "partition": 1}] * 10))
    supervisor.wait_for(lambda: "offset 500 is past the end of the log, 10" in supervisor.problems(), "a report")
    assert len(scene.history.runs()) == 10
    assert scene.committed()[topic, 0] == 500


@pytest.mark.long_unless(scheme=1)
def test_a_topic_made_again_under_a_running_consumer_is_read_from_its_start(scene, scheme):
    topic = scene.topic(1)
    scene.produce([{"key": "old", "value": b""}] * 20)
    scene.start("--scheme", scheme, "--threads", 1)
    scene.wait_no_lag()
    scene.kafka.delete_topic(topic)
    scene.kafka.create_topic(1, topic)
    # More than before, so that the old position is valid in the new log.
    scene.produce([{"key": "new", "value": b""}] * 50)
    scene.supervisors[0].wait_for(
        lambda: {run.offset for run in scene.history.runs() if run.key == b"new".hex()} == set(range(50)),
        "every new record",
    )
    scene.wait_no_lag()
