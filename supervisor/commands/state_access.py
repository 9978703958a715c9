"""What `kafkasup check` asks Kafka about the topics of the app's states and tables."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, TopicCollection
from confluent_kafka.admin import AclOperation  # type: ignore[attr-defined]

from kafkasup.supervisor.commands.access import lacks
from kafkasup.supervisor.commands.advice import Finding
from kafkasup.worker.app.layouts import Layout
from kafkasup.worker.app.loader import Program
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.own_topics import (
    TIMEOUT_S,
    Creation,
    create_changelog,
    create_repartition,
    outcome_of,
    retention_of,
    settings_of,
)


def check_states(program: Program, cluster: Cluster) -> Iterator[Finding]:
    """Changes nothing."""
    for layout in program.routes.layouts.values():
        if program.routes.covers(layout.topic) or layout.topic in program.routes.internal:
            findings = list(_of_state(program, cluster, layout))
            yield from findings or [Finding("ok", "state", f"State {layout.state.name} is in {layout.changelog}.")]
    for name in dict.fromkeys(each.topic for each in program.app._tables):
        if lacks(topic := _described(cluster, name), AclOperation.READ):
            yield Finding("error", "access", f"This login may not read table {name}. Give it Read on that topic.")
        elif isinstance(topic, KafkaError):
            yield Finding("error", "table", cluster.explain(name, topic))
        elif (own := settings_of(cluster, name)) and retention_of(own, "ms") < float("inf"):
            text = f"Topic {name} deletes old records, so a new host's table would lack their keys."
            yield Finding("warning", "table", f"{text} Set its cleanup.policy to compact.")


def _of_state(program: Program, cluster: Cluster, layout: Layout) -> Iterator[Finding]:
    inputs = cluster.partitions_of(layout.inputs, partial(program.routes.leads_to, layout))
    source, last = max(inputs, key=lambda which: which[1], default=(layout.topic, 0))
    if layout.topic in cluster.topics:
        source, last = layout.topic, cluster.topics[layout.topic].partitions - 1
    elif not inputs:
        return
    if layout.inputs:
        topic = _described(cluster, layout.topic)
        yield from _lacking(layout.topic, topic, AclOperation.READ, AclOperation.WRITE, AclOperation.DELETE)
        if _is_missing(topic):
            creation = create_repartition(cluster, layout.topic, inputs, dry_run=True)
            yield _to_be_made(layout.topic, creation, last + 1, "retention.ms=-1", "Read, Write and Delete")
    topic = _described(cluster, layout.changelog)
    yield from _lacking(layout.changelog, topic, AclOperation.READ, AclOperation.WRITE)
    if _is_missing(topic):
        creation = create_changelog(cluster, layout.changelog, source, dry_run=True)
        yield _to_be_made(layout.changelog, creation, last + 1, "cleanup.policy=compact", "Read and Write")
    elif not isinstance(topic, KafkaError):
        if len(topic.partitions) != last + 1:
            text = f"Topic {layout.changelog} has {len(topic.partitions)} partitions, and {source} has {last + 1}."
            yield Finding("error", "state", f"{text} Their keys do not match, so the workers would wait.")
        if min(retention_of(own := settings_of(cluster, layout.changelog), "ms"), retention_of(own, "bytes")) < 2**63:
            text = f"Topic {layout.changelog} deletes old records, and state with them."
            yield Finding("error", "state", f"{text} Set its cleanup.policy to compact.")


def _described(cluster: Cluster, name: str) -> Any:
    admin = cluster.admin
    asked = admin.describe_topics(
        TopicCollection([name]), include_authorized_operations=True, request_timeout=TIMEOUT_S
    )
    return outcome_of(asked[name])


def _is_missing(topic: Any) -> bool:
    return isinstance(topic, KafkaError) and topic.code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def _lacking(name: str, topic: Any, *rights: AclOperation) -> Iterator[Finding]:
    if missing := [each.name.title() for each in rights if lacks(topic, each)]:
        level, also = "warning" if missing == ["Delete"] else "error", ["Create"] * isinstance(topic, KafkaError)
        listed = ", ".join([*also, *missing])
        yield Finding(level, "access", f"A state needs topic {name}. Give this login these rights on it: {listed}.")


def _to_be_made(name: str, creation: Creation, partitions: int, setting: str, rights: str) -> Finding:
    if creation.refusal:
        text = f"A state needs topic {name}, and kafkasup cannot create it ({creation.refusal})."
        remedy = f"Give this login Create on it, or create it with {partitions} partitions and {setting}."
        return Finding("error", "access", f"{text} {remedy}")
    return Finding("note", "state", f"Topic {name} will be created. This login will need {rights} on it.")
