"""Producers that write as handlers do. They start no Python thread: whoever waits collects the broker's answers."""

import asyncio
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any, Self

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException
from msgspec.structs import replace

from kafkasup.shared.api import capture
from kafkasup.shared.api.outputs import Cause, Encode, GivenHeaders, Output, SendError, send_error
from kafkasup.shared.api.outside import new_output, new_output_in_loop
from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.producer_settings import for_outputs, outputs_config
from kafkasup.worker.kafka.login import login_config
from kafkasup.worker.kafka.writer import is_refusal, refusal_of
from kafkasup.worker.standalone.clients import SILENT, abandon, settings_of

_POLL_S, _LATE_S, _BATCH_BYTES = 0.002, 1, 100_000
_ALL: "weakref.WeakSet[_Link]" = weakref.WeakSet()


class _Delivery:
    """Of one call. The client calls it for each record, on whichever thread polls."""

    def __init__(self, outputs: list[Output], on_end: Callable[[], None] | None = None) -> None:
        self.outputs, self.answers, self.on_end = outputs, list[KafkaError | None](), on_end

    def __call__(self, error: KafkaError | None, _: object = None) -> None:
        self.answers.append(error)
        if self.on_end is not None:
            self.on_end()

    @property
    def is_over(self) -> bool:
        return len(self.answers) >= len(self.outputs)


class _Link:
    """This process's client, which is made when it is first needed."""

    def __init__(self, caller: str, timeout: float, keywords: dict[str, Any]) -> None:
        if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0.1 <= timeout <= 3600:
            raise ValueError(f"timeout must be from 0.1 to 3600 seconds, not {timeout!r}.")
        self.settings, self.timeout_s = for_outputs(settings_of(caller, keywords)), timeout
        check_with_client(self.settings)
        self.client: Any = None
        self._lock, self._last_error = threading.Lock(), ""
        _ALL.add(self)

    def forget(self) -> None:
        abandon(self.client)
        self.client, self._lock = None, threading.Lock()

    def open(self) -> Any:
        """It may block for a login."""
        with self._lock:
            if self.client is None:
                # A topic's limit on size is for a whole batch, and one that is refused is not split.
                config = outputs_config(self.settings) | {"linger.ms": 1, "batch.size": _BATCH_BYTES}
                config |= {
                    name: text for name, text in self.settings.producer.items() if name in ("linger.ms", "batch.size")
                }
                config |= {"delivery.timeout.ms": round(self.timeout_s * 1000), "enable.gapless.guarantee": False}
                config |= {"topic.metadata.propagation.max.ms": round(self.timeout_s * 100)}  # To name a missing topic.
                config |= {"logger": SILENT, "log_level": 0, "error_cb": self._on_error}
                self.client = confluent_kafka.Producer(config | login_config(self.settings))
            return self.client

    def close(self) -> None:
        client, self.client = self.client, None
        if client is not None:
            client.flush(self.timeout_s)

    def send(self, outputs: list[Output]) -> None:
        client = self.start(delivery := _Delivery(outputs))
        until = time.monotonic() + self.timeout_s + _LATE_S
        while not delivery.is_over and time.monotonic() < until:
            self.poll(client, _POLL_S)
        self.judge(delivery)

    def start(self, delivery: _Delivery) -> Any:
        """Returns the client that has its records."""
        client, taken = self.open() if self.client is None else self.client, 0
        try:
            for each in delivery.outputs:
                client.produce(
                    each.topic, each.value, each.key, each.partition, delivery, None, each.timestamp, each.headers
                )
                taken += 1
        except KafkaException as error:
            self._on_error(error.args[0])
            delivery.answers += [error.args[0]] * (len(delivery.outputs) - taken)
        return client

    def poll(self, client: Any, wait_s: float) -> None:
        try:
            client.poll(wait_s)
        except KafkaException as error:
            self._on_error(error.args[0])

    def judge(self, delivery: _Delivery) -> None:
        errors, count = list(filter(None, delivery.answers)), len(delivery.outputs)
        if delivery.is_over and not errors:
            self._last_error = ""
            return
        written, largest = len(delivery.answers) - len(errors), max(delivery.outputs, key=lambda each: each.size)
        some = f" The broker has {written:,} of the {count:,} records." * (count > 1)
        if (refusal := next(filter(is_refusal, errors), None)) is not None:
            raise SendError(f"{refusal_of(replace(largest, error=refusal))}{some}")
        why = (self._last_error or (errors[0].str() if errors else "no answer")).rstrip(".")
        text = f"The broker has not confirmed a record for {largest.topic} in {self.timeout_s:g} s: {why}."
        raise send_error(f"{text} It may have been written all the same.{some}", Cause.TOPIC)

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()
        if error.fatal() or error.code() == KafkaError._FATAL:
            self.client = None


