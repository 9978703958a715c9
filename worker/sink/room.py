"""How many bytes of outputs the next transaction may have. Pure.

Behind a quota or a slow link, one with all that waits would time out again and again. But an overloaded broker is as
slow for a small one, and to shrink then would only cut the rate. So the small ones show how long any has to take.
"""

import math

_LEAST_BYTES = 1 << 16


class Room:
    def __init__(self, timeout_s: float) -> None:
        self.bytes = math.inf
        self._timeout_s, self._small_took_s = timeout_s, 0.0

    def fit(self, size: int, took_s: float, *, is_committed: bool) -> None:
        if is_committed and size < 1.5 * _LEAST_BYTES:  # The last record may pass the room.
            self._small_took_s = min(took_s, self._timeout_s)
        slow_s = max(self._timeout_s / 2, 3 * self._small_took_s * is_committed)
        if took_s > slow_s:
            self.bytes = max(size / 4, _LEAST_BYTES)
        elif took_s < slow_s / 2:
            self.bytes = max(self.bytes, 2 * size)
