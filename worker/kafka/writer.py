"""Writes outputs and dead letters, and says which the broker has. It needs no app, so commands use it too."""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from kafkasup.shared.api.outputs import ANY_PARTITION, Cause, Output, SendError, send_error
from kafkasup.shared.errors import Trouble
from kafkasup.worker.kafka.destinations import Destinations, forbidden, missing
from kafkasup.worker.kafka.stalls import Stalled, unwritable

IsWanted = Callable[[], bool]
"""Asked several times a second during a wait. False ends it."""
Write = Callable[[list[Output], IsWanted], list[Output]]
"""Returns those that the broker may not have, each with its error."""

AGAIN = KafkaError(KafkaError._RETRY, "It went with another output that was refused")
UNANSWERED = KafkaError(KafkaError._IN_PROGRESS)
"""The error of an output that is on its way."""
_UNREPORTED = KafkaError(KafkaError._PURGE_INFLIGHT)
_STALLED = KafkaError(KafkaError.LEADER_NOT_AVAILABLE)
_STEP_S, _STEPS_AFTER_A_FAILURE = 0.1, 5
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


class Letter(Output):
    """A dead letter. Size limits apply after compression, so its record may have fitted its own topic only that way."""

    codec: str = ""


class Writer:
    """For one thread. It connects when it is first used.

    With the settings for outputs, a failure ends all that is on its way. None is written behind one that failed in its
    partition, so writing the rest again keeps their order. Letters have no order, and one that fails stops no other.
    """

    def __init__(
        self, config: Mapping[str, Any], new_producer: Callable[[dict[str, Any]], Any], destinations: Destinations
    ) -> None:
        self.config, self.destinations = config, destinations
        self.producer: Any = None
        self.unanswered: list[Output] = []
        self._new_producer, self._opened_with = new_producer, config
        self._batch_bytes = int(config["batch.size"])
        self._keeps_order = config.get("enable.idempotence") is True

    def open(self, changes: Mapping[str, Any]) -> bool:
        """With `changes` to its config. Returns whether that took a new producer. Raises what the app's login does."""
        # The broker's limit on size is for a whole batch.
        self._batch_bytes = max(int(min(self._batch_bytes, self.destinations.least_bytes)), 1)
        if (config := {**self.config, **changes, "batch.size": self._batch_bytes}) != self._opened_with:
            self.close()
        if is_new := self.producer is None:
            self.producer, self._opened_with = self._new_producer(config), config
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

    def write(self, outputs: list[Output], is_wanted: IsWanted) -> list[Output]:
        """A `Write` with no transaction."""
        failed = self.advance(outputs, is_wanted)
        while self.unanswered:
            failed += self.advance([], is_wanted)
        return failed

    def advance(self, outputs: list[Output], is_wanted: IsWanted) -> list[Output]:
        """Like `write`, but waits only a moment. What is slower stays `unanswered`, and may be passed again."""
        if self.unanswered:
            outputs = [each for each in outputs if each.error is not UNANSWERED]
        else:
            try:
                self.open({})
            except Exception as error:
                return _failed(outputs, error)
        self._hand_over(outputs)
        if (failed := self._wait(is_wanted)) and not self.unanswered:
            self.close()  # It has stopped, to keep order, or remembers a refusal that may be lifted.
        return [each for each in failed if each.error is not None]  # Closing brings the last reports.

    def produce(self, outputs: list[Output], is_wanted: IsWanted, *, with_reports: bool) -> list[Output]:
        """A `Write` in an open transaction. Without reports, an output that fails may show only in its commit."""
        self._hand_over(outputs, with_reports)
        while not (failed := self._wait(is_wanted, with_reports)) and self.unanswered:
            pass
        return failed

    def blame(self, failed: list[Output], cause: KafkaError) -> None:
        """For outputs that were dropped unsent, because of an error that names none of them."""
        for topic in (topics := {each.topic for each in failed}):
            self.destinations.forget(topic)
        barred = {topic for topic in topics if is_refusal(cause) and self.destinations[topic].obstacle}
        for each in failed:
            each.error = cause if each.topic in barred or not barred else AGAIN

    def _hand_over(self, outputs: list[Output], with_reports: bool = True) -> None:
        self.unanswered = self.unanswered + outputs
        if self.destinations.blocked(outputs):
            self._refuse_blocked(outputs)
            return
        produce, rest = self.producer.produce, iter(outputs)
        try:
            for each in rest:
                each.error, report = UNANSWERED, each if with_reports else None
                produce(each.topic, each.value, each.key, each.partition, report, None, each.timestamp, each.headers)
        except Exception as error:
            _failed(rest, KafkaException(AGAIN))
            _failed([each], error)

    def _wait(self, is_wanted: IsWanted, with_reports: bool = True) -> list[Output]:
        """For one step. Returns those that have failed."""
        is_over = is_stuck = has_stopped = False
        try:
            is_over = not self.producer.flush(_STEP_S)
        except KafkaException:  # Only once.
            has_stopped = True
        outputs = self.unanswered
        if not is_over:
            outputs = self.unanswered = [each for each in outputs if each.error is not None]
            is_stuck = self._may_be_stuck(outputs)
            failed = [each for each in outputs if each.error is not UNANSWERED]
            if is_wanted() and not (is_stuck or has_stopped or (failed and self._keeps_order)):
                self.unanswered = [each for each in outputs if each.error is UNANSWERED]
                return self._learn_from(failed)
            is_over = self._stop(lambda: is_wanted() and not is_stuck) and with_reports
        # In a transaction, only those that fail get a report.
        self.unanswered, with_no_report, failed = [], None if is_over else _UNREPORTED, []
        for each in outputs:
            if each.error is UNANSWERED:
                each.error = with_no_report
            if each.error is not None:
                failed.append(each)
        return self._refuse_blocked(failed) if is_stuck else self._learn_from(failed)

    def _learn_from(self, failed: list[Output]) -> list[Output]:
        self._fit_batches(list(filter(is_too_large, failed)))
        for topic in {each.topic for each in failed if is_refused(each) and each.error is not _STALLED}:
            self.destinations.forget(topic)
        return failed

    def _stop(self, is_wanted: IsWanted) -> bool:
        """Returns whether all reports have come. After a failure the client may hold some outputs for ever."""
        for step in range(2 * _STEPS_AFTER_A_FAILURE):
            with contextlib.suppress(KafkaException):
                # What is in flight gets time, to spare duplicates.
                if step >= _STEPS_AFTER_A_FAILURE or not is_wanted():
                    self.producer.purge()
                if not self.producer.flush(_STEP_S):
                    return True
        return False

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
            self.destinations.least_bytes = min(self.destinations.least_bytes, self._batch_bytes)  # For its successors.
            _failed(too_large, KafkaException(AGAIN))


def deliver(write: Write, outputs: list[Output], patience_s: float = 10) -> None:
    """For a command. Returns once the broker has them all. Raises SendError or Trouble."""
    until = time.monotonic() + patience_s
    while outputs and (outputs := write(outputs, lambda: time.monotonic() < until)):
        if refused := list(filter(is_refused, outputs)):
            raise refusal_of(refused[0])
        if time.monotonic() >= until:
            topic, cause = outputs[0].topic, "" if is_purged(outputs[0]) else f": {outputs[0].error.str()}"
            raise Trouble(f"The broker has not confirmed an output to {topic} in {patience_s} s{cause}.")
        time.sleep(_STEP_S)


def is_too_large(output: Output) -> bool:
    return output.error is not None and output.error.code() in _TOO_LARGE


def is_purged(output: Output) -> bool:
    """Its error is then no cause, but the result of one."""
    return output.error.code() in (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)


def is_refused(output: Output) -> bool:
    """Whether writing it again would do no good."""
    return output.error is not None and is_refusal(output.error)


def is_refusal(error: KafkaError) -> bool:
    return error.code() in _FOR_GOOD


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
