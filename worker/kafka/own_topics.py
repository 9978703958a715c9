"""Creates the topics that kafkasup needs: as durable as the topic that they serve, and with no expiry."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource, ConfigSource, NewTopic  # type: ignore[attr-defined]

from kafkasup.shared.logs import logger
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.kafka.cluster import Cluster

_HEADROOM_BYTES = 65536
"""For the headers that a dead letter or a forwarder adds to its record."""
TIMEOUT_S = 5
_DAY_MS = 86_400_000
_FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1"}
_COMPACTED = {"cleanup.policy": "compact"}
_OF_A_CHANGELOG = _COMPACTED | {"segment.bytes": str(64 << 20)}
"""The newest segment is never compacted, so a restore reads all of that. By default it has 1 GB."""
NOT_ALLOWED = KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST
"""How clusters refuse a topic for its settings."""


class Creation(NamedTuple):
    refusal: str = ""
    """Why the topic could not be created. Empty if it was, or exists."""
    expires: bool = False
    """The cluster would not let it keep its records for ever."""


def create_dead_letter_topic(cluster: Cluster, name: str, source: str) -> str:
    """Blocks. Returns why it could not be created. That is empty if it was, or exists."""
    return create_for_letters(cluster, name, source, dry_run=False).refusal


def create_for_letters(cluster: Cluster, name: str, source: str, *, dry_run: bool) -> Creation:
    """A compacted topic would keep only the last letter of each key, and refuse those with none."""
    return _create(cluster, name, source, cluster.topics[source].partitions, [_FOR_EVER], dry_run=dry_run)


def create_for_marks(cluster: Cluster, name: str, source: str) -> Creation:
    """Where nothing may be compacted, it gets the retention that the letters got."""
    return _create(cluster, name, source, 1, [_COMPACTED, _FOR_EVER], dry_run=False)


def create_for_relays(cluster: Cluster, name: str) -> Creation:
    return _create(cluster, name, None, 1, [_OF_A_CHANGELOG, _COMPACTED, _FOR_EVER], dry_run=False, may_expire=False)


def create_changelog(cluster: Cluster, name: str, source: str, *, dry_run: bool = False) -> Creation:
    """State that expired would be lost, so nothing less than compaction will do."""
    partitions, lasting = cluster.topics[source].partitions, [_OF_A_CHANGELOG, _COMPACTED]
    return _create(cluster, name, source, partitions, lasting, dry_run=dry_run, may_expire=False, holds_records=False)


def create_repartition(
    cluster: Cluster, name: str, inputs: Sequence[PartitionId], *, dry_run: bool = False
) -> Creation:
    """It is like the input that has the most partitions."""
    source, last = max(inputs, key=lambda which: which[1])
    return _create(cluster, name, source, last + 1, [_FOR_EVER], dry_run=dry_run)


def settings_of(cluster: Cluster, topic: str) -> dict[str, str]:
    """Empty if the broker does not tell, as when the login has no DescribeConfigs."""
    return {name: entry.value for name, entry in _entries_of(cluster, topic).items() if entry.value is not None}


def retention_of(settings: Mapping[str, str], unit: str) -> float:
    """In "ms", or in "bytes" for each partition. Infinite if there is no limit, or none is known."""
    limit = int(settings.get(f"retention.{unit}", -1))
    return limit if limit >= 0 and "delete" in settings.get("cleanup.policy", "delete") else math.inf


def _create(
    cluster: Cluster,
    name: str,
    source: str | None,
    partitions: int,
    lasting: list[dict[str, str]],
    *,
    dry_run: bool,
    may_expire: bool = True,
    holds_records: bool = True,
) -> Creation:
    """It gets the first of the `lasting` settings that the cluster allows."""
    if cluster.is_embedded or cluster.is_dry_run:
        return Creation()
    of_source, admin = _entries_of(cluster, source) if source else {}, cluster.admin
    replicas = cluster.topics[source].replicas if source else cluster.replicas
    config = {"cleanup.policy": "delete"}
    # Only what the source has of its own. The broker's default reaches the new topic by itself.
    entry = of_source.get("min.insync.replicas")
    if entry is not None and ConfigSource(entry.source) == ConfigSource.DYNAMIC_TOPIC_CONFIG:
        config[entry.name] = entry.value
    if holds_records and "max.message.bytes" in of_source:
        config["max.message.bytes"] = str(min(int(of_source["max.message.bytes"].value) + _HEADROOM_BYTES, 2**31 - 1))
    for retention in (*lasting, *(_lesser_retentions(of_source) if may_expire else ())):
        wanted = NewTopic(name, partitions, replicas, config=config | retention)
        (asked,) = admin.create_topics([wanted], request_timeout=TIMEOUT_S, validate_only=dry_run).values()
        if not (isinstance(error := outcome_of(asked), KafkaError) and error.code() in NOT_ALLOWED):
            break
    if isinstance(error, KafkaError):
        return Creation("" if error.code() == KafkaError.TOPIC_ALREADY_EXISTS else error.str().rstrip("."))
    if not dry_run:
        logger.info("Created topic {}, with replication factor {}.", name, replicas)
        if retention not in lasting:
            logger.warning("The cluster does not let {} keep its records for ever. kafkasup check says more.", name)
    return Creation(expires=retention not in lasting)


def _lesser_retentions(of_source: Mapping[str, Any]) -> list[dict[str, str]]:
    """The longest first. A cluster does not tell what it would allow, but it has allowed what the source has."""
    times_ms = {days * _DAY_MS for days in (365, 90, 30)}
    if (entry := of_source.get("retention.ms")) is not None and int(entry.value) > 7 * _DAY_MS:
        times_ms.add(int(entry.value))
    return [*({"retention.ms": str(each)} for each in (-1, *sorted(times_ms, reverse=True))), {}]


def _entries_of(cluster: Cluster, topic: str) -> dict[str, Any]:
    if cluster.is_embedded:
        return {}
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
