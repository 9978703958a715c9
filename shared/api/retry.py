"""How a handler asks for a record again later."""

from datetime import timedelta

LONGEST_WAIT_S = 7 * 86400
"""Kafka's default retention. A record that waits is not copied anywhere, so its topic has to keep it."""


class Retry(Exception):
    """Raise this to run the record again in `after` seconds, or by default after the usual back-off.

    It is no failure, and other records go on at full speed. It counts only against `attempts` that the handler sets.
    """

    __module__ = "kafkasup"  # As dead letters name it.

    def __init__(self, reason: str = "", *, after: float | timedelta | None = None) -> None:
        self.after = seconds_of(after)
        if not isinstance(reason, str):
            raise TypeError(f"Retry takes the wait by its name, as in Retry(after={reason!r}).")
        super().__init__(reason or "The handler asked for another attempt.")


def seconds_of(after: object) -> float | None:
    """Raises TypeError or ValueError for what is no wait."""
    if (seconds := after.total_seconds() if isinstance(after, timedelta) else after) is None:
        return None
    if not isinstance(seconds, int | float):
        raise TypeError(f"Retry takes after= in seconds or as a timedelta, not as a {type(after).__name__}.")
    if not seconds <= LONGEST_WAIT_S:
        raise ValueError(f"A Retry can wait for 7 days at most, not for {seconds:g} s.")
    return max(float(seconds), 0.0)  # A time that is worked out from a date can have passed already.
