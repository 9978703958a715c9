"""A slot: the CPUs, member ids and history that outlive each worker process."""

import time
from dataclasses import dataclass, field
from typing import Any

from kafkasup.shared.board import FAILED, PROCESSED, Reading, read_board
from kafkasup.shared.rundir import RunDir
from kafkasup.supervisor.child import Child
from kafkasup.supervisor.restarts import RestartPolicy
from kafkasup.supervisor.topology import allowed_cpus


@dataclass
class Slot:
    number: int
    cpus: list[int] | None
    worker: Child | None = None
    due: float = 0.0
    """When to start a worker, while there is none."""
    policy: RestartPolicy = field(default_factory=RestartPolicy)
    restarts: int = 0
    last_exit: str | None = None
    # Of the slot's dead processes, so that the counts never go down.
    processed: int = 0
    failed: int = 0
    resets: int = 0

    def bury(self, last: Reading, cause: str) -> None:
        self.worker = None
        self.last_exit = cause
        self.processed += last.total(PROCESSED)
        self.failed += last.total(FAILED)
        self.resets += last.report.resets

    def status(self, run_dir: RunDir, *, stopping: bool) -> dict[str, Any]:
        reading = read_board(run_dir, self.worker.pid) if self.worker else Reading()
        state, problems = reading.report.state, reading.report.problems
        if self.worker is None and stopping:
            state = "stopped"
        elif self.worker is None:
            state = "backoff"
            problems = [
                f"{self.policy.fruitless_deaths} processes in a row died with no record finished, the last "
                f"with {self.last_exit}. The next starts in {max(self.due - time.monotonic(), 0):.0f} s."
            ]
        return {
            "slot": self.number,
            "pid": self.worker.pid if self.worker else None,
            "state": state,
            "cpus": self.cpus or allowed_cpus(),
            "pinned": self.cpus is not None,
            "restarts": self.restarts,
            "last_exit": self.last_exit,
            "processed": self.processed + reading.total(PROCESSED),
            "failed_attempts": self.failed + reading.total(FAILED),
            "resets": self.resets + reading.report.resets,
            "partitions": reading.report.partitions,
            "problems": problems,
        }
