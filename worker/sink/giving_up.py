"""Finishes each record that is given up: with a dead letter, or as on_failure says with a line in the log."""

from collections import deque
from functools import partial

from kafkasup.shared.api.outputs import FRAMING_BYTES, Headers, Output, SendError, headers_bytes
from kafkasup.shared.api.record import record_of
from kafkasup.shared.api.store import Store
from kafkasup.shared.ipc.misses import Miss
from kafkasup.shared.ipc.problems import Problem
from kafkasup.shared.logs import logger
from kafkasup.worker.app.errors import Postponed
from kafkasup.worker.app.transactions import pass_over
from kafkasup.worker.core.events import GivenUp, LetterCommitted, place_of
from kafkasup.worker.core.history import SKIPPED, Failure, Fault
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.kafka.destinations import missing
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.sink.dead_letters import DeadLetters
from kafkasup.worker.sink.letter import letter_headers

_FLOOD_FROM, _FLOOD_LASTS_S = 100, 10
_POLL_S = 0.002
_NEW_TOPIC_SHOWS_WITHIN_S = 3


class GivingUp:
    """It listens to the core, and has a thread of its own."""

    def __init__(self, runtime: Runtime, dead_letters: DeadLetters) -> None:
        self._runtime = runtime
        self._dead_letters = dead_letters
        self._inbox: deque[GivenUp] = deque()
        self._topics_seen: set[str] = set()
        self._bell = runtime.clock.bell()
        self._bad_records: dict[int, tuple[int, float]] = {}
        """By route: how many were lately given up as bad, and when the last was."""
        runtime.core.listeners.append(self._on_event)

    def serve(self) -> None:
        """For as long as the process lives."""
        while True:
            while self._inbox:
                self._begin(self._inbox.popleft())
            self._bell.acquire(timeout=_POLL_S if self._dead_letters.poll() else -1)

    def _on_event(self, event: object) -> None:
        if isinstance(event, GivenUp):
            self._inbox.append(event)
            if self._bell.locked():
                self._bell.release()
        elif isinstance(event, LetterCommitted):
            self._note_letter(*event)

    def _begin(self, given_up: GivenUp) -> None:
        settings, (partition, job, history, failure) = self._runtime.settings, given_up
        program, route = self._runtime.program, partition.route_of(job).number
        on_failure = program.handlers[route].own_settings.get("on_failure", settings.on_failure)
        if on_failure == "skip" and failure.kind != SKIPPED and history.sweep is None:
            place, attempts = place_of(partition, job), _attempts(job.attempt)
            logger.error("Skipped {} after {}, as on_failure says. Its error: {}.", place, attempts, failure.kind)
            self._runtime.count("skipped")
            self._runtime.count_for(route, "skipped")
            self._finish(given_up)
        else:
            is_brief = history.failed_writes % 2 == 1
            headers = letter_headers(job.message, settings.live_group, failure, job.attempt, brief=is_brief)
            # A store's offset moves past the record at once, so the broker must have its letter before that.
            if settings.exactly_once and not any(each.keeps_offsets for each in self._stores_of(partition)):
                self._enclose(given_up, headers)
            else:
                self._dead_letters.send(job.message, headers, partial(self._on_result, given_up))

    def _enclose(self, given_up: GivenUp, headers: Headers) -> None:
        """Makes the letter the record's one output, unless the broker is known to refuse it."""
        runtime, message, hint = self._runtime, given_up.job.message, ""
        topic, destinations = runtime.settings.dead_letter_topic_of(message.topic()), runtime.destinations
        size = FRAMING_BYTES + len(message) + len(message.key() or b"") + headers_bytes(headers)
        letter = Output(
            topic, message.value(), message.key(), size, headers, timestamp=int(runtime.clock.wall() * 1000)
        )
        try:
            is_in_doubt = topic not in self._topics_seen or destinations[topic].obstacle
            self._topics_seen.add(topic)
            if is_in_doubt and not (hint := self._dead_letters.create_topic(topic, message.topic())):
                until = runtime.clock.now() + _NEW_TOPIC_SHOWS_WITHIN_S
                while destinations[topic].obstacle == missing(topic) and runtime.clock.now() < until:
                    runtime.clock.sleep(0.05)
                    destinations.forget(topic)
            destinations[topic].check(letter)
            if given_up.history.sends_alone:
                runtime.deliver([letter], True)
        except (SendError, Postponed) as error:
            self._on_result(given_up, f"{error}{hint}")
        else:
            self._finish(given_up, letter)

    def _on_result(self, given_up: GivenUp, error: str | None) -> None:
        runtime, (partition, job, _, failure) = self._runtime, given_up
        place, topic = place_of(partition, job), runtime.settings.dead_letter_topic_of(partition.id[0])
        if error is not None:
            with runtime.core as core:
                wait_s = core.refused(given_up, runtime.clock.now())
            text = f"{place} is held, because its dead letter cannot be written to {topic}: {error}"
            problem = Problem(text, record=(*partition.id, job.offset))
            runtime.problems.report(("dead letter", partition.token), problem, lasts_s=wait_s + 15)
            return
        self._finish(given_up)
        self._note_letter(partition, job, failure)

    def _note_letter(self, partition: Partition, job: Job, failure: Failure) -> None:
        runtime = self._runtime
        place, topic = place_of(partition, job), runtime.settings.dead_letter_topic_of(partition.id[0])
        why = f"It failed after {_attempts(job.attempt)}, with {failure.kind.removeprefix('builtins.')}."
        why = "An operator skipped it." if failure.kind == SKIPPED else why
        moved = "With --write, it would move" if runtime.settings.is_dry_run else "Moved"
        logger.error("{} {} to the dead-letter topic {}. {}", moved, place, topic, why)
        runtime.count("dead_lettered")
        runtime.count_for(partition.route_of(job).number, "dead_lettered")
        runtime.count("skipped_by_operator", failure.kind == SKIPPED)
        runtime.problems.clear(("dead letter", partition.token))

    def _finish(self, given_up: GivenUp, letter: Output | None = None) -> None:
        runtime, (partition, job, history, _) = self._runtime, given_up
        handler = runtime.program.handlers[route := partition.route_of(job).number]
        if runtime.settings.backfill:
            runtime.disk.note_miss(Miss(place_of(partition, job), is_lost=False))
        for store in self._stores_of(partition):
            pass_over(store, partition.assignment, record_of(job.message, job.attempt), then_close=True)
        with runtime.core as core:
            core.acknowledged(given_up, now := runtime.clock.now(), letter)
        if history.fault is not Fault.RECORD:
            return
        count, last_at = self._bad_records.get(route, (0, now))
        self._bad_records[route] = (count := count + 1 if now - last_at < _FLOOD_LASTS_S else 1), now
        if count >= _FLOOD_FROM:
            text = (
                f"{handler.function.name} has lately given up {count:,} records as bad, the last with "
                f"{history.error}. Has a producer changed what it writes? kafkasup dlq list shows them."
            )
            runtime.problems.report(("bad records", route), text, lasts_s=_FLOOD_LASTS_S)

    def _stores_of(self, partition: Partition) -> list[Store]:
        return [] if partition.assignment is None else self._runtime.program.routes.stores_of(partition.id[0])


def _attempts(count: int) -> str:
    return "1 attempt" if count == 1 else f"{count} attempts"
