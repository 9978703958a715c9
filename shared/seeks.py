"""The orders that `kafkasup seek` leaves for a running supervisor. A worker removes one once it is committed."""

import time
from pathlib import Path

import msgspec

from kafkasup.shared.rundir import RunDir, write_whole


class _Seek(msgspec.Struct):
    group: str
    offset: int
    expires_at: float
    """In case the command is killed: a partition that comes back from another host next week must not move."""
    version: int = 1


def seek_path(run_dir: RunDir, partition: tuple[str, int]) -> Path:
    return run_dir.seeks / f"{partition[0]}-{partition[1]}"


def order_seek(run_dir: RunDir, group: str, partition: tuple[str, int], offset: int, within_s: float) -> None:
    write_whole(seek_path(run_dir, partition), msgspec.json.encode(_Seek(group, offset, time.time() + within_s)))


def read_seek(run_dir: RunDir, group: str, partition: tuple[str, int]) -> int | None:
    try:
        seek = msgspec.json.decode(seek_path(run_dir, partition).read_bytes(), type=_Seek)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    return seek.offset if seek.group == group and time.time() < seek.expires_at else None


def pending_seeks(run_dir: RunDir) -> frozenset[tuple[str, int]]:
    names = (path.name.rpartition("-") for path in run_dir.seeks.glob("*"))
    return frozenset((topic, int(number)) for topic, _, number in names if number.isdecimal())
