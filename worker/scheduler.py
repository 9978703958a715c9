"""Decides which record runs next. Pure: no thread, no clock, no client.

Records that must not overlap share a lane, and only the first of a lane is ready. Partitions with
something ready take turns, and within one a lane goes to the back after each record. So a slow record
delays its own lane alone, and neither a hot key nor a hot partition can take every turn.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any

import msgspec

from kafkasup.worker.ledger import Ledger


class Window:
    """The records of one assignment of one partition that have been let in and are unfinished."""

    __slots__ = ("bytes", "closed", "lanes", "ledger", "ready", "route", "running", "token")

    def __init__(self, ledger: Ledger, route: int, token: int) -> None:
        self.ledger = ledger
        self.route = route
        self.token = token
        self.ready: deque[Job] = deque()
        self.lanes: dict[Hashable, deque[Job] | None] = {}
        """For each busy lane, the jobs that wait behind its first."""
        self.running = 0
        self.bytes = 0
        self.closed = False


class Job(msgspec.Struct, gc=False):
    window: Window
    message: Any
    offset: int
    lane: Hashable
    """None for a record that has no order."""
    size: int
    cell: int
    attempt: int = 1


class Scheduler:
    def __init__(self) -> None:
        self.turns: deque[Window] = deque()
        """Exactly the windows that have a job ready."""
        self._waiting: list[tuple[float, int, Job]] = []
        self._tiebreak = itertools.count()

    def admit(
        self,
        window: Window,
        messages: Sequence[Any],
        offsets: Sequence[int],
        lanes: Sequence[Hashable],
        sizes: Sequence[int],
    ) -> int:
        """Queue the first of these records, as many as the ledger takes. Returns how many."""
        cells = window.ledger.admit(offsets)
        busy, ready = window.lanes, window.ready
        had_turn = bool(ready)
        for job in map(Job, itertools.repeat(window), messages, offsets, lanes, sizes, cells):
            lane = job.lane
            if lane is None:
                ready.append(job)
            elif lane not in busy:
                busy[lane] = None
                ready.append(job)
            elif (behind := busy[lane]) is None:
                busy[lane] = deque((job,))
            else:
                behind.append(job)
        window.bytes += sum(sizes[: len(cells)])
        if ready and not had_turn:
            self.turns.append(window)
        return len(cells)

    def take(self) -> Job | None:
        """The next job, which is running until it is passed to `finish` or `retry`."""
        turns = self.turns
        if not turns:
            return None
        window = turns[0]
        job = window.ready.popleft()
        if window.ready:
            turns.rotate(-1)
        else:
            turns.popleft()
        window.running += 1
        return job

    def take_from(self, window: Window) -> Job:
        """Like `take`, for a caller that picks the partition. The window must have a job ready."""
        job = window.ready.popleft()
        if not window.ready:
            self.turns.remove(window)
        window.running += 1
        return job

    def finish(self, job: Job) -> None:
        window = job.window
        # The ledger first: a lane is free only once a crash could no longer run its record again.
        window.ledger.finish(job.cell)
        window.running -= 1
        window.bytes -= job.size
        if job.lane is not None and not window.closed:
            if behind := window.lanes[job.lane]:
                if not window.ready:
                    self.turns.append(window)
                window.ready.append(behind.popleft())
            else:
                del window.lanes[job.lane]

    def retry(self, job: Job, due: float) -> None:
        """The job failed. It keeps its lane, but no thread, until `release_due` is told that time."""
        job.window.running -= 1
        if not job.window.closed:
            job.attempt += 1
            heapq.heappush(self._waiting, (due, next(self._tiebreak), job))

    def release_due(self, now: float) -> float:
        """Make ready the jobs whose wait is over. Returns when the next one's is."""
        while self._waiting and self._waiting[0][0] <= now:
            job = heapq.heappop(self._waiting)[2]
            if not job.window.ready:
                self.turns.append(job.window)
            job.window.ready.append(job)
        return self._waiting[0][0] if self._waiting else float("inf")

    def close(self, windows: Sequence[Window]) -> None:
        """Start nothing more from these. What was queued stays unfinished; what runs may still finish."""
        for window in windows:
            if window.ready:
                self.turns.remove(window)
            window.closed = True
            window.ready.clear()
            window.lanes.clear()
        self._waiting = [entry for entry in self._waiting if not entry[2].window.closed]
        heapq.heapify(self._waiting)
