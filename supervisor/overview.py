"""All that the parent knows, for commands and the monitor. It is no stored format."""

import enum
from functools import cache
from typing import NamedTuple

import msgspec

from kafkasup.shared.ipc.board import WorkerState
from kafkasup.shared.ipc.mapped import Note
from kafkasup.shared.ipc.problems import Problem
from kafkasup.shared.ipc.rules import InForce
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.ipc.timings import Timings
from kafkasup.shared.timer_ids import offset_text
from kafkasup.supervisor.policy.restarts import EndCause

SILENT_AFTER_S = 10
"""With no heartbeat. A process makes several a second, also while its handlers wait or the broker is down."""


class SupervisorState(enum.StrEnum):
    """The values are public, in `status`."""

    RUNNING = "running"
    RELOADING = "reloading"
    STOPPING = "stopping"


class Running(NamedTuple):
    """The call with the lowest offset, of one assignment."""

    token: int
    offset: int
    span: int
    age_s: float
    is_borrowed: bool


class WorkerOverview(msgspec.Struct, kw_only=True):
    slot: int
    set: str | None
    pid: int | None
    state: WorkerState
    cpus: list[int]
    pinned: bool
    restarts: int
    """Those that nobody asked for."""
    last_exit: str | None
    threads: int
    busy: int
    memory: int
    queued_records: int
    queued_bytes: int
    silent_s: float
    """Since its last heartbeat."""
    partitions: dict[str, list[int]]
    running: list[Running]
    problems: list[Problem]
    cpu_s: float
    counts: dict[str, int]
    """Like `cpu_s`, these take in the slot's earlier processes."""
    suspects: list[tuple[str, int, int]]
    """Some of the records that were in a handler at `last_exit`."""
    waiting_outputs: int
    needs: dict[str, float | None] = {}
    waits: list[str] = []
    """What its hand-overs wait for."""
    lingering: list[tuple[str, int]] = []
    """The partitions of calls that its earlier processes are finishing."""

    def describe_last_exit(self) -> str:
        """Empty if there has been none."""
        records = ", ".join(f"{topic}[{number}]@{offset_text(offset)}" for topic, number, offset in self.suspects)
        running = f", with {records} in a handler" if records else ""
        return f"Its last process ended with {self.last_exit}{running}." if self.last_exit else ""


class Overview(msgspec.Struct, kw_only=True):
    at: float
    """By the monotonic clock."""
    pid: int
    state: SupervisorState
    app: str
    group: str
    scheme: int
    order: str
    threads: int | str
    drain_timeout: float
    http: str | None
    topics: dict[str, int]
    """With their numbers of partitions."""
    workers: list[WorkerOverview]
    problems: list[str]
    """Those of no one worker."""
    faults: list[str]
    """Why it is not healthy."""
    is_ready: bool
    counts: dict[str, int]
    timings: dict[str, Timings]
    restarts: dict[EndCause, int]
    """These three take in slots that are no longer used."""
    advice: list[str]
    shares_work: bool
    version: str = ""
    release: str = ""
    dead_letter_topic: str = ""
    rate_limit: float | None = None
    in_force: InForce = InForce()
    is_apart: bool = False


def write_overview(run_dir: RunDir, overview: Overview) -> None:
    _note(run_dir).write(msgspec.json.encode(overview))


def read_overview(run_dir: RunDir) -> Overview:
    """For the monitor, which has to answer even if the parent does not. There is one before it starts."""
    return msgspec.json.decode(_note(run_dir).read(), type=Overview)


@cache
def _note(run_dir: RunDir) -> Note:
    """The monitor inherits it with the fork. It is no file, because health must be known when the disk fails too."""
    return Note(16 << 20)
