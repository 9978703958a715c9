"""A leader that does not say where its log ends. Taking that for an answer would reset a group, or skip a range."""

from datetime import UTC, datetime

import pytest

from kafkasup.shared.config.settings import Settings
from kafkasup.supervisor.commands.reach import reach
from kafkasup.worker.app.routes import Subscription

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


def logs_of(kafka, partitions):
    topic = kafka.create_topic(partitions)
    kafka.produce(topic, [{"partition": number} for number in range(partitions)])
    settings = Settings(group="unused", brokers=tuple(kafka.broker.address.split(",")))
    cluster = reach(settings, Subscription([topic], settings))
    return cluster.logs, cluster.logs.bounds(cluster.partitions())


@pytest.mark.own_broker
@pytest.mark.parametrize("question", ["bounds", "a time"])
def test_a_frozen_leader_gives_no_answer(kafka, question):
    logs, bounds = logs_of(kafka, 1)
    assert [log.end for log in bounds.values()] == [1]
    with kafka.broker.frozen():
        if question == "bounds":
            assert logs.bounds(list(bounds)) == {}
        else:
            assert logs.offsets_of(dict.fromkeys(bounds, LONG_AGO), bounds) == {}


@pytest.mark.long
def test_it_gives_none_beside_leaders_that_do(cluster):
    logs, bounds = logs_of(cluster, 6)
    with cluster.broker.frozen(2):
        answered = logs.bounds(list(bounds))
    assert len(answered) < len(bounds) == 6
    assert answered.items() <= bounds.items()
