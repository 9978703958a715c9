"""When a slot gets its next process. Pure."""

from dataclasses import dataclass

from kafkasup.shared.backoff import backoff

_STABLE_AFTER_S = 30
"""A process that lived this long was not in a crash loop, even if its topic was idle."""


@dataclass
class RestartPolicy:
    fruitless_deaths: int = 0
    """In a row: processes that died young with nothing to show for it."""

    @property
    def gives_up_partitions(self) -> bool:
        """Each new process would renew the session, so the broker would never hand them to another."""
        return self.fruitless_deaths >= 5

    def after_death(self, *, lived_s: float, explained: bool) -> float:
        """Returns the seconds to wait. A death is explained if records finished, or there is one to blame."""
        if explained or lived_s >= _STABLE_AFTER_S:
            self.fruitless_deaths = 0
        else:
            self.fruitless_deaths += 1
        return backoff(self.fruitless_deaths - 1, 0.25, 30) if self.fruitless_deaths > 1 else 0.0
