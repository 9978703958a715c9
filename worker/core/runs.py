"""What an executor gets from the core, and what it gives back."""

import contextlib
from typing import TYPE_CHECKING

import msgspec

from kafkasup.worker.core.failure import Outcome
from kafkasup.worker.core.jobs import Effects, Job
from kafkasup.worker.core.ledger import Cells
from kafkasup.worker.core.origin import Origin

if TYPE_CHECKING:  # Cython looks for this import too.
    import cython
else:
    from kafkasup.shared import cython

RUN_LIMIT_S = 0.02
"""After this a run starts no further record, and what it has not started goes to others."""


@cython.no_gc
@cython.freelist(64)
@cython.cclass
class Run:
    """Jobs of one partition and handler that one executor calls one after another, with no lock. It holds their lanes.

    The executor pops each, and stops at the first failure. Before it pops the next, it says that the last has
    `succeeded`. The core may take the rest back at any time.

    The jobs of a wide run have a lane each. Any number of tasks pop one, and settle it as a `part`.
    """

    def __init__(
        self,
        origin: Origin,
        route: int,
        thread: int,
        since: float,
        jobs: list[Job],
        cells: Cells,
        is_behind_effects: bool,
        is_wide: bool = False,
    ) -> None:
        self.origin, self.route, self.thread = origin, route, thread
        self.since, self.until = since, since + RUN_LIMIT_S
        self.cells, self._unstarted = cells, jobs[::-1]
        self.jobs = self._unstarted if is_wide else jobs
        """A wide run forgets those that have started, or one slow call would keep the payloads of all."""
        self.is_behind_effects = is_behind_effects
        """Then its jobs finish only by way of the outbox, and their cells stay as they are."""
        self.is_wide = is_wide
        self.loan = 0
        """Its number, in a worker that has borrowed it."""

    @property
    def started(self) -> int:
        """It may rise at any moment, until its executor is done with it."""
        return len(self.jobs) - len(self._unstarted)

    def pop(self) -> Job | None:
        try:
            return self._unstarted.pop() if self._unstarted else None
        except IndexError:  # The core has just taken the rest back.
            return None

    def succeeded(self, job: Job, effects: Effects | None) -> None:
        if effects is not None:
            job.succeeded(effects)
            self.is_behind_effects |= not self.is_wide
        elif not self.is_behind_effects:
            self.cells.finish(job)

    def part(self, job: Job, since: float) -> "Run":
        """Of a wide run: a job that was started at that time, as a run of its own."""
        run = Run(self.origin, self.route, self.thread, since, [], self.cells, False)
        run.join(self, job)
        return run

    def join(self, wide: "Run", job: Job) -> None:
        """For a part: one more job of its partition that has succeeded."""
        self.jobs.append(job)
        self.is_behind_effects |= wide.is_behind_effects or job.effects is not None

    def borrow(self, loan: int, until: float) -> "Run":
        self.loan, self.until = loan, until
        return self

    def move_to(self, thread: int, now: float) -> None:
        """For one that is borrowed, and has waited for a thread."""
        self.thread, self.since = thread, now

    def recall(self) -> list[Job]:
        """Takes the unstarted jobs away, in order. An executor may be popping the next just now."""
        recalled = []
        with contextlib.suppress(IndexError):
            while True:
                recalled.append(self._unstarted.pop(0))
        return recalled[::-1]

    def shorten(self, started: int) -> list[Job]:
        """Leaves it only the last of the first so many. Returns those before that, which have succeeded."""
        done, self.jobs = self.jobs[: max(started - 1, 0)], self.jobs[:started][-1:]
        return done


class Result(msgspec.Struct, frozen=True, gc=False):
    """How a run ended. Every job that it started has succeeded, except that the last has the `outcome`."""

    outcome: Outcome = None
    calls: int = 0
    dropped: int = 0
    """How many calls returned, and how many of those reached no handler."""
    handled: int = 0
    """In records."""
    took_s: float = 0.0
    """The time that so many calls take as a rule."""
