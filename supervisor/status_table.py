"""`kafkasup status` for people."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from kafkasup.shared.logs import printable
from kafkasup.supervisor.plan import format_ranges


def print_status(status: dict[str, Any]) -> None:
    # Markup and emoji codes are off: names and error text are shown as they are.
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(
        printable(
            "{app} as group {group}: scheme {scheme}, {order} order, {threads} threads a worker, "
            "pid {pid}, {state}".format(**status)
        ),
        soft_wrap=True,
    )
    table = Table(box=None, pad_edge=False)
    for name in ("SLOT", "PID", "STATE", "CPUS", "RESTARTS", "PROCESSED", "GIVEN UP", "PARTITIONS"):
        table.add_column(name, justify="left" if name in ("STATE", "CPUS", "PARTITIONS") else "right", overflow="fold")
    slots_by_problem: dict[str, list[int]] = {}
    for worker in status["workers"]:
        table.add_row(
            printable(f"{worker['set'] or ''} {worker['slot']}".strip()),
            str(worker["pid"] or "-"),
            Text(worker["state"], "green" if worker["state"] == "running" else "yellow"),
            format_ranges(worker["cpus"]) if worker["pinned"] else "any",
            str(worker["restarts"]),
            f"{worker['processed']:,}",
            f"{worker['dead_lettered'] + worker['skipped']:,}",
            " ".join(f"{topic}[{format_ranges(numbers)}]" for topic, numbers in worker["partitions"].items()) or "-",
        )
        for problem in worker["problems"]:
            slots_by_problem.setdefault(problem, []).append(worker["slot"])
    console.print(table)
    for problem, slots in slots_by_problem.items():
        console.print(f"slot {format_ranges(sorted(set(slots)))}: {printable(problem)}", style="red", soft_wrap=True)
