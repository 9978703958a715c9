"""Writes dead letters, on a thread of its own that starts with the first one."""

import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import ConfigResource, NewTopic  # type: ignore[attr-defined]
from loguru import logger

from kafkasup.worker.failure.letter import Headers
from kafkasup.worker.kafka.cluster import make_producer
from kafkasup.worker.runtime import Runtime

_HEADROOM_BYTES = 65536
_TIMEOUT_S = 5


class _Post(NamedTuple):
    message: Any
    headers: Headers
    on_result: Callable[[str | None], None]


class DeadLetters:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._posts: queue.SimpleQueue[_Post] = queue.SimpleQueue()
        self._unanswered: dict[int, _Post] = {}
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._producer: Producer | None = None
        self._prepared: dict[str, str] = {}
        """For each topic that was seen to: why it could not be created, if so."""

    def send(self, message: Any, headers: Headers, on_result: Callable[[str | None], None]) -> None:
        """Never blocks. `on_result` gets None once the broker has the letter, or else why not."""
        with self._starting:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="dead-letters", daemon=True)
                try:
                    thread.start()
                except RuntimeError as error:
                    on_result(repr(error))
                    return
                self._thread = thread
        self._posts.put(_Post(message, headers, on_result))

    def _run(self) -> None:
        while True:
            try:
                with contextlib.suppress(queue.Empty):
                    post = self._posts.get(timeout=0.002 if self._unanswered else 1)
                    self._unanswered[id(post)] = post
                    self._produce(post)
                if self._producer is not None:
                    self._producer.poll(0)
            except Exception as error:
                # The producer may be past saving. Its letters are written again by the next.
                posts, self._unanswered, self._producer = self._unanswered, {}, None
                for post in posts.values():
                    post.on_result(repr(error))

    def _produce(self, post: _Post) -> None:
        settings, source = self._runtime.settings, post.message.topic()
        topic = settings.dead_letter_topic_of(source)
        if self._producer is None:
            self._producer = make_producer(settings)
        if topic not in self._prepared:
            self._prepared[topic] = self._create(topic, source)

        def on_delivery(error: KafkaError | None, _: object) -> None:
            if self._unanswered.pop(id(post), None) is not None:
                # After a failure the topic is seen to again: it may have been deleted.
                post.on_result(None if error is None else f"{error.str()}.{self._prepared.pop(topic, '')}")

        headers: Any = post.headers
        self._producer.produce(
            topic, post.message.value(), post.message.key(), headers=headers, on_delivery=on_delivery
        )

    def _create(self, topic: str, source: str) -> str:
        cluster = self._runtime.cluster
        # A compacted one would keep only the last letter of each key, and refuse those with none.
        config = {"cleanup.policy": "delete"}
        with contextlib.suppress(KafkaException, KeyError):
            (asked,) = cluster.admin.describe_configs(
                [ConfigResource("topic", source)], request_timeout=_TIMEOUT_S
            ).values()
            config["max.message.bytes"] = str(
                min(int(asked.result()["max.message.bytes"].value) + _HEADROOM_BYTES, 2**31 - 1)
            )
        wanted = NewTopic(topic, cluster.topics[source].partitions, config=config)
        try:
            cluster.admin.create_topics([wanted], request_timeout=_TIMEOUT_S)[topic].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                return f" If it is missing, create it: kafkasup could not ({error.args[0].str()})."
        else:
            logger.info("Created the dead-letter topic {}.", topic)
        return ""
