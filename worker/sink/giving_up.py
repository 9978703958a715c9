"""Finishes each record that is given up: with a dead letter, or as on_failure says with a line in the log."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from kafkasup.shared.api.outputs import FRAMING_BYTES, Headers, Output, SendError, headers_bytes
from kafkasup.shared.api.record import record_of
from kafkasup.shared.api.store import Store
from kafkasup.shared.clock import Clock, ring
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.ipc.misses import Miss
from kafkasup.shared.ipc.problems import Problem
from kafkasup.shared.logs import logger
from kafkasup.worker.app.errors import Postponed
from kafkasup.worker.app.routes import Routes
from kafkasup.worker.app.transactions import pass_over
from kafkasup.worker.core.events import GivenUp, LetterCommitted, place_of
from kafkasup.worker.core.failure import SKIPPED, Failure, Fault
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.origin import Origin
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.counts import Counts
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.kafka.destinations import Destinations, missing
from kafkasup.worker.problems import Problems
from kafkasup.worker.sink.dead_letters import DeadLetters
from kafkasup.worker.sink.letter import letter_headers

_FLOOD_FROM, _FLOOD_LASTS_S = 100, 10
_POLL_S = 0.002
_NEW_TOPIC_SHOWS_WITHIN_S = 3


@dataclass(eq=False, kw_only=True)
class GivingUp:
    """It listens to the core, and has a thread of its own."""

    settings: Settings
    routes: Routes
    core: CoreLock
    clock: Clock
    problems: Problems
    counts: Counts
    disk: Disk
    destinations: Destinations
    dead_letters: DeadLetters
    try_alone: Callable[[list[Output]], bool]

    def __post_init__(self) -> None:
        self._inbox: deque[GivenUp] = deque()
        self._topics_seen: set[str] = set()
        self._bell = self.clock.bell()
        self._bad_records: dict[int, tuple[int, float]] = {}
        """By route: how many were lately given up as bad, and when the last was."""
        self.core.listen(self._on_event)

    def serve(self) -> None:
        """For as long as the process lives."""
        while True:
            while self._inbox:
                self._begin(self._inbox.popleft())
            self._bell.acquire(timeout=_POLL_S if self.dead_letters.poll() else -1)

    def _on_event(self, event: object) -> None:
        if isinstance(event, GivenUp):
            self._inbox.append(event)
            ring(self._bell)
        elif isinstance(event, LetterCommitted):
            self._note_letter(*event)

    def _begin(self, given_up: GivenUp) -> None:
        settings, (origin, job, history, failure) = self.settings, given_up
        on_failure = self.routes.handlers[job.route].own_settings.get("on_failure", settings.on_failure)
        if on_failure == "skip" and failure.kind != SKIPPED and not history.is_swept:
            place, attempts = place_of(origin, job), _attempts(job.attempt)
            logger.error("Skipped {} after {}, as on_failure says. Its error: {}.", place, attempts, failure.kind)
            self.counts.add("skipped")
            self.counts.add_for(job.route, "skipped")
            self._finish(given_up)
        else:
            is_brief = history.failed_writes % 2 == 1
            headers = letter_headers(job.message, settings.live_group, failure, job.attempt, brief=is_brief)
            # A store's offset moves past the record at once, so the broker must have its letter before that.
            if settings.exactly_once and not any(each.keeps_offsets for each in self._stores_of(origin)):
                self._enclose(given_up, headers)
            else:
                self.dead_letters.send(job.message, headers, partial(self._on_result, given_up))

    def _enclose(self, given_up: GivenUp, headers: Headers) -> None:
        """Makes the letter the record's one output, unless the broker is known to refuse it."""
        message, hint = given_up.job.message, ""
        topic, destinations = self.settings.dead_letter_topic_of(message.topic()), self.destinations
        size = FRAMING_BYTES + len(message) + len(message.key() or b"") + headers_bytes(headers)
        letter = Output(topic, message.value(), message.key(), size, headers, timestamp=int(self.clock.wall() * 1000))
        try:
            is_in_doubt = topic not in self._topics_seen or destinations[topic].obstacle
            self._topics_seen.add(topic)
            if is_in_doubt and not (hint := self.dead_letters.create_topic(topic, message.topic())):
                until = self.clock.now() + _NEW_TOPIC_SHOWS_WITHIN_S
                while destinations[topic].obstacle == missing(topic) and self.clock.now() < until:
                    self.clock.sleep(0.05)
                    destinations.forget(topic)
            destinations[topic].check(letter)
            if given_up.history.sends_alone:
                self.try_alone([letter])
        except (SendError, Postponed) as error:
            self._on_result(given_up, f"{error}{hint}")
        else:
            self._finish(given_up, letter)

    def _on_result(self, given_up: GivenUp, error: str | None) -> None:
        origin, job, _, failure = given_up
        place, topic = place_of(origin, job), self.settings.dead_letter_topic_of(origin.partition[0])
        if error is not None:
            with self.core as core:
                wait_s = core.letter_failed(given_up, self.clock.now())
            text = f"{place} is held, because its dead letter cannot be written to {topic}: {error}"
            problem = Problem(text, record=(*origin.partition, job.offset))
            self.problems.report(("dead letter", origin.token), problem, lasts_s=wait_s + 15)
            return
        self._finish(given_up)
        self._note_letter(origin, job, failure)

    def _note_letter(self, origin: Origin, job: Job, failure: Failure) -> None:
        place, topic = place_of(origin, job), self.settings.dead_letter_topic_of(origin.partition[0])
        why = f"It failed after {_attempts(job.attempt)}, with {failure.kind.removeprefix('builtins.')}."
        why = "An operator skipped it." if failure.kind == SKIPPED else why
        moved = "With --write, it would move" if self.settings.is_dry_run else "Moved"
        logger.error("{} {} to the dead-letter topic {}. {}", moved, place, topic, why)
        self.counts.add("dead_lettered")
        self.counts.add_for(job.route, "dead_lettered")
        self.counts.add("skipped_by_operator", failure.kind == SKIPPED)
        self.problems.clear(("dead letter", origin.token))

    def _finish(self, given_up: GivenUp, letter: Output | None = None) -> None:
        origin, job, history, _ = given_up
        if self.settings.backfill:
            self.disk.note_miss(Miss(place_of(origin, job), is_lost=False))
        for store in self._stores_of(origin):
            pass_over(store, origin.assignment, record_of(job.message, job.attempt), then_close=True)
        with self.core as core:
            core.acknowledged(given_up, now := self.clock.now(), letter)
        if history.fault is not Fault.RECORD:
            return
        count, last_at = self._bad_records.get(route := job.route, (0, now))
        self._bad_records[route] = (count := count + 1 if now - last_at < _FLOOD_LASTS_S else 1), now
        if count >= _FLOOD_FROM:
            text = (
                f"{self.counts.names[route]} has lately given up {count:,} records as bad, the last with "
                f"{history.error}. Has a producer changed what it writes? kafkasup dlq list shows them."
            )
            self.problems.report(("bad records", route), text, lasts_s=_FLOOD_LASTS_S)

    def _stores_of(self, origin: Origin) -> list[Store]:
        return [] if origin.assignment is None else self.routes.stores_of(origin.partition[0])


def _attempts(count: int) -> str:
    return "1 attempt" if count == 1 else f"{count} attempts"
