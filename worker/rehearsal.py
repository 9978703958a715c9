"""Runs an app on given records with no broker, through scheme 1's own dispatcher. For `kafkasup.testing`."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from kafkasup.shared.app import App, Context
from kafkasup.shared.board import Board
from kafkasup.shared.interceptors import DROP
from kafkasup.shared.record import Record
from kafkasup.shared.rundir import RunDir
from kafkasup.shared.settings import Settings
from kafkasup.worker.backlog import bytes_of
from kafkasup.worker.case import Case, Failure
from kafkasup.worker.inline import Inline
from kafkasup.worker.journal import Journal
from kafkasup.worker.ledger import Ledger
from kafkasup.worker.loader import program_of
from kafkasup.worker.member import PartitionId
from kafkasup.worker.partition import Partition
from kafkasup.worker.pipeline import Call
from kafkasup.worker.problems import Problems
from kafkasup.worker.progress import Progress
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.scheduler import Job, Window
from kafkasup.worker.seat import refuse_unrun, run_start_hooks, run_stop_hooks, take_seat
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.triage import Triage


@dataclass(frozen=True)
class Outcome:
    """Each record as it was given, at its last attempt, in the order in which they finished."""

    handled: list[Record] = field(default_factory=list)
    dropped: list[Record] = field(default_factory=list)
    dead_letters: list[tuple[Record, BaseException]] = field(default_factory=list)
    """Each with what its last attempt raised."""


class _TriageWithNoBreaker(Triage):
    """A test's bad records are meant to be bad, so none is held for fear of an outage."""

    def __init__(self, runtime: Runtime, outcome: Outcome) -> None:
        super().__init__(runtime)
        self._outcome = outcome

    def failed(self, job: Job, error: BaseException) -> float | None:
        if isinstance(error, KeyboardInterrupt):
            raise error
        if (due := super().failed(job, error)) is None:
            record = Record(attempt=job.attempt)
            record._message = job.message
            self._outcome.dead_letters.append((record, error))
        return due

    def review(self, job: Job, case: Case, now: float) -> bool:
        case.given_up = True
        return True

    def give_up(self, job: Job, case: Case, failure: Failure, then: Callable[[float | None], None]) -> None:
        then(None)

    def _count_failure(self, route: int, case: Case, now: float) -> None:
        pass


def rehearse(app: App, records: list[Record], attempts: int) -> Outcome:
    named = {topic for _, topics in app._handlers for topic in topics}
    default = next(iter(named)) if len(named) == 1 else "" if named else "topic"
    queues: dict[PartitionId, list[Any]] = {}
    for record in records:
        if not (topic := record.topic or default):
            raise ValueError(f"The app reads several topics, so {record!r} must name one.")
        queue = queues.setdefault((topic, record.partition), [])
        offset = max(record.offset, queue[-1].offset() + 1 if queue else 0)
        queue.append(record._with(topic=topic, offset=offset)._message)
    if not queues:
        return Outcome()
    topics = tuple({topic for topic, _ in queues})
    settings = Settings(group="test", topics=topics, scheme=1, threads=1, attempts=attempts, retry_backoff=0)
    with tempfile.TemporaryDirectory(prefix="kafkasup-test-") as folder:
        run_dir = RunDir(Path(folder))
        run_dir.prepare()
        program, no_cluster = program_of(app, settings), cast(Any, None)
        runtime = Runtime(settings, run_dir, 0, program, Board(run_dir, 1), no_cluster, Problems(log=False), Shutdown())
        context = Context(process=runtime.process_state)
        run_start_hooks(app._process_start, context)
        try:
            return _run(runtime, [_partition(runtime, which, messages) for which, messages in queues.items()])
        finally:
            run_stop_hooks(app._process_stop, context)


def _partition(runtime: Runtime, which: PartitionId, messages: list[Any]) -> Partition:
    journal = Journal(runtime.run_dir, which, 0)
    window = Window(Ledger(journal.grow, Progress(0)), runtime.program.routes[which[0]], 0)
    partition = Partition(which, 0, journal, window, 0)
    partition.backlog.append(messages, bytes_of(messages))
    return partition


def _run(runtime: Runtime, partitions: list[Partition]) -> Outcome:
    outcome = Outcome()

    def noting(call: Call) -> Call:
        def call_and_note(record: Record) -> None:
            refuse_unrun(result := call(record))
            (outcome.dropped if result is DROP else outcome.handled).append(record)

        return call_and_note

    with take_seat(runtime, 0) as seat:
        seat = replace(seat, calls=[noting(call) for call in seat.calls])
        dispatcher = Inline(runtime, _TriageWithNoBreaker(runtime, outcome), seat)
        while any(partition.load.records for partition in partitions):
            time.sleep(max(min(dispatcher.work(partitions), 0.001), 0))
    return outcome
