"""What is committed, when records finish out of turn and offsets have gaps."""

import pytest
from confluent_kafka import Consumer, TopicPartition

from kafkasup.worker.core.metadata import Commit, encode
from kafkasup.worker.core.progress import Progress
from tests.support.scene import KEEP_TRYING, keyed
from tests.support.supervisor import JSON
from tests.support.waiting import wait_until


def hold_one_and_finish_the_rest(scene, scheme):
    topic = scene.topic(1)
    sent = scene.produce([*keyed(3, 3), {"key": "held", "value": {"fail_until": "up"}}, *keyed(200, 20)])
    supervisor = scene.start("--scheme", scheme, "--threads", 2, *KEEP_TRYING)
    scene.wait_finished(sent[:3] + sent[4:])
    assert supervisor.stop() == 0
    assert scene.committed() == {(topic, 0): 3}
    return sent


@pytest.mark.long_unless(scheme=2)
def test_the_next_owner_on_another_host_passes_over_what_finished_ahead(scene, scheme):
    hold_one_and_finish_the_rest(scene, scheme)
    scene.open_gate("up")
    scene.start("--scheme", scheme, host="b")
    scene.assert_promises()


@pytest.mark.long
def test_a_reset_to_the_same_offset_discards_what_finished_ahead(scene):
    sent = hold_one_and_finish_the_rest(scene, 2)
    scene.kafka.set_offsets(scene.group, {(scene.topics[0], 0): 3})
    scene.open_gate("up")
    scene.start()
    scene.wait_no_lag()
    assert [len(scene.runs_of(record)) for record in sent[:3] + sent[4:]] == [1] * 3 + [2] * 200


@pytest.mark.long_unless(scheme=2)
def test_transaction_markers_and_aborted_batches_do_not_stall_the_commit(scene, scheme):
    topic = scene.topic(1)
    producer = scene.kafka.producer(**{"transactional.id": topic})
    producer.init_transactions(30)
    for outcome in ("commit", "abort", "commit", "commit", "abort"):
        producer.begin_transaction()
        sent = scene.kafka.produce(topic, keyed(20, 5), producer)
        getattr(producer, f"{outcome}_transaction")(30)
        scene.produced += sent if outcome == "commit" else []
    wait_until(lambda: scene.kafka.ends(topic) == {(topic, 0): 105}, "the last marker is written")
    scene.start("--scheme", scheme)
    scene.assert_promises()
    assert scene.history.finished() == set(scene.produced)
    assert scene.kafka.lag_by_kafkas_tool(scene.group) == {(topic, 0): 0}


def test_gaps_from_compaction_do_not_stall_the_commit(scene):
    topic = scene.topic(1, cleanup_policy="compact", segment_ms="100", min_cleanable_dirty_ratio="0.0")
    held, *_ = scene.produce([{"key": "held", "value": {"fail_until": "up"}}, *keyed(3000, 7)])

    def survivors():
        scene.kafka.produce(topic, [{"key": "roll", "value": b""}])
        consumer = Consumer(scene.kafka.config | {"group.id": "unused", "enable.auto.commit": False})
        consumer.assign([TopicPartition(topic, 0, 0)])
        offsets = [message.offset() for message in consumer.consume(100, 1)]
        consumer.close()
        return offsets[1:2] == [2994] and offsets

    scene.produced = [(topic, 0, offset) for offset in wait_until(survivors, "compaction")[:8]]
    first = scene.start(*KEEP_TRYING)
    scene.wait_finished(scene.produced[1:])
    assert first.stop() == 0
    assert scene.committed() == {(topic, 0): held[2]}
    scene.open_gate("up")
    scene.start(host="b")
    scene.assert_promises()


def test_intake_waits_until_the_finished_offsets_fit_and_other_partitions_flow(scene):
    topic = scene.topic(2)
    # One held record in every 16 is the costliest pattern that the metadata can meet.
    held = {"key": "held", "value": {"fail_until": "up"}, "partition": 0}
    crowded = scene.produce([held if n % 16 == 0 else {"value": b"", "partition": 0} for n in range(20_000)])
    first = scene.start(*KEEP_TRYING, *JSON)
    wait_until(
        lambda: (last := scene.kafka.last_commit(scene.group, topic)) and len(last.progress.holes) > 850,
        "the metadata fills up",
    )
    scene.wait_finished(scene.produce([{"value": b"", "partition": 1}] * 100))
    assert first.stop() == 0
    assert 12_000 < len(scene.history.finished() & set(crowded)) < 15_000
    assert scene.committed() == {(topic, 0): 0, (topic, 1): 100}
    assert first.events("commit_failed") == []
    scene.open_gate("up")
    scene.start(host="b")
    scene.assert_promises()


ANOTHER_CLUSTERS_TOPIC = 3 << 32 | 2
"""As docs/reference/formats.md lays it out. An upper half of 0 would match any cluster."""


@pytest.mark.parametrize(
    "text",
    ["ksup1:AAAA and more é", encode(Commit(1, ANOTHER_CLUSTERS_TOPIC, Progress(9, (4,))))],
    ids=["another client", "another cluster"],
)
def test_foreign_metadata_is_ignored(scene, text):
    topic = scene.topic(1)
    sent = scene.produce(keyed(10, 10))
    other = Consumer(scene.kafka.config | {"group.id": scene.group})
    other.commit(offsets=[TopicPartition(topic, 0, 4, text)], asynchronous=False)
    other.close()
    scene.start()
    scene.wait_no_lag()
    assert scene.history.finished() == set(sent[4:])
