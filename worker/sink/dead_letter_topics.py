"""Creates the topic for dead letters, as durable as the topic that it serves."""

from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource, ConfigSource, NewTopic  # type: ignore[attr-defined]

from kafkasup.shared.logs import logger
from kafkasup.worker.kafka.cluster import Cluster

_HEADROOM_BYTES = 65536
"""For the headers that a dead letter adds to its record."""
TIMEOUT_S = 5


def create_dead_letter_topic(cluster: Cluster, name: str, source: str, *, dry_run: bool = False) -> str:
    """See `create_like`. A compacted topic would keep only the last letter of each key, and refuse those with none."""
    return create_like(cluster, name, source, "delete", cluster.topics[source].partitions, dry_run=dry_run)


def create_like(cluster: Cluster, name: str, source: str, cleanup: str, partitions: int, *, dry_run: bool) -> str:
    """Returns why it could not be created. That is empty if it was, or exists. Blocks for up to 12 s."""
    if cluster.is_embedded or cluster.is_dry_run:
        return ""
    of_source, replicas, admin = _config_of(cluster, source), cluster.topics[source].replicas, cluster.admin
    config = {"cleanup.policy": cleanup}
    # Only what the source has of its own. The broker's default reaches the new topic by itself.
    entry = of_source.get("min.insync.replicas")
    if entry is not None and ConfigSource(entry.source) == ConfigSource.DYNAMIC_TOPIC_CONFIG:
        config[entry.name] = entry.value
    if "max.message.bytes" in of_source:
        config["max.message.bytes"] = str(min(int(of_source["max.message.bytes"].value) + _HEADROOM_BYTES, 2**31 - 1))
    wanted = NewTopic(name, partitions, replicas, config=config)
    (asked,) = admin.create_topics([wanted], request_timeout=TIMEOUT_S, validate_only=dry_run).values()
    if isinstance(error := outcome_of(asked), KafkaError):
        return "" if error.code() == KafkaError.TOPIC_ALREADY_EXISTS else error.str().rstrip(".")
    if not dry_run:
        logger.info("Created topic {}, with replication factor {}.", name, replicas)
    return ""


def _config_of(cluster: Cluster, topic: str) -> dict[str, Any]:
    """Empty if the broker does not tell, as when the login has no DescribeConfigs."""
    admin = cluster.admin
    (asked,) = admin.describe_configs([ConfigResource("topic", topic)], request_timeout=TIMEOUT_S).values()
    return {} if isinstance(config := outcome_of(asked), KafkaError) else dict(config)


def outcome_of(asked: Future[Any]) -> Any:
    """The answer to an admin request, or a KafkaError."""
    try:
        return asked.result(TIMEOUT_S + 1)
    except KafkaException as error:
        return error.args[0]
    except TimeoutError:
        return KafkaError(KafkaError._TIMED_OUT)
