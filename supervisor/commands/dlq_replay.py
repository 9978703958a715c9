"""Runs the app's handlers on dead letters, one at a time and outside the live order."""

import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.api.outputs import Output
from kafkasup.shared.api.record import Batch, Record
from kafkasup.shared.api.store import Assignment
from kafkasup.shared.clock import Clock
from kafkasup.shared.config.producer_settings import outputs_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import IN_RECORD, Place
from kafkasup.shared.timer_ids import is_timer
from kafkasup.supervisor.commands.dlq_marks import FAILED, REPLAYED, Marks
from kafkasup.supervisor.commands.dlq_pace import Pace
from kafkasup.supervisor.commands.dlq_topics import DeadLetter
from kafkasup.worker.app.errors import refuse_unrun
from kafkasup.worker.app.loader import Program
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.destinations import Destinations
from kafkasup.worker.kafka.member import MemberBroken
from kafkasup.worker.kafka.outlet import Outlet, outlet_of
from kafkasup.worker.kafka.transactor import Transactor
from kafkasup.worker.kafka.writer import Writer, deliver
from kafkasup.worker.problems import Problems
from kafkasup.worker.relay.service import outbox_name_of, relays_of
from kafkasup.worker.run.hooks import all_hooks, new_runner
from kafkasup.worker.run.pipeline import bind_handlers
from kafkasup.worker.sink.letter import own_headers
from kafkasup.worker.state.tables import Tables
from kafkasup.worker.telemetry.setup import flushed, instrument

_PATIENCE_S = 30


class Outcome(NamedTuple):
    letter: DeadLetter
    has_run: bool
    """If not, another replay has taken it."""
    failure: BaseException | None = None


def replay(
    settings: Settings, program: Program, cluster: Cluster, marks: Marks, letters: Iterable[DeadLetter]
) -> Iterator[Outcome]:
    """The app's hooks run before and after."""
    context, destinations = Context(), Destinations(settings, cluster.describe_destinations, Clock())
    outlet, transactor, pace = outlet_of(settings, cluster, destinations, Clock()), None, Pace(settings)
    writer = Writer(outputs_config(outlet.settings), outlet.cluster.producer, outlet.destinations)
    context._destinations, context._deliver = outlet.destinations, partial(deliver, writer.write)
    marks.on_start = pace.started
    with flushed(), closing(writer), closing(new_runner()) as runner, ExitStack() as stack:
        if settings.exactly_once:
            config = outputs_config(settings, f"{settings.group}-replay-{marks.replay_id}")
            transactor = Transactor(Writer(config, cluster.producer, destinations), Clock())
            stack.callback(transactor.close)
            until = time.monotonic() + _PATIENCE_S
            if error := transactor.connect(lambda: time.monotonic() < until):
                raise Trouble(f"Nothing was replayed, because a transaction could not be started: {error.str()}.")
        _load_tables(program, cluster, stack)
        stack.enter_context(all_hooks(program, context, runner))
        instrument(program, settings)
        stack.enter_context(_relayed(program, outlet, context))
        calls = bind_handlers(program, context, runner)
        for each in letters:
            # First, so that a replay which dies in this record neither repeats it unasked nor dies there again.
            if not _take_in_turn(each, marks, pace):
                yield Outcome(each, has_run=False)
                continue
            origin, record = each.letter, _record_of(each)
            route = program.routes.route_of(record._message)
            context._assignment = Assignment(
                group=origin.group, topic=origin.topic, partition=origin.partition, topic_id=0, token=None
            )
            failure: BaseException | None = None
            outputs: list[Output] = []
            context._outputs = outputs
            IN_RECORD.set(Place(origin.topic, origin.partition, origin.offset, origin.offset))
            try:
                refuse_unrun(result := calls[route](Batch([record]) if program.handlers[route].batch_size else record))
                if result is DROP:
                    failure = Trouble("An interceptor dropped it, so its handler did not run.")
                elif transactor is not None and outputs:
                    deliver(transactor.write, [*outputs, marks.as_output(each, REPLAYED)], _PATIENCE_S)
                else:
                    deliver(writer.write, outputs)
            except KeyboardInterrupt:
                raise
            except MemberBroken as doubt:
                raise Trouble(f"The replay stopped at {each.id}. {doubt}. kafkasup dlq list will show.") from None
            except BaseException as raised:
                failure = raised
            IN_RECORD.set(None)
            if failure is not None or transactor is None or not outputs:
                marks.write(each, REPLAYED if failure is None else FAILED)
            yield Outcome(each, True, failure)


@contextmanager
def _relayed(program: Program, outlet: Outlet, context: Context) -> Iterator[None]:
    """What stores save is published by the group's running relay, or else here."""
    relays = relays_of(program, outlet, None, Problems(), lambda *_: None)

    def wake(_: object) -> None:
        for relay in relays:
            relay.wake()

    context._outbox_name, context._on_saved = outbox_name_of(outlet.settings) * bool(relays), wake
    for relay in relays:
        threading.Thread(target=relay.serve, name="relay", daemon=True).start()
    try:
        yield
    finally:
        for relay in relays:
            relay.end(time.monotonic() + _PATIENCE_S)
            relay.wait(_PATIENCE_S)


def has_state(program: Program, letter: DeadLetter) -> bool:
    if is_timer(letter.letter.offset):
        return True
    return program.handlers[program.routes.route_of(_record_of(letter)._message)].state is not None


def _load_tables(program: Program, cluster: Cluster, stack: ExitStack) -> None:
    """Into a folder of its own, as they are now."""
    folder, problems = stack.enter_context(tempfile.TemporaryDirectory(prefix="kafkasup-tables-")), Problems(log=False)
    tables = Tables(program.app._tables, RunDir(Path(folder)), cluster, Clock(), problems)
    while not tables.are_loaded:
        tables.turn()
        for problem in problems.current():
            raise Trouble(f"{problem.text} Nothing was replayed.")
    tables.close()


def _take_in_turn(letter: DeadLetter, marks: Marks, pace: Pace) -> bool:
    """If another replay has it, this waits for the outcome. The next letter may be of the same key."""
    which = letter.letter.topic, letter.letter.partition
    while not marks.is_taken(letter):
        if (wait_s := pace.due(which) - time.monotonic()) > 0:
            time.sleep(wait_s)
        elif marks.take(letter):
            pace.started(which, time.monotonic())
            return True
    marks.wait_for_outcome(letter)
    return False


def _record_of(letter: DeadLetter) -> Record:
    origin, message = letter.letter, letter.message
    return Record(
        topic=origin.topic,
        partition=origin.partition,
        offset=origin.offset,
        key=message.key(),
        value=message.value(),
        headers=own_headers(message.headers()),
        timestamp=origin.timestamp,
    )
