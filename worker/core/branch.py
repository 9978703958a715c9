"""One handler's share of one partition. A topic has several handlers if they are chosen by header."""

import heapq
from collections import deque

from kafkasup.worker.core.handler_state import HandlerState
from kafkasup.worker.core.jobs import Job


class Branch:
    """The branches of a partition share its lanes, so a key keeps its order across handlers.

    Each takes its own turns, so a handler that is slow or failing holds back only the keys that it has.
    """

    __slots__ = "handler", "held", "is_shared", "ready", "ready_jobs"

    def __init__(self, handler: HandlerState, *, is_shared: bool) -> None:
        self.handler, self.is_shared = handler, is_shared
        """By several threads or tasks. With only one, records keep their offset order for as long as none fails."""
        self.ready: deque[list[Job]] = deque()
        """Groups of jobs that hold their lanes."""
        self.ready_jobs = 0
        self.held: list[tuple[float, int, Job]] = []
        """A heap, by when each is due and its offset. See `History`."""

    def make_ready(self, group: list[Job], is_urgent: bool) -> None:
        if is_urgent:
            self.ready.appendleft(group)
        else:
            self.ready.append(group)
        self.ready_jobs += len(group)

    def take(self, length: int) -> list[Job]:
        """The first group, and those after it that fit. The jobs hold their lanes until `Lanes.free` gets them."""
        ready = self.ready
        jobs = ready.popleft()
        while ready and len(jobs) + len(group := ready[0]) <= length and _is_fresh(jobs) and _is_fresh(group):
            jobs += ready.popleft()
        self.ready_jobs -= len(jobs)
        return jobs

    def take_wide(self, width: int) -> list[Job]:
        """The first groups, for as long as each is one job with no history. No two of those share a lane."""
        ready = self.ready
        jobs: list[Job] = []
        while ready and len(jobs) < width and len(group := ready[0]) == 1 and _is_fresh(group):
            jobs += ready.popleft()
        self.ready_jobs -= len(jobs)
        return jobs

    def hold(self, job: Job, due: float) -> None:
        heapq.heappush(self.held, (due, job.offset, job))

    def release_first_held(self) -> None:
        heapq.heappop(self.held)

    def clear(self) -> None:
        self.ready.clear()
        self.held.clear()
        self.ready_jobs = 0


def _is_fresh(group: list[Job]) -> bool:
    first = group[0]
    return first.history is None
