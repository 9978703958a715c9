"""The main thread of a child: it boots, shows its state on the board, and ends the process on time."""

import faulthandler
import gc
import os
import resource
import signal
import threading
import time
import traceback
from collections import defaultdict

from loguru import logger

from kafkasup.shared.board import Board, Report, stacks_path
from kafkasup.shared.client_settings import max_poll_interval_s
from kafkasup.shared.errors import EXIT_CRASHED, EXIT_DRAIN_MISSED, EXIT_MISCONFIGURED, Misconfigured
from kafkasup.shared.orders import ordered_partitions
from kafkasup.shared.rundir import RunDir
from kafkasup.shared.settings import Settings
from kafkasup.worker.client_check import check_with_client
from kafkasup.worker.cluster import Cluster
from kafkasup.worker.crews import Crew, plan_crews
from kafkasup.worker.loader import load_program
from kafkasup.worker.membership import memberships, recorded
from kafkasup.worker.problems import Problems
from kafkasup.worker.retirement import start_retiring
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.seat import run_start_hooks, run_stop_hooks
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.threads import Threads

_TICK_S = 0.2
_GRACE_S = 1.5
"""Past the drain deadline: for the last commit, the leave and the stop hooks."""


def run_worker(settings: Settings, run_dir: RunDir, slot: int, rate_counter: int) -> int:
    """Returns the exit code. Threads may still be running, so the caller must end the process at once."""
    _hold_slot(run_dir, slot)
    board = Board(run_dir)
    # In C, with no need of the GIL.
    stacks = os.open(stacks_path(run_dir, os.getpid()), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR1, stacks)
    try:
        check_with_client(settings)
        program = load_program(settings)
        crews = plan_crews(program, settings)
        cluster = Cluster(settings, program.routes, problems := Problems())
    except Misconfigured as refusal:
        board.publish(_refusal_report(refusal))
        return EXIT_MISCONFIGURED
    board.make_rows(crews[-1].seats.stop)
    runtime = Runtime(settings, run_dir, slot, program, board, cluster, problems, Shutdown(), rate_counter)
    return _Worker(runtime).run(crews)


def retire_slot(settings: Settings, run_dir: RunDir, slot: int) -> int:
    """For a slot with no worker: take its ids out of the group. The app is not imported."""
    _hold_slot(run_dir, slot)
    for thread in start_retiring(settings, run_dir, recorded(run_dir, slot)):
        thread.join()
    return 0


def _hold_slot(run_dir: RunDir, slot: int) -> None:
    """Wait until the slot's last process is gone for certain."""
    while run_dir.try_lock(f"slot-{slot}") is None:
        time.sleep(0.01)
    # Each partition's journal keeps a descriptor open, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (wanted := 10_240 if hard == resource.RLIM_INFINITY else hard):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _refusal_report(refusal: Misconfigured) -> Report:
    detail = "".join(traceback.format_exception(refusal.__cause__)) if refusal.__cause__ else ""
    return Report(refusal=str(refusal), refusal_detail=detail)


class _Worker:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._parent = os.getppid()
        self._has_joined = False
        self._looked_at = 0.0
        self._stuck_after_s = max_poll_interval_s(runtime.settings) + runtime.settings.drain_timeout + 10

    def run(self, crews: list[Crew]) -> int:
        runtime = self._runtime
        settings, shutdown, app = runtime.settings, runtime.shutdown, runtime.program.app
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: shutdown.request(settings.drain_timeout, leave_group=True))
        # The parent's word that a handler has timed out. The slot's next process takes the membership over.
        signal.signal(signal.SIGUSR2, lambda *_: shutdown.request(settings.drain_timeout))
        ours = memberships(settings, runtime.run_dir, runtime.slot, runtime.program.routes.terms)
        stranded = [each for each in recorded(runtime.run_dir, runtime.slot) if each.id not in {own.id for own in ours}]
        start_retiring(settings, runtime.run_dir, stranded)
        threading.Thread(target=runtime.cluster.watch, args=(shutdown,), name="watch", daemon=True).start()
        context = runtime.new_context()
        try:
            run_start_hooks(app._process_start, context)
        except BaseException as error:
            logger.exception("A process start hook failed.")
            runtime.board.publish(Report(problems=[f"A start hook raised {type(error).__name__}: {error}"]))
            return EXIT_CRASHED
        # All that is alive now stays alive. Without this, each full collection would walk it.
        gc.freeze()
        threads = Threads(runtime, crews, ours)
        self._wait_for(threads.consumers)
        threads.end_pools()
        if not shutdown.parked:
            self._wait_for(threads.handlers)
        if late := [thread.name for thread in threads.consumers + threads.handlers if thread.is_alive()]:
            # The stop hooks would close what those threads still use.
            if not shutdown.parked:
                logger.error("Ending without {}: not done within drain_timeout.", ", ".join(late))
            shutdown.request(0, exit_code=EXIT_DRAIN_MISSED)
        else:
            run_stop_hooks(app._process_stop, context)
        runtime.board.publish(_refusal_report(shutdown.refusal) if shutdown.refusal else self._report())
        return shutdown.exit_code

    def _wait_for(self, threads: list[threading.Thread]) -> None:
        """Keeps the board fresh until they are done, or past the deadline."""
        shutdown = self._runtime.shutdown
        for thread in threads:
            while thread.is_alive() and thread not in shutdown.parked:
                # Only where the kernel has no parent-death signal can it come to this.
                if os.getppid() != self._parent:
                    os._exit(EXIT_CRASHED)
                if time.monotonic() > shutdown.deadline + _GRACE_S:
                    return
                self._runtime.board.beat(time.monotonic_ns())
                self._runtime.board.publish(self._report())
                self._runtime.ordered = ordered_partitions(self._runtime.run_dir)
                self._end_if_a_consumer_is_stuck()
                thread.join(_TICK_S)

    def _report(self) -> Report:
        runtime = self._runtime
        assignments = list(runtime.assignments.values())
        self._has_joined |= bool(assignments)
        partitions = defaultdict(list)
        for topic, number in sorted(each for assignment in assignments for each in assignment):
            partitions[topic].append(number)
        if runtime.shutdown.requested:
            state = "draining"
        elif runtime.cluster.in_trouble:
            state = "waiting"
        else:
            state = "running" if assignments else "joining"
        known = runtime.cluster.topics
        topics = {name: known[name].partitions if name in known else 0 for name in runtime.cluster.wanted}
        return Report(state, self._has_joined, partitions, topics, dict(runtime.counts), runtime.problems.current())

    def _end_if_a_consumer_is_stuck(self) -> None:
        """Closing a consumer and a sync commit have no timeout, and a thread cannot be killed."""
        runtime = self._runtime
        now = time.monotonic()
        # After a freeze of the whole process, the others get a tick to show that they are alive.
        was_frozen, self._looked_at = now - self._looked_at > 1, now
        oldest = min(list(runtime.turns.values()), default=now)
        if now - oldest > self._stuck_after_s and not (was_frozen or runtime.shutdown.requested):
            logger.error("A consumer has been stuck in the client for {:.0f} s. Replacing this process.", now - oldest)
            signal.raise_signal(signal.SIGUSR1)
            runtime.shutdown.request(runtime.settings.drain_timeout, exit_code=EXIT_CRASHED)
