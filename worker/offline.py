"""Runs an app on given records with no broker, through the core and the inline executor. For `kafkasup.testing`."""

import math
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from kafkasup.shared.api.app import App
from kafkasup.shared.api.functions import Handler, Step
from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.api.outputs import Output
from kafkasup.shared.api.record import Batch, Record
from kafkasup.shared.api.retry import Retry
from kafkasup.shared.api.store import Fenced
from kafkasup.shared.clock import Clock
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.config.topic_names import is_pattern
from kafkasup.shared.ipc.board import Board
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.worker.app.errors import refuse_unrun
from kafkasup.worker.app.loader import program_of
from kafkasup.worker.app.transactions import pass_over
from kafkasup.worker.assembly import Assembly, rules_of
from kafkasup.worker.core.events import GivenUp
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.core.partition import State
from kafkasup.worker.core.policy import HandlerRules
from kafkasup.worker.core.totals import ConsumerTotals
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.kafka.member import Stored
from kafkasup.worker.problems import Problems
from kafkasup.worker.run.hooks import all_hooks, new_runner
from kafkasup.worker.run.inline import Inline
from kafkasup.worker.run.pipeline import bind_handlers
from kafkasup.worker.sink.outcomes import outputs_of
from kafkasup.worker.source.claim import Claim
from kafkasup.worker.source.sizes import measured
from kafkasup.worker.source.starting_point import Log
from kafkasup.worker.telemetry.setup import instrument


@dataclass(frozen=True)
class Outcome:
    """Each record as it was given, at its last attempt, in the order in which they finished."""

    handled: list[Record] = field(default_factory=list)
    dropped: list[Record] = field(default_factory=list)
    """By an interceptor, or by a handler's on_failure="skip"."""
    dead_letters: list[tuple[Record, BaseException]] = field(default_factory=list)
    """Each with what its last attempt raised."""
    sent: list[Record] = field(default_factory=list)
    """What the successful attempts sent, in order. The partition is -1 unless the handler chose one."""
    retries: list[tuple[Record, Retry]] = field(default_factory=list)
    """Each Retry that was raised, with its record."""


class _HastyClock(Clock):
    """It jumps over waits."""

    def __init__(self) -> None:
        self.skipped_s = 0.0

    def now(self) -> float:
        return time.monotonic() + self.skipped_s


class _Notes:
    """Fills the outcome in."""

    def __init__(self, parts: Assembly) -> None:
        self.outcome = Outcome()
        self.last_error: BaseException | None = None
        self._parts = parts
        self._failures: dict[int, tuple[Record, BaseException]] = {}

    def around(self, call: Step) -> Step:
        def call_and_note(given: Record | Batch) -> None:
            records = list(given) if isinstance(given, Batch) else [given]
            try:
                refuse_unrun(result := call(given))
            except BaseException as error:
                self._failures[id(records[0]._message)], self.last_error = (records[0], error), error
                self.outcome.retries.extend((record, error) for record in records if isinstance(error, Retry))
                raise
            dropped = set(given.dropped if isinstance(given, Batch) else records if result is DROP else ())
            for record in records:
                (self.outcome.dropped if record in dropped else self.outcome.handled).append(record)

        return call_and_note

    def deliver(self, outputs: list[Output]) -> None:
        for each in outputs:
            record: Record = Record(
                topic=each.topic,
                partition=each.partition,
                key=each.key,
                value=each.value,
                headers=each.headers,
                timestamp=each.timestamp or None,
            )
            self.outcome.sent.append(record)

    def on_event(self, event: object) -> None:
        if isinstance(self.last_error, KeyboardInterrupt):
            raise self.last_error
        if isinstance(event, GivenUp):
            failure = self._failures[id(event.job.message)]
            if self._parts.program.handlers[event.job.route].own_settings.get("on_failure") == "skip":
                self.outcome.dropped.append(failure[0])
            else:
                self.outcome.dead_letters.append(failure)
            for store in self._parts.program.routes.stores_of(event.origin.partition[0]):
                pass_over(store, event.origin.assignment, failure[0], then_close=True)
            with self._parts.core as core:
                core.acknowledged(event, self._parts.clock.now())


