"""The clock of one partition, for its timers, windows and `ttl`. Times are milliseconds since the epoch.

Each record gets a time as it is admitted: the latest timestamp so far. So times never fall as offsets rise, and the
clock shows that of the first record which has yet to be handled. A record whose key has a timer that is due by its time
waits until the clock gets there, and then runs behind that timer. It waits only for earlier offsets, so never for ever.
"""

import heapq
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kafkasup.worker.core.jobs import Job

_MOST_ENDS = 1024


class Timers(NamedTuple):
    route: int
    job_for: Callable[[bytes, int], Job]
    """Makes the job for a record's key, and the time at which that key's first timer is due."""


class Timeline:
    def __init__(self, time: int, timers: Timers | None, *, follows_records: bool) -> None:
        """Forwarded records come from many partitions, so only `note_end` can tell the time there."""
        self.timers, self._follows_records = timers, follows_records
        self.firing: set[int] = set()
        """The ids of the timers whose jobs are unfinished."""
        self._next = time
        """The least time of a record that has yet to be admitted."""
        self._ends: deque[tuple[int, int]] = deque()
        self._unhandled: OrderedDict[int, int] = OrderedDict()
        """By offset: the time."""
        self._waiting: list[tuple[int, int, Job]] = []

    @property
    def time(self) -> int:
        return next(iter(self._unhandled.values()), self._next)

    @property
    def first_unhandled(self) -> int | None:
        return next(iter(self._unhandled), None)

    def note_end(self, end: int, time: int, position: int) -> None:
        """All that was written before that time lies below the offset `end`."""
        ends = self._ends
        if ends and ends[-1][0] == end:
            time = max(time, ends.pop()[1])
        elif len(ends) == _MOST_ENDS:
            self._ends = ends = deque(list(ends)[::2])
        ends.append((end, time))
        self._pass(position)

    def admit(self, jobs: list[Job], position: int, wall_ms: int) -> None:
        """A timestamp that lies ahead of the wall clock moves nothing, or one bad record would end a whole backlog."""
        for job in jobs:
            if self._ends and self._ends[0][0] <= job.offset:
                self._pass(job.offset)
            if self._follows_records and self._next < (stamp := job.message.timestamp()[1]) <= wall_ms:
                self._next = stamp
            self._unhandled[job.at(self._next).offset] = self._next
        self._pass(position)

    def handled(self, jobs: list[Job]) -> None:
        """Their effects, if they have any, will be committed no later than those of any timer that fires from now."""
        forget = self._unhandled.pop
        for job in jobs:
            if job.batch is None:
                forget(job.offset, None)
            else:
                for message in job.batch:
                    forget(message.offset(), None)

    def wait(self, job: Job, due: int) -> None:
        heapq.heappush(self._waiting, (due, job.offset, job))

    def take_waiting(self) -> Iterator[tuple[Job, int]]:
        """The records whose timers may fire now, each with the time of that timer."""
        while self._waiting and self._waiting[0][0] <= self.time:
            due, _, job = heapq.heappop(self._waiting)
            yield job, due

    def began(self, timers: list[Job]) -> None:
        self.firing.update([job.offset for job in timers])

    def ended(self, timers: list[Job]) -> None:
        self.firing.difference_update([job.offset for job in timers])

    def _pass(self, position: int) -> None:
        while self._ends and self._ends[0][0] <= position:
            self._next = max(self._next, self._ends.popleft()[1])
