"""When a slot gets its next process. Pure."""

from dataclasses import dataclass

from kafkasup.shared.backoff import backoff

_STABLE_AFTER_S = 30
"""A process that lived this long was not in a crash loop, even if its topic was idle."""


@dataclass
class RestartPolicy:
    fruitless_deaths: int = 0
    """In a row: processes that died young with nothing to show for it."""

    def after_death(self, *, lived_s: float, made_progress: bool) -> float:
        """Returns the seconds to wait."""
        if made_progress or lived_s >= _STABLE_AFTER_S:
            self.fruitless_deaths = 0
        else:
            self.fruitless_deaths += 1
        return backoff(self.fruitless_deaths - 1, 0.25, 30) if self.fruitless_deaths > 1 else 0.0
