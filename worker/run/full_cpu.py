"""Whether one thread of a pool is enough for quick records, in a worker that has one CPU.

While that CPU is full, more threads only take turns on it. Four cost a handler of 12 µs a tenth of its rate.
"""

import math
from collections.abc import Callable

from kafkasup.shared.backoff import backoff

_FULL = 0.9
_LOOK_EVERY_S, _LONGEST_REST_S = 0.05, 5


class FullCpu:
    def __init__(self, cpu_s: Callable[[], float] | None) -> None:
        """`cpu_s` gives the time that the process has used. It is None if that has several CPUs."""
        self.is_one_enough = False
        self._cpu_s = cpu_s
        self._looked_at = self._tries_from = -math.inf
        self._used_s = 0.0
        self._failures = 0
        """Tries in a row in which one thread left it idle, as with a handler that waits now and then."""

    def look(self, now: float) -> None:
        if self._cpu_s is not None and (elapsed_s := now - self._looked_at) >= _LOOK_EVERY_S:
            before, self._used_s, self._looked_at = self._used_s, self._cpu_s(), now
            is_full = self._used_s - before >= _FULL * elapsed_s
            if self.is_one_enough:
                self._failures = 0 if is_full else self._failures + 1
                self._tries_from = now if is_full else now + backoff(self._failures, _LOOK_EVERY_S, _LONGEST_REST_S)
            self.is_one_enough = is_full and now >= self._tries_from
