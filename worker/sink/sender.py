"""Writes the process's outputs in turns: all that waits, and then all that has come meanwhile.

A turn waits only a moment, and finishes each outbox as far as the broker has confirmed it. So a slow destination holds
back only the partitions that send to it.

With exactly_once, outputs go with each consumer's commits instead. This then only tries out those that met a refusal.
"""

import threading
from collections import deque
from dataclasses import dataclass

from kafkasup.shared.api.outputs import Cause, Output, SendError, send_error
from kafkasup.shared.backoff import backoff
from kafkasup.shared.clock import Clock, ring
from kafkasup.shared.config.client_settings import handler_timeout_s
from kafkasup.shared.config.settings import Settings
from kafkasup.worker.app.errors import Postponed
from kafkasup.worker.app.forks import end_if_forked
from kafkasup.worker.core.events import OutputsWait
from kafkasup.worker.core.sending import Collected
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.kafka.member import SHORT_WAIT_S
from kafkasup.worker.kafka.transactor import Transactor
from kafkasup.worker.kafka.writer import AGAIN, Writer, is_purged, is_refused, refusal_of
from kafkasup.worker.problems import Problems
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.sink.outcomes import Outcomes, is_current, outputs_of, split_written

_PATIENCE_S, _SLOW_BYTES_PER_S = 10, 100_000
"""Large outputs get longer, or behind a quota they would be written again and again."""
_NO_ANSWER = "The broker did not answer."
_OWN_STORE = (
    "A store of the app's own making cannot save outputs, so they cannot be sent exactly once. Use an IdTable or an "
    "OffsetTable, or turn exactly_once off."
)


@dataclass(eq=False)
class _Request:
    """Of a handler's thread, which waits."""

    outputs: list[Output]
    is_alone: bool
    bell: threading.Lock
    is_answered: bool = False
    is_over: bool = False
    """It is answered, or its thread has stopped waiting."""
    refusal: SendError | None = None

    def review(self) -> None:
        """After a turn in which its outputs were on their way."""
        refused = list(filter(is_refused, self.outputs))
        if refused and not self.is_alone:
            self.is_alone = True  # The refusal may have been meant for another output in its batch.
        elif refused or not any(each.error for each in self.outputs):
            self.refusal, self.is_answered, self.is_over = refusal_of(refused[0]) if refused else None, True, True
            self.bell.release()


