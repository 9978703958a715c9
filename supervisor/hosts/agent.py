"""A host's side of the control topic: it reports, passes the rules on to the workers, and obeys orders.

It runs in the monitor. Work never depends on it: the workers go on with the rules that it last knew.
"""

import contextlib
import math
import threading
import time
from typing import NoReturn

from confluent_kafka import KafkaException
from msgspec.structs import replace

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.shared.ipc.rules import InForce, limits_of, publish, read_in_force, remember
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import logger, logger_for
from kafkasup.supervisor.hosts.obey import obey, takes_at_most_s
from kafkasup.supervisor.hosts.records import ORDER_LASTS_S, Answer, Order, Presence, RuleChange
from kafkasup.supervisor.hosts.report import report_of
from kafkasup.supervisor.hosts.shares import divide, own_share, total_need
from kafkasup.supervisor.hosts.topic import ControlTopic, Forbidden, Unreachable, Unusable
from kafkasup.supervisor.overview import read_overview

_REPORT_EVERY_S, _SHARE_EVERY_S, _FIRST_REPORTS_S = 2, 0.5, 0.5
_RETRY_S, _WITH_NO_RIGHT_S, _FORGET_AFTER_S, _REMEMBER_EVERY_S = 0.5, 10, 86_400, 5
_PATIENCE_S = 20


