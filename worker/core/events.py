"""What the core tells the rest of the worker about records. `announcer.py` puts it into words."""

from typing import NamedTuple

from kafkasup.shared.timer_ids import offset_text
from kafkasup.worker.core.failure import Failure, Outcome
from kafkasup.worker.core.history import History
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.origin import Origin


class Failed(NamedTuple):
    """An attempt raised. A batch of several records is then tried in halves. After a Retry it waits first."""

    origin: Origin
    job: Job
    failure: Failure
    next_in_s: float | None = None


class Charged(NamedTuple):
    """A record has come up that is proved to have ended a process."""

    origin: Origin
    job: Job
    death: Failure


class Undecided(NamedTuple):
    """A record is out of attempts, but too many fail to rule an outage out."""

    origin: Origin
    job: Job


class GivenUp(NamedTuple):
    """Whoever gets this owes the core a call of `acknowledged` or `refused`."""

    origin: Origin
    job: Job
    history: History
    failure: Failure


class LetterCommitted(NamedTuple):
    """A dead letter that went with a transaction."""

    origin: Origin
    job: Job
    failure: Failure


class Outlived(NamedTuple):
    """A call has ended after its partition was detached."""

    origin: Origin
    job: Job
    outcome: Outcome


class OutputsWait:
    """There is something to collect again."""


def place_of(origin: Origin, job: Job) -> str:
    return f"{origin}@{offset_text(job.offset)}"
