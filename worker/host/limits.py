"""Limits that all workers of a host draw on together."""

import fcntl
import json
import math
import os
from pathlib import Path

from kafkasup.worker.core.breaker import draw_allowance
from kafkasup.worker.core.throttle import LATE_S

_LOOK_EVERY_S = 0.02


class HostRate:
    """Time is cut into slices, each worth some records, and all workers of the host draw them from one counter.

    The counter is the position of a file that the parent opened before it forked. A relative seek adds to it in one
    step, so there is no lock that a frozen worker could hold.
    """

    def __init__(self, per_s: float, counter: int) -> None:
        self._counter = counter
        self._slice_records = max(per_s / 1000, 1)
        self._slice_s = self._slice_records / per_s
        self._credit = self._valid_from = 0.0

    def take(self, count: int, now: float) -> bool:
        """If not, a turn is reserved: ask again."""
        if self._credit < count:
            slices = math.ceil((count - self._credit) / self._slice_records)
            end, oldest = os.lseek(self._counter, slices, os.SEEK_CUR), int((now - LATE_S) / self._slice_s)
            if end - slices < oldest:
                end = os.lseek(self._counter, oldest + slices, os.SEEK_SET)
            self._credit += slices * self._slice_records
            self._valid_from = (end - 1) * self._slice_s
        if now < self._valid_from:
            return False
        self._credit -= count
        return True


class Allowance:
    """For giving up records with no proof that they are at fault. It is a file, so a crash does not refill it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._next_look = 0.0

    def take(self, now: float) -> bool:
        if now < self._next_look:
            return False
        self._next_look = now + _LOOK_EVERY_S
        try:
            with self._path.open("a+b", buffering=0) as file:
                # Nobody ever waits for this lock, and the kernel frees it if we die.
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.seek(0)
                first, last = json.loads(file.read() or b"[-Infinity, -Infinity]")
                if (times := draw_allowance(first, last, now)) is None:
                    return False
                file.truncate(0)
                file.write(json.dumps(times).encode())
        except OSError:  # Locked, or out of descriptors or disk. The record stays held, and is reported.
            return False
        return True
