"""What commands ask the parent on the control socket, and what it answers.

Both ends are of one version, so all of this may change, apart from the two requests of `LastingRequest`.
"""

from typing import Any, ClassVar, Generic, Self, TypeVar

import msgspec

from kafkasup.shared.config.sources import SupervisorSettings
from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.board import WorkerState
from kafkasup.shared.ipc.rules import limits_of
from kafkasup.supervisor.overview import Overview, SupervisorState, WorkerOverview
from kafkasup.supervisor.policy.release import Reload

A = TypeVar("A")


class Done(msgspec.Struct):
    pass


class Begun(msgspec.Struct):
    within_s: float
    """It should be over by then."""


class Ticket(msgspec.Struct):
    ticket: int


class ReloadProgress(msgspec.Struct):
    reload: Reload


class Stacks(msgspec.Struct):
    stacks: list[tuple[str, str]]
    """Whose stack, and the frames."""


class WorkerStatus(msgspec.Struct, kw_only=True):
    slot: int
    set: str | None
    pid: int | None
    state: WorkerState
    cpus: list[int]
    pinned: bool
    restarts: int
    last_exit: str | None
    threads: int
    busy: int
    processed: int
    failed_attempts: int
    dead_lettered: int
    skipped: int
    dropped: int
    resets: int
    outputs: int
    waiting_outputs: int
    partitions: dict[str, list[int]]
    problems: list[str]
    waits: list[str]

    @classmethod
    def of(cls, worker: WorkerOverview) -> Self:
        """A field that the overview does not have is one of its counts."""
        known: dict[str, Any] = msgspec.structs.asdict(worker) | {"problems": [each.text for each in worker.problems]}
        return cls(**{name: known.get(name, worker.counts.get(name, 0)) for name in cls.__struct_fields__})


class Status(msgspec.Struct, kw_only=True):
    """What `status --json` prints. Its fields are public."""

    pid: int
    state: SupervisorState
    app: str
    group: str
    scheme: int
    order: str
    threads: int | str
    drain_timeout: float
    http: str | None
    problems: list[str]
    workers: list[WorkerStatus]
    paused: str
    limits: dict[str, float]
    unbound: str

    @classmethod
    def of(cls, overview: Overview) -> Self:
        known: dict[str, Any] = msgspec.structs.asdict(overview) | {
            "workers": list(map(WorkerStatus.of, overview.workers)),
            "paused": str(overview.in_force.pauses),
            "limits": limits_of(overview.in_force.rules),
            "unbound": overview.in_force.unbound,
        }
        return cls(**{name: known[name] for name in cls.__struct_fields__})


class Request(msgspec.Struct, Generic[A], tag_field="command", tag=True):
    """`A` is the type of its answer."""

    answer_type: ClassVar[type] = Done


class Stop(Request[Begun], tag="stop"):
    answer_type = Begun


class GetStatus(Request[Status], tag="status"):
    answer_type = Status


class GetOverview(Request[Overview]):
    answer_type = Overview


class GetSettings(Request[SupervisorSettings]):
    answer_type = SupervisorSettings


class StartReload(Request[Ticket]):
    answer_type = Ticket


class GetReload(Request[ReloadProgress]):
    answer_type = ReloadProgress
    ticket: int


class Scale(Request[Begun]):
    answer_type = Begun
    workers: int
    set: str | None


class EndCall(Request[Done]):
    """Count this record's call as overdue, so that its worker is replaced."""

    token: int
    offset: int


class DumpStacks(Request[Done]):
    pid: int


class GetStacks(Request[Stacks]):
    """Those that the worker has dumped since they were last taken."""

    answer_type = Stacks
    pid: int


AnyRequest = (
    Stop | GetStatus | GetOverview | GetSettings | StartReload | GetReload | Scale | EndCall | DumpStacks | GetStacks
)
LastingRequest = Stop | GetStatus
"""Every version takes these from every other. Their lines stay as they are, and their answers only gain fields."""


def read_request(fields: object) -> AnyRequest:
    """Raises Trouble."""
    try:
        request: AnyRequest = msgspec.convert(fields, AnyRequest)
    except msgspec.ValidationError as error:
        raise Trouble(f"There is no such request: {error}.") from None
    return request
