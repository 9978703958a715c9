"""What is known of the topics that outputs go to, so that `context.send` can refuse at once what the broker would."""

import math
from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaError, TopicCollection
from confluent_kafka.admin import AclOperation, ConfigResource  # type: ignore[attr-defined]
from msgspec.structs import asdict, replace

from kafkasup.shared.api.outputs import NO_TOPIC_NAME, Cause, Destination, Output, send_error
from kafkasup.shared.clock import Clock, ring
from kafkasup.shared.config.producer_settings import outputs_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.config.topic_names import is_name
from kafkasup.worker.kafka.admin import TIMEOUT_S, Admin
from kafkasup.worker.kafka.stalls import Stalled

Describe = Callable[[list[str]], dict[str, Destination]]
"""Blocks, and leaves out those with no answer."""

_FIRST_LOOK_S = 0.5
_OBSTACLE_STANDS_S = 1
_LOOK_EVERY_S = 5


class Destinations(dict[str, Destination]):
    """Any thread may look a topic up. That waits for the broker only the first time, and not for long."""

    def __init__(self, settings: Settings, describe: Describe, clock: Clock) -> None:
        config = outputs_config(settings)
        self._describe, self._clock = describe, clock
        self._unknown = Destination(most_bytes=int(config["message.max.bytes"]))
        # A topic's limit applies after compression.
        self._is_compressed = str(config.get("compression.type", "none")).lower() != "none"
        self._places_as_java = str(config["partitioner"]).startswith("murmur2")
        self._bell = clock.bell()
        self._is_watched = self._has_seen_stall = False
        self._asked: dict[str, None] = {}
        self._forget_at: dict[str, float] = {}
        self.least_bytes = math.inf
        """The lowest max.message.bytes that has been seen."""

    def __missing__(self, topic: str) -> Destination:
        if not is_name(topic):
            raise send_error(NO_TOPIC_NAME, Cause.APP)
        if not self._is_watched:
            self._look([topic])
        else:
            self._asked[topic], until = None, self._clock.now() + _FIRST_LOOK_S
            ring(self._bell)
            while topic not in self and self._clock.now() < until:
                self._clock.sleep(0.001)
        return self.setdefault(topic, self._unknown)

    def forget(self, topic: str) -> None:
        self.pop(topic, None)

    def stalled(self) -> dict[str, Stalled]:
        return {topic: each for topic, each in self.copy().items() if isinstance(each, Stalled)}

    def blocked(self, outputs: list[Output]) -> list[Output]:
        """Those that go to a partition which is known to take no writes."""
        if not (self._has_seen_stall and (stalled := self.stalled())):
            return []
        return [each for each in outputs if each.topic in stalled and stalled[each.topic].blocks(each)]

    def watch(self) -> None:
        """For as long as the process lives."""
        self._is_watched, all_due = True, 0.0
        while True:
            self._bell.acquire(timeout=_OBSTACLE_STANDS_S / 2 if self or self._asked else -1)
            now, topics = self._clock.now(), [self._asked.popitem()[0] for _ in range(len(self._asked))]
            # Not looked at again unasked: the names may come from records, with no end to them.
            for topic in [topic for topic, at in self._forget_at.items() if at < now]:
                del self._forget_at[topic]
                self.forget(topic)
            if now >= all_due:
                topics, all_due = list(dict.fromkeys([*topics, *self.copy()])), now + _LOOK_EVERY_S
            if topics:
                self._look(topics)

    def _look(self, topics: list[str]) -> None:
        described = self._describe(topics)
        for topic in topics:
            if (found := described.get(topic)) is None:
                self.setdefault(topic, self._unknown)
                continue
            self.least_bytes = min(self.least_bytes, found.most_bytes)
            if self._is_compressed or found.most_bytes > self._unknown.most_bytes:
                found = replace(found, most_bytes=self._unknown.most_bytes)
            if isinstance(found, Stalled):
                found, self._has_seen_stall = replace(found, places_as_java=self._places_as_java), True
            self[topic] = found
            if found.obstacle:
                self._forget_at[topic] = self._clock.now() + _OBSTACLE_STANDS_S


def describe_destinations(admin: Admin, topics: list[str], *, may_create: bool) -> dict[str, Destination]:
    client, resources = admin.client, {topic: ConfigResource("topic", topic) for topic in topics}
    asked = client.describe_topics(
        TopicCollection(topics), include_authorized_operations=True, request_timeout=TIMEOUT_S
    )
    answers = admin.outcomes(client, asked | client.describe_configs([*resources.values()], request_timeout=TIMEOUT_S))
    found = {topic: _destination(topic, answers[topic], answers[resources[topic]], may_create) for topic in topics}
    return {topic: each for topic, each in found.items() if each is not None}


def missing(topic: str) -> str:
    return f"Topic {topic} does not exist. Create it, or mend its name in the app."


def forbidden(topic: str) -> str:
    return f"This login may not write to topic {topic}. Give it Write on that topic."


def _destination(topic: str, described: Any, config: Any, may_create: bool) -> Destination | None:
    if isinstance(described, KafkaError):
        if described.code() == KafkaError.UNKNOWN_TOPIC_OR_PART and not may_create:
            return Destination(obstacle=missing(topic))
        is_forbidden = described.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
        return Destination(obstacle=forbidden(topic)) if is_forbidden else None
    # Some services tell no rights, and it takes a right of its own to read a topic's settings.
    if described.authorized_operations and AclOperation.WRITE not in described.authorized_operations:
        return Destination(obstacle=forbidden(topic))
    values = {} if isinstance(config, KafkaError) else {name: entry.value for name, entry in config.items()}
    destination = Destination(
        most_bytes=int(values.get("max.message.bytes") or Destination().most_bytes),
        partitions=len(described.partitions),
        needs_key="compact" in (values.get("cleanup.policy") or ""),
    )
    least_in_sync = int(values.get("min.insync.replicas") or 1)
    stalled = frozenset(
        each.id
        for each in described.partitions
        if each.leader is None or each.leader.id < 0 or len(each.isr) < min(least_in_sync, len(each.replicas))
    )
    return Stalled(**asdict(destination), stalled=stalled) if stalled else destination
