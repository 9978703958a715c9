"""The topics that kafkasup creates are as durable as the one that they serve, and suit any service."""

import pytest
from confluent_kafka.admin import ConfigResource

from tests.support.scene import keyed
from tests.support.waiting import wait_until


@pytest.mark.long
def test_dead_letters_and_replay_marks_get_the_sources_replication(cluster_scene):
    scene, kafka = cluster_scene, cluster_scene.kafka
    topic = scene.topic(2, replication=3, min_insync_replicas="2")
    bad, *_ = scene.produce([{"key": "bad", "value": {"poison": "raise"}}, *keyed(5, 5)])
    scene.start()
    scene.assert_promises(poison=[bad])
    scene.open_gate("cured")
    assert "Replayed 1;" in scene.succeed("dlq", "replay")
    for name in (f"{topic}-dlt", f"{topic}-dlt-replays"):
        assert {len(each.replicas) for each in kafka.placement(name).values()} == {3}
        (described,) = kafka.admin.describe_configs([ConfigResource("topic", name)]).values()
        config = described.result(30)
        assert config["min.insync.replicas"].value == "2"


def test_a_letter_that_fits_is_not_compressed(scene):
    topic = scene.topic(1)
    bad, *_ = scene.produce([{"key": "bad", "value": {"poison": "raise", "filler": "x" * 5000}}, *keyed(5, 5)])
    scene.start()
    scene.assert_promises(poison=[bad])
    (segment,) = scene.kafka.broker.data.glob(f"{topic}-dlt-0/*.log")
    assert b"x" * 5000 in segment.read_bytes()


def test_dead_letters_never_expire_and_check_warns_if_they_would(scene):
    topic = scene.topic(1)
    bad, *_ = scene.produce([{"key": "bad", "value": {"poison": "invalid"}}, *keyed(5, 5)])
    scene.start()
    scene.assert_promises(poison=[bad])
    (described,) = scene.kafka.admin.describe_configs([ConfigResource("topic", f"{topic}-dlt")]).values()
    config = described.result(30)
    assert (config["retention.ms"].value, config["retention.bytes"].value) == ("-1", "-1")
    flags = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", topic
    scene.kafka.create_topic(1, f"{topic}-dlt-replays")
    said = scene.succeed("check", *flags)
    assert ("deletes dead letters" in said, "forgets which dead letters were replayed after 7" in said) == (False, True)
    scene.kafka.set_topic_config(f"{topic}-dlt", "retention.ms", str(3 * 86_400_000))
    wait_until(lambda: "deletes dead letters after 3 days" in scene.succeed("check", *flags), "check warns")
