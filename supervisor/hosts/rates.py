"""Turns the hosts' counts into rates and handler times. Pure."""

from bisect import bisect_left
from collections import deque
from itertools import accumulate
from typing import NamedTuple

from kafkasup.shared.ipc.timings import BOUNDS_S, Timings, summed
from kafkasup.supervisor.hosts.picture import Picture
from kafkasup.supervisor.hosts.records import HostReport

_REPORTS = 4
"""Each rate spans so many, which is about 6 s."""


class Moment(NamedTuple):
    """Of the whole group. What is not known is None."""

    at: float
    lag: int | None
    done: float | None
    failed: float | None
    dead_lettered: float | None
    """These three are a second's."""
    mean_ms: float | None
    p99_ms: float | None
    """The end of the bucket that it lies in."""


class Rates:
    def __init__(self) -> None:
        self.by_host: dict[str, float] = {}
        self._reports: dict[str, deque[HostReport]] = {}

    def add(self, picture: Picture, lag: int | None, now: float) -> Moment:
        latest = [each.report for each in picture.hosts if each.report and each.standing == "reporting"]
        self._reports = {each.host: self._reports.get(each.host, deque(maxlen=_REPORTS)) for each in latest}
        for report in latest:
            own = self._reports[report.host]
            if own and report.counts.get("processed", 0) < own[-1].counts.get("processed", 0):  # A new supervisor.
                own.clear()
            if not own or report.at > own[-1].at:
                own.append(report)
        spans = [(own[0], own[-1]) for own in self._reports.values() if len(own) > 1]
        self.by_host = {last.host: _rate(first, last, "processed") for first, last in spans}
        done, failed, dead = (
            sum(_rate(*span, name) for span in spans) if spans else None
            for name in ("processed", "failed_attempts", "dead_lettered")
        )
        *buckets, seconds = summed(_timings_between(*span) for span in spans)
        if not (calls := sum(buckets)):
            return Moment(now, lag, done, failed, dead, None, None)
        slowest = min(bisect_left(list(accumulate(buckets)), 0.99 * calls), len(BOUNDS_S) - 1)
        return Moment(now, lag, done, failed, dead, 1000 * seconds / calls, 1000 * BOUNDS_S[slowest])


def _rate(first: HostReport, last: HostReport, name: str) -> float:
    return max(last.counts.get(name, 0) - first.counts.get(name, 0), 0) / (last.at - first.at)


def _timings_between(first: HostReport, last: HostReport) -> Timings:
    """Another release may have other buckets."""
    before, after = (summed(own for own in e.timings.values() if len(own) == len(BOUNDS_S) + 2) for e in (first, last))
    return [max(new - old, 0) for old, new in zip(before, after, strict=True)]
