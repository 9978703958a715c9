"""What is slow, large or refused costs nothing else that is written with it."""

import os

import pytest

from tests.support.pipeline import Pipeline
from tests.support.scene import keyed
from tests.support.waiting import wait_until

BAD = b'{"poison": "invalid"}'


def into(partition, records):
    return [each | {"partition": partition} for each in records]


def test_a_slow_destination_holds_back_only_the_partition_that_sends_to_it(scene):
    """The client keeps outputs, with no report, while it waits for a topic that this broker does not create."""
    pipeline = Pipeline(scene, is_exact=False, partitions=2)
    pipeline.others.append(slow := f"{pipeline.out}-slow")
    (scene.folder / "kafkasup.toml").write_text(
        "[producer]\nallow.auto.create.topics = true\ntopic.metadata.propagation.max.ms = 600000\n"
    )
    scene.produce(into(0, [*keyed(10, 1), *keyed(1, 1, to=slow)]))
    supervisor = pipeline.start()
    supervisor.wait_for(lambda: "no answer from the broker" in supervisor.problems(), "status says why it waits")
    scene.produce(into(1, [{"key": "other", "value": {}}] * 100))
    wait_until(lambda: scene.committed()[pipeline.source, 1] == 100, "the other partition is committed")
    assert scene.committed()[pipeline.source, 0] <= 10
    scene.kafka.create_topic(1, slow)
    pipeline.assert_promises()


@pytest.mark.parametrize("is_limit_known", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_letter_that_fits_only_compressed_goes_in_its_transaction(scene, is_limit_known):
    pipeline = Pipeline(scene, is_exact=True, partitions=1)
    scene.kafka.create_topic(1, letters := f"{pipeline.source}-dlt", max_message_bytes="50000")
    scene.kafka.allow_transactions(scene.group)
    if not is_limit_known:
        scene.kafka.deny(letters, "DESCRIBE_CONFIGS")
    scene.produce(keyed(20, 5))
    large = scene.produce([{"key": "large", "value": BAD + b" " * 500_000}])
    scene.produce(keyed(20, 5))
    pipeline.start(*scene.kafka.login_flags())
    pipeline.assert_promises(large)
    assert scene.dead_letters()[large[0]].value() == BAD + b" " * 500_000
    # A plain write would leave no marker behind it.
    assert scene.kafka.ends(letters)[letters, 0] > scene.dead_letters()[large[0]].offset() + 1


@pytest.mark.long_unless(is_exact=False)
def test_a_letter_that_never_fits_is_held_and_fails_no_other(scene, is_exact):
    pipeline = Pipeline(scene, is_exact=is_exact, partitions=1)
    scene.kafka.create_topic(1, letters := f"{pipeline.source}-dlt", max_message_bytes="50000")
    small = scene.produce([{"key": f"before-{n}", "value": BAD} for n in range(10)])
    large = scene.produce([{"key": "large", "value": BAD, "headers": {"bulk": os.urandom(100_000)}}])
    small += scene.produce([{"key": f"after-{n}", "value": BAD} for n in range(10)])
    supervisor = pipeline.start()
    wait_until(lambda: set(pipeline.letters()) == set(small), "the others are written")
    supervisor.wait_for(lambda: f"too large for topic {letters}" in supervisor.problems(), "status says why it is held")
    # One that had failed would have been written again with no stack trace.
    assert all("kafka_dlt-exception-stacktrace" in dict(each.headers()) for each in scene.dead_letters().values())
    wait_until(lambda: scene.committed() == {(pipeline.source, 0): 10}, "the commit stands at its record")
    scene.kafka.set_topic_config(letters, "max.message.bytes", "200000")
    pipeline.assert_promises(small + large)
