"""`kafkasup status` for people."""

from collections import Counter

from rich.console import Console
from rich.table import Table
from rich.text import Text

from kafkasup.shared.config.kinds import SCHEME_NAMES, format_ranges
from kafkasup.shared.ipc.board import WorkerState
from kafkasup.shared.ipc.pauses import ALL, read_pauses
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import printable
from kafkasup.supervisor.control import ask_for_overview
from kafkasup.supervisor.holders import owned_partitions
from kafkasup.supervisor.hosts.picture import of_rules
from kafkasup.supervisor.states import remarks_on, states_of

_MOST_HOLDERS = 8


def print_status(run_dir: RunDir) -> None:
    overview = ask_for_overview(run_dir)
    # Markup and emoji codes are off: names and error text are shown as they are.
    console = Console(markup=False, emoji=False, highlight=False)

    def say(text: str, style: str = "") -> None:
        console.print(printable(text), style=style, soft_wrap=True)

    say(
        f"{overview.app} as group {overview.group}: {SCHEME_NAMES[overview.scheme]} scheme, {overview.order} order, "
        f"{overview.threads} threads a worker, pid {overview.pid}, {overview.state}"
    )
    table = Table(box=None, pad_edge=False)
    for name in ("SLOT", "PID", "STATE", "CPUS", "RESTARTS", "PROCESSED", "GIVEN UP", "PARTITIONS"):
        table.add_column(name, justify="left" if name in ("STATE", "CPUS", "PARTITIONS") else "right", overflow="fold")
    slots_by_problem: dict[str, list[int]] = {}
    for worker in overview.workers:
        counts = Counter(worker.counts)
        table.add_row(
            printable(f"{worker.set or ''} {worker.slot}".strip()),
            str(worker.pid or "-"),
            Text(worker.state, "green" if worker.state is WorkerState.RUNNING else "yellow"),
            format_ranges(worker.cpus) if worker.pinned else "any",
            str(worker.restarts),
            f"{counts['processed']:,}",
            f"{counts['dead_lettered'] + counts['skipped']:,}",
            " ".join(f"{topic}[{format_ranges(numbers)}]" for topic, numbers in worker.partitions.items()) or "-",
        )
        for problem in filter(None, [*(each.text for each in worker.problems), worker.describe_last_exit()]):
            slots_by_problem.setdefault(problem, []).append(worker.slot)
    console.print(table)
    for problem in overview.faults + overview.problems:
        say(problem, "red")
    for problem, slots in slots_by_problem.items():
        say(f"slot {format_ranges(sorted(set(slots)))}: {problem}", "red")
    owned = sorted(owned_partitions(overview, run_dir).values(), key=lambda each: -each.held_s)
    for each in [each for each in owned if each.is_held_too_long][:_MOST_HOLDERS]:
        say(f"slot {each.worker.slot}: {each.describe_holder()}.", "yellow")
    for worker in overview.workers:
        for text in worker.waits:
            say(f"slot {worker.slot}: {text}", "yellow")
    for remark in remarks_on(states_of(overview, run_dir)):
        say(remark.text, "yellow" * remark.is_waiting)
    if (pauses := read_pauses(run_dir, overview.group)).topics:
        say(f"Paused on this host: {pauses}.", "yellow")
    for finding in of_rules(overview.in_force.rules):
        say(finding.text, "yellow")
    for topic, share in overview.in_force.shares.items():
        say(f"This host's share of the limit of {'all topics' if topic == ALL else topic} is {share:.3g} a second.")
    if overview.rate_limit:
        say(f"This host starts at most {overview.rate_limit:g} records a second, as its rate_limit says.")
    if overview.in_force.unbound:
        say(overview.in_force.unbound, "yellow")
