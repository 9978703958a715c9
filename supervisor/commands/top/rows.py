"""Joins the samples into one row for each worker and each partition."""

import math
from collections import defaultdict
from dataclasses import dataclass

from kafkasup.shared.ipc.board import WorkerState
from kafkasup.shared.ipc.pauses import Pauses
from kafkasup.shared.ipc.states import StateViews
from kafkasup.supervisor.commands.top import trends
from kafkasup.supervisor.commands.top.samples import BrokerSample, HostSample, Samples
from kafkasup.supervisor.commands.top.trends import Excess, Pace, Trend, outliers, pace_of, trend_of
from kafkasup.supervisor.holders import Owned
from kafkasup.supervisor.overview import Overview, WorkerOverview
from kafkasup.worker.core.origin import PartitionId

_SILENT_TOO_LONG_S = 3
_OVERDUE_AFTER_S = 5
"""Past the interval. A peer that hangs gives no error for a long while."""


@dataclass
class PartitionRow:
    topic: str
    number: int
    owner: str | None
    """Empty if it has none, and None if that is not known."""
    trend: Trend
    owned: Owned | None
    is_paused: bool
    high_traffic: Excess | None = None
    high_lag: Excess | None = None

    @property
    def label(self) -> str:
        return f"{self.topic}[{self.number}]"

    @property
    def held_s(self) -> float:
        """0 unless that is too long."""
        return self.owned.held_s if self.owned and self.owned.is_held_too_long else 0

    @property
    def is_hot(self) -> bool:
        return bool(self.high_traffic or self.high_lag)

    @property
    def hot_keys(self) -> list[tuple[str, float]]:
        return self.owned.view.hot_keys if self.owned else []

    @property
    def badness(self) -> tuple[float, ...]:
        is_losing = self.trend.catch_up_s == math.inf
        return bool(self.held_s), self.owner == "", self.is_hot, is_losing, self.trend.lag or 0


@dataclass
class WorkerRow:
    worker: WorkerOverview
    pace: Pace
    is_holding: bool
    high_rate: Excess | None = None
    high_cpu: Excess | None = None

    @property
    def is_silent(self) -> bool:
        return self.worker.silent_s > _SILENT_TOO_LONG_S

    @property
    def is_troubled(self) -> bool:
        return (
            self.is_silent or self.is_holding or bool(self.worker.problems) or self.worker.state is WorkerState.BACKOFF
        )

    @property
    def is_hot(self) -> bool:
        return bool(self.high_rate or self.high_cpu)

    @property
    def load(self) -> float:
        """From 0 to 1. A worker is full when all its threads are busy, or when it has used up the GIL's one core."""
        return min(max(self.pace.busy, self.pace.cpu or 0), 1)

    @property
    def badness(self) -> tuple[float, ...]:
        # The load is rounded so that rows do not change places at each look.
        worker = self.worker
        return (
            self.is_troubled,
            worker.state is not WorkerState.RUNNING,
            self.is_hot,
            worker.restarts,
            round(self.load * 4),
        )


@dataclass
class Snapshot:
    overview: Overview
    pauses: Pauses
    states: StateViews
    workers: list[WorkerRow]
    partitions: list[PartitionRow]
    host_error: str
    host_age_s: float
    broker_error: str
    broker_age_s: float | None
    """With an error, the figures are the last that were seen, and this old."""


def snapshot_of(samples: Samples, now: float, interval_s: float) -> Snapshot:
    host = samples.host[-1]
    host_age_s, broker_age_s = now - host.at, now - samples.broker[-1].at if samples.broker else None
    host_error, broker_error = samples.host_error, samples.broker_error
    if not host_error and host_age_s > interval_s + _OVERDUE_AFTER_S:
        host_error = "The supervisor does not answer."
    if not broker_error and (broker_age_s or 0) > interval_s + _OVERDUE_AFTER_S:
        broker_error = "Kafka does not answer."
    partitions = _partition_rows(host, samples.broker, is_stale=bool(broker_error))
    holding = {row.owned.worker.slot for row in partitions if row.owned and row.held_s}
    workers = _worker_rows(samples.host, holding)
    return Snapshot(
        host.overview, host.pauses, host.states, workers, partitions, host_error, host_age_s, broker_error, broker_age_s
    )


def _worker_rows(samples: tuple[HostSample, ...], holding: set[int]) -> list[WorkerRow]:
    seen = defaultdict(list)
    for sample in samples:
        for worker in sample.overview.workers:
            seen[worker.slot].append((sample.at, worker))
    rows = {
        each.slot: WorkerRow(each, pace_of(seen[each.slot]), each.slot in holding)
        for each in samples[-1].overview.workers
    }
    for name in {row.worker.set for row in rows.values()}:
        # One with no partition is no yardstick.
        peers = {slot: row.pace for slot, row in rows.items() if row.worker.set == name and row.worker.partitions}
        for slot, excess in outliers({slot: pace.records for slot, pace in peers.items()}, trends.WORKER_RATE).items():
            rows[slot].high_rate = excess
        for slot, excess in outliers({slot: pace.cpu for slot, pace in peers.items()}, trends.WORKER_CPU).items():
            rows[slot].high_cpu = excess
    return list(rows.values())


def _partition_rows(host: HostSample, samples: tuple[BrokerSample, ...], *, is_stale: bool) -> list[PartitionRow]:
    lags, others = (samples[-1].lags, samples[-1].owners) if samples else ({}, None)
    slots = {which: each.worker.slot for which, each in host.owned.items()}
    for worker in host.overview.workers:
        slots |= {(topic, number): worker.slot for topic, numbers in worker.partitions.items() for number in numbers}
    known = {(topic, number) for topic, count in host.overview.topics.items() for number in range(count)}

    def row_of(which: PartitionId) -> PartitionRow:
        trend = trend_of([(each.at, each.lags[which]) for each in samples if which in each.lags and which in lags])
        owner = f"slot {slots[which]}" if which in slots else None if others is None else others.get(which, "")
        owned = host.owned.get(which)
        is_paused = owned.view.is_paused if owned else which in slots and host.pauses.covers(which)
        return PartitionRow(*which, owner, Trend(trend.lags) if is_stale else trend, owned, is_paused)

    by_topic: dict[str, dict[int, PartitionRow]] = defaultdict(dict)
    for topic, number in sorted({*known, *slots, *lags}):
        by_topic[topic][number] = row_of((topic, number))
    if not is_stale:
        for rows in by_topic.values():
            _mark_skew(rows)
    return [row for rows in by_topic.values() for row in rows.values()]


def _mark_skew(rows: dict[int, PartitionRow]) -> None:
    """`rows` are those of one topic."""
    for n, excess in outliers({n: row.trend.arriving for n, row in rows.items()}, trends.PARTITION_TRAFFIC).items():
        rows[n].high_traffic = excess
    for n, excess in outliers({n: row.trend.lag for n, row in rows.items()}, trends.PARTITION_LAG).items():
        rows[n].high_lag = excess if rows[n].trend.catch_up_s != 0 else None
