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
from kafkasup.worker.core.events import GivenUp
from kafkasup.worker.core.partition import State
from kafkasup.worker.engine import Engine
from kafkasup.worker.kafka.member import MemberBroken
from kafkasup.worker.kafka.membership import memberships
from kafkasup.worker.problems import Problems
from kafkasup.worker.report.announcer import Announcer
from kafkasup.worker.run.inline import Inline
from kafkasup.worker.run.plan import plan_pools
from kafkasup.worker.run.pool import Pool
from kafkasup.worker.run.relay import Relay
from kafkasup.worker.run.seat import Seat
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.share.sharing import Sharing
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.sink.giving_up import GivingUp
from kafkasup.worker.sink.sender import Sender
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


class _SteppingLock:
    """The real lock around the core, with a step before each time that it is taken."""

    def __init__(self, lock, step):
        self._lock, self._step = lock, step
        self.listeners, self.wake_for = lock.listeners, lock.wake_for

    def __enter__(self):
        self._step(Step.LOCK)
        return self._lock.__enter__()

    def __exit__(self, *_):
        self._lock.__exit__()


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
        self.settings, self.rows, self.runtime = settings, [], None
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
        if not self.runtime.shutdown.requested:
            self.world.note("{} is asked to drain{}", self, " and leave" * leave_group)
        self.runtime.shutdown.request(self.settings.drain_timeout, leave_group=leave_group)

    def _main(self):
        world, settings = self.world, self.settings
        self.clock.sleep(world.scenario.import_s)
        program = program_of(world.service.app, settings)
        plans = plan_pools(program, settings)
        self.rows = [Row(self) for _ in range(plans[-1].seats.stop)]
        runtime = self.runtime = Runtime(
            settings=settings,
            slot=self.slot,
            program=program,
            rows=self.rows,
            cluster=Cluster(self.network, program.routes.names, settings.drain_timeout + 10),
            disk=Disk(self.run_dir, self.step),
            problems=Problems(self.clock),
            clock=self.clock,
            random=Random(self._random.random()),
        )
        runtime.core, runtime.shutdown = _SteppingLock(runtime.core, self.step), _Shutdown(self.clock)
        runtime.core.listeners.append(Announcer(runtime))
        runtime.core.listeners.append(self._note_giving_up)
        self._memberships = memberships(settings, self.run_dir, self.slot, program.routes.terms)
        self._takes_signals = True
        self.spawn(partial(runtime.cluster.watch, runtime.shutdown), "watch")
        self._start_threads(plans)
        self._wait_for(self._consumers)
        for pool in self._pools:
            pool.end()
        if self._sharing is not None:
            self._sharing.end()
        if not runtime.shutdown.parked:
            self._wait_for(self._handlers)
        if self._consumers or self._handlers:
            runtime.shutdown.request(0, exit_code=EXIT_DRAIN_MISSED)
        self._publish()
        self.end(runtime.shutdown.exit_code)

    def _note_giving_up(self, event):
        if isinstance(event, GivenUp) and self.settings.on_failure == "skip":
            self.world.history.given_up(event.job.message)
        elif isinstance(event, GivenUp) and self.settings.exactly_once:
            self.world.history.enclosed_at.setdefault(event.job.message, self.scheduler.stamp())

    def _start_threads(self, plans):
        runtime, executors = self.runtime, {}
        letters = Letters(self.network, self.world.history.given_up, self.world.mishaps.letter_fault)
        self.spawn(GivingUp(runtime, letters).serve, "dead-letters")
        self.spawn(Sender(runtime, self._memberships[0].transactional_id).serve, "outputs")
        self.spawn(runtime.destinations.watch, "destinations")
        if self.settings.scheme == 2:
            for plan in plans:
                self._pools.append(pool := Pool(runtime))
                executors |= dict.fromkeys(plan.routes, pool)
                for seat in plan.seats:
                    self._start(self._handlers, partial(pool.serve, Seat(runtime, seat), Relay()), "handler", seat)
        if self.settings.share_work:
            seats = {pool: len(plan.seats) for pool, plan in zip(self._pools, plans, strict=True)}
            self._sharing = Sharing(runtime, self.neighbours, executors, seats)
            self._start(self._handlers, self._sharing.serve, "sharing", 0)
        for n, membership in enumerate(self._memberships):
            own = executors or dict.fromkeys(runtime.program.routes.in_use(), Inline(runtime, Seat(runtime, n)))
            self._start(self._consumers, partial(self._consume, membership, own), "consumer", n)

    def _start(self, threads, body, name, seat):
        def run():
            body()
            threads.remove(getcurrent())
            self.scheduler.wake(self._main_thread)

        threads.append(thread := self.spawn(run, f"{name}-{seat}"))
        thread.seat = seat

    def _consume(self, membership, executors):
        runtime = self.runtime
        while not runtime.shutdown.requested:
            if not (runtime.has_slot and runtime.cluster.existing()):
                self.clock.sleep(0.01)
                continue
            try:
                Engine(runtime, executors, membership, FetchSize(*[_FETCH_BYTES] * 3)).run(Relay())
            except MemberBroken:  # Any other exception fails the seed.
                runtime.shutdown.sleep(0.25)

    def _wait_for(self, threads):
        runtime, shutdown = self.runtime, self.runtime.shutdown
        while not shutdown.parked.issuperset(threads) and self.clock.now() <= shutdown.deadline + _GRACE_S:
            runtime.pauses = self.run_dir.pauses
            if self._is_called and not runtime.has_slot:
                ours = {each.id for each in self._memberships}
                _retire(self, self.settings, [each for each in self.run_dir.recorded(self.slot) if each.id not in ours])
                runtime.has_slot = True
            self._heartbeat_ns = round(self.clock.now() * 1e9)
            self._publish()
            self.clock.sleep(_TICK_S if runtime.has_slot else _STANDBY_TICK_S)

    def _publish(self):
        runtime, report = self.runtime, self._report
        report.has_joined |= bool(runtime.assignments)
        report.state, report.is_cut_off = self._state(), runtime.cluster.in_trouble
        with runtime.core as core:
            report.failing_s = core.failing_s
            for thread in core.take_worn():
                core.thread_changed(thread, is_renewed=True)
            held = [each for each in core.partitions if each.state is not State.CLOSED]
        self.world.history.queued(self, sum([each.records for each in held]))
        if runtime.pauses.topics or self.paused:
            self._note_pauses(held)

    def _note_pauses(self, held):
        at_rest = {each.id for each in held if each.state is State.PAUSED and not each.running}
        before, self.paused = self.paused, set(filter(self.runtime.pauses.covers, self.paused | at_rest))
        self.world.count("partition paused", len(self.paused - before))

    def _state(self):
        runtime = self.runtime
        if runtime.shutdown.requested:
            return WorkerState.DRAINING
        if not runtime.has_slot:
            return WorkerState.STANDBY if runtime.cluster.has_looked else WorkerState.STARTING
        if runtime.cluster.in_trouble:
            return WorkerState.WAITING
        return WorkerState.RUNNING if runtime.assignments else WorkerState.JOINING
