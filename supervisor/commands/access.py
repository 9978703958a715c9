"""What `kafkasup check` asks Kafka: would the group have these workers, and may the login do all that they need?"""

from collections.abc import Iterator
from typing import Any

from confluent_kafka import ConsumerGroupType, KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, ConfigResource  # type: ignore[attr-defined]

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.client_settings import consumer_config, has_static_members, session_timeout_s
from kafkasup.shared.config.settings import Settings
from kafkasup.supervisor.commands.advice import Finding
from kafkasup.supervisor.commands.dlq_marks import marks_topic_of
from kafkasup.supervisor.commands.dlq_retention import advise_on_letters, advise_on_marks
from kafkasup.supervisor.hosts.topic import control_topic_of
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.own_topics import TIMEOUT_S, create_for_letters, outcome_of, settings_of
from kafkasup.worker.kafka.transactor import fence


def check_access(settings: Settings, cluster: Cluster, *, has_dead_letters: bool) -> Iterator[Finding]:
    """Changes nothing. `has_dead_letters` is whether any handler's failures end that way."""
    sources = sorted(cluster.apps_topics())
    targets = {settings.dead_letter_topic_of(source): source for source in sources}
    asked = cluster.admin.describe_topics(
        TopicCollection(sorted({*sources, *targets})), include_authorized_operations=True, request_timeout=TIMEOUT_S
    )
    topics = {name: outcome_of(future) for name, future in asked.items()}
    for source in sources:
        if lacks(topics[source], AclOperation.READ):
            yield Finding("error", "access", f"This login may not read topic {source}. Give it Read on that topic.")
    for target, source in targets.items():
        yield from _dead_letters(cluster, target, source, topics[target], is_needed=has_dead_letters)
    yield from _group(settings, cluster)
    yield from _control_topic(settings, cluster)
    if has_static_members(settings):
        yield from _session(settings, cluster)
    if settings.exactly_once:
        yield _transactions(settings, cluster)


def _control_topic(settings: Settings, cluster: Cluster) -> Iterator[Finding]:
    name = control_topic_of(settings.group)
    asked = cluster.admin.describe_topics(
        TopicCollection([name]), include_authorized_operations=True, request_timeout=TIMEOUT_S
    )
    if lacks(topic := outcome_of(asked[name]), AclOperation.READ) or lacks(topic, AclOperation.WRITE):
        text = f"This login needs Create, Read and Write on topic {name}. Without those it runs, but"
        yield Finding("warning", "access", f"{text} commands such as pause reach only the host that they are run on.")


def _transactions(settings: Settings, cluster: Cluster) -> Finding:
    """Under an id of its own, so that no running worker is shut out."""
    if why := fence(settings, f"{settings.group}-check", Clock(), cluster.producer):
        return Finding("error", "access", f"A transaction could not be started. {why}")
    return Finding("ok", "access", "This login can run transactions.")


def _dead_letters(cluster: Cluster, target: str, source: str, topic: Any, *, is_needed: bool) -> Iterator[Finding]:
    if lacks(topic, AclOperation.WRITE):
        cause, remedy = f"This login may not write to the dead-letter topic {target}", "Give it Write on that topic."
    elif not isinstance(topic, KafkaError):
        yield from advise_on_letters(target, of_letters := settings_of(cluster, target))
        if of_letters:
            yield from advise_on_marks(marks := marks_topic_of(target), settings_of(cluster, marks), of_letters)
        return
    elif topic.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
        yield Finding("warning", "access", f"Cannot tell whether {target} takes dead letters: {topic.str()}.")
        return
    elif (creation := create_for_letters(cluster, target, source, dry_run=True)).refusal:
        cause = f"The dead-letter topic {target} does not exist, and kafkasup cannot create it ({creation.refusal})"
        remedy = "Create it, or give this login Create on it."
    else:
        text = f"The dead-letter topic {target} will be created when it is needed."
        yield Finding("note", "access", f"{text} Kafka cannot say until then whether this login may write to it.")
        if creation.expires:
            text = f"This cluster would not let {target} keep dead letters for ever."
            yield Finding("warning", "retention", f"{text} Create it with the longest retention.ms that is allowed.")
        return
    if is_needed:
        yield Finding("error", "access", f"{cause}, so the first bad record would be held for ever. {remedy}")
    else:
        yield Finding("warning", "access", f"{cause}, so kafkasup skip would not work. {remedy}")


def _group(settings: Settings, cluster: Cluster) -> Iterator[Finding]:
    name, group = settings.group, cluster.describe_group(with_rights=True)
    if lacks(group, AclOperation.READ):
        yield Finding("error", "start", f"This login may not join group {name}. Give it Read on that group.")
    if isinstance(group, KafkaError) or not group.members:
        return
    if group.type == ConsumerGroupType.CONSUMER:
        return  # The broker assigns, and takes members of either protocol.
    if not has_static_members(settings):
        # Under the classic protocol, kafkasup's own members all have static ids.
        if any(not member.group_instance_id for member in group.members):
            text = (
                f"Other consumers run in group {name}, with the classic protocol. Beside them, workers with "
                "group.protocol=consumer can make records run twice. Remove that setting until they have stopped."
            )
            yield Finding("error", "group", text)
        return
    ours, theirs = str(consumer_config(settings)["partition.assignment.strategy"]), group.partition_assignor
    if not theirs:
        yield Finding("warning", "group", f"Group {name} is rebalancing, so its assignor is not known. Check again.")
    elif theirs not in ours.split(","):
        # The broker tells only which assignor was chosen, and not which others the members would accept.
        text = (
            f"The running members of group {name} use the {theirs} assignor, and these workers would use {ours}. "
            f"They cannot join unless every member lists that too. Pass -X partition.assignment.strategy={theirs}, "
            "or stop those members first."
        )
        yield Finding("error", "start", text)


def _session(settings: Settings, cluster: Cluster) -> Iterator[Finding]:
    try:
        broker = ConfigResource("broker", str(min(cluster.admin.list_topics(timeout=TIMEOUT_S).brokers)))
    except KafkaException:
        return
    config = outcome_of(cluster.admin.describe_configs([broker], request_timeout=TIMEOUT_S)[broker])
    names = "group.min.session.timeout.ms", "group.max.session.timeout.ms"
    if isinstance(config, KafkaError) or not all(name in config for name in names):
        return  # Few logins may read a broker's settings.
    low, high = (int(config[name].value) for name in names)
    if not low <= (ours := round(session_timeout_s(settings) * 1000)) <= high:
        yield Finding("error", "start", f"session.timeout.ms is {ours}. The broker allows only {low} to {high}.")


def lacks(described: Any, operation: AclOperation) -> bool:
    """Every right includes Describe, so a login that may not even describe a thing has none."""
    if isinstance(described, KafkaError):
        return described.code() in (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)
    # A service that does not tell them gives none.
    return bool(described.authorized_operations) and operation not in described.authorized_operations
