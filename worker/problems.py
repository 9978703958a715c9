"""Conditions that last, such as a missing topic: logged now and then, and shown by `status`."""

import threading
from collections.abc import Hashable

from kafkasup.shared.clock import Clock
from kafkasup.shared.ipc.problems import Problem
from kafkasup.shared.logs import EventName, logger_for

_RELOG_S = 30


class Problems:
    """Safe to call from any thread."""

    def __init__(self, clock: Clock | None = None, *, log: bool = True) -> None:
        self._clock = clock or Clock()
        self._log = log
        self._lock = threading.Lock()
        self._current: dict[Hashable, tuple[Problem, float]] = {}
        self._quiet_until: dict[Hashable, float] = {}

    def report(
        self,
        key: Hashable,
        text: str | Problem,
        lasts_s: float = float("inf"),
        detail: str = "",
        event: EventName | None = None,
    ) -> None:
        """`text` stands until it is cleared, replaced or `lasts_s` have passed. The rest is only for the log."""
        now, problem = self._clock.now(), Problem(text) if isinstance(text, str) else text
        with self._lock:
            self._current[key] = problem, now + lasts_s
            if not self._log or now < self._quiet_until.get(key, 0):
                return
            self._quiet_until[key] = now + _RELOG_S
        logger_for(event).bind(detail=detail).error(problem.text)

    def clear(self, key: Hashable) -> bool:
        """Returns whether there was such a problem."""
        with self._lock:
            return self._current.pop(key, None) is not None

    def current(self) -> list[Problem]:
        now = self._clock.now()
        with self._lock:
            self._current = {key: entry for key, entry in self._current.items() if entry[1] > now}
            return [problem for problem, _ in self._current.values()]
