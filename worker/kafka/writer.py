"""Writes outputs, and says which the broker does not have. The only code that calls their Producer."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from kafkasup.shared.api.outputs import ANY_PARTITION, Cause, Output, SendError, send_error
from kafkasup.shared.config.producer_settings import outputs_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Trouble
from kafkasup.worker.kafka.destinations import Destinations, forbidden, missing
from kafkasup.worker.kafka.stalls import Stalled, unwritable

IsWanted = Callable[[], bool]
"""Asked several times a second during a wait. False ends it."""

AGAIN = KafkaError(KafkaError._RETRY, "It went with another output that was refused")
_UNANSWERED = KafkaError(KafkaError._PURGE_INFLIGHT)
_STALLED = KafkaError(KafkaError.LEADER_NOT_AVAILABLE)
_STEP_S, _STEPS_AFTER_A_FAILURE = 0.1, 5
_COMMANDS_PATIENCE_S = 10
_TOO_LARGE = KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE
_MISSING = KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC
_FOR_GOOD = {
    **dict.fromkeys(
        (*_TOO_LARGE, KafkaError.INVALID_RECORD, KafkaError.INVALID_TIMESTAMP, KafkaError.POLICY_VIOLATION),
        Cause.OUTPUT,
    ),
    **dict.fromkeys(
        (*_MISSING, KafkaError._UNKNOWN_PARTITION, KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.TOPIC_EXCEPTION),
        Cause.TOPIC,
    ),
    _STALLED.code(): Cause.TOPIC,
}
"""Any other error may pass, so the output is written again."""


class Writer:
    """For one thread. It connects when it is first used."""

    def __init__(
        self,
        settings: Settings,
        new_producer: Callable[[dict[str, Any]], Any],
        destinations: Destinations,
        transactional_id: str = "",
    ) -> None:
        self.config = outputs_config(settings, transactional_id)
        self.producer: Any = None
        self._new_producer = new_producer
        self.destinations = destinations
        self._batch_bytes = int(self.config["batch.size"])

    def open(self) -> bool:
        """Returns whether that took a new producer. Raises whatever the app's login does."""
        # The broker's limit on size is for a whole batch.
        if (batch_bytes := int(min(self._batch_bytes, self.destinations.least_bytes))) != self.config["batch.size"]:
            self.config["batch.size"] = self._batch_bytes = max(batch_bytes, 1)
            self.close()
        if is_new := self.producer is None:
            self.producer = self._new_producer(self.config)
        return is_new

    def close(self) -> None:
        if (producer := self.producer) is not None:
            self.producer = None
            with contextlib.suppress(KafkaException):
                producer.purge()
                producer.poll(0)

    def poll(self) -> None:
        """Call now and then while idle. The client's log lines pile up otherwise."""
        try:
            if self.producer is not None:
                self.producer.poll(0)
        except KafkaException:
            self.close()

    def deliver(self, outputs: list[Output]) -> None:
        """For a command. Returns once the broker has them all. Raises SendError or Trouble."""
        until = time.monotonic() + _COMMANDS_PATIENCE_S
        while outputs and (outputs := self.write(outputs, lambda: time.monotonic() < until)):
            if refused := list(filter(is_refused, outputs)):
                raise refusal_of(refused[0])
            if time.monotonic() >= until:
                topic = outputs[0].topic
                raise Trouble(f"The broker has not confirmed an output to {topic} in {_COMMANDS_PATIENCE_S} s.")
            time.sleep(_STEP_S)

    def write(self, outputs: list[Output], is_wanted: IsWanted) -> list[Output]:
        """With no transaction. Returns those that the broker may not have, each with its error."""
        try:
            self.open()
        except Exception as error:
            return _failed(outputs, error)
        if failed := self.produce(outputs, is_wanted):
            self.close()  # It has stopped, to keep order, or remembers a refusal that may be lifted.
        return failed

    def produce(self, outputs: list[Output], is_wanted: IsWanted) -> list[Output]:
        """Like `write`, on a producer that is open. In each partition, none is written behind one that failed."""
        if self.destinations.blocked(outputs):
            return self._refuse_blocked(outputs)
        produce, rest = self.producer.produce, iter(outputs)
        try:
            for each in rest:
                each.error = None
                produce(each.topic, each.value, each.key, each.partition, each, None, each.timestamp, each.headers)
        except Exception as error:
            _failed(rest, KafkaException(AGAIN))
            _failed([each], error)
        is_stuck = False

        def goes_on() -> bool:
            nonlocal is_stuck
            is_stuck = is_stuck or self._may_be_stuck(outputs)
            return is_wanted() and not is_stuck

        self._flush(outputs, goes_on)
        failed = [each for each in outputs if each.error is not None]
        if is_stuck:
            return self._refuse_blocked(failed)
        self._fit_batches([each for each in failed if each.error.code() in _TOO_LARGE])
        for topic in {each.topic for each in failed if is_refused(each)}:
            self.destinations.forget(topic)
        return failed

    def blame(self, failed: list[Output], cause: KafkaError) -> None:
        """For outputs that were dropped unsent, because of an error that names none of them."""
        for topic in (topics := {each.topic for each in failed}):
            self.destinations.forget(topic)
        barred = {topic for topic in topics if cause.code() in _FOR_GOOD and self.destinations[topic].obstacle}
        for each in failed:
            each.error = cause if each.topic in barred or not barred else AGAIN

    def _flush(self, outputs: list[Output], is_wanted: IsWanted) -> None:
        """Returns once each output has had its report. Only those that failed hear of it."""
        steps_left = math.inf
        while steps_left > -_STEPS_AFTER_A_FAILURE:
            try:
                if not self.producer.flush(_STEP_S):
                    return
                has_failed = any(each.error is not None for each in outputs)
            except KafkaException:  # Once, if the producer has stopped.
                has_failed = True
            # After a failure it may hold some outputs for ever. What is in flight gets time, to spare duplicates.
            steps_left = min(steps_left - 1, _STEPS_AFTER_A_FAILURE if has_failed else math.inf)
            if steps_left <= 0 or not is_wanted():
                steps_left = min(steps_left, 0)
                with contextlib.suppress(KafkaException):
                    self.producer.purge()
        # There is no telling which of them have had no report.
        _failed([each for each in outputs if each.error is None], KafkaException(_UNANSWERED))

    def _may_be_stuck(self, outputs: list[Output]) -> bool:
        """Behind a partition that has stalled since they were produced."""
        if not any(isinstance(self.destinations[topic], Stalled) for topic in {each.topic for each in outputs}):
            return False
        unplaced = [each for each in outputs if each.partition == ANY_PARTITION and each.key is None]
        return bool(self.destinations.blocked(outputs)) or any(each.partition != ANY_PARTITION for each in unplaced)

    def _refuse_blocked(self, unwritten: list[Output]) -> list[Output]:
        _failed(unwritten, KafkaException(AGAIN))
        _failed(self.destinations.blocked(unwritten), KafkaException(_STALLED))
        return unwritten

    def _fit_batches(self, too_large: list[Output]) -> None:
        """Outputs that shared a batch may each be small enough. The client does not split one that was refused."""
        sizes = [each.size for each in too_large]
        if len(sizes) > 1 and max(sizes) < self._batch_bytes:
            self._batch_bytes = max(min(self._batch_bytes, sum(sizes)) // 2, *sizes)
            _failed(too_large, KafkaException(AGAIN))


def is_purged(output: Output) -> bool:
    """Its error is then no cause, but the result of one."""
    return output.error.code() in (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)


def is_refused(output: Output) -> bool:
    """Whether writing it again would do no good."""
    return output.error is not None and output.error.code() in _FOR_GOOD


def refusal_of(output: Output) -> SendError:
    """For one that is refused."""
    code, topic = output.error.code(), output.topic
    if code == _STALLED.code():
        return unwritable(topic)
    text = f"The broker refused an output to topic {topic}: {output.error.str().removeprefix('Broker: ')}."
    if code in _TOO_LARGE:
        text = f"An output of {output.size:,} bytes is too large for topic {topic}. Raise its max.message.bytes."
    elif code in _MISSING:
        text = missing(topic)
    elif code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        text = forbidden(topic)
    return send_error(text, _FOR_GOOD[code])


def error_of(raised: Exception) -> KafkaError:
    if isinstance(raised, KafkaException) and isinstance(raised.args[0], KafkaError):
        return raised.args[0]
    return KafkaError(KafkaError._FAIL, f"{type(raised).__name__}: {raised}")


def _failed(outputs: Iterable[Output], raised: Exception) -> list[Output]:
    failed, error = list(outputs), error_of(raised)
    for each in failed:
        each.error = error
    return failed
