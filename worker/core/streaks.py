"""How one handler fares on each thread.

A thread keeps things that can break, such as a connection. So a failure says something of its record only if that very
thread is seen to work, and a thread on which nothing works is renewed.
"""

from dataclasses import dataclass

from kafkasup.shared.backoff import backoff

_RENEW_AFTER_CALLS, _RENEW_AFTER_S = 3, 1.0
_LONGEST_WAIT_S = 30
_SUSPECT_AFTER_RECORDS = 5


@dataclass
class _Streak:
    """One thread's failures since its last success."""

    since: float
    next_renewal: float
    calls: int = 0
    records: int = 0
    renewals: int = 0

    def add(self, now: float, *, is_new_record: bool) -> bool:
        """Returns whether to renew the thread now."""
        self.calls, self.records = self.calls + 1, self.records + is_new_record
        if self.calls < _RENEW_AFTER_CALLS or now < self.next_renewal:
            return False
        self.renewals += 1
        self.next_renewal = now + backoff(self.renewals, 2 * _RENEW_AFTER_S, _LONGEST_WAIT_S)
        return True


class Streaks:
    def __init__(self) -> None:
        self._open: dict[int, _Streak] = {}
        self._worn: set[int] = set()
        self._renewed: dict[int, _Streak | None] = {}

    def failed(self, thread: int, now: float, *, is_new_record: bool) -> None:
        if self._open.setdefault(thread, _Streak(now, now + _RENEW_AFTER_S)).add(now, is_new_record=is_new_record):
            self._worn.add(thread)

    def take_worn(self) -> set[int]:
        """The threads that should be renewed."""
        worn, self._worn = self._worn, set()
        return worn

    def renewed(self, thread: int) -> None:
        self._renewed[thread] = self._open.get(thread)

    def ended(self, thread: int) -> None:
        """By a success, or with its thread."""
        self._open.pop(thread, None)

    def is_suspect(self, thread: int, others_worked_at: float) -> bool:
        """Whether record after record fails on this thread alone, and it has yet to be renewed."""
        if (streak := self._open.get(thread)) is None or self._renewed.get(thread) is streak:
            return False
        return streak.records >= _SUSPECT_AFTER_RECORDS and others_worked_at > streak.since
