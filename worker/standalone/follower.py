"""Follows a topic inside a web process, with no group and no commit."""

import asyncio
import contextlib
import time
from collections import deque
from datetime import datetime
from typing import Any, Self

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from kafkasup.shared.api.decoding import decoder_for
from kafkasup.shared.api.record import Record, record_of
from kafkasup.shared.api.targets import Target, parse_target
from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.client_settings import consumer_config
from kafkasup.shared.config.topic_names import is_name
from kafkasup.worker.kafka.login import login_config
from kafkasup.worker.run.decoding import decoded_in_loop
from kafkasup.worker.standalone.clients import SILENT, settings_of

_TIMEOUT_S, _IDLE_S, _LOOK_EVERY_S, _AT_ONCE = 10, 0.02, 10, 100


class Follower:
    """An async iterator over a topic's committed records. Use it with `async with`, which also fixes where it starts.

    start: "latest", "earliest", a datetime, or such as "-5m".
    decode, decode_key: as a handler's. A record that does not fit raises DecodeError. The iterator then goes on.

    The other keywords are settings, as for `app.run`. It raises ConnectionError if it cannot start, or may not read.
    Later it waits out any outage.
    """

    def __init__(
        self, topic: str, *, start: object = "latest", decode: object = None, decode_key: object = None, **settings: Any
    ) -> None:
        if not (isinstance(topic, str) and is_name(topic)):
            raise TypeError(f"Follower takes one topic's name, not {topic!r}.")
        try:
            self._start = parse_target(start)
        except ValueError as error:
            raise ValueError(f"start {error}.") from None
        self._topic, self._settings = topic, settings_of("Follower()", settings)
        wanted = (decode_key, True), (decode, False)
        self._decoders = [
            decoder_for(each, is_key=is_key).for_async_handler() for each, is_key in wanted if each is not None
        ]
        self._consumer: Any = None
        self._fetched: deque[Any] = deque()
        self._partitions, self._looked_at, self._is_closed = 0, 0.0, False

    async def __aenter__(self) -> Self:
        if self._consumer is None:
            self._consumer = await asyncio.to_thread(self._connect)
        return self

    async def __aexit__(self, *_: object) -> None:
        consumer, self._consumer, self._is_closed = self._consumer, None, True
        if consumer is not None:
            await asyncio.to_thread(consumer.close)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Record:
        while not self._is_closed:
            if not self._fetched:
                await self._fetch()
            elif (error := (message := self._fetched.popleft()).error()) is None:
                await decoded_in_loop(record := record_of(message, 1), self._decoders)
                return record
            elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise ConnectionError(f"This login needs Read on topic {self._topic}.")
        raise StopAsyncIteration

    async def _fetch(self) -> None:
        consumer = (await self.__aenter__())._consumer
        if time.monotonic() > self._looked_at + _LOOK_EVERY_S:
            with contextlib.suppress(ConnectionError):
                await asyncio.to_thread(self._take_partitions, consumer, "earliest", 1)
        if not self._is_closed:
            self._fetched += consumer.consume(_AT_ONCE, 0)
        await asyncio.sleep(0 if self._fetched else _IDLE_S)

    def _connect(self) -> Consumer:
        check_with_client(settings := self._settings)
        own = {"logger": SILENT, "auto.offset.reset": "earliest", "enable.partition.eof": False}
        own |= {"queued.max.messages.kbytes": 4096, "fetch.queue.backoff.ms": 20, "fetch.wait.max.ms": 500}
        consumer = Consumer(consumer_config(settings) | own | login_config(settings))
        try:
            self._take_partitions(consumer, self._start, _TIMEOUT_S)
        except BaseException:
            consumer.close()
            raise
        return consumer

    def _take_partitions(self, consumer: Consumer, start: Target, timeout_s: float) -> None:
        """Those that are new."""
        self._looked_at = time.monotonic()
        try:
            if (found := consumer.list_topics(self._topic, timeout_s).topics[self._topic]).error is not None:
                raise KafkaException(found.error)
            numbers = range(self._partitions, len(found.partitions))
            places = [TopicPartition(self._topic, n, _position_of(start)) for n in numbers]
            if places and (start == "latest" or isinstance(start, datetime)):
                places = consumer.offsets_for_times(places, timeout_s)
            consumer.incremental_assign(places)
        except KafkaException as error:
            brokers = ",".join(self._settings.brokers)
            raise ConnectionError(f"Cannot follow topic {self._topic} at {brokers}: {error.args[0].str()}.") from None
        self._partitions += len(places)


def _position_of(start: Target) -> int:
    if isinstance(start, datetime):
        return max(int(start.timestamp() * 1000), 0)
    return start if isinstance(start, int) else OFFSET_END if start == "latest" else OFFSET_BEGINNING
