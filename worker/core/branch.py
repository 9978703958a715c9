"""One handler's share of one partition. A topic has several handlers if they are chosen by header."""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.policy import Route

if TYPE_CHECKING:
    from kafkasup.worker.core.queue import Queue


@dataclass(eq=False, slots=True)
class Branch:
    """The branches of a partition share its lanes, so a key keeps its order across handlers.

    Each takes its own turns, so a handler that is slow or failing holds back only the keys that it has.
    """

    route: Route
    queue: "Queue"
    ready: deque[list[Job]] = field(default_factory=deque)
    """Groups of jobs that hold their lanes."""
    ready_jobs: int = 0
    held: list[tuple[float, int, Job]] = field(default_factory=list)
    """A heap of jobs that have failed `attempts` times and may be good, by when each is due and its offset."""
    has_turn: bool = False

    def make_ready(self, group: list[Job], *, is_urgent: bool = False) -> None:
        if is_urgent:
            self.ready.appendleft(group)
        else:
            self.ready.append(group)
        self.ready_jobs += len(group)

    def take(self, length: int) -> list[Job]:
        """The first group, and those after it that fit. The jobs hold their lanes until `Lanes.free` gets them."""
        ready = self.ready
        jobs = ready.popleft()
        if jobs[0].history is None:
            while ready and len(jobs) + len(ready[0]) <= length and ready[0][0].history is None:
                jobs += ready.popleft()
        self.ready_jobs -= len(jobs)
        return jobs

    def take_wide(self, width: int) -> list[Job]:
        """The first groups, for as long as each is one job with no history. No two of those share a lane."""
        ready, jobs = self.ready, []
        for group in islice(ready, width):
            if len(group) > 1 or group[0].history is not None:
                break
            jobs.append(group[0])
        for _ in jobs:
            ready.popleft()
        self.ready_jobs -= len(jobs)
        return jobs

    def clear(self) -> None:
        self.ready.clear()
        self.held.clear()
        self.ready_jobs = 0
