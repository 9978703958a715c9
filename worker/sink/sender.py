"""Writes the process's outputs in rounds: all that waits, and then all that has come meanwhile.

With exactly_once, outputs go with each consumer's commits instead. This then only tries out those that met a refusal.
"""

import threading
from collections import deque
from dataclasses import dataclass

from kafkasup.shared.api.outputs import Output, SendError
from kafkasup.shared.backoff import backoff
from kafkasup.shared.clock import Clock, ring
from kafkasup.shared.config.client_settings import handler_timeout_s
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured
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
from kafkasup.worker.sink.outcomes import Outcomes, is_current, outputs_of

_PATIENCE_S, _SLOW_BYTES_PER_S = 10, 100_000
"""Large outputs get longer, or behind a quota they would be written again and again."""
_NO_ANSWER = "The broker did not answer."
_STORE_AND_TRANSACTION = (
    "A handler that has a store cannot send while exactly_once is on: a database and Kafka cannot commit as one. "
    "Turn exactly_once off, and its outputs are written at least once. Or give the handler no store."
)


@dataclass(eq=False)
class _Request:
    """Of a handler's thread, which waits."""

    outputs: list[Output]
    is_alone: bool
    bell: threading.Lock
    is_over: bool = False
    refusal: SendError | None = None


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
        self._write = Transactor(self.writer, self.clock).try_out if self._is_transactional else self.writer.write
        self._linger_s = int(self.writer.config["linger.ms"]) / 1000
        self._inbox: deque[_Request] = deque()
        self._bell = self.clock.bell()
        self._failures, self._refuses_until = 0, 0.0
        self.core.listen(self._on_event)

    def deliver(self, outputs: list[Output]) -> None:
        """For any thread. Returns once the broker has them. Raises SendError, or with no answer in time Postponed."""
        if self._is_transactional:
            self.shutdown.refuse(Misconfigured(_STORE_AND_TRANSACTION), self.settings.drain_timeout)
            raise Postponed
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
            if collected or requests:
                together = [each for each in requests if not each.is_alone]
                if self._round(collected, together) and not is_partial:
                    for request in [each for each in requests if each.is_alone and not each.is_over]:
                        self._round({}, [request])
                rest_s = max(began + self._linger_s - self.clock.now(), SHORT_WAIT_S * is_partial)
            else:
                self.writer.poll()
                rest_s = SHORT_WAIT_S if is_partial else 1
            if rest_s > 0:
                self._bell.acquire(timeout=rest_s)

    def _round(self, collected: Collected, requests: list[_Request]) -> bool:
        """Returns whether the broker has it all."""
        began = self.clock.now()
        outputs = outputs_of(collected)
        outputs += [each for request in requests for each in request.outputs if not each.is_written]

        def is_wanted() -> bool:
            self.outcomes.waiting("A write of outputs", began)
            return is_current(collected) and not any(each.is_over for each in requests)

        failed = self._write(outputs, is_wanted) if outputs else []
        if failed:
            self._after_failure(outputs, failed)
            self.outcomes.rewind_refused(collected)
        else:
            self._failures = 0
            self.outcomes.delivered(collected)
        for request in requests:
            refused = list(filter(is_refused, request.outputs))
            if refused and not request.is_alone:
                request.is_alone = True  # The refusal may have been meant for another output in its batch.
            elif refused or not any(each.error for each in request.outputs):
                request.refusal, request.is_over = refusal_of(refused[0]) if refused else None, True
                request.bell.release()
        return not failed

    def _after_failure(self, outputs: list[Output], failed: list[Output]) -> None:
        for each in outputs:
            each.is_written = each.error is None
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
