"""What a worker tells operators about its partitions and threads. The parent has no need of it."""

from pathlib import Path

import msgspec

from kafkasup.shared.ipc.rundir import RunDir, write_whole

KEY_BYTES = 64
"""Operators see this much of a key."""

SKIP_ALL = "skip --all-failing"
"""The command that ends a problem whose cause may be bad records."""


class Holder(msgspec.Struct, frozen=True):
    """The lowest unfinished record of a partition."""

    offset: int
    since: float
    """When it was first seen in that place, by the monotonic clock."""
    attempt: int = 1
    key: str | None = None
    error: str = ""
    """The exception's class, or what ended the process. Never a message: commands count records by it."""
    is_transient: bool = False
    """This, `key` and `error` are known once it has failed."""
    has_asked_to_wait: bool = False
    """By a Retry, which is no error."""
    words: str = ""
    """The start of the error's message."""


class PartitionView(msgspec.Struct, frozen=True, omit_defaults=True):
    topic: str
    number: int
    token: int
    queued: int = 0
    is_paused: bool = False
    holder: Holder | None = None
    hot_keys: list[tuple[str, float]] = []
    """The commonest keys of late, each with its share of the partition's records."""
    last_failed: Holder | None = None
    """The latest record of it to have failed, of those that are unfinished."""


class ThreadView(msgspec.Struct, frozen=True):
    name: str
    record: str
    """Such as orders[3]@17. Empty outside a handler."""
    frames: list[str]
    """The most recent call last."""


def key_text(key: bytes | None) -> str | None:
    return None if key is None else key[:KEY_BYTES].decode(errors="backslashreplace")


def write_partitions(run_dir: RunDir, pid: int, views: list[PartitionView]) -> None:
    write_whole(run_dir.boards / f"{pid}.partitions", msgspec.json.encode(views))


def read_partitions(run_dir: RunDir, pid: int) -> list[PartitionView]:
    try:
        return msgspec.json.decode((run_dir.boards / f"{pid}.partitions").read_bytes(), type=list[PartitionView])
    except FileNotFoundError:
        return []


def threads_request(run_dir: RunDir, pid: int) -> Path:
    """A command makes this file. The worker writes its threads, and then removes it."""
    return run_dir.boards / f"{pid}.request"


def write_threads(run_dir: RunDir, pid: int, views: list[ThreadView]) -> None:
    write_whole(run_dir.boards / f"{pid}.threads", msgspec.json.encode(views))


def read_threads(run_dir: RunDir, pid: int) -> list[ThreadView]:
    try:
        return msgspec.json.decode((run_dir.boards / f"{pid}.threads").read_bytes(), type=list[ThreadView])
    except FileNotFoundError:
        return []
