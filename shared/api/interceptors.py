"""Code that sees every record before its handler, and hears of commits."""

import enum
import time
from collections.abc import Mapping
from typing import Final, Literal

from kafkasup.shared.api.record import Record


class _Drop(enum.Enum):
    DROP = enum.auto()


DROP: Final = _Drop.DROP
"""Return this from `on_record` to finish a record without handling it."""


class Interceptor:
    """Override what you need. One instance serves all threads of a worker."""

    def on_record(self, record: Record) -> Record | Literal[_Drop.DROP] | None:
        """Before each attempt, and before decoding. Return `record.replace(...)`, DROP, or None for no change.

        If it raises, the attempt has failed, and the handler is not called.
        """
        return None

    def on_commit(self, offsets: Mapping[tuple[str, int], int], error: str | None) -> None:
        """After each commit, with its offsets by topic and partition. It runs on a consumer's thread: be quick."""

    def close(self) -> None:
        """Once, when the worker ends, after its last commit."""


class DropOlderThan(Interceptor):
    """Drops records whose timestamp is more than `seconds` ago. One with no timestamp is kept."""

    def __init__(self, seconds: float) -> None:
        if not seconds > 0:
            raise ValueError(f"DropOlderThan takes a number of seconds above 0, not {seconds!r}.")
        self._seconds = seconds

    def on_record(self, record: Record) -> Literal[_Drop.DROP] | None:
        stamp_ms = record.timestamp
        return DROP if stamp_ms is not None and time.time() - stamp_ms / 1000 > self._seconds else None