class Agent:
    def __init__(self, settings: Settings, run_dir: RunDir) -> None:
        self._settings, self._run_dir, self._host = settings, run_dir, run_dir.member_prefix()
        self._in_force = read_in_force(run_dir)
        self._topic: ControlTopic | None = None
        self._presence = Presence(host=self._host)
        self._has_left, self._speaking = False, threading.Lock()
        self._remembered_at = self._report_at = self._share_at = self._ahead_s = 0.0
        """The last says how far the broker's clock is ahead of ours."""
        self._gives_up_at = math.inf
        self._obeyed: set[str] = set()

    def serve(self) -> NoReturn:
        while True:
            try:
                with contextlib.closing(ControlTopic(self._settings, creates=True)) as topic:
                    self._follow(topic)
            except (Unreachable, Misconfigured, KafkaException):  # The workers report these, and cannot work either.
                time.sleep(_RETRY_S)
            except Unusable as why:
                self._go_on_alone(why)
                time.sleep(_WITH_NO_RIGHT_S if isinstance(why, Forbidden) else _RETRY_S)

    def leave(self) -> None:
        """For another thread. Without this, operators would take the host for one that has gone silent."""
        self._has_left = True
        with contextlib.suppress(Unusable), self._speaking:
            if self._topic is not None:
                self._topic.write(Presence(host=self._host, has_left=True))

    def _follow(self, topic: ControlTopic) -> NoReturn:
        # It writes before it reads. So either it finds a pause, or the command that wrote the pause finds this host.
        self._topic, self._report_at, log = topic, 0.0, topic.log
        topic.catch_up(past=self._speak(topic))
        if lost := [each for each in self._in_force.rules if each.key not in log.rules]:
            # A rule that was lifted says so. These have gone with a topic that was deleted.
            topic.catch_up(past=topic.write(*map(RuleChange, lost)))
        topic.forget([host for host, each in log.presences.items() if log.latest - each.at > _FORGET_AFTER_S])
        if self._in_force.unbound:
            logger.info("The group's commands reach this host again.")
        orders, may_have_changed = list(log.orders.values()), True
        while True:
            if may_have_changed or time.monotonic() >= self._share_at:
                self._share(topic)
            for order in orders:
                self._consider(order, topic)
            if time.monotonic() >= self._report_at:
                self._speak(topic)
            records = topic.read(0.1)
            orders = [each for each in records if isinstance(each, Order)]
            may_have_changed = any(isinstance(each, RuleChange) for each in records)

    def _speak(self, topic: ControlTopic) -> int:
        """Returns the offset of its presence."""
        if (now := time.monotonic()) >= self._report_at:
            overview = read_overview(self._run_dir)
            self._report_at = now + (_REPORT_EVERY_S if overview.is_ready else _FIRST_REPORTS_S)
            self._presence = replace(self._presence, report_offset=topic.write(report_of(overview, self._run_dir)))
        with self._speaking:
            offset = topic.write(replace(self._presence, has_left=self._has_left))
        self._ahead_s = topic.written_at - time.time()
        return offset

    def _share(self, topic: ControlTopic) -> None:
        rules, log = topic.log.in_force, topic.log
        self._share_at, needs, shares, slots = time.monotonic() + _SHARE_EVERY_S, {}, {}, {}
        for name, rate in limits_of(rules).items():
            of_slots = self._needs_of_slots(name)
            others = [each for each in log.present(log.latest) if each.host != self._host]
            needs[name] = total_need(of_slots.values())
            shares[name] = own_share(name, rate, needs[name], others)
            slots[name] = divide(shares[name], of_slots)
        self._publish(InForce(self._settings.group, rules, shares, slots))
        if shares or self._presence.shares:
            self._presence = replace(self._presence, needs=needs, shares=shares)
            self._speak(topic)

    def _needs_of_slots(self, topic: str) -> dict[int, float | None]:
        return {
            each.slot: each.needs.get(topic) if each.partitions else 0 for each in read_overview(self._run_dir).workers
        }

    def _go_on_alone(self, why: Unusable) -> None:
        before, text = self._in_force, f"The group's commands do not reach this host. {why}"
        if not before.unbound:
            logger_for("unbound").warning("{} It goes on with the pauses and limits that it last knew.", text)
        slots = {name: divide(share, self._needs_of_slots(name)) for name, share in before.shares.items()}
        # A passing error must not let a new host run through a pause.
        self._gives_up_at = min(self._gives_up_at, time.monotonic() + _PATIENCE_S)
        is_known = before.is_known or isinstance(why, Forbidden) or time.monotonic() > self._gives_up_at
        self._publish(replace(before, slots=slots, is_known=is_known, unbound=text))

    def _publish(self, in_force: InForce) -> None:
        before, self._in_force = self._in_force, in_force
        if in_force != before:
            publish(self._run_dir, in_force)
        # Again and again, because a first share may be 0.
        is_due = in_force.shares and time.monotonic() > self._remembered_at + _REMEMBER_EVERY_S
        if in_force.rules != before.rules or is_due:
            remember(self._run_dir, in_force)
            self._remembered_at = time.monotonic()
        if not before.is_known and in_force.is_known and in_force.pauses.topics:
            logger.warning("Paused for the whole group: {}. kafkasup resume undoes that.", in_force.pauses)

    def _consider(self, order: Order, topic: ControlTopic) -> None:
        is_ours = order.hosts is None or self._host in order.hosts
        # The topic has our answers from before a restart of this process. No seek may be done twice.
        is_new = order.id not in self._obeyed and self._host not in topic.log.answers.get(order.id, {})
        if is_ours and is_new and time.time() + self._ahead_s < order.at + ORDER_LASTS_S:
            self._obeyed.add(order.id)
            topic.write(Answer(order=order.id, host=self._host, within_s=takes_at_most_s(self._settings.drain_timeout)))
            threading.Thread(target=self._obey, args=(order,), name="order", daemon=True).start()

    def _obey(self, order: Order) -> None:
        if not order.is_trial:
            log = logger_for("ordered", kind=order.kind, by=order.by)
            log.info("{} has ordered: {}.{}", order.by, order.what, f" The reason: {order.why}" if order.why else "")
        try:
            answer = obey(order, self._run_dir, is_for_group=True)
        except (Trouble, Misconfigured) as refusal:
            answer = Answer(refusal=str(refusal))
        except Exception as error:
            logger.exception("kafkasup itself has failed in an order. Please report this error.")
            answer = Answer(refusal=f"kafkasup has failed with {type(error).__name__}. That host's log says more.")
        self._report_at = 0.0
        with contextlib.suppress(Unusable):
            assert self._topic is not None
            self._topic.write(replace(answer, order=order.id, host=self._host))
