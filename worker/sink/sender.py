"""Writes the process's outputs in rounds: all that waits, and then all that has come meanwhile.

With exactly_once, outputs go with each consumer's commits instead. This then only tries out those that met a refusal.
"""

import contextlib
import threading
from collections import deque
from dataclasses import dataclass

from kafkasup.shared.api.outputs import Output, SendError
from kafkasup.shared.backoff import backoff
from kafkasup.shared.config.client_settings import handler_timeout_s
from kafkasup.shared.errors import Misconfigured
from kafkasup.worker.app.errors import Postponed
from kafkasup.worker.core.events import OutputsWait
from kafkasup.worker.core.sending import Collected
from kafkasup.worker.kafka.transactor import Transactor
from kafkasup.worker.kafka.writer import AGAIN, is_purged, is_refused, refusal_of
from kafkasup.worker.runtime import SHORT_WAIT_S, Runtime
from kafkasup.worker.sink import outcomes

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


class Sender:
    """It listens to the core, and has a thread of its own."""

    def __init__(self, runtime: Runtime, transactional_id: str) -> None:
        """There is an id only with exactly_once."""
        self._runtime, self._clock = runtime, runtime.clock
        self._writer = runtime.new_writer(transactional_id and f"{transactional_id}-trial")
        self._write = Transactor(self._writer, self._clock).try_out if transactional_id else self._writer.write
        self._is_transactional = bool(transactional_id)
        self._linger_s = int(self._writer.config["linger.ms"]) / 1000
        self._inbox: deque[_Request] = deque()
        self._bell = self._clock.bell()
        self._handler_timeout_s = handler_timeout_s(runtime.settings)
        self._patience_s = min(_PATIENCE_S, self._handler_timeout_s / 4)
        self._failures, self._refuses_until = 0, 0.0
        runtime.core.listeners.append(self._on_event)
        runtime.deliver = self.deliver

    def deliver(self, outputs: list[Output], is_alone: bool) -> None:
        """For any thread. Returns once the broker has them. Raises SendError, or with no answer in time Postponed."""
        runtime, began = self._runtime, self._clock.now()
        if self._is_transactional and not is_alone:
            runtime.shutdown.refuse(Misconfigured(_STORE_AND_TRANSACTION), runtime.settings.drain_timeout)
            raise Postponed
        if is_alone and began < self._refuses_until:
            raise Postponed(_NO_ANSWER)
        self._inbox.append(request := _Request(list(outputs), is_alone, self._clock.bell()))
        self._ring()
        more_s = min(sum(each.size for each in outputs) / _SLOW_BYTES_PER_S, self._handler_timeout_s / 2)
        is_answered = request.bell.acquire(timeout=self._patience_s + more_s)
        request.is_over = True
        if not is_answered:
            # The caller may be an event loop, with many more such records. Its other calls must not time out.
            self._refuses_until = self._clock.now() + 3 * self._patience_s
            raise Postponed(_NO_ANSWER)
        if request.refusal is not None:
            raise request.refusal
        if not self._is_transactional:
            outcomes.count_outputs(runtime, len(outputs), len(outputs) * (self._clock.now() - began))

    def serve(self) -> None:
        """For as long as the process lives."""
        requests: list[_Request] = []
        while True:
            # Requests first. The outputs that are earlier in their lanes are then among those collected.
            requests += [self._inbox.popleft() for _ in range(len(self._inbox))]
            requests = [each for each in requests if not each.is_over]
            with self._runtime.core as core:
                began = self._clock.now()
                collected, is_partial = ({}, False) if self._is_transactional else core.collect(began)
            if collected or requests:
                together = [each for each in requests if not each.is_alone]
                if self._round(collected, together) and not is_partial:
                    for request in [each for each in requests if each.is_alone and not each.is_over]:
                        self._round({}, [request])
                rest_s = max(began + self._linger_s - self._clock.now(), SHORT_WAIT_S * is_partial)
            else:
                self._writer.poll()
                rest_s = SHORT_WAIT_S if is_partial else 1
            if rest_s > 0:
                self._bell.acquire(timeout=rest_s)

    def _round(self, collected: Collected, requests: list[_Request]) -> bool:
        """Returns whether the broker has it all."""
        runtime, began = self._runtime, self._clock.now()
        outputs = outcomes.outputs_of(collected)
        outputs += [each for request in requests for each in request.outputs if not each.is_written]

        def is_wanted() -> bool:
            outcomes.note_wait(runtime, "A write of outputs", began)
            return outcomes.is_current(collected) and not any(each.is_over for each in requests)

        failed = self._write(outputs, is_wanted) if outputs else []
        if failed:
            self._after_failure(outputs, failed)
            outcomes.rewind_refused(runtime, collected)
        else:
            self._failures = 0
            outcomes.note_delivered(runtime, collected)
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
            self._runtime.problems.report("outputs", text, lasts_s=5)
        self._clock.sleep(backoff(self._failures, 0.02, 2))

    def _on_event(self, event: object) -> None:
        if isinstance(event, OutputsWait):
            self._ring()

    def _ring(self) -> None:
        with contextlib.suppress(RuntimeError):  # It has been rung already.
            self._bell.release()
