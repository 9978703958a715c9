"""The host's allowance for giving up records with no proof that they are at fault.

It is a file, so that an outage costs no more with 64 workers than with one, and a crash does not refill it.
There is no lock. At worst two workers get the same ration.
"""

import json
from pathlib import Path

from kafkasup.shared.rundir import write_whole
from kafkasup.worker.breaker import ration_interval_s

_LOOK_EVERY_S = 0.02
_FORGOTTEN_AFTER_S = 120


class Ration:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._next_look = 0.0
        self._was_taken = False

    def take(self, now: float) -> bool:
        if now < self._next_look:
            return False
        try:
            first, last = json.loads(self._path.read_bytes())
        except FileNotFoundError:
            first = last = float("-inf")
        if now - last > _FORGOTTEN_AFTER_S:
            first = now
        elif now - last < ration_interval_s(last - first):
            self._next_look = now + _LOOK_EVERY_S
            return False
        write_whole(self._path, json.dumps([first, now]).encode())
        self._was_taken = True
        return True

    def refund(self) -> None:
        """The handler works, so what was last let through really was poison."""
        if self._was_taken:
            self._was_taken, self._next_look = False, 0.0
            self._path.unlink(missing_ok=True)
