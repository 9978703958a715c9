"""A slot: the CPUs, member ids and history that outlive each worker process."""

import signal
import time
from collections import Counter
from typing import Any

from loguru import logger

from kafkasup.shared.board import FAILED, PROCESSED, Reading, read_board, remove_boards
from kafkasup.shared.client_settings import handler_timeout_s
from kafkasup.shared.deaths import cause_of, name_of
from kafkasup.shared.errors import EXIT_DRAIN_MISSED
from kafkasup.shared.rundir import RunDir
from kafkasup.shared.settings import Settings
from kafkasup.supervisor.child import Child
from kafkasup.supervisor.inquest import deaths_by_token, log_stacks, note_deaths
from kafkasup.supervisor.plan import format_ranges
from kafkasup.supervisor.restarts import RestartPolicy
from kafkasup.supervisor.topology import allowed_cpus
from kafkasup.supervisor.watchdog import Action, Watchdog

_COUNTS = ("processed", "failed_attempts", "dead_lettered", "skipped", "dropped", "resets")


class Slot:
    def __init__(self, number: int, cpus: list[int] | None, settings: Settings, run_dir: RunDir) -> None:
        self.number = number
        self.cpus = cpus
        self.worker: Child | None = None
        self.wait_s = self.due = 0.0
        """When to start a worker, while there is none."""
        self.policy = RestartPolicy()
        self.last_exit: str | None = None
        self.counts: Counter[str] = Counter()
        """Of the slot's dead processes, so that the totals never go down."""
        self.settings = settings
        self.seen = Reading()
        """What the board showed at the last `watch`."""
        self._run_dir = run_dir
        self._restarts = 0
        self._watchdog = Watchdog(0, 0)

    def fill(self, worker: Child) -> None:
        self.worker = worker
        self._restarts += self.last_exit is not None
        self._watchdog = Watchdog(handler_timeout_s(self.settings), self.settings.drain_timeout)
        where = f" on CPUs {format_ranges(self.cpus)}" if self.cpus else ""
        logger.info("Started slot {} as pid {}{}.", self.number, worker.pid, where)

    def read(self) -> Reading:
        return read_board(self._run_dir, self.worker.pid) if self.worker else Reading()

    def watch(self) -> None:
        """Replace the worker if a handler has timed out."""
        if self.worker is None:
            return
        reading = self.seen = self.read()
        heartbeat = reading.heartbeat_ns / 1e9 if reading.heartbeat_ns else None
        action = self._watchdog.observe(reading.calls(), heartbeat, time.monotonic())
        if action is Action.ASK_TO_DRAIN:
            what = "a handler has run" if self._watchdog.overdue else "the process has shown no sign of life"
            timeout_s = handler_timeout_s(self.settings)
            logger.error("Slot {}: {} for more than handler_timeout, {:g} s.", self.number, what, timeout_s)
            self.worker.send(signal.SIGUSR1)
            self.worker.send(signal.SIGUSR2)
        elif self._watchdog.fired_at is not None:
            log_stacks(self._run_dir, self.number, self.worker.pid)
            if action is Action.KILL:
                self.worker.send(signal.SIGKILL)

    def bury(self, worker: Child, code: int, *, killed_to_stop: bool) -> Reading:
        """Take stock of the dead worker, and set when the next is due. Returns its board's last state."""
        last = self.read()
        log_stacks(self._run_dir, self.number, worker.pid)
        remove_boards(self._run_dir, worker.pid)
        timed_out = self._watchdog.fired_at is not None
        missed_drain = code == EXIT_DRAIN_MISSED and last.report.state == "draining"
        # Records that were merely slow when time ran out did not end the process.
        blameless = killed_to_stop or (missed_drain and not timed_out)
        deaths = {} if blameless else deaths_by_token(last.calls(), code, self._watchdog)
        note_deaths(self._run_dir, deaths)
        if timed_out or missed_drain:
            self.last_exit = "a handler timeout" if timed_out else "a drain that missed its deadline"
        else:
            details = [last.report.refusal] if last.report.refusal else last.report.problems[:1] if code > 0 else []
            self.last_exit = " ".join([name_of(cause_of(code)), *(f"({detail})" for detail in details)])
        self.worker = None
        self.counts += _counts(last)
        now = time.monotonic()
        explained = last.total(PROCESSED) > 0 or bool(deaths)
        self.wait_s = self.policy.after_death(lived_s=now - worker.started_at, explained=explained)
        self.due = now + self.wait_s
        return last

    def status(self, *, stopping: bool) -> dict[str, Any]:
        reading = self.read()
        state, problems = reading.report.state, reading.report.problems
        if self.worker is None:
            state = "stopped" if stopping else "backoff"
        if self.policy.fruitless_deaths > 1 and state in ("backoff", "starting", "joining"):
            problems = [
                f"{self.policy.fruitless_deaths} processes in a row died with no record finished and none to "
                f"blame, the last with {self.last_exit}."
                + (" The slot has given its partitions up to the others." if self.policy.gives_up_partitions else ""),
                *problems,
            ]
        counts = self.counts + _counts(reading)
        return {
            "slot": self.number,
            "set": self.settings.own_set.name if self.settings.own_set else None,
            "pid": self.worker.pid if self.worker else None,
            "state": state,
            "cpus": self.cpus or allowed_cpus(),
            "pinned": self.cpus is not None,
            "restarts": self._restarts,
            "last_exit": self.last_exit,
            **{name: counts[name] for name in _COUNTS},
            "busy": len(reading.calls()),
            "partitions": reading.report.partitions,
            "problems": problems,
        }


def _counts(reading: Reading) -> Counter[str]:
    handled = {"processed": reading.total(PROCESSED), "failed_attempts": reading.total(FAILED)}
    return Counter(reading.report.counts | handled)
