"""Writes dead letters. For one thread."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer

from kafkasup.shared.api.outputs import Headers
from kafkasup.shared.config.settings import Settings
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.sink.dead_letter_topics import create_dead_letter_topic

_CODECS = None, "gzip", "zstd"
"""Tried in turn while a letter is too large: size limits apply after compression, so a record may have fitted its
own topic only that way. None leaves it to the user's settings, since some services refuse compressed records."""
_TOO_LARGE = KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE


class _Post(NamedTuple):
    message: Any
    headers: Headers
    on_result: Callable[[str | None], None]
    codec: int = 0
    """An index of `_CODECS`."""


class DeadLetters:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings = settings
        self._cluster = cluster
        self._unsent: deque[_Post] = deque()
        self._unanswered: dict[int, _Post] = {}
        self._producers: dict[int, Producer] = {}
        """By their codec."""
        self._prepared: dict[str, str] = {}
        """For each dead-letter topic in use: why it could not be created, or an empty string."""

    def send(self, message: Any, headers: Headers, on_result: Callable[[str | None], None]) -> None:
        """In a later `poll`, `on_result` gets None once the broker has the letter, or else why not."""
        self._unsent.append(_Post(message, headers, on_result))

    def poll(self) -> bool:
        """Returns whether any still awaits its result. It blocks while a topic is created."""
        try:
            while self._unsent:
                post = self._unsent.popleft()
                self._unanswered[id(post)] = post
                self._produce(post)
            for producer in self._producers.values():
                producer.poll(0)
        except Exception as error:
            # The producer may be past saving. Its letters are written again by the next.
            posts, self._unanswered, self._producers = self._unanswered, {}, {}
            for post in posts.values():
                post.on_result(repr(error))
        return bool(self._unsent or self._unanswered)

    def create_topic(self, topic: str, source: str) -> str:
        """Blocks. Returns a sentence to add to an error, unless the topic is there now."""
        refusal = create_dead_letter_topic(self._cluster, topic, source)
        return refusal and f" If it is missing, create it: kafkasup could not ({refusal})."

    def _produce(self, post: _Post) -> None:
        settings, source = self._settings, post.message.topic()
        topic = settings.dead_letter_topic_of(source)
        if post.codec not in self._producers:
            self._producers[post.codec] = self._cluster.producer_of_letters(_CODECS[post.codec])
        if topic not in self._prepared:
            self._prepared[topic] = self.create_topic(topic, source)

        def on_delivery(error: KafkaError | None, _: object) -> None:
            if self._unanswered.pop(id(post), None) is None:
                return
            if error is None:
                post.on_result(None)
            elif error.code() in _TOO_LARGE and post.codec + 1 < len(_CODECS):
                self._unsent.append(post._replace(codec=post.codec + 1))
            else:
                # The next letter tries to create the topic again: it may have been deleted.
                hint = self._prepared.pop(topic, "")
                if post.codec:
                    hint = " The letter is too large for that topic. Raise the topic's max.message.bytes."
                post.on_result(f"{error.str()}.{hint}")

        headers: Any = post.headers
        try:
            self._producers[post.codec].produce(
                topic, post.message.value(), post.message.key(), headers=headers, on_delivery=on_delivery
            )
        except KafkaException as raised:  # As it does once it has learnt that the topic is missing.
            on_delivery(raised.args[0], None)
            raise