def _after_fork() -> None:
    for link in _ALL:
        link.forget()


os.register_at_fork(after_in_child=_after_fork)


def _many(link: _Link, topic: str, values: Iterable[Any], keys: Iterable[Any] | None, *options: Any) -> list[Output]:
    """All are encoded first, so that one which cannot be stops them all."""
    if isinstance(values, str | bytes | dict) or isinstance(keys, str | bytes):
        raise TypeError("send_many takes a list of values, and as keys= one of the same length.")
    (headers, encode, encode_key), is_traced = options, link.settings.tracing
    headers = headers and list(headers.items() if hasattr(headers, "items") else headers)
    pairs = zip(values, repeat(None) if keys is None else keys, strict=keys is not None)
    return [new_output(topic, value, key, headers, None, None, encode, encode_key, is_traced) for value, key in pairs]


class Producer:
    """Writes records from any program. Any number of threads may share one, and it outlives a fork.

    Its keywords are settings, as for `app.run`. It reads kafkasup.toml and the KAFKASUP_ variables too.
    `timeout` is how many seconds a call waits for the broker.
    """

    def __init__(self, *, timeout: float = 10, **settings: Any) -> None:
        self._link = _Link("Producer()", timeout, settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._link.close()

    def send(
        self,
        topic: str,
        value: Any,
        *,
        key: Any = None,
        headers: GivenHeaders | None = None,
        partition: int | None = None,
        timestamp: int | None = None,
        encode: Encode | None = None,
        encode_key: Encode | None = None,
    ) -> None:
        """As `context.send`, but it returns once the broker has the record. Raises SendError."""
        given = topic, value, key, headers, partition, timestamp, encode, encode_key, self._link.settings.tracing
        if not capture.takes(outputs := [new_output(*given)]):
            self._link.send(outputs)

    def send_many(
        self,
        topic: str,
        values: Iterable[Any],
        *,
        keys: Iterable[Any] | None = None,
        headers: GivenHeaders | None = None,
        encode: Encode | None = None,
        encode_key: Encode | None = None,
    ) -> None:
        """A record for each value, with the key in its place. Returns once the broker has all. Raises SendError."""
        if not capture.takes(outputs := _many(self._link, topic, values, keys, headers, encode, encode_key)):
            self._link.send(outputs)


class AsyncProducer:
    """A Producer for asyncio. A call that is cancelled may still have its record written."""

    def __init__(self, *, timeout: float = 10, **settings: Any) -> None:
        self._link = _Link("AsyncProducer()", timeout, settings)
        self._polling: dict[asyncio.AbstractEventLoop, tuple[asyncio.Task[None], dict[_Delivery, Any]]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.to_thread(self._link.close)

    async def send(
        self,
        topic: str,
        value: Any,
        *,
        key: Any = None,
        headers: GivenHeaders | None = None,
        partition: int | None = None,
        timestamp: int | None = None,
        encode: Encode | None = None,
        encode_key: Encode | None = None,
    ) -> None:
        """See `Producer.send`."""
        link, loop = self._link, asyncio.get_running_loop()
        given = topic, value, key, headers, partition, timestamp, encode, encode_key, link.settings.tracing
        if capture.takes(outputs := [await new_output_in_loop(*given)]):
            return
        if link.client is None:
            await asyncio.to_thread(link.open)
        ended = asyncio.Event()
        client = link.start(delivery := _Delivery(outputs, lambda: _set_from_anywhere(loop, ended)))
        if loop not in self._polling:
            self._polling[loop] = loop.create_task(self._poll(loop)), {}
        (waiting := self._polling[loop][1])[delivery] = client
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0 if delivery.is_over else link.timeout_s + _LATE_S):
                    await ended.wait()
        finally:
            del waiting[delivery]
        link.judge(delivery)

    async def send_many(
        self,
        topic: str,
        values: Iterable[Any],
        *,
        keys: Iterable[Any] | None = None,
        headers: GivenHeaders | None = None,
        encode: Encode | None = None,
        encode_key: Encode | None = None,
    ) -> None:
        """See `Producer.send_many`. It encodes and waits on a thread."""
        outputs = await asyncio.to_thread(_many, self._link, topic, values, keys, headers, encode, encode_key)
        if not capture.takes(outputs):
            await asyncio.to_thread(self._link.send, outputs)

    async def _poll(self, loop: asyncio.AbstractEventLoop) -> None:
        """One task polls for all that wait."""
        try:
            while waiting := self._polling[loop][1]:
                await asyncio.sleep(_POLL_S / 2)
                for client in {id(each): each for each in waiting.values()}.values():
                    self._link.poll(client, 0)
        finally:
            del self._polling[loop]


def _set_from_anywhere(loop: asyncio.AbstractEventLoop, event: asyncio.Event) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has ended.
        loop.call_soon_threadsafe(event.set)
