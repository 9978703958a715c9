"""What came of a run, and how that is noted."""

from dataclasses import dataclass, field
from typing import Any

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import Handler, Step
from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.api.outputs import Output
from kafkasup.shared.api.record import Batch, Record
from kafkasup.shared.api.retry import Retry
from kafkasup.shared.api.state import Timer, Window
from kafkasup.shared.timer_ids import is_timer
from kafkasup.worker.app.errors import refuse_unrun
from kafkasup.worker.app.layouts import Layout
from kafkasup.worker.app.routes import Routes
from kafkasup.worker.app.transactions import pass_over
from kafkasup.worker.core.events import GivenUp
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.host.local_copy import LocalCopy
from kafkasup.worker.state.entries import owner_of, unpack
from kafkasup.worker.state.timers import removal_of


@dataclass(frozen=True)
class Outcome:
    """Each record as it was given, at its last attempt, in the order in which they finished."""

    handled: list[Record] = field(default_factory=list)
    dropped: list[Record] = field(default_factory=list)
    """By an interceptor, or by a handler's on_failure="skip"."""
    dead_letters: list[tuple[Record, BaseException]] = field(default_factory=list)
    """Each with what its last attempt raised. A timer's record has its key, and its time as the timestamp."""
    sent: list[Record] = field(default_factory=list)
    """What the successful attempts sent, in order. The partition is -1 unless the handler chose one."""
    retries: list[tuple[Record, Retry]] = field(default_factory=list)
    """Each Retry that was raised, with its record."""
    state: dict[str, dict[bytes | Window, Any]] = field(default_factory=dict)
    """By each state's name: the value of each key at the end, or of each window that is still open."""
    timers: dict[str, list[Timer]] = field(default_factory=dict)
    """Likewise: the timers that still wait, the earliest first."""


class Notes:
    """Fills the outcome in."""

    def __init__(self, routes: Routes, core: CoreLock) -> None:
        names = [each.state.name for each in routes.layouts.values()]
        self.outcome = Outcome(state={name: {} for name in names}, timers={name: [] for name in names})
        self._routes, self._core = routes, core
        self._last_error: BaseException | None = None
        self._failures: dict[int, tuple[Record, BaseException]] = {}

    def around(self, call: Step, handler: Handler, context: Context) -> Step:
        def call_and_note(given: Record | Batch) -> None:
            records = list(given) if isinstance(given, Batch) else [given]
            try:
                refuse_unrun(result := call(given))
            except BaseException as error:
                self._failures[id(context._caller.job.message)], self._last_error = (records[0], error), error
                self.outcome.retries.extend((record, error) for record in records if isinstance(error, Retry))
                raise
            dropped = set(given.dropped if isinstance(given, Batch) else records if result is DROP else ())
            self.outcome.dropped.extend(each for each in records if each in dropped)
            self.outcome.handled.extend(each for each in records if each not in dropped and handler.role == "records")

        return call_and_note

    def deliver(self, outputs: list[Output]) -> None:
        self.outcome.sent.extend(map(record_of, outputs))

    def on_event(self, event: object) -> None:
        if isinstance(self._last_error, KeyboardInterrupt):
            raise self._last_error
        if isinstance(event, GivenUp):
            origin, job = event.origin, event.job
            failure = self._failures[id(job.message)]
            if self._routes.handlers[job.route].own_settings.get("on_failure") == "skip":
                self.outcome.dropped.append(failure[0])
            else:
                self.outcome.dead_letters.append(failure)
            for store in self._routes.stores_of(origin.partition[0]):
                pass_over(store, origin.assignment, failure[0], then_close=True)
            effects = removal_of(job, origin.shard) if is_timer(job.offset) else []
            with self._core as core:
                core.acknowledged(event, 0, effects)

    def note_state(self, layout: Layout, copy: LocalCopy) -> None:
        values, timers = self.outcome.state[layout.state.name], self.outcome.timers[layout.state.name]
        for key, value in copy.entries():
            owner, entry = owner_of(key), unpack(value)
            if entry.data:
                values[owner] = layout.state._from_json(entry.data)
            if isinstance(owner, bytes):
                timers += [Timer(owner, name, due) for name, due in entry.timers.items()]
        timers.sort(key=lambda each: each.due)


def record_of(output: Output) -> Record:
    return Record(
        topic=output.topic,
        partition=output.partition,
        key=output.key,
        value=output.value,
        headers=output.headers,
        timestamp=output.timestamp or None,
    )
