"""Runs `kafkasup top`, live or once."""

import contextlib
import io
import logging
import signal
import sys
import time
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from kafkasup.shared.config.kinds import seconds
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import logger
from kafkasup.supervisor.commands.all_hosts import alerts_in, host_table
from kafkasup.supervisor.commands.flags import Site
from kafkasup.supervisor.commands.top.alerts import Alert, alerts_of
from kafkasup.supervisor.commands.top.all_hosts import keep_showing, look_once
from kafkasup.supervisor.commands.top.feeds import Feed
from kafkasup.supervisor.commands.top.layout import View, frame, report
from kafkasup.supervisor.commands.top.notices import alert_lines
from kafkasup.supervisor.commands.top.rows import snapshot_of
from kafkasup.supervisor.commands.top.terminal import Terminal
from kafkasup.supervisor.hosts.report import name_of
from kafkasup.supervisor.hosts.watch import Sight, Watch

_INTERVAL = seconds(0.2)
_TICK_S = 0.1
_REDRAW_EVERY_S = 1
"""With no news too, since silence is news."""
_BROKER_PATIENCE_S = 5
_MOST_LEFT_BEHIND = 5


def top(site: Site, interval: str, *, once: bool, all_hosts: bool, flags: str) -> None:
    """`flags` lead another command to the same supervisor. With none on this machine, it shows the whole group."""
    try:
        interval_s = _INTERVAL.parse(interval)
    except ValueError:
        raise Misconfigured(f"--interval must be {_INTERVAL.expects}, not {interval!r}.") from None
    is_whole = all_hosts or not site.is_here
    watch = Watch(desk := site.desk(), reads_lag=is_whole)
    # The client's log would tear the screen. What goes wrong shows as an alert.
    logger.remove()
    logging.disable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    console, lines = Console(markup=False, emoji=False, highlight=False), []
    if not (once := once or not sys.stdout.isatty() or console.is_dumb_terminal):
        for number in (signal.SIGTERM, signal.SIGQUIT):
            signal.signal(number, signal.default_int_handler)
    if (is_whole or desk.run_dir is None) and once:
        lines = look_once(watch, flags)
    elif is_whole or desk.run_dir is None:
        with contextlib.suppress(KeyboardInterrupt):
            keep_showing(watch, console, flags)
    elif once:
        lines = _look_twice(Feed(desk.run_dir, interval_s), _Others(watch, desk.run_dir, flags), interval_s, flags)
    else:
        feed, others = Feed(desk.run_dir, interval_s), _Others(watch, desk.run_dir, flags)
        # The screen goes, and the shell is where its commands are needed.
        to_mend = [alert for alert in _watch(feed, others, console, interval_s, flags) if alert.commands]
        lines = [line for alert in to_mend[:_MOST_LEFT_BEHIND] for line in alert_lines(alert, None)]
    for line in lines:
        print(line.plain.rstrip())


class _Others(NamedTuple):
    """The rest of the group, beside this host's own figures."""

    watch: Watch
    run_dir: RunDir
    flags: str

    def table(self, width: int | None) -> list[Text]:
        picture, _, _, rates = self.watch.sight
        return host_table(picture, width, rates) if picture and len(picture.hosts) > 1 else []

    def alerts(self) -> list[Alert]:
        picture = self.watch.sight.picture
        return alerts_in(picture, self.flags, but=name_of(self.run_dir.member_prefix())) if picture else []


def _look_twice(feed: Feed, others: _Others, interval_s: float, flags: str) -> list[Text]:
    time.sleep(interval_s)
    feed.look()
    deadline = time.monotonic() + _BROKER_PATIENCE_S
    while len((samples := feed.samples()).broker) < 2 and not samples.broker_error and samples.host[-1].overview.topics:
        if time.monotonic() > deadline:
            samples = samples._replace(broker_error="" if samples.broker else "Kafka does not answer.")
            break
        time.sleep(_TICK_S)
    snapshot = snapshot_of(samples, time.monotonic(), interval_s + _BROKER_PATIENCE_S)
    while others.watch.sight == Sight() and not samples.broker_error and time.monotonic() < deadline:
        time.sleep(_TICK_S)
    return report(snapshot, alerts_of(snapshot, flags) + others.alerts(), others.table(None))


def _watch(feed: Feed, others: _Others, console: Console, interval_s: float, flags: str) -> list[Alert]:
    """Returns the last alerts."""
    feed.keep_looking()
    alerts: list[Alert] = []
    view, keys, drawn, due_at = View(), [""], None, 0.0
    with contextlib.suppress(KeyboardInterrupt), Terminal(console) as terminal:
        while "quit" not in keys:
            samples, size, now = feed.samples(), terminal.size(), time.monotonic()
            if keys or (samples, size) != drawn or now > due_at:
                snapshot = snapshot_of(samples, now, interval_s)
                alerts = alerts_of(snapshot, flags) + others.alerts()
                for key in keys:
                    view = view.after(key)
                lines, view = frame(snapshot, alerts, view, *size, others.table(size[0]))
                terminal.draw(lines)
                drawn, due_at = (samples, size), now + _REDRAW_EVERY_S
            keys = terminal.keys(_TICK_S)
    return alerts
