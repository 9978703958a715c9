"""How one handler has been doing in this worker, over all its partitions."""

from collections.abc import Hashable
from typing import NamedTuple

from kafkasup.shared.backoff import backoff
from kafkasup.worker.core.breaker import Breaker
from kafkasup.worker.core.failure import Failure, Fault
from kafkasup.worker.core.policy import HandlerRules, Outside, Policy
from kafkasup.worker.core.streaks import Streaks

RUN_S = 0.002
"""How long a run is meant to take. Taking and settling one costs 5 µs, or 30 once the handler has filled the cache."""
EVENT_LOOP, BORROWER = -1, -2
"""As a thread's number. Every other thread has that of its seat."""
LEAST_LENT_S = 30e-6
"""A record that takes less is quicker run than lent."""


class Outage(NamedTuple):
    route: int
    error: str
    is_transient: bool


class OutageOver(NamedTuple):
    route: int
    has_recovered: bool
    """Otherwise its records were given up, or have become rare."""


class HandlerState:
    def __init__(self, route: int, rules: HandlerRules, policy: Policy, outside: Outside) -> None:
        self.route, self.rules, self.looks_for_outages = route, rules, policy.looks_for_outages
        self.breaker, self.streaks = Breaker(), Streaks()
        self.run_length = 1
        self.handled = 0
        self.is_worth_lending = False
        self._outside = outside
        has_limit = rules.is_limited and (policy.partition_gap_s or outside.take_rate)
        is_one_at_a_time = rules.batch_size is not None or has_limit
        self._longest_run = 1 if is_one_at_a_time else rules.longest_run
        self._took_s, self._handled_before = 0.0, 0
        self._is_cause_known = False

    @property
    def failing_s(self) -> float:
        """For how long it has failed in a way that a new process may mend. That would lose what is cached."""
        return 0.0 if self._is_cause_known else self.breaker.failing_s

    def ran(self, calls: int, handled: int, took_s: float) -> None:
        """One slow run shortens the next at once. It takes a few quick ones to be long again."""
        self.handled += handled
        self._took_s += took_s
        if took_s < RUN_S or self.run_length > 1:
            self.run_length = min(int(calls * RUN_S / (took_s + 1e-9)), 4 * self.run_length, self._longest_run) or 1

    def blocked(self) -> None:
        self.run_length = self.run_length // 2 or 1

    def weigh_lending(self) -> None:
        """By the records since the last call."""
        is_slow = self._took_s >= (self.handled - self._handled_before) * LEAST_LENT_S
        self.is_worth_lending = is_slow and not self.rules.is_for_timers
        self._took_s, self._handled_before = 0.0, self.handled

    def succeeded(self, count: int, record: Hashable, thread: int, began: float, now: float) -> None:
        """`record` is as for `Breaker.succeeded`."""
        breaker = self.breaker
        was_outage = breaker.is_outage
        breaker.succeeded(began, count, record, now)
        if not breaker.is_outage:  # Otherwise these records may have had no need of the thread's connection.
            self.streaks.ended(thread)
            if was_outage:
                self._outside.tell(OutageOver(self.route, has_recovered=breaker.recovered_at == now))

    def failed(self, record: Hashable, failure: Failure, thread: int | None, now: float) -> bool:
        """Returns whether the thread may be what is broken. There is none for a failure that ended the process."""
        if thread == BORROWER:  # That says nothing of this process, which has all the retries.
            return True
        breaker, self._is_cause_known = self.breaker, failure.is_certain
        is_new = breaker.failed(record, now)
        if thread is not None:
            self.streaks.failed(thread, now, is_new_record=is_new)
        if breaker.is_outage:
            self._outside.tell(Outage(self.route, failure.name, failure.fault is Fault.SERVICE))
            return False
        return thread is not None and self.streaks.is_suspect(thread, breaker.last_success_began)

    def take_allowance(self, now: float) -> bool:
        return self._outside.take_allowance(self.route, now)

    def wait_s(self, failures: int, asked_s: float | None = None) -> float:
        if asked_s is not None:
            return max(asked_s, min(0.001 * (failures - 1), 0.1))  # Or one that never waits would take a whole core.
        # Jitter keeps records that failed together from coming back together.
        rules = self.rules
        return backoff(failures, rules.retry_backoff, rules.retry_backoff_max) * self._outside.random.uniform(0.8, 1)
