"""Shares the screen out. Alerts come first, and the tables get what is left."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeVar

from rich.text import Text

from kafkasup.supervisor.commands.top.alerts import Alert
from kafkasup.supervisor.commands.top.figures import counted
from kafkasup.supervisor.commands.top.grid import cut, plain
from kafkasup.supervisor.commands.top.notices import alert_lines, fit_alerts
from kafkasup.supervisor.commands.top.rows import PartitionRow, Snapshot, WorkerRow
from kafkasup.supervisor.commands.top.tables import heat_strip, partition_table, summary, worker_table

Focus = Literal["both", "workers", "partitions", "alerts"]

_FOCUS_KEYS: dict[str, Focus] = {"w": "workers", "p": "partitions", "a": "alerts", "escape": "both"}
_NEXT: dict[Focus, Focus] = {"both": "workers", "workers": "partitions", "partitions": "alerts", "alerts": "both"}
_HEADINGS = 2
"""A table's rule, and its titles."""
_HELP = "q quit  tab next view  w workers  p partitions  a alerts  space/b/↑/↓ page"

_Row = TypeVar("_Row", WorkerRow, PartitionRow)


class View(NamedTuple):
    """What the operator looks at."""

    focus: Focus = "both"
    first: int = 0
    page: int = 1
    """How many rows the last frame had room for."""

    def after(self, key: str) -> "View":
        if key == "tab":
            return View(_NEXT[self.focus])
        if focus := _FOCUS_KEYS.get(key):
            return View("both" if focus == self.focus else focus)
        steps = {"down": 1, "up": -1, "next": self.page, "previous": -self.page, "home": -self.first, "end": 1 << 30}
        return self._replace(first=max(self.first + steps.get(key, 0), 0))


def frame(
    snapshot: Snapshot, alerts: Sequence[Alert], view: View, width: int, height: int, hosts: Sequence[Text] = ()
) -> tuple[list[Text], View]:
    """Exactly `height` lines, and the view with its place brought within bounds."""
    lines, most = summary(snapshot), max(height // 4, 2)
    rest = plain(f"And {len(hosts) - most} more hosts. kafkasup top --all-hosts has them all.", "dim")
    lines += [*hosts[:most], rest] if len(hosts) > most + 1 else hosts
    room = max(height - len(lines) - 1, 1)
    if view.focus == "alerts":
        body, view = _all_alerts(alerts, view, width, room)
        lines += body
    else:
        fewest = min(len(snapshot.workers) + len(snapshot.partitions) + 2 * _HEADINGS, room // 2)
        notices = fit_alerts(alerts, width, room - fewest, room)
        body, view = _tables(snapshot, view, width, room - len(notices))
        if snapshot.host_error:
            for line in body:
                line.stylize("dim")
        lines += notices + body
    lines += [Text()] * (height - 1 - len(lines)) + [plain(_HELP, "dim")]
    return [cut(line, width) for line in lines[:height]], view


def report(snapshot: Snapshot, alerts: Sequence[Alert], hosts: Sequence[Text] = ()) -> list[Text]:
    """Everything, with nothing cut."""
    parts = (
        summary(snapshot),
        [line for alert in alerts for line in alert_lines(alert, None)],
        hosts,
        worker_table(snapshot.workers, None),
        partition_table(snapshot.partitions, None, is_stale=bool(snapshot.broker_error)),
    )
    return [line for part in parts if part for line in (Text(), *part)][1:]


def _all_alerts(alerts: Sequence[Alert], view: View, width: int, room: int) -> tuple[list[Text], View]:
    lines = [line for alert in alerts for line in alert_lines(alert, width)]
    view = _within(view, len(lines), room - 1)
    shown = lines[view.first : view.first + view.page]
    title = ", ".join(f"{count} {kind}" for kind, count in Counter(each.kind for each in alerts).items()) or "no alerts"
    if len(shown) < len(lines):
        title += f": lines {view.first + 1}-{view.first + len(shown)} of {len(lines)}"
    return [_rule(title, width), *shown], view


def _tables(snapshot: Snapshot, view: View, width: int, room: int) -> tuple[list[Text], View]:
    workers, partitions = snapshot.workers, snapshot.partitions
    strip = heat_strip(workers, width)
    if view.focus == "workers":
        for_workers = room
    elif view.focus == "partitions":
        for_workers = 1 + len(strip)
    else:
        for_workers = max(room - _HEADINGS - len(partitions), room // 2)
    if for_workers >= _HEADINGS + len(workers):
        for_workers, strip = _HEADINGS + len(workers), []
    worker_view = _within(
        view if view.focus == "workers" else View(), len(workers), for_workers - _HEADINGS - len(strip)
    )
    title, worker_rows = _page(workers, "worker", worker_view)
    lines = [_rule(title, width), *strip, *_headed(worker_table(worker_rows, width))]
    if view.focus == "workers":
        return lines[:room], worker_view
    view = _within(view, len(partitions), room - len(lines) - _HEADINGS)
    title, rows = _page(partitions, "partition", view)
    lines += [_rule(title, width), *_headed(partition_table(rows, width, is_stale=bool(snapshot.broker_error)))]
    return lines[:room], view


def _within(view: View, count: int, page: int) -> View:
    page = max(page, 0)
    return View(view.focus, max(min(view.first, count - page), 0), page)


def _page(rows: list[_Row], noun: str, view: View) -> tuple[str, list[_Row]]:
    title = counted(len(rows), noun)
    if len(rows) <= view.page:
        return title, rows
    shown = sorted(rows, key=lambda row: row.badness, reverse=True)[view.first : view.first + view.page]
    return title + (f", worst first: {view.first + 1}-{view.first + len(shown)}" if shown else ""), shown


def _headed(table: list[Text]) -> list[Text]:
    table[0].stylize("bold")
    return table if len(table) > 1 else []


def _rule(title: str, width: int) -> Text:
    return Text.assemble(("── ", "dim"), title, " ", ("─" * (width - len(title) - 4), "dim"))
