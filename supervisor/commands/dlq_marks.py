"""The marks that say which dead letters have been replayed, and by which replays that run at once keep apart.

A replay takes a letter by marking it as started, and then reads the topic up to that mark. All marks of one letter are
in one partition, so every replay sees them in the same order. The letter goes to the replay whose mark comes first.
"""

import json
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from kafkasup.shared.api.outputs import FRAMING_BYTES, Output
from kafkasup.shared.config.producer_settings import letters_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Trouble
from kafkasup.supervisor.commands.dlq_topics import DeadLetter, DeadLetterTopics
from kafkasup.supervisor.commands.reader import new_reader, read, unreadable
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.kafka.own_topics import create_for_marks, retention_of, settings_of

STARTED, REPLAYED, FAILED = "interrupted", "replayed", "failed"
"""A letter's state, by its last mark. One that was started and has no later mark is running, or was interrupted."""
DISCARDED = "discarded"
"""An operator has set it aside."""
NEW, UNKNOWN = "new", "unknown"
"""It has no mark. The second is for a letter whose mark may have expired."""
_PATIENCE_S = 30
"""A replay that dies in a transaction hides all later marks until the broker aborts that, which can take 15 s."""
_CREATION_S, _AT_ONCE = 5, 10_000


def marks_topic_of(dead_letter_topic: str) -> str:
    return f"{dead_letter_topic}-replays"


class Mark(NamedTuple):
    state: str
    by: str
    """The replay that wrote it. Version 1 does not say."""


