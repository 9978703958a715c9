"""The summary, the two tables and the heat strip, as lines."""

import math
from collections.abc import Iterable, Sequence

from rich.text import Text

from kafkasup.shared.config.kinds import SCHEME_NAMES, format_ranges
from kafkasup.shared.ipc.board import WorkerState
from kafkasup.shared.timer_ids import offset_text
from kafkasup.supervisor.commands.top.figures import amount, bar, duration, percent, size, sparkline
from kafkasup.supervisor.commands.top.grid import Column, grid, plain
from kafkasup.supervisor.commands.top.rows import PartitionRow, Snapshot, WorkerRow
from kafkasup.supervisor.overview import SupervisorState

_SPARK_CELLS = 6
_WORTH_NAMING_AFTER_S = 1
"""Every partition at work has a lowest unfinished record."""
_STRIP_GROUP, _STRIP_LINES, _STRIP_LABEL = 8, 2, 8

_WORKER_COLUMNS = (
    Column("SLOT", least=6, keeps_end=True),
    Column("STATE"),
    Column("CORES", least=5),
    *(Column(title, is_number=True) for title in ("CPU", "MEM", "DONE/s", "FAIL/s", "BUSY", "QUEUE", "RESTARTS")),
    Column("PARTS", is_number=True),
)
_PARTITION_COLUMNS = (
    Column("PARTITION", least=12, keeps_end=True),
    Column("OWNER", least=8, keeps_end=True),
    Column("IN/s", is_number=True),
    Column("LAG", is_number=True),
    Column("TREND"),
    Column("CATCH-UP", is_number=True),
    Column("HELD BY", least=18),
    Column("HOT KEY", least=7),
)


def summary(snapshot: Snapshot) -> list[Text]:
    overview, paces = snapshot.overview, [row.pace for row in snapshot.workers]
    state = "down" if snapshot.host_error else overview.state
    title = Text.assemble(
        plain(state, "bold green" if state is SupervisorState.RUNNING else "bold yellow"),
        plain(f"  {overview.app} as group {overview.group}", "bold"),
        plain(f", {SCHEME_NAMES[overview.scheme]} scheme, {overview.order} order, pid {overview.pid}"),
    )
    trends = [row.trend for row in snapshot.partitions]
    growth, times = _total(each.growth for each in trends), [each.catch_up_s for each in trends]
    lag = f"lag {amount(_total(each.lag for each in trends))}"
    if snapshot.broker_error:
        lag += "" if snapshot.broker_age_s is None else " (stale)"
    elif growth is not None:
        slowest_s = max(each or 0 for each in times)
        lag += f" {_arrow(growth)}{amount(abs(growth))}/s" if growth else ""
        lag += f", {times.count(math.inf)} not catching up" if slowest_s == math.inf else ""
        lag += f", caught up in {duration(slowest_s)}" if 0 < slowest_s < math.inf else ""
    figures = (
        f"done {amount(_total(each.records for each in paces))}/s",
        f"failed {amount(_total(each.failures for each in paces))}/s",
        lag,
        f"dead letters {amount(overview.counts.get('dead_lettered', 0))}",
    )
    return [title, plain("  ".join(figures)), *_outputs(snapshot)]


def _outputs(snapshot: Snapshot) -> list[Text]:
    """No line for an app that sends nothing."""
    paces = [row.pace for row in snapshot.workers]
    waiting = sum(row.worker.waiting_outputs for row in snapshot.workers)
    if not (waiting or snapshot.overview.counts.get("outputs")):
        return []
    rate, waited_us = _total(each.outputs for each in paces), _total(each.output_wait_us for each in paces)
    wait = f", after {amount((waited_us or 0) / rate / 1000)} ms each" if rate else ""
    return [plain(f"outputs {amount(rate)}/s{wait}  waiting {amount(waiting)}")]


def worker_table(rows: Sequence[WorkerRow], width: int | None) -> list[Text]:
    return grid(_WORKER_COLUMNS, [_worker_cells(row) for row in rows], width)


def partition_table(rows: Sequence[PartitionRow], width: int | None, *, is_stale: bool) -> list[Text]:
    return grid(_PARTITION_COLUMNS, [_partition_cells(row, is_stale) for row in rows], width)


