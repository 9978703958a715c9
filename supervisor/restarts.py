"""When a slot gets its next process. Pure."""

from collections import deque
from dataclasses import dataclass, field

from kafkasup.shared.backoff import backoff

_STABLE_AFTER_S = 30
"""A process that lived this long was not in a crash loop, even if its topic was idle."""
_CRASHES, _CRASHES_WITHIN_S = 10, 300
"""Too many, whatever explains them. One record that kills its process costs fewer."""


@dataclass
class RestartPolicy:
    fruitless_deaths: int = 0
    """In a row: processes that died young with nothing to show for it."""
    crashed_at: deque[float] = field(default_factory=lambda: deque(maxlen=_CRASHES))

    @property
    def gives_up_partitions(self) -> bool:
        """Each new process would renew the session, so the broker would never hand them to another."""
        return self.fruitless_deaths >= 5

    def keeps_crashing(self, now: float, *, lived_s: float, has_worked: bool) -> bool:
        """`lived_s` and `has_worked` are of the slot's present process."""
        is_in_a_loop = self.fruitless_deaths >= 3 and not has_worked and lived_s < _STABLE_AFTER_S
        return is_in_a_loop or (len(self.crashed_at) == _CRASHES and now - self.crashed_at[0] < _CRASHES_WITHIN_S)

    def after_death(self, *, lived_s: float, explained: bool) -> float:
        """Returns the seconds to wait. A death is explained if records finished, or there is one to blame."""
        if explained or lived_s >= _STABLE_AFTER_S:
            self.fruitless_deaths = 0
        else:
            self.fruitless_deaths += 1
        return backoff(self.fruitless_deaths - 1, 0.25, 30) if self.fruitless_deaths > 1 else 0.0
