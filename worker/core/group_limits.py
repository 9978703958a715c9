"""This worker's shares of the limits that an operator has set for the whole group, and how much of each it needs."""

from collections.abc import Mapping

from kafkasup.worker.core.policy import HandlerRules

ALL = "*"
_LATE_S, _MEASURED_OVER_S, _HEADROOM = 0.05, 0.5, 1.2


class _Share:
    def __init__(self, now: float) -> None:
        self.rate = self.credit = 0.0
        self.need: float | None = None
        self._filled_at = self._measured_at = now
        self._started, self._was_short = 0, False

    def fill(self, now: float) -> None:
        """An idle spell is not saved up, beyond one record or the time by which a thread may wake late."""
        self.credit = min(self.credit + (now - self._filled_at) * self.rate, 1 + _LATE_S * self.rate)
        self._filled_at = now

    def has_room(self, now: float) -> bool:
        self.fill(now)
        self._was_short |= self.credit < 1
        return self.credit >= 1

    def pay(self, records: int) -> None:
        self.credit, self._started = self.credit - records, self._started + records

    def follow(self, rate: float, now: float) -> None:
        self.fill(now)
        self.rate = rate
        if (passed_s := now - self._measured_at) >= _MEASURED_OVER_S:
            self.need = None if self._was_short else _HEADROOM * self._started / passed_s
            self._measured_at, self._started, self._was_short = now, 0, False


class GroupLimits:
    def __init__(self) -> None:
        self.shares: dict[str, _Share] = {}
        """By topic."""

    def follow(self, rates: Mapping[str, float], now: float) -> dict[str, float | None]:
        """Returns the needs. None means that records have had to wait."""
        self.shares = {topic: self.shares.get(topic) or _Share(now) for topic in rates}
        for topic, share in self.shares.items():
            share.follow(rates[topic], now)
        return {topic: share.need for topic, share in self.shares.items()}

    def of(self, topic: str, rules: HandlerRules) -> list[_Share]:
        """A topic's limit counts its records even if they are only forwarded. The other counts calls."""
        names = [ALL] * rules.is_limited + [topic] * (not rules.is_for_timers)
        return [self.shares[name] for name in names if name in self.shares]
