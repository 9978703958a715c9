"""`check`, for workers that would join a running group with another protocol."""

from contextlib import closing

import pytest
from confluent_kafka import Consumer

from tests.support.waiting import wait_until


@pytest.mark.long
def test_check_fails_for_the_consumer_protocol_beside_a_classic_loop(scene):
    flags = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", scene.topic(1), "-Xgroup.protocol=consumer"
    with closing(Consumer(scene.kafka.config | {"group.id": scene.group})) as loop:
        loop.subscribe(scene.topics)
        wait_until(lambda: loop.poll(0.1) or loop.assignment(), "the loop has joined")
        done = scene.command("check", *flags)
    assert (done.returncode, "can make records run twice" in done.stdout) == (1, True), done.stdout
    scene.succeed("check", *flags)