class Marks:
    """Its methods raise Trouble. Close it when done."""

    def __init__(self, settings: Settings, topics: DeadLetterTopics) -> None:
        self.replay_id = secrets.token_hex(8)
        self.on_start: Callable[[PartitionId, float], None] = lambda *_: None
        """Hears of each record that another replay of the group starts: from where, and when by the monotonic clock."""
        # The mark of an aborted transaction must not count.
        settings = replace(settings, client={**settings.client, "isolation.level": "read_committed"})
        self._settings, self._topics = settings, topics
        self._producer: Producer | None = None
        self._consumer: Consumer | None = None
        self._followed: set[str] = set()
        self._partitions: dict[bytes, int] = {}
        self._later: dict[bytes, list[Mark]] = {}
        """What has been written since the start."""
        self._next: dict[PartitionId, int] = {}
        self._forgets_before_ms: dict[str, float] = {}
        self._states: dict[bytes, str] = {}
        for topic in map(marks_topic_of, topics.names):
            spans = topics.spans(topic)
            for message in read(settings, spans):
                self._next[topic, message.partition()] = message.offset() + 1
                if message.value() and self._states.get(message.key()) != REPLAYED:
                    self._states[message.key()] = mark_of(message).state
            if any(span.start for span in spans.values()):
                kept_ms = retention_of(settings_of(topics.cluster, topic), "ms")
                self._forgets_before_ms[topic] = time.time() * 1000 - kept_ms

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()

    def state_of(self, letter: DeadLetter) -> str:
        """As it was at the start."""
        before_ms = self._forgets_before_ms.get(marks_topic_of(letter.message.topic()), float("-inf"))
        return self._states.get(letter.mark_key, UNKNOWN if letter.message.timestamp()[1] < before_ms else NEW)

    def is_taken(self, letter: DeadLetter) -> bool:
        """Whether a replay has marked it since the start, as far as that has been heard."""
        self._follow(letter)
        while self._read_on(0):
            pass
        return bool(self._later.get(letter.mark_key))

    def take(self, letter: DeadLetter) -> bool:
        """Whether this replay is the one to run it."""
        self._follow(letter)
        self.write(letter, STARTED)
        own, marks = Mark(STARTED, self.replay_id), self._later.setdefault(letter.mark_key, [])
        until = time.monotonic() + _PATIENCE_S
        while own not in marks:
            if not self._read_on(0.2) and time.monotonic() > until:
                raise Trouble(
                    f"The replay stopped before running {letter.id}, because Kafka stopped answering. "
                    "Try again, and name that one with --id."
                )
        if (place := marks.index(own)) and (overwritten := marks[place - 1].state) != STARTED:
            self.write(letter, overwritten)  # The last mark counts, and the other replay will write no more.
        return place == 0

    def wait_for_outcome(self, letter: DeadLetter) -> None:
        """Of one that another replay has taken. It gives up after a while, since that replay may have died."""
        until = time.monotonic() + _PATIENCE_S
        while all(each.state == STARTED for each in self._later[letter.mark_key]) and time.monotonic() < until:
            self._read_on(0.2)

    def write(self, letter: DeadLetter, state: str) -> None:
        """Returns once the broker has it."""
        topic = marks_topic_of(letter.message.topic())
        if self._producer is None:
            self._producer = self._topics.cluster.producer(letters_config(self._settings))
        errors: list[KafkaError | None] = []

        def on_delivery(error: KafkaError | None, message: Any) -> None:
            errors.append(error)
            self._partitions[letter.mark_key] = message.partition()

        try:
            self._producer.produce(topic, self._value(state), letter.mark_key, on_delivery=on_delivery)
            self._producer.flush()
        except KafkaException as error:
            errors.append(error.args[0])
        if errors[0] is not None:
            raise _unwritable(letter, "before" if state == STARTED else "after", errors[0].str())

    def discard(self, letters: list[DeadLetter]) -> None:
        """Returns once the broker has all their marks."""
        errors: list[KafkaError | None] = []
        producer = self._topics.cluster.producer(letters_config(self._settings) | {"batch.num.messages": 1000})
        for count, letter in enumerate(letters, 1):
            self._follow(letter)
            topic, value = marks_topic_of(letter.message.topic()), self._value(DISCARDED)
            producer.produce(topic, value, letter.mark_key, on_delivery=lambda error, _: errors.append(error))
            if count % _AT_ONCE == 0 or count == len(letters):
                producer.flush()
            for error in filter(None, errors):
                raise Trouble(f"Not all were discarded: {error.str()}. This login needs Write on topic {topic}.")
            errors.clear()

    def as_output(self, letter: DeadLetter, state: str) -> Output:
        """For a transaction, and a letter that has been taken."""
        topic, key, value = marks_topic_of(letter.message.topic()), letter.mark_key, self._value(state)
        return Output(topic, value, key, FRAMING_BYTES + len(key) + len(value), partition=self._partitions[key])

    def _value(self, state: str) -> bytes:
        return json.dumps({"version": 2, "state": state, "by": self.replay_id}).encode()

    def _follow(self, letter: DeadLetter) -> None:
        if (topic := marks_topic_of(letter.message.topic())) in self._followed:
            return
        partitions = self._topics.spans(topic) or self._create(topic, letter)
        if self._consumer is None:
            self._consumer = new_reader(self._settings)
        self._consumer.incremental_assign([TopicPartition(*each, self._next.get(each, 0)) for each in partitions])
        self._followed.add(topic)

    def _create(self, topic: str, letter: DeadLetter) -> Iterable[PartitionId]:
        refusal = create_for_marks(self._topics.cluster, topic, letter.letter.topic).refusal
        until = time.monotonic() + _CREATION_S
        while time.monotonic() < until:
            try:
                if spans := self._topics.spans(topic):
                    return spans
            except Trouble as trouble:  # It has no leader yet.
                refusal = refusal or str(trouble).rstrip(".")
            time.sleep(0.05)
        raise _unwritable(letter, "before", refusal or "It does not exist")

    def _read_on(self, wait_s: float) -> bool:
        """Returns whether there was anything."""
        assert self._consumer is not None
        message: Any = self._consumer.poll(wait_s)
        if message is None:
            return False
        if (error := message.error()) is not None:
            # The client looks the group up, though nothing here needs it.
            if error.code() not in (KafkaError._PARTITION_EOF, KafkaError.GROUP_AUTHORIZATION_FAILED):
                raise unreadable(message.topic() or min(self._followed), error)
        elif message.value():
            mark, marks = mark_of(message), self._later.setdefault(message.key(), [])
            group, topic, number, *_ = json.loads(message.key())
            if not marks and mark.state == STARTED and mark.by != self.replay_id and group == self._settings.group:
                age_s = max(time.time() - message.timestamp()[1] / 1000, 0)
                self.on_start((topic, number), time.monotonic() - age_s)
            marks.append(mark)
        return True


def mark_of(message: Any) -> Mark:
    value = json.loads(message.value())
    return Mark(value["state"], value.get("by", ""))


def _unwritable(letter: DeadLetter, when: str, why: str) -> Trouble:
    return Trouble(
        f"The replay stopped {when} running {letter.id}, because it cannot record its progress in topic "
        f"{marks_topic_of(letter.message.topic())}: {why}. "
        "This login needs Write on that topic. If it is missing, create it with cleanup.policy=compact."
    )
