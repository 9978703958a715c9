"""The model of `worker/process.py` and `threads.py`. All that their threads call is the real code."""

import math
import signal
from contextlib import nullcontext
from copy import copy
from functools import partial
from random import Random

from greenlet import getcurrent

from kafkasup.shared.errors import EXIT_DRAIN_MISSED
from kafkasup.shared.ipc.board import RUNNING, Reading, Report, WorkerState
from kafkasup.supervisor.policy.ports import Usage, Worker
from kafkasup.worker.app.loader import program_of
from kafkasup.worker.assembly import Assembly
from kafkasup.worker.core.events import GivenUp
from kafkasup.worker.core.partition import State
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.kafka.member import MemberBroken
from kafkasup.worker.kafka.membership import memberships
from kafkasup.worker.problems import Problems
from kafkasup.worker.run.caller import Caller
from kafkasup.worker.run.plan import plan_pools
from kafkasup.worker.run.renewal import Renewal
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.source.fetch_size import FetchSize
from kafkasup.worker.source.retirement import Retirement
from tests.simulation.disk import Disk
from tests.simulation.kafka.cluster import Cluster
from tests.simulation.kafka.letters import Letters
from tests.simulation.neighbours import Neighbours
from tests.simulation.process import Process, Step

_TICK_S, _STANDBY_TICK_S, _GRACE_S = 0.2, 0.02, 1.5
_FETCH_BYTES = 1 << 20


class Row(list):
    """One seat's row on the board."""

    __slots__ = ("_process", "call")

    def __init__(self, process):
        super().__init__([0] * 8)
        self._process, self.call = process, None

    def __setitem__(self, at, value):
        self._process.step(Step.ROW)
        if at == RUNNING and self.call is not None:
            self.call.left_at, self.call = self._process.scheduler.now, None
        list.__setitem__(self, at, value)


class _SteppingLock(CoreLock):
    """The real lock around the core, with a step before each time that it is taken."""

    def __init__(self, step, *arguments):
        super().__init__(*arguments)
        self._step = step

    def __enter__(self):
        self._step(Step.LOCK)
        return super().__enter__()


class _Shutdown(Shutdown):
    def on_error(self, unless=()):
        """An error in kafkasup's own code fails the seed."""
        return nullcontext()

    def park(self):
        self.parked.add(getcurrent())
        self._clock.sleep(math.inf)


def _retire(process, settings, stranded):
    """Returns the threads."""
    disk, random = Disk(process.run_dir, process.step), Random(process.scheduler.random.random())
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
        self._consumers, self._handlers, self._pools = [], [], []
        self.neighbours, self._sharing = Neighbours(self), None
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
            cluster=Cluster(self.network, program.routes.names, settings.drain_timeout + 10),
            disk=Disk(self.run_dir, self.step),
            problems=Problems(self.clock),
            clock=self.clock,
            random=Random(self._random.random()),
            transactional_id=self._memberships[0].transactional_id,
            lock_of=partial(_SteppingLock, self.step),
            shutdown_of=_Shutdown,
        )
        parts.core.listen(self._note_giving_up)
        self._takes_signals = True
        self.spawn(partial(parts.cluster.watch, parts.shutdown), "watch")
        self._start_threads(plans)
        self._wait_for(self._consumers)
        for pool in self._pools:
            pool.end()
        if self._sharing is not None:
            self._sharing.end()
        if not parts.shutdown.parked:
            self._wait_for(self._handlers)
        if self._consumers or self._handlers:
            parts.shutdown.request(0, exit_code=EXIT_DRAIN_MISSED)
        self._publish()
        self.end(parts.shutdown.exit_code)

    def _note_giving_up(self, event):
        if isinstance(event, GivenUp) and self.settings.on_failure == "skip":
            self.world.history.given_up(event.job.message)
        elif isinstance(event, GivenUp) and self.settings.exactly_once:
            self.world.history.enclosed_at.setdefault(event.job.message, self.scheduler.stamp())

    def _start_threads(self, plans):
        parts, executors = self.parts, {}
        letters = Letters(self.network, self.world.history.given_up, self.world.mishaps.letter_fault)
        self.spawn(parts.giving_up(letters).serve, "dead-letters")
        self.spawn(parts.sender.serve, "outputs")
        self.spawn(parts.destinations.watch, "destinations")
        if self.settings.scheme == 2:
            for plan in plans:
                self._pools.append(pool := parts.pool(plan))
                executors |= dict.fromkeys(plan.routes, pool)
                for seat in plan.seats:
                    caller = parts.caller(Caller, seat)
                    self._start(self._handlers, partial(pool.serve, caller, Renewal()), "handler", seat)
        if self.settings.share_work:
            seats = {pool: len(plan.seats) for pool, plan in zip(self._pools, plans, strict=True)}
            self._sharing = parts.sharing(self.neighbours, executors, seats)
            self._start(self._handlers, self._sharing.serve, "sharing", 0)
        for n, membership in enumerate(self._memberships):
            own = executors or dict.fromkeys(parts.program.routes.in_use(), parts.inline(parts.caller(Caller, n)))
            self._start(self._consumers, partial(self._consume, membership, own), "consumer", n)

    def _start(self, threads, body, name, seat):
        def run():
            body()
            threads.remove(getcurrent())
            self.scheduler.wake(self._main_thread)

        threads.append(thread := self.spawn(run, f"{name}-{seat}"))
        thread.seat = seat

    def _consume(self, membership, executors):
        parts = self.parts
        while not parts.shutdown.requested:
            if not (parts.orders.has_slot and parts.cluster.existing()):
                self.clock.sleep(0.01)
                continue
            try:
                parts.consumer(executors, membership, FetchSize(*[_FETCH_BYTES] * 3)).run(Renewal())
            except MemberBroken:  # Any other exception fails the seed.
                parts.shutdown.sleep(0.25)

    def _wait_for(self, threads):
        parts, shutdown = self.parts, self.parts.shutdown
        while not shutdown.parked.issuperset(threads) and self.clock.now() <= shutdown.deadline + _GRACE_S:
            parts.orders.update(self.run_dir.pauses, frozenset())
            if self._is_called and not parts.orders.has_slot:
                ours = {each.id for each in self._memberships}
                _retire(self, self.settings, [each for each in self.run_dir.recorded(self.slot) if each.id not in ours])
                parts.orders.take_slot()
            self._heartbeat_ns = round(self.clock.now() * 1e9)
            self._publish()
            self.clock.sleep(_TICK_S if parts.orders.has_slot else _STANDBY_TICK_S)

    def _publish(self):
        parts, report = self.parts, self._report
        report.has_joined |= bool(parts.roster.assignments())
        report.state, report.is_cut_off = self._state(), parts.cluster.in_trouble
        with parts.core as core:
            report.failing_s = core.failing_s
            for thread in core.take_worn():
                core.thread_changed(thread, is_renewed=True)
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
