"""Turns runs into figures: a table, JSON and a chart."""

import os
import platform
import statistics
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from rich.table import Table

from kafkasup._compiled import is_compiled

_FIGURES = ("rate", "share", "cpu_us", "p50_ms", "p99_ms", "idle_cpu", "memory_mb")
_FIGURES += "owner_us", "fetched", "total_mb", "restart_s", "scaled_s"
_COLUMNS = {
    "rate": [("records/s", "rate", "{:,.0f}"), ("share", "share", "{:.2f}"), ("CPU µs", "cpu_us", "{:,.2f}")],
    "delay": [("p50 ms", "p50_ms", "{:.2f}"), ("p99 ms", "p99_ms", "{:.2f}")],
    "idle": [("of a core", "idle_cpu", "{:.2%}")],
    "lending": [("lent/s", "rate", "{:,.0f}"), ("owner's µs", "owner_us", "{:.1f}")],
    "fetched": [("times over", "fetched", "{:.2f}")],
    "restart": [("MB in all", "total_mb", "{:,.0f}"), ("restart s", "restart_s", "{:.3f}")],
    "scaling": [("s to 4 workers", "scaled_s", "{:.1f}")],
}
_COLOURS = {"kafkasup": "#1f6feb", "baseline": "#9aa4af", "peer": "#d9822b"}


def describe_machine():
    models = [
        line.partition(": ")[2] for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line
    ]
    return {
        "cpu": models[0] if models else platform.machine(),
        "cpus": len(os.sched_getaffinity(0)),
        "compiled": is_compiled(),
        "python": platform.python_version(),
        **{name: version(name) for name in ("kafkasup", "confluent-kafka")},
    }


def summarise(workload, results):
    """`results` has each contender's runs, one for each repeat. A share compares runs of the same repeat."""
    first = 0
    if workload.name == "auto":  # The best fixed size.
        first = max(range(len(results) - 1), key=lambda n: statistics.median(run.rate or 0 for run in results[n]))
    yardsticks = [workload.ideal or run.rate for run in results[first]]
    rows = []
    for contender, own in zip(workload.contenders, results, strict=True):
        runs = [
            asdict(run) | {"share": run.rate and of and run.rate / of} for run, of in zip(own, yardsticks, strict=True)
        ]
        row = {"name": contender.name, "kind": contender.kind, "order": contender.order}
        row["faults"] = [fault for run in own for fault in run.faults]
        if not row["faults"]:
            for figure in _FIGURES:
                if values := [run[figure] for run in runs if run[figure] is not None]:
                    row[figure] = {"median": statistics.median(values), "min": min(values), "max": max(values)}
        rows.append(row | {"runs": runs})
    of = f"{workload.ideal:,.0f} a second" if workload.ideal else rows[first]["name"]
    return {"name": workload.name, "title": workload.title, "measures": workload.measures, "share_of": of, "rows": rows}


def table_of(summary):
    columns = _COLUMNS[summary["measures"]]
    caption = f"Shares are of {summary['share_of']}." if summary["measures"] == "rate" else None
    table = Table(summary["title"], "order", caption=caption, caption_justify="left", box=None, pad_edge=False)
    spread = columns[min(1, len(columns) - 1)]
    for heading in (*(each[0] for each in columns), f"{spread[0]}, range", "MB"):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in summary["rows"]:
        if row["faults"]:
            table.add_row(row["name"], row["order"], "FAILED")
            continue
        medians = [form.format(row[figure]["median"]) if figure in row else "-" for _, figure, form in columns]
        ends = [spread[2].format(row[spread[1]][end]) for end in ("min", "max") if spread[1] in row]
        table.add_row(row["name"], row["order"], *medians, " to ".join(ends), f"{row['memory_mb']['median']:.0f}")
    return table


def table_of_figures(title, figures):
    table = Table(title, "", box=None, pad_edge=False)
    for name, figure in figures.items():
        table.add_row(name, f"{figure:,.2f}")
    return table


def draw(summaries, path):
    """A panel for each workload that has rates. Whiskers span the repeats."""
    from matplotlib import pyplot, rcParams, ticker

    rcParams.update({"svg.fonttype": "none", "font.size": 9, "svg.hashsalt": "kafkasup"})
    panels = [
        (each["title"], [row for row in each["rows"] if "rate" in row])
        for each in summaries
        if each["measures"] == "rate"
    ]
    if not (panels := [(title, sorted(rows, key=lambda row: row["rate"]["median"])) for title, rows in panels if rows]):
        return
    heights = [len(rows) + 0.6 for _, rows in panels]
    figure, axes = pyplot.subplots(
        len(panels),
        figsize=(8.5, 0.21 * sum(heights) + 0.55 * len(panels)),
        height_ratios=heights,
        layout="constrained",
        squeeze=False,
    )
    for (axis,), (title, rows) in zip(axes, panels, strict=True):
        medians, lows, highs = ([row["rate"][end] for row in rows] for end in ("median", "min", "max"))
        spans = [
            [m - low for m, low in zip(medians, lows, strict=True)],
            [h - m for m, h in zip(medians, highs, strict=True)],
        ]
        bars = axis.barh(
            [f"{row['name']} ({'no' if row['order'] == 'none' else row['order']} order)" for row in rows],
            medians,
            xerr=spans,
            color=[_COLOURS[row["kind"]] for row in rows],
            error_kw={"linewidth": 0.7},
        )
        axis.bar_label(bars, [f"{float(f'{each:.3g}'):,.0f}" for each in medians], padding=4)
        axis.set_title(f"{title}: records a second", loc="left", fontweight="bold", fontsize=10)
        axis.xaxis.set_major_locator(ticker.NullLocator())
        axis.set_xlim(0, 1.18 * max(highs))
        axis.tick_params(length=0)
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
