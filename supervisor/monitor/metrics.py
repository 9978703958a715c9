"""The metrics. Their names and labels are public: docs/reference/monitoring.md lists them."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from kafkasup.shared.ipc.board import WorkerState
from kafkasup.shared.ipc.counts import of_handlers
from kafkasup.shared.ipc.lags import read_lags
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.ipc.states import StateViews
from kafkasup.shared.ipc.timings import BOUNDS_S
from kafkasup.supervisor.holders import owned_partitions
from kafkasup.supervisor.overview import SILENT_AFTER_S, Overview, read_overview
from kafkasup.supervisor.policy.restarts import RESTART_CAUSES
from kafkasup.supervisor.states import age_s, behind_s, states_of

_LAG_STALE_AFTER_S = 15
_OUTCOMES = ("handled", "dropped", "dead_lettered", "skipped")
_STATES = tuple(state for state in WorkerState if state is not WorkerState.STANDBY)
"""A successor on standby has no slot yet."""


def faults_of(overview: Overview, now: float) -> list[str]:
    if now - overview.at > SILENT_AFTER_S:
        return [f"The parent has made no heartbeat for {now - overview.at:.0f} s."]
    return overview.faults


class Metrics(Collector):
    def __init__(self, run_dir: RunDir) -> None:
        self._run_dir = run_dir

    def collect(self) -> Iterable[Metric]:
        overview = read_overview(self._run_dir)
        make = _Families(overview.group)
        of_states = _of_states(states_of(overview, self._run_dir), make)
        return [
            *self._of_partitions(overview, make),
            *_of_work(overview, make),
            *_of_workers(overview, make),
            *of_states,
        ]

    def _of_partitions(self, overview: Overview, make: "_Families") -> Iterator[Metric]:
        lags, labels = read_lags(self._run_dir), ("topic", "partition")
        is_fresh = time.monotonic() - lags.at < _LAG_STALE_AFTER_S and lags.at > 0
        known = {(each.topic, each.number): each.records for each in lags.partitions if is_fresh}
        yield make.gauge("broker_up", "1 if the lag could lately be read from the broker.", {(): is_fresh})
        yield make.gauge(
            "lag_records",
            "Offsets that can be read and are not committed.",
            {which: records for which, records in known.items() if records is not None},
            *labels,
        )
        withheld = {(each.topic, each.number): each.withheld for each in lags.partitions if is_fresh}
        yield make.gauge("withheld_records", "Offsets behind a producer's open transaction.", withheld, *labels)
        owned = owned_partitions(overview, self._run_dir)
        paused = {which: each.view.is_paused for which, each in owned.items()}
        yield make.gauge("partition_paused", "1 if an operator has paused this host's partition.", paused, *labels)
        held = {which: 0 if each.view.is_paused else each.held_s for which, each in owned.items()}
        yield make.gauge("commit_held_seconds", "How long the lowest unfinished record has been that.", held, *labels)


def _of_work(overview: Overview, make: "_Families") -> Iterator[Metric]:
    counts = Counter(overview.counts)
    yield make.counter("records", "Finished records.", {(each,): counts[each] for each in _OUTCOMES}, "outcome")
    yield make.counter(
        "failed_attempts", "Calls of a handler that raised, except with Retry.", {(): counts["failed_attempts"]}
    )
    outcomes = of_handlers(counts, overview.timings)
    yield make.counter("handler_outcomes", "What came of each handler's work.", outcomes, "handler", "outcome")
    yield make.counter("lent_records", "Records that another worker than their owner handled.", {(): counts["lent"]})
    commits = {("ok",): counts["commits"], ("failed",): counts["failed_commits"]}
    yield make.counter("commits", "Commit requests.", commits, "outcome")
    yield make.counter("offset_resets", "Positions that were no longer in the log.", {(): counts["resets"]})
    yield make.counter(
        "backpressure_seconds", "Time in which a worker had a full partition.", {(): counts["back_pressure_ms"] / 1000}
    )
    yield make.counter(
        "log_lines_dropped", "Lines that standard error did not take.", {(): counts["dropped_log_lines"]}
    )
    yield make.counter("rebalances", "Rebalances, once for each consumer.", {(): counts["rebalances"]})
    text = "Until a consumer had claimed its partitions."
    yield make.summary("rebalance_duration_seconds", text, counts["rebalances"], counts["rebalance_ms"] / 1000)
    yield make.counter("outputs", "Outputs that the broker has confirmed.", {(): counts["outputs"]})
    text = "From a handler's return until the broker had its output."
    yield make.summary("output_wait_seconds", text, counts["outputs"], counts["output_wait_us"] / 1e6)
    yield make.counter("state_restored_records", "Records that restores have read.", {(): counts["restored"]})
    refusals = {(): counts["output_refusals"]}
    yield make.counter("output_refusals", "Times that a partition went back to a refused output.", refusals)
    histogram = HistogramMetricFamily(
        "kafkasup_handler_duration_seconds", "The time of each call of a handler.", labels=["group", "handler"]
    )
    bounds = [*map(floatToGoString, BOUNDS_S), "+Inf"]
    for handler, timings in overview.timings.items():
        buckets = list(zip(bounds, accumulate(timings[:-1]), strict=True))
        histogram.add_metric([overview.group, handler], buckets, timings[-1])
    yield histogram


def _of_workers(overview: Overview, make: "_Families") -> Iterator[Metric]:
    workers, states = overview.workers, Counter(each.state for each in overview.workers)
    yield make.gauge("healthy", "1 if /healthz passes.", {(): not faults_of(overview, time.monotonic())})
    yield make.gauge("workers", "Slots, by their state.", {(each,): states[each] for each in _STATES}, "state")
    restarts = {(cause,): overview.restarts.get(cause, 0) for cause in RESTART_CAUSES}
    yield make.counter("restarts", "Workers that were replaced.", restarts, "cause")
    yield make.counter("cpu_seconds", "CPU time.", {(each.slot,): each.cpu_s for each in workers}, "slot")
    for name, field, text in (
        ("threads", "threads", "Handler threads, and the calls that async handlers may have in flight."),
        ("busy_threads", "busy", "Those that are inside a handler."),
        ("queued_records", "queued_records", "Records that are fetched and unfinished."),
        ("queued_bytes", "queued_bytes", "Their size."),
        ("waiting_outputs", "waiting_outputs", "Outputs that the broker has yet to confirm."),
        ("resident_memory_bytes", "memory", "Resident memory."),
    ):
        yield make.gauge(name, text, {(each.slot,): getattr(each, field) for each in workers}, "slot")


def _of_states(views: StateViews, make: "_Families") -> Iterator[Metric]:
    labels, shards = ("state", "partition"), {(each.state, each.number): each for each in views.shards}
    ready = {which: each for which, each in shards.items() if each.restore is None}
    for name, field, text in (
        ("state_entries", "entries", "Keys and open windows that have a value or a timer."),
        ("state_bytes", "bytes", "Their size."),
        ("state_timed_entries", "timed", "Those that wait for a timer, their window's end or their expiry."),
    ):
        yield make.gauge(name, text, {which: getattr(each, field) for which, each in ready.items()}, *labels)
    behind = {which: behind_s(each) for which, each in ready.items() if each.time is not None}
    yield make.gauge("state_clock_lag_seconds", "How far a state's clock is behind the wall clock.", behind, *labels)
    left = {which: max(each.restore[1] - each.restore[0], 0) if each.restore else 0 for which, each in shards.items()}
    yield make.gauge("state_restore_lag_records", "Offsets that a restore has yet to read.", left, *labels)
    lags = {(each.topic,): each.lag for each in views.tables if each.lag is not None}
    yield make.gauge("table_lag_records", "Offsets that this host's copy of a table lacks.", lags, "topic")
    # Two stores' databases have outboxes of one name.
    ages = {(each.name,): age_s(each) for each in sorted(views.outboxes, key=age_s)}
    yield make.gauge("outbox_oldest_row_seconds", "On the host that publishes it. 0 if it is empty.", ages, "outbox")
    held = {(each.name,): each.held for each in sorted(views.outboxes, key=lambda each: each.held)}
    yield make.gauge("outbox_held_rows", "Rows that cannot be sent, and those behind them.", held, "outbox")


class _Families:
    """`values` are by the values of `labels`."""

    def __init__(self, group: str) -> None:
        self._group = group

    def gauge(self, name: str, text: str, values: Mapping[Any, float], *labels: str) -> Metric:
        return self._filled(GaugeMetricFamily(f"kafkasup_{name}", text, labels=["group", *labels]), values)

    def counter(self, name: str, text: str, values: Mapping[Any, float], *labels: str) -> Metric:
        return self._filled(CounterMetricFamily(f"kafkasup_{name}", text, labels=["group", *labels]), values)

    def summary(self, name: str, text: str, count: int, total: float) -> Metric:
        family = SummaryMetricFamily(f"kafkasup_{name}", text, labels=["group"])
        family.add_metric([self._group], count, total)
        return family

    def _filled(self, family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[Any, float]) -> Metric:
        for labels, value in values.items():
            family.add_metric([self._group, *map(str, labels)], float(value))
        return family
