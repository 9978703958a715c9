"""How one handler's records fare: whether failures are rare, and whether they look like an outage.

docs/explanations/failures.md has the rule. Nothing here takes a success for proof that a service is up, because a
handler may return early without calling it.
"""

import math
from collections.abc import Hashable

_MANY = 5
"""Records that are failing at once."""
_OUTAGE_AFTER_S = 1.0
_RARE = 1 / 50
_SPARE_CREDIT = 5
"""Any more would let an outage that follows a long calm pass for rare failures."""
_LATELY_S, _UNUSED_FOR_S = 1, 10


class Breaker:
    def __init__(self) -> None:
        self.is_outage = False
        """Many records keep failing, and none of them has recovered of late."""
        self.is_slowed = False
        """In an outage in which nothing succeeds. Each call then needs a permit."""
        self.failing_s = 0.0
        """From the first failure to the latest. A success starts it afresh, except in an outage."""
        self.last_success_began = self.recovered_at = -math.inf
        """The second is when an outage last ended because a failing record succeeded."""
        self.next_permit = self._next_probe = 0.0
        self._failing: set[Hashable] = set()
        self._credit = 0.0
        """How many failing records the successes since outweigh."""
        self._failing_since = self._silent_since = self._many_since = math.inf

    def failed(self, record: Hashable, now: float) -> bool:
        """Returns whether it was not failing yet."""
        is_retry = record in self._failing
        self._failing.add(record)
        self._failing_since, self._silent_since = min(self._failing_since, now), min(self._silent_since, now)
        self.failing_s = now - self._failing_since
        if len(self._failing) >= _MANY:
            self._many_since = min(self._many_since, now)
        if is_retry and now >= self._many_since + _OUTAGE_AFTER_S:
            self.is_slowed = now >= self._silent_since + _OUTAGE_AFTER_S
            self.is_outage = self.is_slowed or len(self._failing) > self._credit
        return not is_retry

    def succeeded(self, began: float, count: int, record: Hashable, now: float) -> None:
        """The `record` is None unless it may have failed before."""
        if began > self.last_success_began:
            self.last_success_began = began
        if not self._failing and self._credit >= _SPARE_CREDIT and self._failing_since == math.inf:
            return
        if record in self._failing:
            self._failing.remove(record)
            self.recovered_at = now if self.is_outage else self.recovered_at
            self._many_since, self.is_outage = math.inf, False
        self._credit = min(self._credit + count * _RARE, len(self._failing) + _SPARE_CREDIT)
        self._silent_since, self.is_slowed = math.inf, False
        self.is_outage &= len(self._failing) > self._credit
        if not self.is_outage:
            self._failing_since, self.failing_s = math.inf, 0.0

    def forget(self, record: Hashable) -> None:
        """For a record that no longer counts as failing, though it has not succeeded."""
        self._failing.discard(record)
        self._credit = min(self._credit, len(self._failing) + _SPARE_CREDIT)
        if len(self._failing) < _MANY:
            self._many_since, self.is_outage, self.is_slowed = math.inf, False, False

    def is_rare(self, first_failed_at: float) -> bool:
        """Whether so few records fail beside this one that an outage would have to spare nearly all."""
        return self._credit >= len(self._failing) and self.last_success_began > first_failed_at - _LATELY_S

    def spend_credit(self) -> None:
        self._credit -= 1

    def take_permit(self, now: float) -> None:
        """Quick at first, to get past a run of bad records, and 5 a second in the end."""
        gap_s = min(0.002 * (1 + now - self._silent_since), 0.2)
        self.next_permit = max(self.next_permit, now - min(8 * gap_s, 0.05)) + gap_s

    def take_probe(self, now: float) -> bool:
        """For one early try of a held record, so that the end of an outage shows within seconds."""
        if now < max(self._next_probe, self._many_since + _OUTAGE_AFTER_S):
            return False
        self._next_probe = now + min(max(0.1 * (now - self._many_since), 0.25), 2)
        return self.is_outage or len(self._failing) > self._credit or self.last_success_began < self._many_since


def draw_allowance(first: float, last: float, now: float) -> tuple[float, float] | None:
    """From when a host first and last gave up a record that may be good: those times after one more, if it may.

    It may once a second at first, and once a minute when that has gone on for twenty.
    """
    gap_s = min(max((last - first) / 20, 1), 60) if last > first else 1
    if now - last > gap_s + _UNUSED_FOR_S:
        return now, now
    return (first, now) if now - last >= gap_s else None
