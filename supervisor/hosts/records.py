"""The records of the control topic, version 1. Hosts of other releases read them, so fields may only be added."""

import msgspec

from kafkasup.shared.ipc.rules import Rule
from kafkasup.shared.ipc.timings import Timings

VERSION = 1
ORDERS, REPORTS = 0, 1
"""Its partitions. Every host reads the first. Only operators read the second, which has most of the bytes."""
ORDER_LASTS_S = 10
"""A host that reads an order any later leaves it alone."""


class WorkerLine(msgspec.Struct, frozen=True):
    slot: int
    state: str
    threads: int = 0
    busy: int = 0
    memory: int = 0
    cpu_s: float = 0.0
    restarts: int = 0
    processed: int = 0
    last_exit: str = ""


class Held(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The record that has long held its partition's commit back."""

    record: str
    """As `skip` takes it."""
    text: str
    seconds: float
    may_skip: bool = False
    is_waiting_as_asked: bool = False
    stack: list[str] = []


class PartitionLine(msgspec.Struct, frozen=True, omit_defaults=True):
    topic: str
    number: int
    slot: int
    queued: int = 0
    is_paused: bool = False
    held: Held | None = None


class HostReport(msgspec.Struct, frozen=True, kw_only=True, tag="report"):
    host: str
    """Its id, with which those of its members begin."""
    name: str
    version: str
    release: str
    """The folder that its app is in."""
    app: str = ""
    state: str = "running"
    dead_letter_topic: str = ""
    topics: dict[str, int] = {}
    workers: list[WorkerLine] = []
    partitions: list[PartitionLine] = []
    problems: list[str] = []
    has_failing: bool = False
    """Whether `skip --all-failing` might end one of those."""
    waits: list[str] = []
    """What hand-overs, restores and clocks wait for."""
    paused: str = ""
    """On that host alone."""
    rate_limit: float | None = None
    counts: dict[str, int] = {}
    timings: dict[str, Timings] = {}
    at: float = 0.0


class Presence(msgspec.Struct, frozen=True, kw_only=True, tag="presence", omit_defaults=True):
    host: str
    report_offset: int = 0
    needs: dict[str, float | None] = {}
    """For each limit, in records a second. None if it would take more than it gets."""
    shares: dict[str, float] = {}
    has_left: bool = False
    at: float = 0.0


class Order(msgspec.Struct, frozen=True, kw_only=True, tag="order", omit_defaults=True):
    """A command. It stays in the topic as the history."""

    kind: str
    what: str
    """In words."""
    id: str = ""
    by: str = ""
    why: str = ""
    hosts: list[str] | None = None
    """Those that are to obey. None means all."""
    is_trial: bool = False
    """Then they only say what they would do."""
    topics: dict[str, list[int]] = {}
    """With no numbers, all partitions."""
    offsets: dict[str, list[tuple[str, int, int]]] = {}
    """By host."""
    errors: dict[str, list[str]] = {}
    at: float = 0.0


class Answer(msgspec.Struct, frozen=True, kw_only=True, tag="answer", omit_defaults=True):
    order: str = ""
    host: str = ""
    within_s: float = 0.0
    """If it has only begun: when its last answer will have come."""
    lines: list[str] = []
    refusal: str = ""
    errors: dict[str, list[str]] = {}
    at: float = 0.0


class Outcome(msgspec.Struct, frozen=True, kw_only=True, tag="outcome"):
    order: str = ""
    lines: list[str] = []
    failures: list[str] = []
    at: float = 0.0


class RuleChange(msgspec.Struct, frozen=True, tag="rule"):
    rule: Rule
    at: float = 0.0


Record = HostReport | Presence | Order | Answer | Outcome | RuleChange
"""A reader replaces each one's `at` with the record's timestamp, in seconds."""
_decode = msgspec.json.Decoder(Record).decode


def key_of(record: Record) -> str:
    """Compaction keeps the last record of each."""
    match record:
        case RuleChange():
            return record.rule.key
        case Order():
            return "trial" if record.is_trial else f"order/{record.id}"
        case Outcome():
            return f"outcome/{record.order}"
    return f"{record.__struct_config__.tag}/{record.host}"


def encode(record: Record) -> bytes:
    return b"%d" % VERSION + msgspec.json.encode(record)


def decode(value: bytes | None, timestamp_ms: int) -> Record | None:
    """None for what another program or a later version has written."""
    if not (value or b"").startswith(b"%d{" % VERSION):
        return None
    try:
        record: Record = _decode((value or b"")[1:])
    except (ValueError, RecursionError):
        return None
    return msgspec.structs.replace(record, at=timestamp_ms / 1000)
