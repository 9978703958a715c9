"""What the control topic says, as far as it has been read. Pure."""

import math
from typing import assert_never

from kafkasup.shared.ipc.rules import Rule
from kafkasup.supervisor.hosts.records import Answer, HostReport, Order, Outcome, Presence, Record, RuleChange

SILENT_AFTER_S = 10
"""A host speaks every 2 s."""
_MOST_ORDERS = 1000


class Log:
    def __init__(self) -> None:
        self.latest = 0.0
        """The time of its last record."""
        self.rules: dict[str, Rule] = {}
        """By key. Those that were lifted too."""
        self.presences: dict[str, Presence] = {}
        self.reports: dict[str, HostReport] = {}
        self.orders: dict[str, Order] = {}
        self.answers: dict[str, dict[str, Answer]] = {}
        """By order, and then by host."""
        self.outcomes: dict[str, Outcome] = {}

    def add(self, record: Record) -> None:
        self.latest = max(self.latest, record.at)
        match record:
            case RuleChange(rule=rule):
                if rule.kind != "limit" or not rule.is_on or 0 < rule.rate < math.inf:
                    self.rules[rule.key] = rule
            case Presence():
                self.presences[record.host] = record
            case HostReport():
                self.reports[record.host] = record
            case Order():
                self.orders[record.id], self.answers[record.id] = record, {}
                if len(self.orders) > _MOST_ORDERS:
                    del self.orders[oldest := next(iter(self.orders))], self.answers[oldest]
                    self.outcomes.pop(oldest, None)
            case Answer():
                self.answers.get(record.order, {})[record.host] = record
            case Outcome():
                if record.order in self.orders:
                    self.outcomes[record.order] = record
            case _:
                assert_never(record)

    @property
    def in_force(self) -> list[Rule]:
        return [each for _, each in sorted(self.rules.items()) if each.is_on]

    def present(self, now: float) -> list[Presence]:
        return [each for each in self.presences.values() if not each.has_left and now - each.at < SILENT_AFTER_S]