@dataclass(eq=False, kw_only=True)
class Sender:
    """It listens to the core, and has a thread of its own."""

    settings: Settings
    core: CoreLock
    clock: Clock
    shutdown: Shutdown
    problems: Problems
    outcomes: Outcomes
    writer: Writer
    """With exactly_once it has a transactional id."""

    def __post_init__(self) -> None:
        self._is_transactional = self.settings.exactly_once
        self._write = Transactor(self.writer, self.clock).try_out if self._is_transactional else self.writer.advance
        self._linger_s = int(self.writer.config["linger.ms"]) / 1000
        self._inbox: deque[_Request] = deque()
        self._bell = self.clock.bell()
        self._failures, self._refuses_until = 0, 0.0
        self._collected: Collected = {}
        self._requests: list[_Request] = []
        """These two have what is on its way from an earlier turn."""
        self._waiting_since = 0.0
        self.core.listen(self._on_event)

    def deliver(self, outputs: list[Output]) -> None:
        """For any thread. Returns once the broker has them. Raises SendError, or with no answer in time Postponed."""
        if self._is_transactional:
            raise send_error(_OWN_STORE, Cause.TOPIC)
        self._ask(outputs, is_alone=False)

    def try_alone(self, outputs: list[Output]) -> bool:
        """Like `deliver`, but a refusal is then theirs and no other's. Returns whether they have yet to be written.

        It blocks, even an event loop. But only for a round trip, and only for a record that has met a refusal.
        """
        end_if_forked()
        if self.clock.now() < self._refuses_until:
            raise Postponed(_NO_ANSWER)
        self._ask(outputs, is_alone=True)
        return self._is_transactional

    def _ask(self, outputs: list[Output], *, is_alone: bool) -> None:
        began, timeout_s = self.clock.now(), handler_timeout_s(self.settings)
        patience_s = min(_PATIENCE_S, timeout_s / 4)
        self._inbox.append(request := _Request(list(outputs), is_alone, self.clock.bell()))
        ring(self._bell)
        more_s = min(sum(each.size for each in outputs) / _SLOW_BYTES_PER_S, timeout_s / 2)
        is_answered = request.bell.acquire(timeout=patience_s + more_s)
        request.is_over = True
        if not is_answered:
            # The caller may be an event loop, with many more such records. Its other calls must not time out.
            self._refuses_until = self.clock.now() + 3 * patience_s
            raise Postponed(_NO_ANSWER)
        if request.refusal is not None:
            raise request.refusal
        if not self._is_transactional:
            self.outcomes.count(len(outputs), len(outputs) * (self.clock.now() - began))

    def serve(self) -> None:
        """For as long as the process lives."""
        requests: list[_Request] = []
        while True:
            # Requests first. The outputs that are earlier in their lanes are then among those collected.
            requests += [self._inbox.popleft() for _ in range(len(self._inbox))]
            requests = [each for each in requests if not each.is_over]
            with self.core as core:
                began = self.clock.now()
                collected, is_partial = ({}, False) if self._is_transactional else core.collect(began)
            if collected or requests or self.writer.unanswered:
                if self._turn(collected, [each for each in requests if not each.is_alone]) and not is_partial:
                    self._write_alone([each for each in requests if each.is_alone])
                rest_s = max(began + self._linger_s - self.clock.now(), SHORT_WAIT_S * is_partial)
            else:
                self.writer.poll()
                rest_s = SHORT_WAIT_S if is_partial else 1
            if rest_s > 0:
                self._bell.acquire(timeout=rest_s)

    def _write_alone(self, requests: list[_Request]) -> None:
        """Each behind all that is on its way, unless some of that fails."""
        while self.writer.unanswered:
            if all(each.is_over for each in requests) or not self._turn({}, []):
                return
        for request in requests:
            if not request.is_over:
                self._turn({}, [request])
            while self.writer.unanswered:
                self._turn({}, [])

    def _turn(self, collected: Collected, requests: list[_Request]) -> bool:
        """Returns whether nothing has failed."""
        earlier, outputs = self.writer.unanswered, outputs_of(collected)
        outputs += [each for request in requests for each in request.outputs if not each.is_written]
        collected, requests = self._collected | collected, list(dict.fromkeys(self._requests + requests))
        if not earlier:
            self._waiting_since = self.clock.now()

        def is_wanted() -> bool:
            self.outcomes.waiting("A write of outputs", self._waiting_since)
            return is_current(collected) and not any(each.is_over for each in requests)

        failed = self._write(outputs, is_wanted) if outputs or earlier else []
        if earlier and earlier[0].error is None:
            self._waiting_since = self.clock.now()
        confirmed, rest = collected, Collected()
        if failed or self.writer.unanswered:
            for each in earlier + outputs:
                each.is_written = each.error is None
            confirmed, rest = split_written(collected)
        self.outcomes.delivered(confirmed)
        if failed:
            self._after_failure(failed)
            self.outcomes.rewind_refused(rest)
        else:
            self._failures = 0
        for request in requests:
            request.review()
        self._collected = rest if self.writer.unanswered else {}
        self._requests = [each for each in requests if not each.is_answered] if self.writer.unanswered else []
        return not failed

    def _after_failure(self, failed: list[Output]) -> None:
        if any(is_refused(each) or each.error is AGAIN for each in failed):
            return
        self._failures += 1
        if first := next((each for each in failed if not is_purged(each)), None):
            text = f"Outputs to {first.topic} could not be written, and are tried again: {first.error.str()}."
            self.problems.report("outputs", text, lasts_s=5)
        self.clock.sleep(backoff(self._failures, 0.02, 2))

    def _on_event(self, event: object) -> None:
        if isinstance(event, OutputsWait):
            ring(self._bell)
