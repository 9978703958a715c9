"""The model of `worker/process.py`. All that its threads call is the real code."""

import signal
import traceback
from contextlib import contextmanager
from copy import copy
from functools import partial
from random import Random

from kafkasup.shared.errors import EXIT_DRAIN_MISSED
from kafkasup.shared.ipc.board import RUNNING, Reading, Report, WorkerState
from kafkasup.supervisor.policy.ports import Usage, Worker
from kafkasup.worker.app.loader import program_of
from kafkasup.worker.assembly import Assembly
from kafkasup.worker.core.events import GivenUp
from kafkasup.worker.core.partition import State
from kafkasup.worker.kafka.membership import memberships
from kafkasup.worker.problems import Problems
from kafkasup.worker.run.plan import plan_pools
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.source.retirement import Retirement
from kafkasup.worker.threads import Threads
from tests.simulation.disk import WHOLE, Disk
from tests.simulation.kafka.cluster import Cluster
from tests.simulation.neighbours import Neighbours
from tests.simulation.process import Process, Step
from tests.simulation.switches import SteppingLock

_TICK_S, _STANDBY_TICK_S, _GRACE_S = 0.2, 0.02, 1.5
_MOST_TICKS_AFTER_AN_ERROR = 10
"""By then it must have begun to end."""


class OwnError(Exception):
    """Stands for a mistake in kafkasup's code."""


class Row(list):
    """One seat's row on the board."""

    __slots__ = ("_process", "call")

    def __init__(self, process):
        super().__init__([0] * 8)
        self._process, self.call = process, None

    def __getitem__(self, at):
        return self if at == WHOLE else list.__getitem__(self, at)

    def __setitem__(self, at, value):
        self._process.step(Step.ROW)
        if at == RUNNING and self.call is not None:
            self.call.left_at, self.call = self._process.scheduler.now, None
        list.__setitem__(self, at, value)


class _Shutdown(Shutdown):
    def __init__(self, process, clock):
        super().__init__(clock)
        self._process = process

    @contextmanager
    def on_error(self, *, unless=()):
        """An error in kafkasup's own code fails the seed, unless it is a fault or follows from one."""
        with super().on_error(unless=unless):
            try:
                yield
            except Exception as error:
                if not (isinstance(error, unless) or self._process.has_erred or self._process.code is not None):
                    self._process.world.history.exceptions.append(traceback.format_exc(limit=100))
                raise


def _retire(process, settings, stranded):
    """Returns the threads."""
    disk, random = Disk(process), Random(process.scheduler.random.random())
    cluster = Cluster(process.network, [], 0)
    retirement = Retirement(settings, disk, stranded, process.clock, random, cluster.member, cluster.producer)
    return [process.spawn(partial(retirement.retire, each), "retire") for each in stranded]


class Retirer(Process):
    def __init__(self, host, settings, slot):
        super().__init__(host, slot)
        self.spawn(partial(self._main, settings), "main")

    def _main(self, settings):
        threads = _retire(self, settings, self.run_dir.recorded(self.slot))
        while not all(each.dead for each in threads):
            self.clock.sleep(0.05)
        self.end(0)