def heat_strip(rows: Sequence[WorkerRow], width: int) -> list[Text]:
    """A cell for each worker. If two lines cannot hold them all, a cell shows the worst of several."""
    per_line = max((width - _STRIP_LABEL + 1) // (_STRIP_GROUP + 1), 1) * _STRIP_GROUP
    per_cell = max(math.ceil(len(rows) / (per_line * _STRIP_LINES)), 1)
    lines = []
    for number, first in enumerate(range(0, len(rows), per_cell)):
        if number % per_line == 0:
            last = rows[first : first + per_line * per_cell][-1]
            lines.append(plain(f"{rows[first].worker.slot}-{last.worker.slot}".ljust(_STRIP_LABEL), "dim"))
        elif number % _STRIP_GROUP == 0:
            lines[-1].append(" ")
        lines[-1].append(_heat(max(rows[first : first + per_cell], key=lambda row: row.badness)))
    return lines


def _heat(row: WorkerRow) -> Text:
    if row.is_troubled:
        return plain("!", "bold red")
    if row.worker.state is not WorkerState.RUNNING:
        return plain("?", "yellow")
    if not row.worker.partitions:
        return plain("·", "dim")
    return plain(bar(row.load), "magenta" if row.is_hot else "yellow" if row.load >= 7 / 8 else "green")


def _total(values: Iterable[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return sum(known) if known else None


def _arrow(growth: float) -> str:
    return "↑" if growth > 0 else "↓" if growth < 0 else "→"


def _worker_cells(row: WorkerRow) -> list[Text]:
    worker, pace = row.worker, row.pace
    state = "silent" if row.is_silent else "holding" if row.is_holding else worker.state
    return [
        plain(f"{worker.set or ''} {worker.slot}".strip()),
        plain(state, "red" if row.is_troubled else "green" if state is WorkerState.RUNNING else "yellow"),
        plain(format_ranges(worker.cpus) if worker.pinned else "any"),
        plain(percent(pace.cpu), "magenta" if row.high_cpu else ""),
        plain(size(worker.memory)),
        plain(amount(pace.records), "magenta" if row.high_rate else ""),
        plain(amount(pace.failures), "red" if pace.failures else ""),
        plain(f"{worker.busy}/{worker.threads}"),
        plain(amount(worker.queued_records)),
        plain(str(worker.restarts), "yellow" if worker.restarts else ""),
        plain(str(sum(map(len, worker.partitions.values())))),
    ]


def _partition_cells(row: PartitionRow, is_stale: bool) -> list[Text]:
    trend, catch_up_s = row.trend, None if is_stale else math.inf if row.held_s else row.trend.catch_up_s
    if trend.growth is None:
        course = plain("stale" if is_stale and trend.lags else "?", "dim")
    else:
        spark = sparkline(trend.lags, _SPARK_CELLS, is_flat=not trend.growth)
        course = plain(_arrow(trend.growth) + spark, "red" if trend.growth > 0 else "green" if trend.growth else "dim")
    return [
        plain(row.label, "red" if row.held_s else "magenta" if row.is_hot else ""),
        plain("?" if row.owner is None else row.owner or "none", "red" if row.owner == "" else ""),
        plain(amount(trend.arriving), "magenta" if row.high_traffic else ""),
        plain(amount(trend.lag), "dim" if is_stale else "magenta" if row.high_lag else ""),
        course,
        plain("-" if catch_up_s == 0 else duration(catch_up_s), "red" if catch_up_s == math.inf else ""),
        _held_by(row),
        plain(", ".join(f"{percent(share)} {key}" for key, share in row.hot_keys[:1]), "magenta" if row.is_hot else ""),
    ]


def _held_by(row: PartitionRow) -> Text:
    if row.is_paused:
        return plain("paused", "yellow")
    if not (row.owned and (holder := row.owned.holder)):
        return Text()
    if row.owned.held_s < _WORTH_NAMING_AFTER_S and not holder.error:
        return Text()
    style = "red" if row.held_s and not holder.has_asked_to_wait else ""
    return plain(f"@{offset_text(holder.offset)} {duration(row.owned.held_s)} try {holder.attempt}", style)
