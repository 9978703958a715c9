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
class Streak:
    """One thread's failures since its last success."""

    since: float
    calls: int = 0
    records: int = 0
    renewals: int = 0
    next_renewal: float = 0.0
    was_renewed: bool = False


class Streaks:
    def __init__(self) -> None:
        self.open: dict[int, Streak] = {}

    def renewed(self, thread: int) -> None:
        if (streak := self.open.get(thread)) is not None:
            streak.was_renewed = True

    def ended(self, thread: int) -> None:
        """By a success, or with its thread."""
        self.open.pop(thread, None)

    def failed(self, thread: int, now: float, *, is_new_record: bool) -> bool:
        """Returns whether to renew the thread now."""
        streak = self.open.setdefault(thread, Streak(now, next_renewal=now + _RENEW_AFTER_S))
        streak.calls, streak.records = streak.calls + 1, streak.records + is_new_record
        if streak.calls < _RENEW_AFTER_CALLS or now < streak.next_renewal:
            return False
        streak.renewals += 1
        streak.next_renewal = now + backoff(streak.renewals, 2 * _RENEW_AFTER_S, _LONGEST_WAIT_S)
        return True

    def is_suspect(self, thread: int, others_worked_at: float) -> bool:
        """Whether record after record fails on this thread alone, and it has yet to be renewed."""
        streak = self.open.get(thread)
        if streak is None or streak.was_renewed:
            return False
        return streak.records >= _SUSPECT_AFTER_RECORDS and others_worked_at > streak.since
