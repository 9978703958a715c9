"""An operator's place: it sees the group's hosts, and sends them orders.

Orders go through the control topic. If that cannot be used, they still reach the supervisor on this machine.
"""

import contextlib
import getpass
import secrets
import socket
import threading
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.shared.ipc.pauses import Pauses, read_pauses
from kafkasup.shared.ipc.rules import Rule
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.supervisor.commands.group import Group, GroupMember
from kafkasup.supervisor.control import ask_if_running
from kafkasup.supervisor.hosts.log import Log
from kafkasup.supervisor.hosts.obey import obey
from kafkasup.supervisor.hosts.picture import NOT_BOUND, Host, Picture, picture_of
from kafkasup.supervisor.hosts.records import ORDER_LASTS_S, REPORTS, Answer, Order, Outcome, Presence, RuleChange
from kafkasup.supervisor.hosts.report import name_of, report_of
from kafkasup.supervisor.hosts.topic import ControlTopic, Forbidden, Missing, Unusable
from kafkasup.supervisor.overview import Overview
from kafkasup.supervisor.protocol import GetOverview

_LONGEST_REASON, _HISTORY_LINES, _RECENT_S = 1000, 20, 30


class Author(NamedTuple):
    by: str
    why: str = ""

    @classmethod
    def here(cls, why: str | None) -> "Author":
        try:
            user = getpass.getuser()
        except (KeyError, OSError):  # A container's user may have no name.
            user = "unknown"
        return cls(f"{user}@{socket.gethostname()}", why or "")


class Replies(NamedTuple):
    order: Order
    answers: dict[str, Answer]
    """By the host's name."""
    failures: list[str]
    is_for_group: bool
    """Otherwise it has reached this host alone."""
    obstacle: Unusable | None = None

    @property
    def lines(self) -> list[str]:
        names = {name: f"{name}: " * (len(self.answers) > 1) for name in self.answers}
        return [names[name] + line for name, answer in self.answers.items() for line in answer.lines]


