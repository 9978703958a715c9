"""The lag of each partition, and the file in which the monitor leaves it for the parent."""

from pathlib import Path

import msgspec

from kafkasup.shared.ipc.rundir import RunDir, write_whole


class Lag(msgspec.Struct, frozen=True):
    topic: str
    number: int
    committed: int | None
    end: int
    """Of what can be read."""
    start: int | None = None
    """Where a worker would start, if there is no commit or the log no longer has its offset."""
    withheld: int = 0
    """How many offsets lie past `end`, behind an open transaction."""

    @property
    def records(self) -> int | None:
        """It counts offsets, as Kafka's own tool does. None if work has nowhere to start."""
        at = self.committed if self.start is None else self.start
        return None if at is None else max(self.end - at, 0)


def explain_open_transaction(partition: str, began_at: int, log_end: int) -> str:
    return (
        f"{partition} cannot be read past offset {began_at}, where a producer's transaction is still open. "
        f"{log_end - began_at:,} offsets wait for it to commit or abort. "
        "Kafka's own tool names the producer: kafka-transactions.sh describe-producers."
    )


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
