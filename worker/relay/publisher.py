"""A relay's side of Kafka.

With transactions, each batch ends with a *mark*: a record with the batch's token, in a compacted topic.
A relay that finds a batch in the table looks for that mark, and so learns whether the batch was published.
"""

import contextlib
import time
from contextlib import closing
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from kafkasup.shared.api.outputs import FRAMING_BYTES, Output, SendError
from kafkasup.shared.config.producer_settings import outputs_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Trouble
from kafkasup.worker.app.layouts import as_topic_name
from kafkasup.worker.kafka.cluster import Cluster, Topic
from kafkasup.worker.kafka.destinations import Destinations
from kafkasup.worker.kafka.own_topics import create_for_relays
from kafkasup.worker.kafka.stalls import unwritable
from kafkasup.worker.kafka.writer import Writer, is_purged, is_refused, refusal_of
from kafkasup.worker.relay.table import Batch, Row

_PATIENCE_S, _TRANSACTION_MS = 8, 10_000


def marks_topic_of(group: str) -> str:
    return f"_kafkasup-{as_topic_name(group)}-outbox"


class _Mark(Output):
    offset: int = 0

    def __call__(self, error: Any, message: Any = None) -> None:
        self.error, self.offset = error, 0 if error else message.offset() or 0


class Refused(Exception):
    def __init__(self, rows: list[Row], why: str) -> None:
        self.rows, self.why = rows, why


class Publisher:
    """Its methods raise Trouble. After any error it has to be closed, and a new one made."""

    def __init__(
        self, settings: Settings, cluster: Cluster, destinations: Destinations, relay_id: str, *, is_exact: bool
    ) -> None:
        """With `is_exact`, this shuts out whoever has published for that relay before."""
        self._settings, self._cluster, self._destinations, self._id = settings, cluster, destinations, relay_id
        self.group, self.since = settings.live_group * is_exact, 0
        self._writer = self._connect(self.group)
        if is_exact:
            self.since = max(self._bounds(self.group)[1] - 1, 0)

    def close(self) -> None:
        self._writer.close()

    def check(self, row: Row) -> str:
        """Why it cannot be sent, as far as that is known without trying."""
        try:
            self._destinations[row.output.topic].check(row.output)
        except SendError as error:
            return str(error)
        return row.flaw or (str(unwritable(row.output.topic)) if self._destinations.blocked([row.output]) else "")

    def was_published(self, batch: Batch) -> bool:
        if not batch.group:
            return False
        if batch.group != self.group:  # Its transaction may still be open.
            self._connect(batch.group).close()
        # To the high watermark, because another relay's open transaction can hide the mark.
        which, (first, end) = (marks_topic_of(batch.group), 0), self._bounds(batch.group)
        # It is past the end if the topic has been made again.
        position, until = batch.since if first < batch.since < end else first, time.monotonic() + 3 * _PATIENCE_S
        with closing(self._cluster.logs.reader()) as reader:
            reader.add(which, position)
            while position < end:
                records, positions, errors = reader.read(0.1)
                if any(each.value() == batch.token.encode() for each in records.get(which, [])):
                    return True
                if errors or time.monotonic() > until:
                    why = errors[0][1].str() if errors else "no answer"
                    raise Trouble(f"Topic {which[0]} cannot be read: {why}.")
                position = positions.get(which, position)
        return False

    def publish(self, rows: list[Row], token: str) -> None:
        """Raises Refused. It never connects again by itself: that would shut out a relay which has taken over."""
        outputs, writer = [each.output for each in rows], self._writer
        mark = _Mark(marks_topic_of(self.group), token.encode(), self._id.encode(), FRAMING_BYTES + 50, None, 0)
        until = time.monotonic() + _PATIENCE_S + sum(each.size for each in outputs) / 100_000
        if self.group:
            outputs.append(mark)
        try:
            if self.group:
                writer.producer.begin_transaction()
            failed = writer.produce(outputs, lambda: time.monotonic() < until, with_reports=True)
            if self.group and not failed:
                writer.producer.commit_transaction(_PATIENCE_S)
        except KafkaException as error:
            raise Trouble(f"A transaction has failed: {error.args[0].str()}.") from None
        if not failed:
            self.since = mark.offset
            return
        with contextlib.suppress(KafkaException):
            if self.group:
                writer.producer.abort_transaction(_PATIENCE_S)
        if refused := [each for each in rows if is_refused(each.output)]:
            raise Refused(refused, str(refusal_of(refused[0].output)))
        cause = min(failed, key=is_purged)
        raise Trouble(f"Topic {cause.topic} does not take its records: {cause.error.str()}.")

    def _connect(self, group: str) -> Writer:
        config = outputs_config(self._settings, group and f"{group}-outbox-{self._id}")
        config |= {"linger.ms": 1, "delivery.report.only.error": False}
        if group:
            config |= {
                "transaction.timeout.ms": int(self._settings.producer.get("transaction.timeout.ms", _TRANSACTION_MS))
            }
        (writer := Writer(config, self._cluster.producer, self._destinations)).open({})
        try:
            if group:
                writer.producer.init_transactions(_PATIENCE_S)
        except KafkaException as error:
            is_forbidden = error.args[0].code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
            remedy = f" This login needs Write on the transactional ids that start with {group}-." * is_forbidden
            raise Trouble(f"A transaction cannot be started: {error.args[0].str().rstrip('.')}.{remedy}") from None
        return writer

    def _bounds(self, group: str) -> tuple[int, int]:
        name, until, refusal = marks_topic_of(group), time.monotonic() + _PATIENCE_S, ""
        while time.monotonic() < until and not refusal:
            if isinstance(found := self._cluster.describe([name])[name], Topic):
                if log := self._cluster.logs.bounds([(name, 0)]).get((name, 0)):
                    return log.first, log.end
            elif found.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                refusal = create_for_relays(self._cluster, name).refusal
            elif found.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                refusal = "this login needs Create, Read and Write on it"
            time.sleep(0.02)
        raise Trouble(f"Topic {name} cannot be used: {refusal or 'no answer'}.")
