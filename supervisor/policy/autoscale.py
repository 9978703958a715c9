"""Computes the number of workers for `--procs MIN:MAX`, in each set that has such a range.

While workers are busy, their rate says how many it takes to clear the lag within a minute. Lag behind a stuck record or
a rate limit leaves them idle, and in an outage their calls fail, so those add none. When there has long been no lag,
their load says how few could carry it. A removal that has to be undone makes the next one wait twice as long.
"""

import math
import sys
from collections import deque
from statistics import fmean
from typing import NamedTuple

from kafkasup.shared.config.kinds import Span
from kafkasup.shared.ipc.board import WorkerState
from kafkasup.shared.ipc.lags import Lags
from kafkasup.shared.ipc.pauses import Pauses
from kafkasup.supervisor.policy.fleet import Fleet
from kafkasup.supervisor.policy.slot import Slot

_UP_AFTER_S, _DOWN_AFTER_S, _LONGEST_DOWN_AFTER_S = 4, 60, 3840
_HIGH_LAG_S, _LOW_LAG_S = 5, 2
"""In seconds of work, beyond what is merely uncommitted."""
_CLEARS_WITHIN_S = 60
_BUSY, _SPARE = 0.7, 0.6
_LONGEST_STEP = 4
_LEAST_GAIN, _FUTILE_FOR_S = 0.25, 300
"""While added workers gain less than this part of their share, the limit is elsewhere, and no more are added."""
_SETTLE_S, _STALE_S = 2, 15
"""The first is after a change, for the rebalance."""


class Sample(NamedTuple):
    at: float
    workers: int
    lag: int
    processed: int
    failed: int
    """Both are totals."""
    load: float
    """The workers' mean, from 0 to 1."""
    can_feed: int
    """How many workers the partitions are enough for."""
    can_add: int
    """How many more the lag is spread widely enough for."""


class Resize(NamedTuple):
    workers: int
    reason: str


class WorkerCount:
    def __init__(self, low: int, high: int, commit_interval_s: float) -> None:
        self._low, self._high = low, high
        self._commit_interval_s = commit_interval_s
        self._samples: deque[Sample] = deque()
        self._workers = 0
        self._settled_at = self._added_at = self._removed_at = -math.inf
        self._down_after_s = _DOWN_AFTER_S
        self._least_rate = 0.0

    def observe(self, sample: Sample) -> Resize | None:
        """Call every few seconds."""
        if sample.workers != self._workers or (self._samples and sample.at - self._samples[-1].at > _STALE_S):
            self._workers, self._settled_at = sample.workers, sample.at + _SETTLE_S
            self._samples.clear()
        if sample.at < self._settled_at:
            return None
        self._samples.append(sample)
        while len(self._samples) > 1 and sample.at - self._samples[1].at >= self._down_after_s:
            self._samples.popleft()
        return self._more(sample) or self._fewer(sample)

    def _more(self, now: Sample) -> Resize | None:
        # The lag moves in steps, one for each commit.
        long_s = min(max(_UP_AFTER_S, 3 * self._commit_interval_s), _DOWN_AFTER_S)
        first = next((each for each in reversed(self._samples) if now.at - each.at >= long_s), None)
        if first is None:
            return None
        window, seconds = [each for each in self._samples if each.at >= first.at], now.at - first.at
        rate, growth = (now.processed - first.processed) / seconds, (now.lag - first.lag) / seconds
        shortfall = growth + now.lag / _CLEARS_WITHIN_S
        most = min(self._high, now.can_feed, now.workers + now.can_add, _LONGEST_STEP * now.workers)
        is_lagging = min(each.lag for each in window) > rate * (_HIGH_LAG_S + self._commit_interval_s) > 0
        is_busy = fmean(each.load for each in window) >= _BUSY and now.failed - first.failed < rate * seconds / 2
        is_futile = rate < self._least_rate and now.at < self._added_at + _FUTILE_FOR_S
        if is_futile or not (is_lagging and is_busy and shortfall > 0 and now.workers < most):
            return None
        if now.at - self._removed_at < 5 * self._down_after_s:
            self._down_after_s = min(2 * self._down_after_s, _LONGEST_DOWN_AFTER_S)
        elif self._removed_at > -math.inf:
            self._down_after_s = max(self._down_after_s // 2, _DOWN_AFTER_S)
        workers = min(math.ceil(now.workers * (1 + shortfall / rate)), most)
        self._least_rate = rate * (1 + _LEAST_GAIN * (workers / now.workers - 1))
        self._added_at, self._removed_at = now.at, -math.inf
        found = f"the lag is {now.lag:,} and changes by {growth:+,.0f} a second"
        return Resize(workers, f"{found}, while busy workers run {rate:,.0f}")

    def _fewer(self, now: Sample) -> Resize | None:
        first, window = self._samples[0], self._samples
        if now.workers <= self._low or now.at - first.at < self._down_after_s:
            return None
        if (can_feed := max(each.can_feed for each in window)) < now.workers:
            return Resize(max(can_feed, self._low), f"the partitions are enough for only {can_feed}")
        rate = (now.processed - first.processed) / (now.at - first.at)
        # A few records are always on their way, however low the rate.
        low_lag = max(rate * (_LOW_LAG_S + self._commit_interval_s), 10 * now.workers)
        load = fmean(each.load for each in window)
        workers = max(int(load * now.workers / _SPARE) + 1, now.workers // 2, self._low)
        if max(each.lag for each in window) > low_lag or workers >= now.workers:
            return None
        self._removed_at, self._least_rate = now.at, 0
        return Resize(workers, f"there was no lag for {self._down_after_s} s, at {load:.0%} load")


class Autoscaler:
    """Measures the sets of the fleet's present release, and scales each as its `WorkerCount` decides."""

    def __init__(self, fleet: Fleet) -> None:
        self.policies = {
            name: WorkerCount(*own.procs, own.commit_interval)
            for name, own in fleet.release.sets.items()
            if isinstance(own.procs, Span)
        }
        self._fleet = fleet
        self._last_lags_at = 0.0

    def observe(self, lags: Lags, pauses: Pauses) -> None:
        """Lags that it has seen before are passed over."""
        if lags.at == self._last_lags_at:
            return
        self._last_lags_at = lags.at
        for name, policy in self.policies.items():
            slots = self._fleet.of_set(name)
            is_whole = all(slot.seen.report.state is WorkerState.RUNNING for slot in slots)
            if is_whole and (decision := policy.observe(_sample(slots, lags, pauses))):
                self._fleet.scale(name, *decision)


def _sample(slots: list[Slot], lags: Lags, pauses: Pauses) -> Sample:
    """Other hosts' partitions are their own business."""
    reports, settings = [slot.seen.report for slot in slots], slots[0].settings
    owned = {(topic, n) for report in reports for topic, numbers in report.partitions.items() for n in numbers}
    behind = [
        each.records or 0
        for each in lags.partitions
        if (at := (each.topic, each.number)) in owned and not pauses.covers(at)
    ]
    processed, failed = (sum(slot.totals().counts[name] for slot in slots) for name in ("processed", "failed_attempts"))
    # A worker that has one of many partitions to itself can be the only busy one, and another would not help it.
    load = fmean(min(report.load, 1) for report in reports)
    can_feed = len(owned) // (1 if settings.follows_partitions else settings.consumers)
    can_add = round(sum(behind) / max([1, *behind]))
    if settings.share_work and owned:
        can_feed = can_add = sys.maxsize
    return Sample(lags.at, len(slots), sum(behind), processed, failed, load, can_feed, can_add)
