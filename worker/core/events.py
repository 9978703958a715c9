"""What the core tells the rest of the worker. `report/announcer.py` puts it into words."""

from typing import NamedTuple

from kafkasup.worker.core.history import Failure, History
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.partition import Partition


class Failed(NamedTuple):
    """An attempt raised. A batch of several records is then tried in halves. After a Retry it waits first."""

    partition: Partition
    job: Job
    attempt: int
    failure: Failure
    next_in_s: float | None = None


class Charged(NamedTuple):
    """A record has come up that is proved to have ended a process."""

    partition: Partition
    job: Job
    attempt: int
    death: Failure


class Retrying(NamedTuple):
    partition: Partition
    job: Job
    history: History
    next_in_s: float


class Undecided(NamedTuple):
    """A record is out of attempts, but too many fail to rule an outage out."""

    partition: Partition
    job: Job


class Outage(NamedTuple):
    route: int
    error: str
    is_transient: bool


class OutageOver(NamedTuple):
    route: int
    has_recovered: bool
    """Otherwise its records were given up, or have become rare."""


class GivenUp(NamedTuple):
    """Whoever gets this owes the core a call of `acknowledged` or `refused`."""

    partition: Partition
    job: Job
    history: History
    failure: Failure


class LetterCommitted(NamedTuple):
    """A dead letter that went with a transaction."""

    partition: Partition
    job: Job
    failure: Failure


class OutputsWait:
    """There is something to collect again."""


def place_of(partition: Partition, job: Job) -> str:
    return f"{partition}@{job.offset}"
