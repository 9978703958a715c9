"""What an executor gets from the core, and what it gives back."""

import contextlib

import msgspec

from kafkasup.shared.api.outputs import Output
from kafkasup.worker.core.failure import Outcome
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.origin import Origin

RUN_LIMIT_S = 0.01
"""After this a run starts no further record, and what it has not started goes to others."""

Effects = list[Output]
"""All that one successful attempt has produced. It finishes and commits together with its record."""


class Run(msgspec.Struct, eq=False, gc=False):
    """Jobs of one partition and handler that one executor calls one after another, with no lock. It holds their lanes.

    The executor pops each from `unstarted`, and stops at the first failure. Before it pops the next, it notes the
    effects of the last, or clears its cell in `words`. The core may take the rest back at any time.
    """

    origin: Origin
    route: int
    thread: int
    since: float
    jobs: list[Job]
    unstarted: list[Job]
    """Last first."""
    words: memoryview
    """The ledger's."""
    is_behind_effects: bool = False
    """Then its jobs finish only by way of the outbox, and the executor leaves `words` alone."""
    is_wide: bool = False
    """Then its jobs have a lane each, and any number of tasks pop them. They come back in runs of their own."""
    loan: int = 0
    """Its number, in a worker that has borrowed it."""
    limit_s: float = RUN_LIMIT_S
    effects: dict[int, Effects] | None = None
    """By offset."""

    @property
    def started(self) -> int:
        """Ask only once its executor is done with it."""
        return len(self.jobs) - len(self.unstarted)

    def add_effects(self, offset: int, effects: Effects) -> None:
        if self.effects is None:
            self.effects = {}
        self.effects[offset], self.is_behind_effects = effects, True

    def part(self, jobs: list[Job], since: float) -> "Run":
        """Of a wide run, for jobs that have been started."""
        return Run(self.origin, self.route, self.thread, since, jobs, [], self.words)

    def add(self, job: Job, effects: Effects, is_behind_effects: bool) -> None:
        """To such a part."""
        self.jobs.append(job)
        self.is_behind_effects |= is_behind_effects
        if effects:
            self.add_effects(job.offset, effects)

    def recall(self) -> list[Job]:
        """Takes the unstarted jobs away, in order. An executor may be popping the next just now."""
        recalled = []
        with contextlib.suppress(IndexError):
            while True:
                recalled.append(self.unstarted.pop(0))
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
