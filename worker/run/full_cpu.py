"""Whether one thread of a pool is enough for quick records, in a worker that has one CPU.

While that CPU is full, more threads only take turns on it. Four cost a handler of 12 µs a tenth of its rate.
"""

import math
from collections.abc import Callable

_FULL = 0.93
_LOOK_EVERY_S = 0.05
_NEXT_TRY_S = 1
"""After one thread has failed to keep it full, as with a handler that waits now and then."""


class FullCpu:
    def __init__(self, cpu_s: Callable[[], float]) -> None:
        """`cpu_s` gives the time that the process has used."""
        self.is_one_enough = False
        self._cpu_s = cpu_s
        self._looked_at = self._tries_from = -math.inf
        self._used_s = 0.0

    def look(self, now: float) -> None:
        if (elapsed_s := now - self._looked_at) >= _LOOK_EVERY_S:
            before, self._used_s, self._looked_at = self._used_s, self._cpu_s(), now
            is_full = self._used_s - before >= _FULL * elapsed_s
            if self.is_one_enough and not is_full:
                self._tries_from = now + _NEXT_TRY_S
            self.is_one_enough = is_full and now >= self._tries_from
