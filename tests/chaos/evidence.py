"""All that a chaos run is judged by. Times are those of `time.monotonic`, which every process shares."""

import contextlib
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from tests.support.promises import Output, Run

SESSION_S = 6
ATTEMPTS = 2
HANDLER_TIMEOUT_S = 9
MODES = "none", "at-least-once", "exactly-once"
"""Of outputs."""


class Entry(NamedTuple):
    """A record in the log, or the one that a dead letter stands for. After a cut, only its id tells it from another."""

    partition: int
    offset: int
    id: int


class Commit(NamedTuple):
    at: float
    partition: int
    offset: int


class Process(NamedTuple):
    pid: int
    """Like every pid here, it has the time of the process's start above its 22nd bit. A long run uses pids again."""
    parent: int
    host: str
    slot: int
    started: float

    def find(self):
        """Its psutil.Process, while it runs. No other is ever taken for it."""
        with contextlib.suppress(psutil.NoSuchProcess):
            found = psutil.Process(self.pid % 2**22)
            if found.ppid() == self.parent and found.status() != psutil.STATUS_ZOMBIE:
                return found
        return None


class Owner(NamedTuple):
    """A process was given a partition."""

    pid: int
    partition: int
    at: float


class Freeze(NamedTuple):
    pid: int
    at: float
    next_id: int
    """No record with this id or a higher one existed yet."""


class Cut(NamedTuple):
    """A log that ran to `end` was cut back to `offset`."""

    partition: int
    offset: int
    end: int
    at: float


class Pause(NamedTuple):
    partitions: list[int]
    since: float
    until: float


@dataclass
class Fault:
    """What one fault did."""

    name: str
    began: float = 0
    ended: float = math.inf
    recovery_s: float = 0
    rebalances: bool = False
    """It made members come or go, or gave them more partitions to share."""
    broker_down: bool = False
    killed: dict[int, float] = field(default_factory=dict)
    """When each worker was killed, by its pid."""
    freeze: Freeze | None = None
    poison: dict[int, str] = field(default_factory=dict)
    """Its kind, by the record's id."""
    cut: Cut | None = None
    pause: Pause | None = None


@dataclass
class Burst:
    """Faults that were under way together. It ends when the group has settled and committed all that came before."""

    faults: list[Fault]
    began: float
    ended: float = math.inf

    def __str__(self):
        return " + ".join(fault.name for fault in self.faults)


@dataclass
class Evidence:
    topic: str
    log: list[Entry]
    """What the topic holds in the end."""
    letters: dict[Entry, float]
    """When the first dead letter of each was sent."""
    runs: list[Run]
    commits: list[Commit]
    """Every commit, in the order in which the broker stored them."""
    processes: list[Process]
    owners: list[Owner]
    bursts: list[Burst]
    mode: str = "none"
    outputs: list[Output] = field(default_factory=list)
    every_letter: list[Entry] = field(default_factory=list)
    """With repeats."""
    shares_work: bool = False

    @property
    def faults(self):
        return [fault for burst in self.bursts for fault in burst.faults]

    @property
    def poison(self):
        return {record_id: kind for fault in self.faults for record_id, kind in fault.poison.items()}
