"""`kafkasup skip --all-failing` on one partition: which failures it covers, and when it is over."""

_WORKS_AFTER = 100
"""Successes in a row. Keys get through a run of bad records at different times, so a few would prove little."""
_QUIET_S = 2


class SkipFailing:
    def __init__(self, errors: list[str], now: float) -> None:
        """`errors` are the transient classes that the operator was shown. An outage that begins later is spared."""
        self._errors = errors
        self._began = self._quiet_since = now
        self._successes = 0
        self._unwritten: set[int] = set()
        """The offsets of letters that the broker does not have yet."""

    def take(self, offset: int, *, is_transient: bool, error: str) -> bool:
        """Whether it covers that failure."""
        if is_covered := not is_transient or error in self._errors:
            self._successes = 0
            self._unwritten.add(offset)
        return is_covered

    def wrote(self, offset: int, now: float) -> None:
        if offset in self._unwritten:
            self._unwritten.remove(offset)
            self._quiet_since = now

    def succeeded(self, count: int) -> None:
        self._successes += count

    def goes_on(self, handler_worked_at: float, now: float, *, is_paused: bool) -> bool:
        self._quiet_since = now if is_paused else self._quiet_since
        is_quiet = not self._unwritten and now > self._quiet_since + _QUIET_S
        return self._successes < _WORKS_AFTER and not (is_quiet and handler_worked_at > self._began)
