"""What each page shows, as plain data. Long lists are cut into pages here. Pure."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeVar

from kafkasup.shared.ipc.lags import Lag
from kafkasup.shared.logs import printable, text_of
from kafkasup.supervisor.commands.changelog import Found
from kafkasup.supervisor.console.letters import Letters
from kafkasup.supervisor.hosts.picture import Finding, Host, Picture
from kafkasup.worker.core.origin import PartitionId

T = TypeVar("T")
Data = dict[str, Any]
PAGE_ROWS = 50
_MOST_FINDINGS, _MOST_HOSTS, _MOST_ERRORS, _MOST_CHARACTERS = 20, 8, 30, 20_000


def paged(rows: Sequence[T], page: int) -> tuple[Sequence[T], Data]:
    page = max(min(page, (len(rows) - 1) // PAGE_ROWS), 0)
    return rows[page * PAGE_ROWS :][:PAGE_ROWS], {"page": page, "size": PAGE_ROWS, "total": len(rows)}


def cut(text: str | None) -> str | None:
    if text is None or len(text) <= _MOST_CHARACTERS:
        return text
    return f"{text[:_MOST_CHARACTERS]}\n… and {len(text) - _MOST_CHARACTERS:,} more characters"


def overview(picture: Picture, rates: Mapping[str, float]) -> Data:
    findings = picture.findings()
    troubled = {each.host for each in findings if each.is_grave}
    hosts = sorted(picture.hosts, key=lambda each: (each.name not in troubled, each.name))
    return {
        "findings": list(map(_finding, findings[:_MOST_FINDINGS])),
        "more_findings": max(len(findings) - _MOST_FINDINGS, 0),
        "grave": sum(each.is_grave for each in findings),
        "troubled": sorted(troubled)[:_MOST_HOSTS],
        "is_paused": any(each.kind == "PAUSED" for each in findings),
        "hosts": [_host(each, rates, each.name in troubled) for each in hosts[:_MOST_HOSTS]],
        "host_count": len(hosts),
        "running_hosts": sum(each.standing != "silent" for each in hosts),
        "partition_count": sum(picture.topics.values()),
        "topics": sorted(picture.topics),
    }


def hosts(picture: Picture, rates: Mapping[str, float], search: str, page: int) -> Data:
    troubled = {each.host for each in picture.findings() if each.is_grave}
    found = [each for each in picture.hosts if search.lower() in each.name.lower()]
    rows, pages = paged(sorted(found, key=lambda each: (each.name not in troubled, each.name)), page)
    workers = [{"workers": each.report.workers if each.report else []} for each in rows]
    return {"rows": [_host(e, rates, e.name in troubled) | own for e, own in zip(rows, workers, strict=True)], **pages}


def partitions(picture: Picture, lags: Mapping[PartitionId, Lag], search: str, page: int) -> Data:
    owners, reports = (
        picture.owners,
        [each.report for each in picture.hosts if each.report and each.standing == "reporting"],
    )
    lines = {(line.topic, line.number): line for report in reports for line in report.partitions}
    names = {which: owner.name for which, owner in owners.items()}
    everything = {*lags, *((topic, n) for topic, count in picture.topics.items() for n in range(count))}
    found = [
        e
        for e in everything
        if not search or search.lower() in f"{e[0]}[{e[1]}] {e[0]}:{e[1]} {names.get(e, '')}".lower()
    ]

    def badness(which: PartitionId) -> tuple[float, int, PartitionId]:
        held = lines[which].held if which in lines else None
        return -held.seconds if held else 0, -(lags[which].records or 0) if which in lags else 0, which

    shown, pages = paged(sorted(found, key=badness), page)
    rows = [
        {
            "topic": which[0],
            "number": which[1],
            "host": names.get(which),
            "line": lines.get(which),
            "lag": lags[which].records if which in lags else None,
            "committed": lags[which].committed if which in lags else None,
        }
        for which in shown
    ]
    return {"rows": rows, "topics": sorted(picture.topics), **pages}


def letters(index: Letters, search: str, state: str, error: str, page: int) -> Data:
    found = index.matching(search, state)
    rows, pages = paged([each for each in found if each.error == error] if error else found, page)
    errors = index.by_error(found)
    return {
        "rows": [
            {name: getattr(e, name) for name in ("id", "at", "key", "error", "message")} | {"state": index.state_of(e)}
            for e in rows
        ],
        "errors": errors[:_MOST_ERRORS],
        "more_errors": max(len(errors) - _MOST_ERRORS, 0),
        "all": len(index.rows),
        "is_loaded": index.is_loaded,
        "is_cut": index.is_cut,
        "error": index.error,
        **pages,
    }


def entry(found: Found, *, shows_values: bool) -> Data:
    own, window = found.entry, found.window
    return {
        "key": printable(text_of(found.key) or ""),
        "partition": found.number,
        "value": cut(text_of(own.data)) if shows_values else None,
        "bytes": len(own.data),
        "window": window and [window.start, window.end],
        "timers": [] if window else sorted(own.timers.items(), key=lambda each: each[1]),
        "expires": own.expires,
    }


def history(picture: Picture, page: int) -> Data:
    rows, pages = paged(picture.history, page)
    return {
        "rows": [
            {"at": order.at * 1000, "by": order.by, "what": order.what, "why": order.why, "outcome": outcome}
            for order, outcome in rows
        ],
        **pages,
    }


def _finding(finding: Finding) -> Data:
    stack = finding.held.stack if finding.held else []
    fields = {"kind": finding.kind, "host": finding.host, "text": printable(finding.text), "command": finding.command}
    return fields | {"is_grave": finding.is_grave, "stack": stack}


def _host(host: Host, rates: Mapping[str, float], is_troubled: bool) -> Data:
    report, workers = host.report, host.report.workers if host.report else []
    return {
        "name": host.name,
        "state": report.state if report and host.standing == "reporting" else host.standing,
        "is_troubled": is_troubled,
        "release": report and PurePath(report.release).name,
        "version": report and report.version,
        "running": sum(each.state == "running" for each in workers),
        "worker_count": len(workers),
        "partitions": len(host.partitions),
        "rate": rates.get(host.id),
        "busy": sum(each.busy for each in workers),
        "threads": sum(each.threads for each in workers),
        "shares": host.shares,
    }
