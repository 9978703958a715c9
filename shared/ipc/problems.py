"""A condition that lasts, as a worker tells it to operators."""

import enum

import msgspec


class ProblemKind(enum.StrEnum):
    OUTAGE = enum.auto()
    """Many records of a handler keep failing."""
    RETRIES = enum.auto()
    """One record has failed several times."""
    OTHER = enum.auto()


class Problem(msgspec.Struct, frozen=True):
    text: str
    kind: ProblemKind = ProblemKind.OTHER
    record: tuple[str, int, int] | None = None
    """The topic, partition and offset of the record that it is about."""
    may_be_bad_records: bool = False
    """Then `kafkasup skip --all-failing` would end it."""
