"""`top` for the whole group, from any machine."""

import time

from rich.console import Console
from rich.text import Text

from kafkasup.shared.errors import Trouble
from kafkasup.supervisor.commands.all_hosts import details_of, host_table, title_of
from kafkasup.supervisor.commands.top.alerts import Alert
from kafkasup.supervisor.commands.top.figures import amount, duration
from kafkasup.supervisor.commands.top.grid import Column, cut, grid, plain
from kafkasup.supervisor.commands.top.layout import View
from kafkasup.supervisor.commands.top.notices import alert_lines
from kafkasup.supervisor.commands.top.terminal import Terminal
from kafkasup.supervisor.hosts.watch import Watch
from kafkasup.worker.core.origin import label

_TICK_S, _PATIENCE_S, _MOST_LAGGING = 0.25, 10, 20
_COLUMNS = Column("PARTITION", least=12, keeps_end=True), Column("HOST", least=12), Column("LAG", is_number=True)


def look_once(watch: Watch, flags: str) -> list[Text]:
    """Raises Trouble."""
    until = time.monotonic() + _PATIENCE_S
    while time.monotonic() < until and not (sight := watch.sight).error:
        if sight.picture and (
            not sight.picture.topics or (sight.rates and (watch.lags is not None or watch.lag_error))
        ):
            break
        time.sleep(_TICK_S)
    if watch.sight.picture is None:
        raise Trouble(watch.sight.error or "Kafka does not answer.")
    return _lines(watch, None, flags)


def keep_showing(watch: Watch, console: Console, flags: str) -> None:
    view, keys = View(), list[str]()
    with Terminal(console) as terminal:
        while "quit" not in keys:
            width, height = terminal.size()
            for key in keys:
                view = view.after(key)
            lines, page = _lines(watch, width, flags), height - 1
            view = View(first=max(min(view.first, len(lines) - page), 0), page=page)
            shown = [*lines[view.first :], *[Text()] * page][:page]
            terminal.draw([cut(each, width) for each in [*shown, plain("q quit  space/b/↑/↓ page", "dim")]])
            keys = terminal.keys(_TICK_S)


def _lines(watch: Watch, width: int | None, flags: str) -> list[Text]:
    picture, at, error, rates = watch.sight
    if picture is None:
        return [plain(error or "Asking Kafka.")]
    lags, owners = watch.lags, picture.owners
    total = None if lags is None or watch.lag_error else sum(each.records or 0 for each in lags.values())
    lines = [title_of(picture), plain(f"done {amount(sum(rates.values()) if rates else None)}/s  lag {amount(total)}")]
    if error:
        lines += alert_lines(Alert("DOWN", f"{error} The figures below are {duration(time.time() - at)} old."), width)
    lines += [*details_of(picture, width, flags), Text(), *host_table(picture, width, rates)]
    behind = sorted(((e.records, which) for which, e in (lags or {}).items() if e.records), reverse=True)
    rows = [
        [plain(label(which)), plain(owners[which].name if which in owners else "-"), plain(amount(records))]
        for records, which in behind[:_MOST_LAGGING]
    ]
    return [*lines, Text(), *grid(_COLUMNS, rows, width)] if rows else lines
