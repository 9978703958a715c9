"""What is known of one record that has failed, or was running when a process died."""

import enum
import math
from dataclasses import dataclass

from kafkasup.worker.core.suspects import Suspect
from kafkasup.worker.core.sweep import Sweep

SKIPPED = "kafkasup.Skipped"
"""The kind of failure of a record that an operator skipped. It gets a dead letter, whatever on_failure says."""


class Fault(enum.Enum):
    """Whose fault the app has said a failure is."""

    RECORD = enum.auto()
    SERVICE = enum.auto()
    UNKNOWN = enum.auto()
    NOBODY = enum.auto()
    """The handler raised Retry."""


@dataclass(frozen=True)
class Failure:
    """As bounded text. The exception itself would keep its frames, and their payloads, in memory."""

    kind: str
    message: str
    trace: str = ""
    cause_kind: str = ""
    name: str = ""
    """For operators: the class without its module, or the signal."""
    fault: Fault = Fault.UNKNOWN
    span: tuple[tuple[str, bytes | None], ...] = ()
    """With tracing: the headers that name the span of its attempt."""
    is_certain: bool = False
    """That the service is at fault, even if other records succeed."""
    wait_s: float | None = None
    """What a Retry asked for."""


@dataclass(eq=False, slots=True)
class History:
    suspect: Suspect | None = None
    death: Failure | None = None
    """What a suspect is charged with."""
    raised: int = 0
    """How many of its attempts raised, with earlier owners too."""
    excused: int = 0
    """How many of its attempts do not count, such as those that met a transient error."""
    alone_s: float = 0.0
    counted_at: float = math.inf
    """For how long it has met transient errors while other records succeeded, and when that was last added to."""
    is_inherited: bool = False
    """It is from an earlier owner, and the record has not come up here yet."""
    not_before: float = 0.0
    has_permit: bool = False
    """To be tried once although calls are slowed."""
    first_failed_at: float = 0.0
    last_failed_at: float = 0.0
    fault: Fault = Fault.UNKNOWN
    error: str = ""
    failed_attempt: int = 0
    """Of its last failure: whose fault that was, its name and its number."""
    failure: Failure | None = None
    """Set while it is held or given up."""
    follows_one_given_up: bool = False
    is_deadly: bool = False
    """Running it again would cost the process."""
    is_given_up: bool = False
    sweep: Sweep | None = None
    """Set if it is given up because an operator said to skip all that fails."""
    failed_writes: int = 0
    """Of its dead letter."""
    sends_alone: bool = False
    """The broker has refused outputs, and one of them was this record's. Its attempts now wait for their answer."""