def run_offline(app: App, records: list[Record], attempts: int, *, tracing: bool) -> Outcome:
    if not (logs := _by_partition(app, records)):
        return Outcome()
    topics = tuple({topic for topic, _ in logs})
    settings = Settings(group="test", topics=topics, scheme=1, threads=1, attempts=attempts, retry_backoff=0)
    settings = replace(settings, tracing=tracing)
    with tempfile.TemporaryDirectory(prefix="kafkasup-test-") as folder, closing(new_runner()) as runner:
        (run_dir := RunDir(Path(folder))).prepare()
        (board := Board()).make_rows(1, board.open_rows(run_dir))
        parts = Assembly(
            settings=settings,
            slot=0,
            program=program_of(app, settings),
            rows=board.rows,
            cluster=cast(Any, SimpleNamespace(describe_destinations=lambda _: {}, producer=None)),
            disk=Disk(run_dir, settings.group),
            problems=Problems(log=False),
            clock=(clock := _HastyClock()),
            looks_for_outages=False,  # A test's bad records are meant to be bad.
            rules_of=_rules_in_a_test,
        )
        notes, caller = _Notes(parts), parts.caller(0, runner)
        parts.core.listen(notes.on_event)
        caller.context._deliver = notes.deliver
        with all_hooks(parts.program, caller.context, runner):
            instrument(parts.program, settings, is_test=True)
            caller.rebind(list(map(notes.around, bind_handlers(parts.program, caller.context, runner))))
            inline = parts.inline(caller)
            for which, messages in logs.items():
                _run_partition(parts, clock, inline, which, messages, notes)
        return notes.outcome


def _rules_in_a_test(handler: Handler, settings: Settings) -> HandlerRules:
    """A test has to end, and the order of its outcome must not depend on the handler's speed."""
    rules = rules_of(handler, settings)
    return replace(rules, may_give_up=True, free_retries=min(rules.free_retries, 100), longest_run=1)


def _by_partition(app: App, records: list[Record]) -> dict[PartitionId, list[Any]]:
    named = {topic for handler in app._handlers for topic in handler.topics} or {"topic"}
    default = "" if len(named) > 1 or any(map(is_pattern, named)) else named.pop()
    logs: dict[PartitionId, list[Any]] = {}
    for record in records:
        if not (topic := record.topic or default):
            raise ValueError(f"The app reads several topics, so {record!r} must name one.")
        log = logs.setdefault((topic, record.partition), [])
        offset = max(record.offset, log[-1].offset() + 1 if log else 0)
        log.append(record._with(topic=topic, offset=offset)._message)
    return logs


def _run_partition(
    parts: Assembly, clock: _HastyClock, inline: Inline, which: PartitionId, messages: list[Any], notes: _Notes
) -> None:
    claim = Claim(parts.claimant, which, 0, Stored(0), Log(0, 2**62, 0))
    claim.ask_store()
    claim.settle()
    start, _ = claim.start()
    with parts.core as core:
        partition = core.open(start, dict.fromkeys(start.routes, inline.queue), ConsumerTotals(), is_paused=False)
        core.confirm(partition, core.checkpoint(partition).commit)
        core.admit(partition, measured(messages), messages[-1].offset() + 1, clock.now(), is_full=True)
    while partition.records:
        inline.work()
        with parts.core as core:
            core.delivered(collected := core.collect(clock.now())[0])
        notes.deliver(outputs_of(collected))
        if not inline.queue.turns and inline.queue.next_retry < math.inf:
            clock.skipped_s += max(inline.queue.next_retry - clock.now(), 0)
        if partition.state is State.FENCED:
            raise Fenced("The app's store has another owner's token. Is another test using the same database?")
