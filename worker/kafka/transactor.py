"""Runs Kafka transactions, one after another. For one thread."""

import contextlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from kafkasup.shared.api.outputs import Output
from kafkasup.shared.clock import Clock
from kafkasup.shared.config.producer_settings import compression, outputs_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured
from kafkasup.worker.kafka.admin import quiet_logger
from kafkasup.worker.kafka.destinations import Destinations
from kafkasup.worker.kafka.group_errors import REBALANCING
from kafkasup.worker.kafka.login import login_config
from kafkasup.worker.kafka.member import MemberBroken, Offsets, listed
from kafkasup.worker.kafka.side_thread import SideThread
from kafkasup.worker.kafka.writer import AGAIN, IsWanted, Letter, Writer, error_of, is_purged, is_refusal, is_refused

_STEP_S, _FENCE_S = 0.5, 5
_LONGEST_S = 900
"""For a transaction, as brokers have it by default."""
_MORE_TIME, _SLOWEST_BYTES_PER_S = 16, 10_000
_BLOCKED_AFTER_S, _SPARE_FOR_S = 3, 30
_BLOCKED = KafkaError(KafkaError.CONCURRENT_TRANSACTIONS)
_GIVEN_UP = KafkaError(KafkaError._TIMED_OUT, "The transaction coordinator did not answer")
_NO_COORDINATOR = KafkaError(KafkaError._TIMED_OUT, "The group's coordinator did not answer")
_OF_THE_GROUP = (*REBALANCING, KafkaError.UNKNOWN_MEMBER_ID, KafkaError.FENCED_INSTANCE_ID)
_REFUSALS = {
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: (
        "this login may not use the transactional id {id}. Give it Write on the ids that start with the group's name"
    ),
    KafkaError.INVALID_TRANSACTION_TIMEOUT: "transaction.timeout.ms is above the broker's transaction.max.timeout.ms",
    KafkaError._UNSUPPORTED_FEATURE: "the broker has no transactions",
}


