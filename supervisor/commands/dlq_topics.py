"""Reads a group's dead letters. For `kafkasup dlq`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaError

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.timer_ids import offset_text
from kafkasup.supervisor.commands.dlq_letter import Letter, read_letter
from kafkasup.supervisor.commands.reach import bounds_of, reach
from kafkasup.supervisor.commands.reader import read, unreadable
from kafkasup.worker.app.routes import Subscription
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.kafka.cluster import Topic


@dataclass(frozen=True)
class DeadLetter:
    message: Any
    letter: Letter

    @property
    def id(self) -> str:
        """Where the record came from."""
        return f"{self.letter.topic}:{self.letter.partition}:{offset_text(self.letter.offset)}"

    @property
    def mark_key(self) -> bytes:
        """The same for a letter that was written twice. The time tells topics of one name apart."""
        letter = self.letter
        return json.dumps([letter.group, letter.topic, letter.partition, letter.offset, letter.timestamp]).encode()


class DeadLetterTopics:
    """Its methods raise Trouble."""

    def __init__(self, settings: Settings, subscription: Subscription) -> None:
        self._settings = settings
        self.cluster = reach(settings, subscription)
        self._sources = self.cluster.wanted
        self.names = sorted({settings.dead_letter_topic_of(topic) for topic in self._sources})
        self._ends: dict[str, dict[PartitionId, range]] = {}
        self.unreadable = 0
        """Records in the dead-letter topics that do not say where they came from."""

    def letters(self) -> Iterator[DeadLetter]:
        """This group's, each once, up to where the topics ended at the first call."""
        seen, self.unreadable = set(), 0
        for message in (message for name in self.names for message in self._read(name)):
            if (found := self.own_letter(message)) is not None and (key := found.mark_key) not in seen:
                seen.add(key)
                yield found

    def own_letter(self, message: Any) -> DeadLetter | None:
        letter = read_letter(message.headers())
        self.unreadable += letter is None
        is_ours = letter is not None and letter.group == self._settings.group and letter.topic in self._sources
        return DeadLetter(message, letter) if letter is not None and is_ours else None

    def spans(self, name: str) -> dict[PartitionId, range]:
        """Empty if there is no such topic."""
        topic = self.cluster.describe([name])[name]
        if not isinstance(topic, Topic):
            if topic.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return {}
            raise unreadable(name, topic)
        bounds = bounds_of(self.cluster, [(name, number) for number in range(topic.partitions)])
        return {which: range(log.first, log.end) for which, log in bounds.items()}

    def _read(self, topic: str) -> Iterator[Any]:
        if topic not in self._ends:
            self._ends[topic] = self.spans(topic)
        return read(self._settings, self._ends[topic])
