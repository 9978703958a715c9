"""What a borrower and a lender tell each other. Both are of one release, so this is no stored format."""

from typing import Any, NamedTuple

from confluent_kafka import Message

from kafkasup.worker.core.jobs import Effects, Job, messages_of
from kafkasup.worker.core.origin import Origin
from kafkasup.worker.core.runs import Result

_FIELDS = "offset", "key", "value", "headers", "timestamp"


class Wish(NamedTuple):
    """A borrower's first message. It is sent again whenever it changes."""

    pid: int
    slot: int
    pools: list[tuple[int, int]]
    """For each: how many loans at once, and how many jobs in each."""


class Loan(NamedTuple):
    number: int
    origin: Origin
    route: int
    until: float
    words: int
    """How long the partition's ledger is."""
    is_behind_effects: bool
    columns: list[list[Any]]
    cells: list[int]
    batch_attempt: int
    """0 unless the records are one batch."""
    times: list[int]
    """Empty unless their partition has a clock."""

    def jobs(self) -> list[Job]:
        topic, partition = self.origin.partition
        messages = [
            Message(topic=topic, partition=partition, offset=at, key=key, value=value, headers=pairs, timestamp=stamp)
            for at, key, value, pairs, stamp in zip(*self.columns, strict=True)
        ]
        offsets, _, values, *_ = self.columns
        if self.batch_attempt:
            return [Job().fill(messages[0], None, offsets[0], None, 0).stand_for(messages, self.batch_attempt)]
        columns = zip(messages, values, offsets, self.cells, strict=True)
        jobs = [Job().fill(each, value, at, None, 0).enter(cell) for each, value, at, cell in columns]
        return [job.at(time) for job, time in zip(jobs, self.times, strict=True)] if self.times else jobs


def columns_of(jobs: list[Job]) -> list[list[Any]]:
    messages = jobs[0].batch or messages_of(jobs)
    return [list(map(getattr(type(messages[0]), name), messages)) for name in _FIELDS]


class Recall(NamedTuple):
    token: int
    cancels: bool


class Answer(NamedTuple):
    """With no `result` the last job that was started still runs, and another answer follows."""

    pool: int
    number: int
    started: int
    effects: dict[int, Effects]
    result: Result | None
    asks_for_commit: bool = False


class Leaving(NamedTuple):
    """The borrower's last message. It starts nothing of a loan that it has not answered."""