class WorkerProcess(Process, Worker):
    def __init__(self, host, settings, slot, *, is_successor):
        super().__init__(host, slot)
        self.settings, self.rows, self.parts = settings, [], None
        self.paused = set()
        """The partitions of which it has shown an operator that their pause is in force."""
        self._is_called = not is_successor
        self._takes_signals = False
        self._report, self._heartbeat_ns = Report(), 0
        self._ticks_after_error = 0
        self.neighbours, self.disk = Neighbours(self), Disk(self)
        self._main_thread = self.spawn(self._main, "main")

    # The parent's side.

    def send(self, number):
        if number == signal.SIGKILL or not (self._takes_signals or number == signal.SIGUSR1):
            self.end(-number)
        elif number == signal.SIGHUP:
            self.world.count("worker replaced by a reload or renewal")
            self._is_called = True
        elif number != signal.SIGUSR1:
            self.scheduler.after(0.001, partial(self._drain, leave_group=number == signal.SIGTERM), self.gate)

    def read(self):
        return Reading(self._heartbeat_ns, [row.copy() for row in self.rows], copy(self._report))

    def lender(self):
        return self.neighbours.lender.pid if self.neighbours.lender else 0

    def end(self, code):
        self.neighbours.hang_up()
        super().end(code)

    def usage(self):
        return Usage()

    def take_stacks(self):
        return []

    def pin(self, cpus):
        pass

    def clean_up(self):
        self.host.boards.remove(self)

    # The worker's side.

    def break_core(self, name, *, is_made):
        """The next call of that method of the core raises, after its step `is_made` or before."""

        def fail(*arguments, **options):
            delattr(core, name)
            if is_made:
                getattr(core, name)(*arguments, **options)
            self.has_erred = True
            self.world.count("error in kafkasup's own code", about=(name, is_made))
            raise OwnError

        if self.parts is not None and self.parts.orders.has_slot:
            getattr(core := self.parts.core._core, name)
            setattr(core, name, fail)

    def thread_ended(self):
        self.scheduler.wake(self._main_thread)

    def _drain(self, *, leave_group):
        if not self.parts.shutdown.requested:
            self.world.note("{} is asked to drain{}", self, " and leave" * leave_group)
        self.parts.shutdown.request(self.settings.drain_timeout, leave_group=leave_group)

    def _main(self):
        world, settings = self.world, self.settings
        self.clock.sleep(world.scenario.import_s)
        program = program_of(world.service.app, settings)
        plans = plan_pools(program, settings)
        self.rows = [Row(self) for _ in range(plans[-1].seats.stop)]
        self._memberships = memberships(settings, self.run_dir, self.slot, program.routes.terms)
        parts = self.parts = Assembly(
            settings=settings,
            slot=self.slot,
            program=program,
            rows=self.rows,
            cluster=world.cluster_of(self.network, program.routes.names, settings.drain_timeout + 10),
            disk=self.disk,
            problems=Problems(self.clock),
            clock=self.clock,
            random=Random(self._random.random()),
            transactional_id=self._memberships[0].transactional_id,
            lock_of=partial(SteppingLock, self),
            shutdown_of=partial(_Shutdown, self),
        )
        parts.core.listen(self._note_giving_up)
        self._takes_signals = True
        threads = self._threads = Threads(
            parts, plans, self._memberships, self.neighbours if settings.share_work else None
        )
        self._wait_for(threads.consumers)
        threads.end_pools()
        if not parts.shutdown.parked:
            self._wait_for(threads.handlers)
        assert parts.shutdown.refusal is None, parts.shutdown.refusal
        if threads.consumers() or threads.handlers():
            parts.shutdown.request(0, exit_code=EXIT_DRAIN_MISSED)
        self._publish()
        self.end(parts.shutdown.exit_code)

    def _note_giving_up(self, event):
        if isinstance(event, GivenUp):
            self.world.history.giving_up(self.settings, event.job.message)

    def _wait_for(self, alive):
        parts, shutdown = self.parts, self.parts.shutdown
        while not shutdown.parked.issuperset(alive()) and self.clock.now() <= shutdown.deadline + _GRACE_S:
            parts.orders.update(self.run_dir.pauses, frozenset(self.run_dir.instructions))
            self.paused = set(filter(parts.orders.pauses.covers, self.paused))  # A resume counts from this moment.
            if self._is_called and not parts.orders.has_slot:
                ours = {each.id for each in self._memberships}
                _retire(self, self.settings, [each for each in self.run_dir.recorded(self.slot) if each.id not in ours])
                parts.orders.take_slot()
            self._heartbeat_ns = round(self.clock.now() * 1e9)
            self._publish()
            self._ticks_after_error += self.has_erred
            if self._ticks_after_error == _MOST_TICKS_AFTER_AN_ERROR and not shutdown.requested:
                self.world.history.outlived_an_error.append(self)
            if not shutdown.requested:
                self._threads.renew_worn()
            self.clock.sleep(_TICK_S if parts.orders.has_slot else _STANDBY_TICK_S)

    def _publish(self):
        parts, report = self.parts, self._report
        report.has_joined |= bool(parts.roster.assignments())
        report.state, report.is_cut_off = self._state(), parts.cluster.in_trouble
        with parts.core as core:
            report.failing_s = core.failing_s
            held = [each for each in core.partitions if each.state is not State.CLOSED]
        self.world.history.queued(self, sum([each.records for each in held]))
        if parts.orders.pauses.topics or self.paused:
            self._note_pauses(held)

    def _note_pauses(self, held):
        at_rest = {each.id for each in held if each.state is State.PAUSED and not each.running}
        before, self.paused = self.paused, set(filter(self.parts.orders.pauses.covers, self.paused | at_rest))
        self.world.count("partition paused", len(self.paused - before))

    def _state(self):
        parts = self.parts
        if parts.shutdown.requested:
            return WorkerState.DRAINING
        if not parts.orders.has_slot:
            return WorkerState.STANDBY if parts.cluster.has_looked else WorkerState.STARTING
        if parts.cluster.in_trouble:
            return WorkerState.WAITING
        return WorkerState.RUNNING if parts.roster.assignments() else WorkerState.JOINING
