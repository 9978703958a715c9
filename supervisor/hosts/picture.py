"""The whole group at one moment, and what is wrong with it. Pure."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import msgspec

from kafkasup.shared.config.kinds import format_ranges
from kafkasup.shared.ipc.pauses import ALL
from kafkasup.shared.ipc.rules import Rule
from kafkasup.supervisor.hosts.log import SILENT_AFTER_S, Log
from kafkasup.supervisor.hosts.records import Held, HostReport, Order, Outcome
from kafkasup.supervisor.hosts.report import name_of
from kafkasup.worker.core.origin import PartitionId

if TYPE_CHECKING:  # `status` has no need of the Kafka client.
    from kafkasup.supervisor.commands.group import GroupMember

STATIC_ID = re.compile(r"(?P<prefix>(?P<host>[\w-]*)-[0-9a-f]{12})-[0-9a-f]{8}-(?P<slot>\d+)-\d+")
NOT_BOUND = (
    "It is not bound by the group's commands. It runs an earlier kafkasup or another program, or its login has no "
    "right to the control topic. Run commands on that host."
)
_REMEMBERED_S = 300
"""A host that has gone silent is shown for this long, even once its partitions have moved."""


class Host(msgspec.Struct, kw_only=True):
    id: str
    name: str
    standing: Literal["reporting", "silent", "not bound"]
    """One that is not bound has members in the group, and has not said a word in the control topic."""
    silent_s: float = 0.0
    report: HostReport | None = None
    partitions: list[PartitionId] = []
    is_member: bool = False
    shares: dict[str, float] = {}


class Finding(msgspec.Struct, frozen=True):
    kind: Literal["DOWN", "UNBOUND", "PROBLEM", "HELD", "PAUSED", "LIMIT", "WAIT"]
    host: str
    text: str
    command: str = ""
    """What would mend or undo it, without the program's name."""
    held: Held | None = None

    @property
    def is_grave(self) -> bool:
        return self.kind in ("DOWN", "PROBLEM", "HELD")


class Picture(msgspec.Struct, kw_only=True):
    group: str
    hosts: list[Host] = []
    rules: list[Rule] = []
    history: list[tuple[Order, Outcome | None]] = []
    """The latest first."""
    notice: str = ""
    """Why it shows less than the whole group."""
    unlisted: str = ""
    """Why the group's members are not known."""

    @property
    def topics(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for report in filter(None, (each.report for each in self.hosts)):
            found |= {name: max(count, found.get(name, 0)) for name, count in report.topics.items()}
        return found

    @property
    def owners(self) -> dict[PartitionId, Host]:
        return {which: host for host in self.hosts for which in host.partitions}

    def findings(self) -> list[Finding]:
        """The gravest first."""
        found = [*(each for host in self.hosts for each in _of_host(host)), *of_rules(self.rules)]
        found += [Finding("PROBLEM", "", self.unlisted)] * bool(self.unlisted)
        ranks = "DOWN", "HELD", "PROBLEM", "UNBOUND", "PAUSED", "LIMIT", "WAIT"
        return sorted(found, key=lambda each: (ranks.index(each.kind), -(each.held.seconds if each.held else 0)))


def picture_of(group: str, log: Log, members: "list[GroupMember] | None", now: float) -> Picture:
    """With no `members`, the reports say who has which partition."""
    hosts, now = {}, max(now, log.latest)
    for own, presence in log.presences.items():
        if not presence.has_left:
            report, silent_s = log.reports.get(own), max(now - presence.at, 0)
            standing: Literal["silent", "reporting"] = "silent" if silent_s > SILENT_AFTER_S else "reporting"
            hosts[own] = Host(id=own, name=name_of(own), standing=standing, silent_s=silent_s, report=report)
            hosts[own].shares = presence.shares
    reporting = [each.report for each in hosts.values() if each.report and each.standing == "reporting"]
    reported = {(line.topic, line.number): each.host for each in reporting for line in each.partitions}
    for member in members or ():
        match = STATIC_ID.fullmatch(member.name)
        own = match["prefix"] if match else next(filter(None, map(reported.get, member.partitions)), str(member))
        if match or member.partitions:
            host = hosts.setdefault(own, Host(id=own, name=name_of(own) if match else own, standing="not bound"))
            host.is_member, host.partitions = True, host.partitions + member.partitions
    for which, own in reported.items() if members is None else ():
        hosts[own].partitions.append(which)
    orders = [each for each in reversed(log.orders.values()) if not each.is_trial]
    return Picture(
        group=group,
        hosts=[each for _, each in sorted(hosts.items()) if each.is_member or each.silent_s < _REMEMBERED_S],
        rules=log.in_force,
        history=[(each, log.outcomes.get(each.id)) for each in orders],
    )


def _of_host(host: Host) -> Iterator[Finding]:
    if host.standing == "not bound":
        yield Finding("UNBOUND", host.name, NOT_BOUND)
    elif host.standing == "silent":
        rest = f"It still has {len(host.partitions)} partitions." if host.partitions else "It has no partition."
        yield Finding("DOWN", host.name, f"It has not reported for {host.silent_s:.0f} s. {rest}")
    elif (report := host.report) is not None:
        for rank, text in enumerate(report.problems):
            yield Finding("PROBLEM", host.name, text, "skip --all-failing" * (report.has_failing and not rank))
        for held in filter(None, (each.held for each in report.partitions)):
            kind: Literal["WAIT", "HELD"] = "WAIT" if held.is_waiting_as_asked else "HELD"
            yield Finding(kind, host.name, held.text, f"skip {held.record}" * held.may_skip, held)
        if report.paused:
            yield Finding("PAUSED", host.name, f"Paused on that host alone: {report.paused}.", "resume")
        yield from (Finding("WAIT", host.name, text) for text in report.waits)


def of_rules(rules: list[Rule]) -> Iterator[Finding]:
    pauses: dict[tuple[str, str, str], list[int]] = {}
    for rule in rules:
        topic = "all topics" if rule.topic == ALL else rule.topic
        if rule.kind == "limit":
            text = (
                f"The whole group starts at most {rule.rate:g} records a second of {topic}{_credit(rule.by, rule.why)}"
            )
            yield Finding("LIMIT", "", text, f"limit none {rule.topic}".removesuffix(f" {ALL}"))
        elif rule.kind == "pause":
            numbers = pauses.setdefault((rule.topic, rule.by, rule.why), [])
            numbers += [] if rule.partition is None else [rule.partition]
    for (topic, by, why), numbers in pauses.items():
        listed = format_ranges(sorted(numbers))
        name = "all topics" if topic == ALL else f"{topic}[{listed}]" if numbers else topic
        command = "resume" if topic == ALL else f"resume {topic}:{listed}".removesuffix(":")
        yield Finding("PAUSED", "", f"Paused for the whole group: {name}{_credit(by, why)}", command)


def _credit(by: str, why: str) -> str:
    return f", by {by}: {why.rstrip('.')}." if why else f", by {by}."