class Transactor:
    def __init__(self, writer: Writer, clock: Clock) -> None:
        self._writer, self._clock = writer, clock
        self.timeout_s = int(writer.config["transaction.timeout.ms"]) / 1000
        self._id = writer.config["transactional.id"]
        self._spares, self._on_spare_since = 0, math.inf
        self._longest_s = max(_LONGEST_S, self.timeout_s)
        self._timed_out: tuple[float, float] = math.inf, 0
        """The size of the last transaction that ran out of time, and the time that it had."""
        self.began_at: float | None = None
        """That of the last transaction. None if no producer could connect for it."""
        self._side_thread: SideThread | None = None
        self._last_has_failed = False
        self.poll = writer.poll

    @property
    def id_in_use(self) -> str:
        return f"{self._id}-spare-{self._spares}" if self._spares else str(self._id)

    def close(self) -> None:
        """It connects again if it is used again."""
        self._writer.close()
        if self._side_thread is not None:
            self._side_thread.close()
            self._side_thread = None

    def connect(self, is_wanted: IsWanted, timeout_s: float = 0, codec: str = "") -> KafkaError | None:
        """Aborts what this id has left open, and shuts out whoever had it before. Raises Misconfigured.

        A transaction cannot end while one of its partitions has no leader, and its id can start no other. Then a spare
        id takes over. That is as safe as a move to another member: the group's offsets fence what an id does not.
        """
        if self._clock.now() > self._on_spare_since + _SPARE_FOR_S and not self._writer.destinations.stalled():
            self._spares, self._on_spare_since = 0, math.inf
        name, timeout_s = self.id_in_use, timeout_s or self.timeout_s
        changes = {"transactional.id": name, "transaction.timeout.ms": round(timeout_s * 1000), **compression(codec)}
        try:
            if self._writer.open(changes):
                # With no connection yet, the client would look for the coordinator only half a second later.
                with contextlib.suppress(KafkaException):
                    self._writer.producer.list_topics("__consumer_offsets", _STEP_S)
                self._insist(self._writer.producer.init_transactions, is_wanted, _BLOCKED_AFTER_S)
        except Exception as raised:
            self.close()
            if (error := error_of(raised)) is _BLOCKED:
                self._spares, self._on_spare_since = self._spares + 1, self._clock.now()
            elif error.code() == KafkaError.INVALID_TRANSACTION_TIMEOUT and timeout_s > self.timeout_s:
                self._longest_s = max(timeout_s / 1.5, self.timeout_s)
            elif why := _REFUSALS.get(error.code()):
                raise Misconfigured(f"exactly_once cannot work, because {why.format(id=name)}.") from None
            return error
        return None

    def commit(self, outputs: list[Output], offsets: Offsets, member: bytes, is_wanted: IsWanted) -> KafkaError | None:
        """After an error, no reader will ever see any of it. Raises MemberBroken if that is not known.

        `member` is the consumer's group metadata. The broker takes the offsets only if that is still current.

        Each delivery report takes the GIL, and the client commits no transaction of which an output has failed. So
        only the one after a failure asks for reports, and only that can tell which output was refused.
        """
        with_reports, timed_out = self._last_has_failed or not offsets, self._timed_out
        error = self._write(outputs, is_wanted, with_reports) or self._add_offsets(offsets, member)
        error = error or self._commit(is_wanted)
        self._last_has_failed = error is not None
        if error is AGAIN or (error and not with_reports and is_refusal(error)):
            self._timed_out = timed_out  # A refusal may be slow to come, which says nothing of the link.
            return AGAIN
        return error

    def write(self, outputs: list[Output], is_wanted: IsWanted) -> list[Output]:
        """A `Write` in a transaction with no offsets. Raises MemberBroken, as `commit` does."""
        return _all_or_none(outputs, self.commit(outputs, {}, b"", is_wanted))

    def try_out(self, outputs: list[Output], is_wanted: IsWanted) -> list[Output]:
        """A `Write` in a transaction that it aborts."""
        if (error := self._write(outputs, is_wanted, with_reports=True)) is None:
            self._abort()
        return _all_or_none(outputs, error)

    def _write(self, outputs: list[Output], is_wanted: IsWanted, with_reports: bool) -> KafkaError | None:
        """Leaves a transaction open, unless it fails.

        Behind a quota or a slow link, one that has run out of time would do so again and again. So the next of about
        that size gets more. Smaller ones do not, since readers wait for that long if this host is lost. Each change
        takes a new producer, which is slow itself, so the time goes by powers of two.
        """
        size, (slow_size, had_s) = sum([each.size for each in outputs]), self._timed_out
        timeout_s, self.began_at = self.timeout_s, None
        if size >= slow_size / 2 and not self._spares:  # No successor aborts a spare's transaction.
            doublings = math.ceil(math.log2(1 + size // _SLOWEST_BYTES_PER_S / timeout_s))
            timeout_s = min(had_s * _MORE_TIME, timeout_s * 2**doublings, self._longest_s)
        # A transaction has one producer, and that has one codec.
        codec = next((each.codec for each in outputs if type(each) is Letter and each.codec), "")
        if error := self.connect(is_wanted, timeout_s, codec):
            return error
        self.began_at = began = self._clock.now()
        error = self._begin_and_produce(outputs, is_wanted, with_reports)
        if (took_s := self._clock.now() - began) > timeout_s / 2 and error is not AGAIN:
            self._timed_out = max(size, 1), timeout_s
        elif size >= slow_size / 2 and took_s < self.timeout_s / 4 and error is None:
            self._timed_out = math.inf, 0
        return error

    def _begin(self) -> KafkaError | None:
        """While a transaction is open it cannot, and so tells whether that one has failed, and why."""
        try:
            self._writer.producer.begin_transaction()
        except KafkaException as raised:
            return error_of(raised)
        return None

    def _begin_and_produce(self, outputs: list[Output], is_wanted: IsWanted, with_reports: bool) -> KafkaError | None:
        def is_worth_waiting() -> bool:
            return is_wanted() and (with_reports or not (cause := self._begin()) or cause.code() == KafkaError._STATE)

        if error := self._begin():
            self.close()
            return error
        if not (failed := self._writer.produce(outputs, is_worth_waiting, with_reports=with_reports)):
            return None
        if all(map(is_purged, failed)) and (cause := self._begin()):
            self._writer.blame(failed, AGAIN if is_refusal(cause) and not with_reports else cause)
        self._abort()
        self.close()  # It remembers a refusal that may be lifted, and after a timeout it may be past saving.
        if any(is_refused(each) or each.error is AGAIN for each in failed):
            return AGAIN
        causes: list[KafkaError] = [each.error for each in sorted(failed, key=is_purged)]
        return causes[0]

    def _add_offsets(self, offsets: Offsets, member: bytes) -> KafkaError | None:
        """On a thread of its own. If the group's coordinator has left the cluster, the client ignores the timeout."""
        if not offsets:
            return None
        self._side_thread = self._side_thread or SideThread(self._clock, "offsets")
        add = partial(self._writer.producer.send_offsets_to_transaction, listed(offsets), member, self.timeout_s)
        try:
            self._side_thread.call(add, self.timeout_s + _STEP_S)
        except TimeoutError:
            self.close()  # That thread keeps the producer. Whatever it still adds is aborted with the rest.
            return _NO_COORDINATOR
        except KafkaException as raised:
            self._abort()
            if error_of(raised).code() not in _OF_THE_GROUP:
                self.close()  # An output may have failed, or the last transaction be unable to end. See `connect`.
            return error_of(raised)
        return None

    def _commit(self, is_wanted: IsWanted) -> KafkaError | None:
        try:
            self._insist(self._writer.producer.commit_transaction, is_wanted)
        except KafkaException as raised:
            # That is its word for an output that has failed. It has not asked the broker to commit.
            if is_refused_here := (error := error_of(raised)).code() == KafkaError._INCONSISTENT:
                self._abort()
            self.close()
            if is_refused_here:
                return AGAIN
            raise MemberBroken(f"It is not known whether a transaction was committed: {error.str()}") from None
        return None

    def _abort(self) -> None:
        try:
            self._writer.producer.abort_transaction(self.timeout_s)
        except KafkaException:
            self.close()  # The next producer aborts it as it connects.

    def _insist(self, call: Callable[[float], Any], is_wanted: IsWanted, blocked_after_s: float = math.inf) -> None:
        """A call that has timed out goes on inside the client, and has to be made again for its result."""
        blocked_at = self._clock.now() + blocked_after_s
        while True:
            with contextlib.suppress(KafkaException):
                self._writer.producer.poll(0)
            try:
                call(_STEP_S)
            except KafkaException as raised:
                if not error_of(raised).retriable():
                    raise
                if error_of(raised).code() == _BLOCKED.code() and self._clock.now() > blocked_at:
                    raise KafkaException(_BLOCKED) from None
                if not is_wanted():
                    raise KafkaException(_GIVEN_UP) from None
                self._clock.sleep(0.01)
            else:
                return


def _all_or_none(outputs: list[Output], error: KafkaError | None) -> list[Output]:
    if error is None:
        return []
    for each in outputs:
        each.error = (each.error or error) if error is AGAIN else error
    return outputs


def fence(
    settings: Settings, transactional_id: str, clock: Clock, new_producer: Callable[[dict[str, Any]], Any] | None = None
) -> str:
    """Aborts what that id has left open. Returns why it could not, in which case that has to time out."""

    def with_login(config: dict[str, Any]) -> Producer:
        return Producer(config | login_config(settings) | {"logger": quiet_logger("kafka.producer")})

    destinations, until = Destinations(settings, lambda _: {}, clock), clock.now() + _FENCE_S
    writer = Writer(outputs_config(settings, transactional_id), new_producer or with_login, destinations)
    try:
        error = Transactor(writer, clock).connect(lambda: clock.now() < until)
    except Misconfigured as refusal:
        return str(refusal)
    writer.close()
    return "" if error is None else f"{error.str()}."
