"""Keeps one partition's records in order. Records that must not overlap share a lane.

Jobs are ready in groups. A group holds the lanes of all its jobs, and may have several of one lane, since one thread
runs them in turn. A job whose lane another group holds waits behind that lane, and goes to the back of the line when
the lane is free. So a slow record delays its own lane alone, and a hot key cannot take every turn.
"""

from collections import deque
from collections.abc import Hashable

from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.jobs import Job

_MOST_LENT_BYTES = 1 << 20
_AWAY = object()
"""As a holder: a group that takes no more jobs."""


class Lanes:
    """`length` is always the most jobs that a group should have. The jobs of one group have one branch."""

    def __init__(self, branches: dict[int, Branch]) -> None:
        self._branches = branches
        self._holders: dict[Hashable, object] = {}
        self._behind: dict[Hashable, deque[Job]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._holders

    def add(self, jobs: list[Job], length: int) -> None:
        """They have one branch, and come after all that is here. If any has a history, `length` must be 1."""
        make_ready = self._branches[jobs[0].route].make_ready
        for group in self._grouped(jobs, length):
            make_ready(group, is_urgent=group[0].history is not None)

    def free(self, done: list[Job], kept: Job | None, unstarted: list[Job], length: int) -> None:
        """For what was taken, in that order. `kept` goes on holding its lane, and the unstarted are first in line."""
        holders, behind = self._holders, self._behind
        for job in done:
            holders.pop(job.lane, None)
        if kept is not None or unstarted:
            self._put_back(kept, unstarted, length)
        if behind:
            for job in done:
                if job.lane in behind and job.lane not in holders:
                    self._move_up(job.lane)

    def take_stretches(self, branch: Branch, length: int, keep: int) -> list[Job]:
        """Long stretches of few lanes, so that there are lanes left for others. None of the jobs has ever failed."""
        ready, size = branch.ready, 0
        jobs: list[Job] = []
        while len(ready) > keep and len(jobs) < length and size < _MOST_LENT_BYTES and ready[0][0].history is None:
            group = branch.take(1)
            self._lengthen(group, min(length - len(jobs), _MOST_LENT_BYTES // (group[0].size + 1)))
            jobs += group
            size += sum([job.size for job in group])
        return jobs

    def _lengthen(self, group: list[Job], length: int) -> None:
        """For one that was taken: add the jobs that wait behind its last."""
        if (waiting := self._behind.get(lane := group[-1].lane)) is None:
            return
        while waiting and len(group) < length and waiting[0].history is None and waiting[0].route == group[0].route:
            group.append(waiting.popleft())
        if not waiting:
            del self._behind[lane]

    def next_behind(self, lane: Hashable) -> Job | None:
        return self._behind[lane][0] if lane in self._behind else None

    def put_next(self, job: Job) -> None:
        """For a part of a job that was taken. It follows the part that keeps the lane."""
        self._behind.setdefault(job.lane, deque()).appendleft(job)

    def _grouped(self, jobs: list[Job], length: int) -> list[list[Job]]:
        hold, behind = self._holders.setdefault, self._behind
        groups: list[list[Job]] = []
        group: list[Job] = []
        holder = object()  # Not the group, which would keep its payloads for as long as any of its lanes is held.
        for job in jobs:
            if hold(job.lane, holder) is holder:
                group.append(job)
                if len(group) == length:
                    groups.append(group)
                    group, holder = [], object()
            elif job.lane in behind:
                behind[job.lane].append(job)
            else:
                behind[job.lane] = deque((job,))
        return [*groups, group] if group else groups

    def _put_back(self, kept: Job | None, unstarted: list[Job], length: int) -> None:
        holders, behind = self._holders, self._behind
        for job in unstarted:
            holders.pop(job.lane, None)
        if kept is not None:
            holders[kept.lane] = _AWAY
        later = {job.lane: behind.pop(job.lane) for job in unstarted if job.lane in behind}
        for group in reversed(self._grouped(unstarted, length)):
            self._branches[group[0].route].make_ready(group, is_urgent=True)
        for lane, jobs in later.items():
            jobs.extendleft(reversed(behind.get(lane, ())))
            behind[lane] = jobs

    def _move_up(self, lane: Hashable) -> None:
        waiting = self._behind[lane]
        group = [first := waiting.popleft()]
        branch, is_plain = self._branches[first.route], first.history is None
        self._lengthen(group, branch.handler.run_length if is_plain else 1)
        self._holders[lane] = _AWAY
        branch.make_ready(group, is_urgent=not is_plain)
