"""Keeps a list of the group's dead letters up to date, without their values, so that a page need not read them all."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from confluent_kafka import KafkaException

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.shared.logs import printable, text_of
from kafkasup.supervisor.commands.dlq_letter import read_letter
from kafkasup.supervisor.commands.dlq_marks import DISCARDED, NEW, REPLAYED, mark_of, marks_topic_of
from kafkasup.supervisor.commands.dlq_topics import DeadLetter, DeadLetterTopics
from kafkasup.supervisor.commands.reader import read
from kafkasup.worker.app.routes import Subscription
from kafkasup.worker.core.origin import PartitionId

MOST_LETTERS = 500_000
_LOOK_EVERY_S, _SHOWN_EVERY_S, _MOST_CHARACTERS = 2, 1, 200


class Row(msgspec.Struct, gc=False):
    id: str
    at: int
    key: str | None
    error: str
    message: str
    words: str
    """All that a search looks in."""
    mark_key: bytes
    stored_at: tuple[str, int, int]


class Letters:
    def __init__(self, settings_now: Callable[[], Settings]) -> None:
        """Those settings name the topics."""
        self.rows: list[Row] = []
        """The latest first. It is replaced, never changed."""
        self.is_loaded, self.is_cut, self.error = False, False, ""
        self._settings_now, self._lock = settings_now, threading.Lock()
        self._by_key: dict[bytes, Row] = {}
        self._states: dict[bytes, str] = {}
        self._topics: tuple[tuple[str, ...], DeadLetterTopics] | None = None
        self._read: dict[PartitionId, tuple[int, range]] = {}
        """The next offset, and the log's bounds as they then were."""
        threading.Thread(target=self._keep_reading, name="letters", daemon=True).start()

    def state_of(self, row: Row) -> str:
        return self._states.get(row.mark_key, NEW)

    def is_open(self, row: Row) -> bool:
        return self._states.get(row.mark_key) not in (REPLAYED, DISCARDED)

    def matching(self, search: str, state: str) -> list[Row]:
        """`state` is open, all, or that of a mark."""
        words = search.lower().split()
        rows = [each for each in self.rows if all(word in each.words for word in words)] if words else self.rows
        if state == "all":
            return rows
        return list(filter(self.is_open, rows)) if state == "open" else [e for e in rows if self.state_of(e) == state]

    def by_error(self, rows: list[Row]) -> list[tuple[str, int]]:
        return Counter(each.error for each in rows).most_common()

    def whole(self, name: str) -> DeadLetter:
        """Raises Trouble."""
        for row in (each for each in self.rows if each.id == name):
            topic, number, offset = row.stored_at
            for message in read(self._settings_now(), {(topic, number): range(offset, offset + 1)}):
                if (letter := read_letter(message.headers())) is not None:
                    return DeadLetter(message, letter)
        raise Trouble(f"There is no dead letter {name} any more.")

    def refresh(self) -> None:
        with self._lock:
            try:
                if (settings := self._settings_now()).topics:
                    self._read_on(settings)
                    self.is_loaded = True
                self.error = "" if settings.topics else "No host has said which topics the group reads. Pass -t."
            except (Trouble, Misconfigured, KafkaException) as error:
                self.error = str(error)

    def _keep_reading(self) -> None:
        while True:
            self.refresh()
            time.sleep(_LOOK_EVERY_S if self.is_loaded else 0.2)

    def _read_on(self, settings: Settings) -> None:
        if self._topics is None or self._topics[0] != settings.topics:
            self._topics = settings.topics, DeadLetterTopics(settings, Subscription(settings.topics, settings))
        topics, shown_at, count = self._topics[1], time.monotonic(), len(self._by_key)
        for name in topics.names:
            for message in self._news(settings, topics, marks_topic_of(name)):
                if message.value() and self._states.get(message.key()) != REPLAYED:
                    self._states[message.key()] = mark_of(message).state
            for message in self._news(settings, topics, name):
                if (found := topics.own_letter(message)) is not None:
                    self._by_key.setdefault(key := found.mark_key, _row_of(found, key))
                if time.monotonic() > shown_at + _SHOWN_EVERY_S:
                    self._show()
                    shown_at = time.monotonic()
        if len(self._by_key) != count or len(self._by_key) != len(self.rows):
            self._show()

    def _news(self, settings: Settings, topics: DeadLetterTopics, name: str) -> Iterator[Any]:
        spans, wanted = topics.spans(name), {}
        for which, span in spans.items():
            next_offset, before = self._read.get(which, (0, range(0)))
            if span.start > before.start or span.stop < before.stop:  # Kafka has deleted some.
                rows = self._by_key.items()
                self._by_key = {key: e for key, e in rows if e.stored_at[:2] != which or e.stored_at[2] in span}
            if span.stop != before.stop:
                wanted[which] = range(max(span.start, next_offset * (span.stop > before.stop)), span.stop)
        reached = {which: span.start for which, span in wanted.items()}
        for message in read(settings, wanted):
            reached[name, message.partition()] = message.offset() + 1
            yield message
        self._read |= {
            which: (reached.get(which, self._read.get(which, (0,))[0]), span) for which, span in spans.items()
        }

    def _show(self) -> None:
        rows = sorted(self._by_key.values(), key=lambda each: -each.at)
        for row in rows[MOST_LETTERS:]:
            self.is_cut = True
            del self._by_key[row.mark_key]
        self.rows = rows[:MOST_LETTERS]


def _row_of(found: DeadLetter, mark_key: bytes) -> Row:
    message, failure = found.message, found.letter.failure
    key = None if message.key() is None else printable(text_of(message.key()[:_MOST_CHARACTERS]) or "")
    error, text = (
        printable(failure.kind.removeprefix("builtins.")[:_MOST_CHARACTERS]),
        failure.message[:_MOST_CHARACTERS],
    )
    words, stored_at = (
        f"{found.id} {key or ''} {error} {text}".lower(),
        (message.topic(), message.partition(), message.offset()),
    )
    return Row(found.id, message.timestamp()[1], key, error, printable(text), words, mark_key, stored_at)
