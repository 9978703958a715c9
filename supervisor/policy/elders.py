"""A slot's earlier workers that have given it up, and are only finishing their long calls."""

import signal
from typing import NamedTuple

from kafkasup.shared.clock import Clock
from kafkasup.shared.ipc.board import Report, WorkerState
from kafkasup.shared.logs import logger_for
from kafkasup.supervisor.policy.blame import log_stacks
from kafkasup.supervisor.policy.ports import Worker
from kafkasup.supervisor.policy.watchdog import Action, Watchdog


class _Elder(NamedTuple):
    worker: Worker
    watchdog: Watchdog
    ending_s: float
    """For its stop hooks."""


class Elders:
    def __init__(self, slot: int, clock: Clock) -> None:
        self._slot, self._clock = slot, clock
        self._all: list[_Elder] = []
        self.partitions: list[tuple[str, int]] = []
        self.waits: list[str] = []
        """These two tell of their calls, as of the last `watch`."""

    def __bool__(self) -> bool:
        return bool(self._all)

    def add(self, worker: Worker, watchdog: Watchdog, ending_s: float) -> None:
        self._all.append(_Elder(worker, watchdog, ending_s))
        self.watch(Report())

    def watch(self, present: Report) -> None:
        """`present` is that of the slot's worker. Their calls keep their timeouts."""
        self.partitions, self.waits = [], []
        for worker, watchdog, ending_s in self._all:
            seen = worker.read()
            action = watchdog.observe(seen.calls(), seen.heartbeat_ns / 1e9, self._clock.now(), seen.waits)
            own = seen.report.lingering if seen.calls() else []
            has_moved = present.state is WorkerState.RUNNING and any(
                n not in present.partitions.get(t, ()) for t, n in own
            )
            if action is Action.ASK_TO_DRAIN:
                logger_for("cut_off").error("Slot {}: a call of its last worker has timed out.", self._slot)
                worker.send(signal.SIGUSR1)
            elif action is Action.KILL or has_moved:
                worker.end_within(0)
            if seen.calls():
                calls = "1 long call" if len(seen.calls()) == 1 else f"{len(seen.calls())} long calls"
                names = ", ".join(f"{topic}[{number}]" for topic, number in own)
                self.partitions += own
                self.waits.append(f"Its old worker, pid {worker.pid}, is finishing {calls} of {names}.")
            else:
                worker.end_within(ending_s)

    def end(self) -> None:
        """Their partitions are about to go to another owner."""
        for each in self._all:
            each.worker.end_within(0)
            each.worker.exit_code()

    def reap(self) -> list[Worker]:
        ended = [each.worker for each in self._all if each.worker.exit_code() is not None]
        self._all = [each for each in self._all if each.worker not in ended]
        for worker in ended:
            log_stacks(self._slot, worker)
        return ended
