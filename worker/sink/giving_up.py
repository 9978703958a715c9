"""Finishes each record that is given up: with a dead letter, or as on_failure says with a line in the log."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from kafkasup.shared.api.outputs import Output, SendError
from kafkasup.shared.api.record import record_of
from kafkasup.shared.api.store import Store
from kafkasup.shared.clock import Clock, ring
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.ipc.misses import Miss
from kafkasup.shared.ipc.problems import Problem
from kafkasup.shared.logs import logger
from kafkasup.shared.timer_ids import is_timer
from kafkasup.worker.app.errors import Postponed
from kafkasup.worker.app.forwarded import source_of
from kafkasup.worker.app.routes import Routes
from kafkasup.worker.app.transactions import pass_over
from kafkasup.worker.core.events import GivenUp, LetterCommitted, place_of
from kafkasup.worker.core.failure import SKIPPED, Failure, Fault
from kafkasup.worker.core.jobs import Effects, Job
from kafkasup.worker.core.origin import Origin
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.counts import Counts
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.kafka.destinations import Destinations, missing
from kafkasup.worker.kafka.originals import original
from kafkasup.worker.kafka.writer import (
    AGAIN,
    UNANSWERED,
    Letter,
    Writer,
    is_purged,
    is_refused,
    is_too_large,
    refusal_of,
)
from kafkasup.worker.problems import Problems
from kafkasup.worker.sink.letter import letter_headers, letter_of
from kafkasup.worker.state.timers import letter_message, removal_of

_FLOOD_FROM, _FLOOD_LASTS_S = 100, 10
_NEW_TOPIC_SHOWS_WITHIN_S, _PATIENCE_S = 3, 10
_NEXT_CODEC = {"": "gzip", "gzip": "zstd"}
"""Tried in turn while a letter is too large, and no sooner: some services refuse compressed records."""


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
    create_topic: Callable[[str, str], str]
    """See `create_dead_letter_topic`."""
    writer_for: Callable[[str], Writer]
    """By codec. Letters have producers of their own, so one that is refused costs no output a second write."""
    try_alone: Callable[[list[Output]], bool]

    def __post_init__(self) -> None:
        self._inbox: deque[GivenUp] = deque()
        self._writers = {codec: self.writer_for(codec) for codec in ("", *_NEXT_CODEC.values())}
        self._writing: dict[Letter, tuple[GivenUp, float]] = {}
        """With the time until which each may wait for its answer."""
        self._prepared: dict[str, str] = {}
        """For each dead-letter topic in use: why it could not be created, or an empty string."""
        self._bell = self.clock.bell()
        self._bad_records: dict[int, tuple[int, float]] = {}
        """By route: how many were lately given up as bad, and when the last was."""
        self.core.listen(self._on_event)

    def serve(self) -> None:
        """For as long as the process lives."""
        while True:
            while self._inbox:
                self._begin(self._inbox.popleft())
            for codec, writer in self._writers.items():
                if letters := [each for each in self._writing if each.codec == codec]:
                    writer.advance([*letters], lambda: True)
                    for letter in letters:
                        self._follow(letter)
            if not self._writing:
                self._bell.acquire()

    def _on_event(self, event: object) -> None:
        if isinstance(event, GivenUp):
            self._inbox.append(event)
            ring(self._bell)
        elif isinstance(event, LetterCommitted):
            self._note_letter(*event)

    def _begin(self, given_up: GivenUp) -> None:
        settings, (origin, job, history, failure) = self.settings, given_up
        on_failure = self.routes.handlers[job.route].own_settings.get("on_failure", settings.on_failure)
        if (message := self._message_of(origin, job)) is None:
            self._finish(given_up)
        elif on_failure == "skip" and failure.kind != SKIPPED and not history.is_swept:
            place, attempts = place_of(origin, job), _attempts(job.attempt)
            logger.error("Skipped {} after {}, as on_failure says. Its error: {}.", place, attempts, failure.kind)
            self.counts.add("skipped")
            self.counts.add_for(job.route, "skipped")
            self._finish(given_up)
        else:
            is_brief = history.failed_writes % 2 == 1
            headers = letter_headers(message, settings.live_group, failure, job.attempt, brief=is_brief)
            topic, now_ms = settings.dead_letter_topic_of(self._topic_of(origin, job)), int(self.clock.wall() * 1000)
            self._send(given_up, letter_of(message, topic, headers, now_ms))

    def _message_of(self, origin: Origin, job: Job) -> Any:
        """What its letter is made of. None for a timer that is gone already."""
        if is_timer(job.offset):
            return letter_message(job, origin.shard)
        source = source_of(job.message) if origin.partition[0] in self.routes.internal else None
        return job.message if source is None else original(job.message, source)

    def _topic_of(self, origin: Origin, job: Job) -> str:
        if is_timer(job.offset):
            return str(origin.shard.layout.home)
        source = source_of(job.message) if origin.partition[0] in self.routes.internal else None
        return origin.partition[0] if source is None else source.topic

    def _send(self, given_up: GivenUp, letter: Letter) -> None:
        """With exactly_once the letter becomes the record's one output, unless the broker is known to refuse it."""
        try:
            self._prepare(letter.topic, given_up.origin.partition[0])
            # A store's offset moves past the record at once, so the broker must have its letter before that.
            if not self.settings.exactly_once or any(each.keeps_offsets for each in self._stores_of(given_up.origin)):
                self._writing[letter] = given_up, self.clock.now() + _PATIENCE_S
                return
            if letter.size <= (destination := self.destinations[letter.topic]).most_bytes:
                destination.check(letter)
            else:
                letter.codec = letter.codec or _NEXT_CODEC[""]
            if letter.codec or given_up.history.sends_alone:
                self.try_alone([letter])
        except (SendError, Postponed) as error:
            self._on_failure(given_up, letter, str(error))
        else:
            self._finish(given_up, letter)

    def _prepare(self, topic: str, source: str) -> None:
        """Blocks while the topic is created."""
        destinations = self.destinations
        is_missing = destinations[topic].obstacle == missing(topic)
        if topic not in self._prepared or (is_missing and not self._prepared[topic]):
            refusal = self._prepared[topic] = self.create_topic(topic, source)
            until = self.clock.now() + _NEW_TOPIC_SHOWS_WITHIN_S
            while not refusal and destinations[topic].obstacle == missing(topic) and self.clock.now() < until:
                self.clock.sleep(0.05)
                destinations.forget(topic)

    def _follow(self, letter: Letter) -> None:
        (given_up, until), error = self._writing[letter], letter.error
        if error is None:
            del self._writing[letter]
            self._finish(given_up)
            self._note_letter(given_up.origin, given_up.job, given_up.failure)
        elif error is AGAIN or is_purged(letter):  # It was stopped by another's failure, and is written again.
            if self.clock.now() > until:
                self._on_failure(given_up, letter, "The broker did not answer.")
        elif error is not UNANSWERED:
            self._on_failure(given_up, letter, str(refusal_of(letter)) if is_refused(letter) else f"{error.str()}.")

    def _on_failure(self, given_up: GivenUp, letter: Letter, why: str) -> None:
        self._writing.pop(letter, None)
        if is_too_large(letter) and letter.codec in _NEXT_CODEC:
            self._send(given_up, replace(letter, codec=_NEXT_CODEC[letter.codec], error=None))
            return
        # The next letter tries to create the topic again: it may have been deleted.
        if (refusal := self._prepared.pop(letter.topic, "")) and not letter.codec:
            why += f" If it is missing, create it: kafkasup could not ({refusal})."
        elif letter.codec and not is_too_large(letter):
            why += " It is too large unless it is compressed. Raise the topic's max.message.bytes."
        origin, job, _, _ = given_up
        with self.core as core:
            wait_s = core.letter_failed(given_up, self.clock.now())
        text = f"{place_of(origin, job)} is held, because its dead letter cannot be written to {letter.topic}: {why}"
        problem = Problem(text, record=(*origin.partition, job.offset))
        self.problems.report(("dead letter", origin.token), problem, lasts_s=wait_s + 15)

    def _note_letter(self, origin: Origin, job: Job, failure: Failure) -> None:
        place, topic = place_of(origin, job), self.settings.dead_letter_topic_of(self._topic_of(origin, job))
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
        effects: Effects = [] if letter is None else [letter]
        effects += removal_of(job, origin.shard) if is_timer(job.offset) else []
        with self.core as core:
            core.acknowledged(given_up, now := self.clock.now(), effects)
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
