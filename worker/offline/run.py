"""Builds a worker's parts, and gives them the test's records in turn."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from kafkasup.shared.api.app import App
from kafkasup.shared.api.functions import Handler
from kafkasup.shared.api.outputs import Headers
from kafkasup.shared.api.record import Record
from kafkasup.shared.api.state import milliseconds
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.config.topic_names import is_pattern, matches
from kafkasup.shared.ipc.board import Board
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.worker.app.loader import program_of
from kafkasup.worker.assembly import Assembly, rules_of
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.core.policy import HandlerRules
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.offline.outcome import Notes, Outcome
from kafkasup.worker.offline.partitions import HastyClock, Partitions
from kafkasup.worker.problems import Problems
from kafkasup.worker.run.hooks import all_hooks, new_runner
from kafkasup.worker.run.pipeline import bind_handlers
from kafkasup.worker.telemetry.setup import instrument

_FIRST_TIME = 1_767_225_600_000
"""The start of 2026, in UTC."""

_Rows = dict[str, dict[bytes, tuple[bytes, Headers]]]
_Step = tuple[int, PartitionId | None, Any]
"""The clock's time, and a record's partition and message if there is one."""


def run_offline(app: App, given: list[Record | timedelta], attempts: int, *, tracing: bool) -> Outcome:
    has_state = any(each.state for each in app._handlers)
    steps, tables = list(_steps(app, given, has_state=has_state)), {each.topic for each in app._tables}
    terms = [term for each in app._handlers for term in each.topics]
    topics = {which[0] for _, which, _ in steps if which}
    if not (topics := {each for each in topics if each not in tables or each in terms or matches(terms, each)}):
        names = [each.state.name for each in app._handlers if each.state]
        return Outcome(state={name: {} for name in names}, timers={name: [] for name in names})
    settings = Settings(group="test", topics=tuple(topics), scheme=1, threads=1, attempts=attempts, retry_backoff=0)
    settings = replace(settings, tracing=tracing)
    with tempfile.TemporaryDirectory(prefix="kafkasup-test-") as folder, closing(new_runner()) as runner:
        (run_dir := RunDir(Path(folder))).prepare()
        (board := Board()).make_rows(1, board.open_rows(run_dir))
        parts = Assembly(
            settings=settings,
            slot=0,
            program=(program := program_of(app, settings)),
            rows=board.rows,
            cluster=cast(Any, SimpleNamespace(describe_destinations=lambda _: {}, producer=None)),
            disk=Disk(run_dir, settings.group),
            problems=Problems(log=False),
            clock=(clock := HastyClock()),
            looks_for_outages=False,  # A test's bad records are meant to be bad.
            rules_of=_rules_in_a_test,
        )
        notes, caller = Notes(program.routes, parts.core), parts.caller(0, runner)
        parts.core.listen(notes.on_event)
        caller.context._deliver, caller.context._count_partitions = None, lambda _: 1
        with all_hooks(program, caller.context, runner), _tables_in_memory(app) as rows:
            instrument(program, settings, is_test=True)
            caller.rebind(bind_handlers(replace(program, onlooker=notes.around), caller.context, runner))
            with closing(Partitions(parts.claimant, parts.core, clock, parts.inline(caller), notes)) as partitions:
                _run(steps if has_state or tables else _by_partition(steps), partitions, rows, topics)
        return notes.outcome


def _run(steps: list[_Step], partitions: Partitions, rows: _Rows, topics: set[str]) -> None:
    for (time, which), own in groupby(steps, lambda step: step[:2]):
        partitions.pass_time(time)
        if which is None:
            continue
        messages = [message for _, _, message in own]
        for message in messages if which[0] in rows else ():
            rows[which[0]].pop(message.key(), None)
            if message.value() is not None:
                rows[which[0]][message.key()] = message.value(), message.headers()
        if which[0] in topics:
            partitions.run(which, messages)
            partitions.pass_time(time)


def _steps(app: App, given: list[Record | timedelta], *, has_state: bool) -> Iterator[_Step]:
    named = {topic for handler in app._handlers for topic in handler.topics} or {"topic"}
    default = "" if len(named) > 1 or any(map(is_pattern, named)) else named.pop()
    stamps = (each.timestamp for each in given if isinstance(each, Record) and each.timestamp is not None)
    time, ends = next(stamps, _FIRST_TIME) * has_state, dict[PartitionId, int]()
    for each in given:
        if isinstance(each, timedelta):
            yield (time := time + milliseconds(each, "A move of the clock")), None, None
            continue
        if not (topic := each.topic or default):
            raise ValueError(f"The app reads several topics, so {each!r} must name one.")
        ends[topic, each.partition] = (offset := max(each.offset, ends.get((topic, each.partition), 0))) + 1
        stamp = time if has_state and each.timestamp is None else each.timestamp
        time = max(time, stamp or 0) if has_state else time
        yield time, (topic, each.partition), each._with(topic=topic, offset=offset, timestamp=stamp)._message


def _by_partition(steps: list[_Step]) -> list[_Step]:
    """With no state or table, nothing ties one partition to another. So a batch can have all of one's records."""
    logs: dict[PartitionId | None, list[_Step]] = {}
    for _, which, message in steps:
        logs.setdefault(which, []).append((0, which, message))
    return [step for own in logs.values() for step in own]


@contextmanager
def _tables_in_memory(app: App) -> Iterator[_Rows]:
    rows: _Rows = {each.topic: {} for each in app._tables}
    for table in app._tables:
        table._look = rows[table.topic].get
    try:
        yield rows
    finally:
        for table in app._tables:
            table._look = None


def _rules_in_a_test(handler: Handler, settings: Settings) -> HandlerRules:
    """A test has to end, and the order of its outcome must not depend on the handler's speed."""
    rules = rules_of(handler, settings)
    return replace(rules, may_give_up=True, free_retries=min(rules.free_retries, 100), longest_run=1)
