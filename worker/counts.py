"""What a worker counts and times, for `status` and the metrics."""

import threading
from collections import Counter

from kafkasup.shared.ipc.counts import count_name
from kafkasup.shared.ipc.timings import Timings, new_timings


class Counts:
    """For any thread."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        """The handlers', by route."""
        self._totals: Counter[str] = Counter()
        self._timings: dict[int, list[Timings]] = {}
        self._lock = threading.Lock()

    def add(self, name: str, more: int = 1) -> None:
        with self._lock:
            self._totals[name] += more

    def add_for(self, route: int, outcome: str) -> None:
        self.add(count_name(self.names[route], outcome))

    def totals(self) -> Counter[str]:
        with self._lock:
            return self._totals.copy()

    def timings_of(self, seat: int) -> list[Timings]:
        """By route, for that seat's caller to add to."""
        return self._timings.setdefault(seat, [new_timings() for _ in self.names])

    def timings(self) -> dict[int, list[Timings]]:
        return self._timings.copy()
