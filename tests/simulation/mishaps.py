"""The faults that strike one request or one record, each at a rate that the seed has drawn."""

from tests.simulation.kafka.broker import REFUSED_MARK
from tests.simulation.kafka.link import Trouble
from tests.simulation.service import BAD, FLAKY, GOOD, HANGS, HOLDS_GIL, KILLS, RAISES, REFUSED, SLOW

_RATES = {
    SLOW: (0, 0.003, 0.02),
    FLAKY: (0, 0.02, 0.1),
    RAISES: (0, 0.003, 0.015),
    BAD: (0, 0.02, 0.2),
    REFUSED: (0, 0, 0.01),
    KILLS: (0, 0, 0.003),
    HANGS: (0, 0, 0, 0.001),
    HOLDS_GIL: (0, 0, 0, 0.001),
}
_LATE_S = 0.01, 0.01, 0.05, 0.05, 0.2, 1


class Mishaps:
    def __init__(self, world):
        self._count, self._random = world.count, world.scheduler.random
        choice = self._random.choice
        self._commit_rate = self._letter_rate = self._store_rate = 0
        # With on_failure = "retry", a record that never succeeds is held for ever, as documented.
        kinds = (SLOW, FLAKY) if world.scenario.shared["on_failure"] == "retry" else _RATES
        kinds = kinds if self._random.random() < 0.7 else ()  # Failing records keep lanes from ever being in full flow.
        self._values = {kind: choice(_RATES[kind]) for kind in kinds if kind is not REFUSED or world.scenario.sends}
        self._values[GOOD] = 1 - sum(self._values.values())

    def begin(self):
        choice = self._random.choice
        self._commit_rate, self._letter_rate = choice((0, 0.1, 0.3, 0.5)), choice((0, 0.1, 0.3))
        self._store_rate = choice((0, 0.01, 0.05))

    def end(self):
        self._commit_rate = self._letter_rate = self._store_rate = 0

    def values(self, count):
        return self._random.choices(list(self._values), list(self._values.values()), k=count)

    def skips_check(self):
        return self._random.random() < 0.3

    def commit_fault(self):
        if self._random.random() >= self._commit_rate:
            return None
        late_s = self._random.choice(_LATE_S) * self._random.random()
        name, trouble = self._random.choice(
            (
                ("commit lost", Trouble(is_request_lost=True)),
                ("commit late", Trouble(request_late_s=late_s)),
                ("commit's answer lost", Trouble(is_answer_lost=True)),
                ("commit's answer late", Trouble(answer_late_s=late_s)),
            )
        )
        self._count(name)
        return trouble

    def letter_fault(self):
        if self._random.random() >= self._letter_rate:
            return None
        is_stored = self._random.random() < 0.3
        self._count("dead letter's answer lost" if is_stored else "dead letter refused")
        return is_stored

    def store_fault(self, request):
        """None, or whether the database applies a request that it does not answer."""
        if self._random.random() >= self._store_rate:
            return None
        is_applied = self._random.random() < 0.5
        self._count(f"answer to a store's {request} lost" if is_applied else f"store's {request} lost")
        return is_applied

    def write_delay_s(self):
        if self._random.random() >= self._commit_rate / 10:
            return 0
        self._count("write or its answer late")
        return self._random.choice(_LATE_S) * self._random.random()

    def refuses(self, entries):
        if entries[0].headers and self._random.random() < self._letter_rate / 3:
            self._count("dead letter refused")
            return True
        return any(each.value.startswith(REFUSED_MARK) for each in entries)
