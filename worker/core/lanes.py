"""Keeps one partition's records in order. Records that must not overlap share a lane.

Jobs are ready in groups. A group holds the lanes of all its jobs, and may have several of one lane, since one thread
runs them in turn. A job whose lane another group holds waits behind that lane, and goes to the back of the line when
the lane is free. So a slow record delays its own lane alone, and a hot key cannot take every turn.
"""

import sys
from collections.abc import Hashable

from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.jobs import Job, bytes_of

_MOST_LENT_BYTES = 1 << 20
_AWAY = object()
"""As a holder: a group that takes no more jobs."""


class Lanes:
    """The jobs of one group have one branch, and are at most as many as its handler's run."""

    def __init__(self, branches: dict[int, Branch]) -> None:
        self._branches = branches
        self._holders: dict[Hashable, object] = {}
        self._behind: dict[Hashable, list[Job]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._holders

    def add(self, jobs: list[Job]) -> None:
        """They come after all that is here."""
        for group in self._grouped(jobs, False):
            first = group[0]
            branch = self._branches[first.route]
            branch.make_ready(group, first.history is not None)

    def free(self, done: list[Job], kept: Job | None, unstarted: list[Job]) -> None:
        """For what was taken, in that order. `kept` goes on holding its lane, and the unstarted are first in line."""
        holders, behind = self._holders, self._behind
        for job in done:
            holders.pop(job.lane, None)
        if kept is not None or unstarted:
            self._put_back(kept, unstarted)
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
            size += bytes_of(group)
        return jobs

    def next_behind(self, lane: Hashable) -> Job | None:
        return self._behind[lane][0] if lane in self._behind else None

    def put_next(self, job: Job) -> None:
        """For a part of a job that was taken. It follows the part that keeps the lane."""
        self._behind.setdefault(job.lane, []).insert(0, job)

    def _grouped(self, jobs: list[Job], is_put_back: bool) -> list[list[Job]]:
        holders, behind = self._holders, self._behind
        groups: list[list[Job]] = []
        group: list[Job] = []
        holder, route, length, room = _AWAY, -1, 0, 0
        for job in jobs:
            if job.route != route:
                route, room, branch = job.route, 0, self._branches[job.route]
                # With one thread there is nobody to share a long group with, and its jobs keep their order.
                length = sys.maxsize if is_put_back and not branch.is_shared else branch.handler.run_length
            if not room or job.history is not None:
                # The holder is not the group, which would keep its payloads for as long as any of its lanes is held.
                group, holder, room = [], object(), length if job.history is None else 1
            if holders.setdefault(job.lane, holder) is holder:
                if not group:
                    groups.append(group)
                group.append(job)
                room -= 1
            elif (waiting := behind.get(job.lane)) is None:
                behind[job.lane] = [job]
            else:
                waiting.append(job)
        return groups

    def _put_back(self, kept: Job | None, unstarted: list[Job]) -> None:
        holders, behind = self._holders, self._behind
        for job in unstarted:
            holders.pop(job.lane, None)
        if kept is not None:
            holders[kept.lane] = _AWAY
        later = {job.lane: behind.pop(job.lane) for job in unstarted if job.lane in behind}
        for group in reversed(self._grouped(unstarted, True)):
            self._branches[group[0].route].make_ready(group, True)
        for lane, jobs in later.items():
            behind.setdefault(lane, []).extend(jobs)

    def _move_up(self, lane: Hashable) -> None:
        first = self._behind[lane].pop(0)
        group, branch = [first], self._branches[first.route]
        self._lengthen(group, branch.handler.run_length if first.history is None else 1)
        self._holders[lane] = _AWAY
        branch.make_ready(group, first.history is not None)

    def _lengthen(self, group: list[Job], length: int) -> None:
        """For one that has its lanes: add the jobs that wait behind its last."""
        last, before = group[-1], len(group)
        if (waiting := self._behind.get(last.lane)) is None:
            return
        for job in waiting:
            if len(group) >= length or job.history is not None or job.route != last.route:
                break
            group.append(job)
        del waiting[: len(group) - before]
        if not waiting:
            del self._behind[last.lane]