class Desk:
    """Its methods raise Trouble, and any thread may call them. Close it when done."""

    def __init__(self, settings: Settings, run_dir: RunDir | None, *, is_this_host: bool = False) -> None:
        """`run_dir` is that of the group's supervisor on this machine, if there is one."""
        self.settings, self.run_dir, self.is_this_host = settings, run_dir, is_this_host
        self.obstacle: Unusable | None = None
        """What last stood in the way of the control topic."""
        self._topic: ControlTopic | None = None
        self._lock = threading.RLock()

    @cached_property
    def group(self) -> Group:
        return Group.apart(self.settings)

    @property
    def is_alone(self) -> bool:
        """Whether it can reach only this host, as far as it has found out."""
        return self.is_this_host or self.settings.is_apart or not isinstance(self.obstacle, Missing | None)

    def close(self) -> None:
        self._drop_topic()
        if "group" in vars(self):
            self.group.close()

    def own_overview(self) -> Overview | None:
        return ask_if_running(self.run_dir.socket, GetOverview()) if self.run_dir else None

    def own_pauses(self) -> Pauses | None:
        """Those of this machine's supervisor alone."""
        return read_pauses(self.run_dir, self.settings.group) if self.run_dir else None

    def look(self, *, needs_hosts: bool = True) -> Picture:
        """Without `needs_hosts` it shows none, rather than raise, if it can reach none."""
        overview, members, unlisted = self.own_overview(), None, ""
        with self._lock:
            try:
                log, self.obstacle = self._read(), None
            except Unusable as why:
                self._drop_topic()
                log, self.obstacle = Log(), why
                if needs_hosts and overview is None and not isinstance(why, Missing):
                    raise
            is_heard = self.obstacle is None or isinstance(self.obstacle, Missing | Forbidden)
            if is_heard and not (self.is_this_host or self.settings.start_alone or self.settings.is_embedded):
                try:
                    members = self.group.members()
                except Trouble as why:
                    unlisted = f"The group's members cannot be listed, so a host may be missing. {why}"
            picture = self._with_own_host(log, members, overview)
            picture.unlisted = unlisted
        if self.is_alone and not self.is_this_host and self.obstacle is not None:
            picture.hosts = [each for each in picture.hosts if each.standing != "not bound"]
            picture.notice = f"Only this host can be reached. {self.obstacle}"
        return picture

    def send(self, order: Order, author: Author, picture: Picture, rules: Sequence[Rule] = ()) -> Replies:
        """Returns once every host that it concerns has answered, or has had its time to. `picture` is the last look."""
        if len(author.why) > _LONGEST_REASON:
            raise Misconfigured(f"A reason has up to {_LONGEST_REASON:,} characters, and this one {len(author.why):,}.")
        order = replace(order, id=secrets.token_hex(8), by=author.by, why=author.why)
        is_written = not self.is_alone and self._write(order, rules)
        picture = self.look() if is_written else picture  # Again: a host that has joined since is concerned too.
        answers, own, overview = {}, self.run_dir.member_prefix() if self.run_dir else "", self.own_overview()
        hosts = [each for each in picture.hosts if order.hosts is None or each.id in order.hosts]
        if self.run_dir and overview and (overview.in_force.unbound or not is_written):
            hosts = [each for each in hosts if each.id != own]
            if order.hosts is None or own in order.hosts:
                answers[name_of(own)] = obey(order, self.run_dir, is_for_group=False)
        if not is_written:
            if self.obstacle is not None and (not answers or (order.hosts and hosts)):
                raise self.obstacle
            return Replies(order, answers, [], is_for_group=False, obstacle=self.obstacle)
        failures = [
            f"{each.name}: {NOT_BOUND}" for each in hosts if each.standing == "not bound" and not order.is_trial
        ]
        failures += [picture.unlisted] * bool(picture.unlisted and order.hosts is None and not order.is_trial)
        asked = [
            each for each in hosts if each.standing == "reporting" or (each.standing == "silent" and each.is_member)
        ]
        heard = self._wait(order, asked)
        for host in asked:
            if (answer := heard.get(host.id)) is None or answer.within_s:
                failures.append(f"{host.name} has {'not finished' if answer else 'not answered'}.")
            elif answer.refusal:
                failures.append(f"{host.name}: {answer.refusal}")
            else:
                answers[host.name] = answer
        return Replies(order, answers, failures, is_for_group=True)

    def conclude(self, replies: Replies, lines: list[str]) -> Outcome:
        """Adds how it went to the history. An order that was meant for all and has reached one host says so."""
        outcome = Outcome(order=replies.order.id, lines=lines, failures=replies.failures)
        if replies.is_for_group:
            self._note(replace(outcome, lines=lines[-_HISTORY_LINES:], failures=outcome.failures[:_HISTORY_LINES]))
        elif self.is_this_host:
            self.note(
                replies.order.kind, f"{replies.order.what} on one host", Author(replies.order.by, replies.order.why)
            )
        elif replies.obstacle is not None:
            text = f"That has reached this host alone. {replies.obstacle}"
            # Without the right, a login does all that it may.
            (outcome.lines if isinstance(replies.obstacle, Forbidden) else outcome.failures).append(text)
        return outcome

    def note(self, kind: str, what: str, author: Author) -> None:
        """For the history, of what needs no host. It is left out if the control topic cannot be used."""
        order = Order(id=secrets.token_hex(8), kind=kind, what=what, by=author.by, why=author.why, hosts=[])
        self._note(replace(order, why=order.why[:_LONGEST_REASON]), Outcome(order=order.id))

    def _note(self, *records: Order | Outcome) -> None:
        with self._lock, contextlib.suppress(Unusable):
            if not self.settings.is_apart:
                self._open(creates=False).write(*records)

    def _open(self, *, creates: bool) -> ControlTopic:
        self._topic = self._topic or ControlTopic(self.settings, creates=creates)
        return self._topic

    def _drop_topic(self) -> None:
        topic, self._topic = self._topic, None
        if topic is not None:
            topic.close()

    def _read(self) -> Log:
        if self.is_this_host or self.settings.is_apart:
            return Log()
        (topic := self._open(creates=False)).catch_up()
        recent = [each for each in topic.log.presences.values() if topic.log.latest - each.at < _RECENT_S]
        if offsets := [each.report_offset for each in recent if not each.has_left]:
            topic.catch_up(REPORTS, start=min(offsets))
        while topic.read(0):
            pass
        return topic.log

    def _with_own_host(self, log: Log, members: list[GroupMember] | None, overview: Overview | None) -> Picture:
        """What this machine's supervisor says is fresher than its report, and is there with no control topic too."""
        if self.run_dir is not None and overview is not None:
            log.reports[own := self.run_dir.member_prefix()] = report_of(overview, self.run_dir)
            known = log.presences.get(own, Presence(host=own))
            log.presences[own] = replace(known, at=max(time.time(), log.latest), has_left=False)
        picture = picture_of(self.settings.group, log, members, time.time())
        if overview is not None and (self.obstacle or self.is_alone):
            picture.rules = overview.in_force.rules
        return picture

    def _write(self, order: Order, rules: Sequence[Rule]) -> bool:
        signed = [RuleChange(replace(each, by=order.by, why=order.why, at=time.time())) for each in rules]
        with self._lock:
            try:
                topic = self._open(creates=True)
                topic.catch_up(past=topic.write(*signed, order))
            except Unusable as why:
                self._drop_topic()
                self.obstacle = why
                return False
        return True

    def _wait(self, order: Order, hosts: list[Host]) -> dict[str, Answer]:
        began, answers = time.monotonic(), dict[str, Answer]()
        unheard = Answer(within_s=ORDER_LASTS_S + 1)
        while time.monotonic() < began + max((answers.get(each.id, unheard).within_s for each in hosts), default=0):
            with self._lock:
                answers = dict(self._read().answers.get(order.id, {}))
            time.sleep(0.02)
        return answers
