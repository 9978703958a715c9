"""The ways in which a call can end without success."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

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


class Interruption(enum.Enum):
    """None of these costs the record an attempt."""

    FENCED = enum.auto()
    """Its store has another owner's token."""
    CANCELLED = enum.auto()
    """For a hand-over."""
    POSTPONED = enum.auto()
    """It had to wait for its outputs, and got no answer."""


class TimerFirst(NamedTuple):
    """The handler was not called, because the record's key has a timer that is due before it."""

    due: int


Outcome = Failure | Interruption | TimerFirst | None
"""None is a success."""
