"""The retention of the topics that kafkasup creates, on clusters whose policy limits it."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException

from kafkasup.supervisor.commands.dlq_retention import advise_on_letters, advise_on_marks
from kafkasup.worker.kafka import own_topics
from kafkasup.worker.kafka.cluster import Topic

DAY_MS = 86_400_000


class Strict:
    """A cluster whose one topic keeps records for `source_days`."""

    is_embedded = is_dry_run = False

    def __init__(self, allows, source_days=7, refusal=KafkaError.POLICY_VIOLATION):
        self.admin, self.topics, self.tried, self.made = self, {"orders": Topic(0, 3, frozenset(), 1)}, 0, None
        self._allows, self._source_days, self._refusal = allows, source_days, refusal

    def describe_configs(self, resources, **_):
        (answer := Future()).set_result({"retention.ms": SimpleNamespace(value=str(self._source_days * DAY_MS))})
        return {resources[0]: answer}

    def create_topics(self, topics, **_):
        answer, self.tried = Future(), self.tried + 1
        if self._allows(topics[0].config):
            self.made = topics[0].config
            answer.set_result(None)
        else:
            answer.set_exception(KafkaException(KafkaError(self._refusal, "Not here.")))
        return {topics[0].topic: answer}


def at_most(days):
    return lambda config: (
        config["cleanup.policy"] == "delete" and 0 < int(config.get("retention.ms", 1)) <= days * DAY_MS
    )


@pytest.mark.parametrize(
    ("allows", "source_days", "retention"),
    [
        (lambda config: True, 7, {"retention.ms": "-1", "retention.bytes": "-1"}),
        (lambda config: "retention.bytes" not in config, 7, {"retention.ms": "-1"}),
        (at_most(100), 7, {"retention.ms": str(90 * DAY_MS)}),
        (at_most(14), 14, {"retention.ms": str(14 * DAY_MS)}),
        (at_most(7), 1, {}),
    ],
)
def test_dead_letters_get_the_longest_retention_that_is_allowed(allows, source_days, retention):
    cluster = Strict(allows, source_days)
    assert own_topics.create_dead_letter_topic(cluster, "orders-dlt", "orders") == ""
    assert cluster.made == {"cleanup.policy": "delete", **retention}


def test_marks_that_may_not_be_compacted_last_as_long_as_the_letters():
    of_letters, of_marks = Strict(at_most(100)), Strict(at_most(100))
    assert own_topics.create_for_letters(of_letters, "orders-dlt", "orders", dry_run=True).expires
    own_topics.create_for_marks(of_marks, "orders-dlt-replays", "orders")
    assert of_marks.made == of_letters.made
    assert not list(advise_on_marks("orders-dlt-replays", of_marks.made, of_letters.made))


def test_a_login_that_may_not_create_is_asked_once():
    cluster = Strict(lambda config: False, refusal=KafkaError.TOPIC_AUTHORIZATION_FAILED)
    assert own_topics.create_dead_letter_topic(cluster, "orders-dlt", "orders") == "Not here"
    assert cluster.tried == 1


@pytest.mark.parametrize(
    ("settings", "levels"),
    [
        ({"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}, []),
        ({"cleanup.policy": "delete", "retention.ms": "1000", "retention.bytes": "-1"}, ["warning"]),
        ({"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "1000"}, ["warning"]),
        ({"cleanup.policy": "compact", "retention.ms": "-1", "retention.bytes": "-1"}, ["warning"]),
        ({}, ["note"]),
    ],
)
def test_check_warns_of_a_topic_that_loses_dead_letters(settings, levels):
    assert [each.level for each in advise_on_letters("orders-dlt", settings)] == levels
