"""The lag of each partition, and the file in which the monitor leaves it for the parent."""

from pathlib import Path

import msgspec

from kafkasup.shared.rundir import RunDir, write_whole


class Lag(msgspec.Struct, frozen=True):
    topic: str
    number: int
    committed: int | None
    end: int

    @property
    def records(self) -> int | None:
        """As in Kafka's own tool: it counts offsets, and there is none without a commit."""
        return None if self.committed is None else max(self.end - self.committed, 0)


class Lags(msgspec.Struct):
    at: float = 0.0
    """By the monotonic clock."""
    partitions: list[Lag] = []


def write_lags(run_dir: RunDir, lags: Lags) -> None:
    write_whole(_path(run_dir), msgspec.json.encode(lags))


def read_lags(run_dir: RunDir) -> Lags:
    try:
        return msgspec.json.decode(_path(run_dir).read_bytes(), type=Lags)
    except FileNotFoundError:
        return Lags()


def _path(run_dir: RunDir) -> Path:
    return run_dir.boards / "lag.json"
