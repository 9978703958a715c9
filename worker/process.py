"""The main thread of a child: it boots, shows its state on the board, and ends the process on time."""

import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.client_settings import max_poll_interval_s
from kafkasup.shared.config.settings import Settings, threads_for
from kafkasup.shared.errors import EXIT_CRASHED, EXIT_DRAIN_MISSED, EXIT_MISCONFIGURED, Misconfigured
from kafkasup.shared.ipc.board import RUNNING, Board, Report
from kafkasup.shared.ipc.problems import Problem
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import logger
from kafkasup.worker.app.at_exit import AT_EXIT_S, disown_finalizers, run_at_exit
from kafkasup.worker.app.breakpoints import pass_over_breakpoints
from kafkasup.worker.app.deadlines import deadline, show_deadlines_on
from kafkasup.worker.app.forks import keep_forks_out
from kafkasup.worker.app.garbage import allow_collection, pace_collections
from kafkasup.worker.app.loader import load_program, refuse_green_threads
from kafkasup.worker.assembly import Assembly
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.host.limits import HostRate
from kafkasup.worker.host.long_calls import LongCalls
from kafkasup.worker.host.slot_lock import SlotLock
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.membership import Membership, memberships
from kafkasup.worker.mail import Mail
from kafkasup.worker.problems import Problems
from kafkasup.worker.report.reporter import Reporter, refusal_report
from kafkasup.worker.report.states import StateViewer
from kafkasup.worker.run.hooks import run_start_hooks, run_stop_hooks, start_failure
from kafkasup.worker.run.plan import PoolPlan, plan_pools
from kafkasup.worker.share.neighbours import Neighbours
from kafkasup.worker.signals import Signals
from kafkasup.worker.source.retirement import Retirement
from kafkasup.worker.state.tables import Tables
from kafkasup.worker.telemetry.sampler import Sampler
from kafkasup.worker.telemetry.setup import FLUSH_S, begin_flush, check_tracing, flush, instrument
from kafkasup.worker.threads import Threads
from kafkasup.worker.tuner import Tuner

_TICK_S, _STANDBY_TICK_S = 0.2, 0.02
_GRACE_S = 1.5
"""Past the drain deadline: for the last commit, the leave and the stop hooks."""
_LEAST_PATIENCE_S = 2
"""Well above a tick, at which it looks again whether a call still runs."""
_LEAST_STEP_S, _LAST_SAMPLE_S = 0.05, 1


class Files(NamedTuple):
    """What the parent has made for a worker. A descriptor is -1 if there is no such file."""

    board: Board
    rows: int
    dump: int
    rate_counter: int


def run_worker(settings: Settings, run_dir: RunDir, slot: int, files: Files, *, is_successor: bool) -> int:
    """Returns the exit code. Threads may still be running, so the caller must end the process at once.

    A successor gets ready beside the slot's present worker, and takes the slot on SIGHUP.
    """
    board, signals = files.board, Signals(files.dump)
    show_deadlines_on(board)
    keep_forks_out(board)
    disown_finalizers()
    lock = SlotLock(run_dir, slot)
    if not is_successor:
        with deadline("the end of the slot's last process", is_start=True):
            lock.take()
    disk = Disk(run_dir, settings.group)
    pace_collections()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Or what a handler has printed could die with the process, after its record was committed.
        sys.stdout.reconfigure(line_buffering=True)
    narrator = None
    if settings.development:
        from kafkasup.worker.dev.narrator import Narrator

        narrator = Narrator(settings, run_dir)
    else:
        pass_over_breakpoints()
    try:
        with deadline("the import of the app", is_start=True):
            check_with_client(settings)
            check_tracing(settings)
            program = load_program(settings)
            program = narrator.watching(program) if narrator else program
            settings = program.needs(settings)
        with deadline("the start of the Kafka client", is_start=True):
            cluster = Cluster(settings, program.routes, problems := Problems())
            if settings.follows_partitions:
                settings = replace(
                    settings, threads=_count_consumers(settings, cluster, len(disk.recorded_members(slot)))
                )
        plans = plan_pools(program, settings)
    except Misconfigured as refusal:
        board.publish(refusal_report(refusal))
        return EXIT_MISCONFIGURED
    board.make_rows(plans[-1].seats.stop, files.rows)
    members = memberships(settings, run_dir.member_prefix(), slot, program.routes.terms)
    timeouts = {each.own_settings.get("handler_timeout", settings.handler_timeout) for each in program.handlers}
    terms = [*(each.id for each in members), *sorted(map(str, timeouts)), str(bool(settings.share_work))]
    parts = Assembly(
        settings=settings,
        slot=slot,
        program=program,
        rows=board.rows,
        cluster=cluster,
        disk=disk,
        problems=problems,
        tables=Tables(program.app._tables, run_dir, cluster, Clock(), problems) if program.app._tables else None,
        run_dir=run_dir,
        long_calls=None if settings.development else LongCalls(run_dir, slot, terms),
        transactional_id=members[0].transactional_id,
        take_rate=HostRate(settings.rate_limit, files.rate_counter).take if settings.rate_limit else None,
        only_cpu_s=time.process_time if _has_one_cpu() else None,
    )
    if narrator:
        narrator.listen_to(parts.core, parts.shutdown)
    worker = _Worker(parts, run_dir, board, signals, members, lock, is_successor=is_successor)
    code = worker.run(plans)
    flush(_time_left(parts, FLUSH_S))
    if worker.has_stopped_cleanly:
        run_at_exit(_time_left(parts, AT_EXIT_S), code)
    return code


