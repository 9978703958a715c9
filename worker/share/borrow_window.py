"""How much one pool borrows. Pure.

It takes more loans at once until its worker's CPU is used, and fewer when its own records have to wait.
"""

from kafkasup.shared.backoff import backoff

FULL_CPU = 0.9
"""Of one core, which is all that a GIL allows."""
_LOAN_S = 0.1
"""How long a loan is meant to take. Between two busy processes a round trip takes 10 to 30 ms, waiting for the GILs."""
_LONGEST = 1000
_AHEAD = 2
"""Loans that wait for a thread, so that none idles during a round trip."""
_FAILURES_IN_A_ROW = 3


class BorrowWindow:
    def __init__(self, seats: int) -> None:
        self.window, self.length = 0, 1
        self._most = seats + _AHEAD
        self._held = self._peak = self._failures = 0
        self._grows_from = 0.0

    def got(self) -> None:
        self._held += 1
        self._peak = max(self._peak, self._held)

    def gave_back(self, calls: int, took_s: float, now: float, *, has_failed: bool, was_started: bool) -> None:
        self._held -= 1
        if not was_started:  # It waited for a thread in vain.
            self.window, self._grows_from = min(self.window, self._held), max(self._grows_from, now + 1)
        elif calls:
            self._failures = 0
            fitting = min(int(calls * _LOAN_S / (took_s + 1e-9)), 4 * self.length, _LONGEST) or 1
            # The lender hears of each change, so a small one is not made.
            self.length = fitting if abs(fitting - self.length) > self.length // 4 else self.length
        elif has_failed:
            # Something may be broken in this worker alone, and each failure costs a record an attempt.
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW:
                self.window, self._grows_from = 0, now + backoff(self._failures - _FAILURES_IN_A_ROW + 1, 0.25, 10)

    def look(self, now: float, *, cpu: float, has_own_work: bool, own_work_waits: bool) -> None:
        """Call about ten times a second."""
        if own_work_waits or (has_own_work and cpu >= FULL_CPU):
            self.window //= 2
        elif cpu < FULL_CPU and now >= self._grows_from and self._peak >= self.window:
            self.window = min(2 * self.window or (1 if self._failures else _AHEAD), self._most)
        self._peak = self._held
