"""The whole group in a terminal, for `status --all-hosts` and `top`."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import PurePath
from typing import Any

import msgspec
from rich.text import Text

from kafkasup.supervisor.commands.top.alerts import Alert
from kafkasup.supervisor.commands.top.figures import amount, counted, duration
from kafkasup.supervisor.commands.top.grid import Column, grid, plain
from kafkasup.supervisor.commands.top.notices import alert_lines
from kafkasup.supervisor.hosts.picture import Finding, Host, Picture

_HISTORY_LINES, _MOST_ALERTS = 5, 40
_COLUMNS = (
    Column("HOST", least=12, keeps_end=True),
    Column("STATE"),
    Column("RELEASE", least=10, keeps_end=True),
    Column("KAFKASUP"),
    *(Column(title, is_number=True) for title in ("WORKERS", "PARTS", "PROCESSED", "GIVEN UP")),
    Column("LIMIT/s", least=7),
)


def print_all_hosts(picture: Picture, flags: str) -> None:
    for line in [title_of(picture), *host_table(picture, None), *details_of(picture, None, flags)]:
        print(line.plain.rstrip())


def as_object(picture: Picture) -> dict[str, Any]:
    """Its fields are public."""
    return {
        "group": picture.group,
        "hosts": list(map(_host_object, picture.hosts)),
        **{
            f"{kind}s": [
                {name: getattr(each, name) for name in ("topic", field, "by", "why", "at")}
                for each in picture.rules
                if each.kind == kind
            ]
            for kind, field in (("pause", "partition"), ("limit", "rate"))
        },
        "problems": [*filter(None, [picture.notice]), *(_sentence(e) for e in picture.findings() if e.is_grave)],
        "history": [
            {"at": order.at, "by": order.by, "what": order.what, "why": order.why, "failures": own and own.failures}
            for order, own in picture.history
        ],
    }


def title_of(picture: Picture) -> Text:
    return plain(
        f"Group {picture.group}: {counted(len(picture.hosts), 'host') if picture.hosts else 'no host is running'}",
        "bold",
    )


def host_table(picture: Picture, width: int | None, rates: Mapping[str, float] | None = None) -> list[Text]:
    """With `rates`, by the host's id, those take the place of the counts."""
    rows = []
    for host in picture.hosts:
        report, cells = host.report, ["-"] * 7
        if report is not None:
            done = f"{report.counts.get('processed', 0):,}" if rates is None else amount(rates.get(host.id))
            workers = f"{sum(each.state == 'running' for each in report.workers)}/{len(report.workers)}"
            limits = [f"{amount(share)} of {topic}".removesuffix(" of *") for topic, share in host.shares.items()]
            limits += [f"{amount(report.rate_limit)} (own)"] * bool(report.rate_limit)
            cells = [PurePath(report.release).name, report.version, workers, "", done]
            cells += f"{report.counts.get('dead_lettered', 0):,}", ", ".join(limits) or "-"
        cells[3], state = str(len(host.partitions)), _state_of(host)
        rows.append([plain(host.name), plain(state, "green" if state == "running" else "yellow"), *map(plain, cells)])
    columns = [
        each._replace(title="DONE/s") if each.title == "PROCESSED" and rates is not None else each for each in _COLUMNS
    ]
    return grid(columns, rows, width) if rows else []


def alerts_in(picture: Picture, flags: str, *, but: str = "") -> list[Alert]:
    """`but` names a host that has alerts of its own, for the group's rules too."""
    findings = [each for each in picture.findings() if not but or each.host not in (but, "")]
    return [
        *(Alert("NOTE", text) for text in [picture.notice] if text and not but),
        *(Alert(e.kind, _sentence(e), (f"kafkasup {e.command}{flags}",) if e.command else ()) for e in findings),
    ]


def details_of(picture: Picture, width: int | None, flags: str) -> list[Text]:
    alerts = alerts_in(picture, flags)
    lines = [line for alert in alerts[:_MOST_ALERTS] for line in alert_lines(alert, width)]
    lines += [plain(f"And {len(alerts) - _MOST_ALERTS:,} more.")] * (len(alerts) > _MOST_ALERTS)
    for held in [each.held for each in picture.findings() if each.held and each.held.stack][:_HISTORY_LINES]:
        lines += [Text(), plain(f"{held.record} is in:"), *(plain(f"  {frame}", "dim") for frame in held.stack)]
    if picture.history:
        lines += [Text(), plain("The latest commands:", "bold")]
    for order, outcome in picture.history[:_HISTORY_LINES]:
        at = datetime.fromtimestamp(order.at).isoformat(" ", "seconds")
        rest = [f"({order.why})"] * bool(order.why) + (outcome.failures[:1] if outcome else [])
        lines.append(plain(" ".join([f"{at}  {order.by}  {order.what}", *rest])))
    return [Text(), *lines] if alerts else lines


def _sentence(finding: Finding) -> str:
    return f"{finding.host}: {finding.text}" if finding.host else finding.text


def _state_of(host: Host) -> str:
    if host.standing == "silent":
        return f"silent {duration(host.silent_s)}"
    return host.report.state if host.report and host.standing == "reporting" else host.standing


def _host_object(host: Host) -> dict[str, Any]:
    report, partitions = host.report, dict[str, list[int]]()
    for topic, number in sorted(host.partitions):
        partitions.setdefault(topic, []).append(number)
    return {
        "name": host.name,
        "state": report.state if report and host.standing == "reporting" else host.standing,
        "release": report and report.release,
        "version": report and report.version,
        "partitions": partitions,
        "workers": msgspec.to_builtins(report.workers) if report else [],
        "held": [{"record": e.held.record, "text": e.held.text} for e in report.partitions if e.held] if report else [],
        "limits": host.shares,
    }