def retire_slot(settings: Settings, run_dir: RunDir, slot: int) -> int:
    """For a slot with no worker: take its ids out of the group. The app is not imported."""
    SlotLock(run_dir, slot).take()
    disk = Disk(run_dir, settings.group)
    for thread in Retirement(settings, disk, disk.recorded_members(slot)).start():
        thread.join()
    return 0


def _has_one_cpu() -> bool:
    return hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1


def _time_left(parts: Assembly, most_s: float) -> float:
    """For a last step, which has to end before the parent kills the process."""
    return min(max(parts.shutdown.deadline + _GRACE_S - time.monotonic(), _LEAST_STEP_S), most_s)


def _count_consumers(settings: Settings, cluster: Cluster, before: int) -> int:
    """If this turns out wrong, the parent has the process replaced."""
    cluster.look()
    assert isinstance(settings.procs, int)
    partitions = sum(topic.partitions for topic in cluster.existing().values())
    return threads_for(partitions, settings.procs) if partitions else before or 1


class _Worker:
    def __init__(
        self,
        parts: Assembly,
        run_dir: RunDir,
        board: Board,
        signals: Signals,
        members: list[Membership],
        lock: SlotLock,
        *,
        is_successor: bool,
    ):
        self._run_dir = run_dir
        self._board = board
        self._signals = signals
        self._parts = parts
        self._parent = os.getppid()
        self._is_successor = is_successor
        self._memberships, self._lock = members, lock
        self._is_called = self._has_begun_flush = self.has_stopped_cleanly = False
        self._sampler = Sampler(board.show_app_metrics, parts.problems) if parts.settings.http else None
        self._looked_at, self._mail = 0.0, Mail(parts, run_dir)
        self._stuck_after_s = max_poll_interval_s(parts.settings) + parts.settings.drain_timeout + 10

    def run(self, plans: list[PoolPlan]) -> int:
        parts = self._parts
        settings, shutdown, app = parts.settings, parts.shutdown, parts.program.app
        for number in (signal.SIGTERM, signal.SIGINT):
            self._signals.take(number, lambda: shutdown.request(settings.drain_timeout, leave_group=True))
        # The parent's word that the slot's next process will take the membership over.
        self._signals.take(signal.SIGUSR2, self._make_way)
        self._signals.take(signal.SIGHUP, lambda: setattr(self, "_is_called", True))
        if not self._is_successor:
            self._take_slot()
        elif parts.long_calls is not None:
            parts.long_calls.offer_to_succeed()
        context = parts.context()
        try:
            run_start_hooks(app._process_start, context)
        except BaseException as error:
            if self._is_successor:
                self._board.publish(refusal_report(start_failure("A process start hook", error)))
                return EXIT_MISCONFIGURED
            logger.exception("A process start hook failed.")
            self._board.publish(Report(problems=[Problem(f"A start hook raised {type(error).__name__}: {error}")]))
            return EXIT_CRASHED
        try:
            refuse_green_threads()
            with deadline("the start of tracing", is_start=True):
                instrument(parts.program, settings)
        except Misconfigured as refusal:
            self._board.publish(refusal_report(refusal))
            return EXIT_MISCONFIGURED
        self._signals.keep()
        # All that is alive now stays alive. Without this, each full collection would walk it.
        gc.freeze()
        # Not before the hooks: one that patches Python's locks under a running thread could hang the process.
        threads = Threads(parts, plans, self._memberships, self._neighbours(plans) if settings.share_work else None)
        reporter = self._reporter(threads)
        tuner = Tuner(parts.core, parts.counts, parts.rows, threads, settings.first_threads)
        self._wait_for(threads.consumers, threads, reporter, tuner if plans[0].is_tuned else None)
        threads.end_pools()
        if shutdown.lingering and not threads.consumers():
            self._lock.give_up()
            reporter.show_lingering()
            for relay in parts.relays:
                relay.end(0)
        if not shutdown.parked:
            self._wait_for(threads.handlers, threads, reporter, None)
        self._end_relays()
        if late := [thread.name for thread in threads.consumers() + threads.handlers()]:
            # The stop hooks would close what those threads still use.
            if not shutdown.parked:
                logger.error("Ending without {}: not done within drain_timeout.", ", ".join(late))
            shutdown.request(0, exit_code=EXIT_DRAIN_MISSED)
        else:
            run_stop_hooks(app._process_stop, context)
            self.has_stopped_cleanly = True
        last = reporter.publish(is_last=True)
        if shutdown.refusal:
            refused = refusal_report(shutdown.refusal)
            last.refusal, last.refusal_detail = refused.refusal, refused.refusal_detail
            self._board.publish(last)
        if self._sampler is not None:
            self._sampler.finish(_time_left(parts, _LAST_SAMPLE_S))
        return shutdown.exit_code

    def _reporter(self, threads: Threads) -> Reporter:
        parts = self._parts
        return Reporter(
            run_dir=self._run_dir,
            board=self._board,
            core=parts.core,
            cluster=parts.cluster,
            shutdown=parts.shutdown,
            problems=parts.problems,
            counts=parts.counts,
            orders=parts.orders,
            roster=parts.roster,
            threads=threads,
            states=StateViewer(parts.program, parts.restorer, parts.timekeeper, parts.tables, parts.relays),
            is_prepared=lambda: parts.is_prepared,
        )

    def _neighbours(self, plans: list[PoolPlan]) -> Neighbours:
        parts = self._parts
        # The handlers too: a worker that crashed has imported whatever the release's folder holds by now.
        kinship = parts.settings.release, parts.settings.set_name, parts.counts.names, plans
        return Neighbours(self._run_dir, self._board, parts.problems, kinship)

    def _make_way(self) -> None:
        parts = self._parts
        if parts.long_calls is not None and parts.long_calls.has_successor():
            parts.shutdown.make_way(max(parts.settings.drain_timeout, _LEAST_PATIENCE_S))
        else:
            parts.shutdown.request(parts.settings.drain_timeout)

    def _end_relays(self) -> None:
        """At a stop they publish what the handlers have saved. After any other end, the next worker does."""
        parts, shutdown = self._parts, self._parts.shutdown
        for relay in parts.relays:
            relay.end(shutdown.deadline if shutdown.leave_group else 0)
        for relay in parts.relays:
            until = shutdown.deadline + _GRACE_S / 2 if shutdown.leave_group else time.monotonic() + _GRACE_S / 2
            while not relay.wait(_TICK_S) and time.monotonic() < until:
                self._board.beat(time.monotonic_ns())

    def _has_calls(self) -> bool:
        with self._parts.core as core:
            return any(row[RUNNING] for row in self._parts.rows) or any(map(core.lending.runs_of, core.partitions))

    def _take_slot(self) -> None:
        """Call with its lock held."""
        parts, ours = self._parts, {each.id for each in self._memberships}
        stranded = [each for each in parts.disk.recorded_members(parts.slot) if each.id not in ours]
        if (calls := parts.long_calls) is not None:
            calls.inherit()
            calls.cut_off(list(calls.inherited) if stranded else [])  # Their partitions may go to anyone.
        Retirement(parts.settings, parts.disk, stranded).start()
        self._mail.read()
        parts.orders.take_slot()

    def _wait_for(
        self, alive: Callable[[], list[threading.Thread]], threads: Threads, reporter: Reporter, tuner: Tuner | None
    ) -> None:
        """Keeps the board fresh until none is `alive`, or past the deadline."""
        parts, shutdown = self._parts, self._parts.shutdown
        while thread := next((each for each in alive() if each not in shutdown.parked), None):
            # Only where the kernel has no parent-death signal can it come to this.
            if os.getppid() != self._parent:
                os._exit(EXIT_CRASHED)
            if shutdown.is_making_way and self._has_calls():
                shutdown.make_way(max(parts.settings.drain_timeout, _LEAST_PATIENCE_S))
            if time.monotonic() > shutdown.deadline + _GRACE_S:
                return
            if self._is_called and not parts.orders.has_slot and self._lock.try_to_take():
                self._take_slot()
            # Also long after the start: a handler may import a module that patches or registers something.
            self._signals.keep()
            try:
                refuse_green_threads()
            except Misconfigured as refusal:
                shutdown.refuse(refusal, parts.settings.drain_timeout)
            self._board.beat(time.monotonic_ns())
            allow_collection()
            reporter.publish()
            if self._sampler is not None:
                self._sampler.tick()
            self._mail.read()
            self._end_if_a_thread_is_stuck()
            if not shutdown.requested:
                threads.renew_worn()
                if tuner is not None:
                    tuner.tick()
            elif not self._has_begun_flush:
                # A drain may end in a kill, as it does for a handler that hangs.
                self._has_begun_flush = True
                begin_flush()
            thread.join(_TICK_S if parts.orders.has_slot and parts.orders.knows_group else _STANDBY_TICK_S)

    def _end_if_a_thread_is_stuck(self) -> None:
        """Closing a consumer and a sync commit have no timeout, and a thread cannot be killed."""
        parts = self._parts
        now = time.monotonic()
        # After a freeze of the whole process, the others get a tick to show that they are alive.
        was_frozen, self._looked_at = now - self._looked_at > 1, now
        oldest = parts.roster.oldest_turn(now)
        why = "An outbox's database has not answered in time." * any(each.is_stuck(now) for each in parts.relays)
        if now - oldest > self._stuck_after_s:
            why = f"A consumer has been stuck in the client for {now - oldest:.0f} s."
        if why and not (was_frozen or parts.shutdown.requested):
            logger.error("{} Replacing this process.", why)
            signal.raise_signal(signal.SIGUSR1)
            parts.shutdown.request(parts.settings.drain_timeout, exit_code=EXIT_CRASHED)
