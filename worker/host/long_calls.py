"""The files by which a worker that is being replaced passes its long calls on to its successor.

The old worker keeps a lock on one file for each call, and writes the result beside it. So the kernel tells the
successor whether a call is still running, and either process may die at any moment.
"""

import contextlib
import fcntl
import json
import os
import pickle
import signal
import time
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO, NamedTuple

from kafkasup.shared.ipc.rundir import RunDir, discard, write_whole
from kafkasup.worker.core.failure import Failure
from kafkasup.worker.core.jobs import Effects
from kafkasup.worker.core.origin import PartitionId

RecordId = tuple[PartitionId, int]
_LOOK_EVERY_S = 0.01


class Ending(NamedTuple):
    effects: Effects
    failure: Failure | None
    state: str
    """The name of the state that its changes are for."""


class LongCalls:
    """For one slot. No method raises for a disk that is full or gone."""

    def __init__(self, run_dir: RunDir, slot: int, terms: list[str]) -> None:
        """Calls pass only between workers with the same `terms`: member ids, timeouts and whether they lend."""
        self._folder, self._slot, self._terms = run_dir.boards, slot, terms
        self._offer = self._folder / f"{os.getpid()}.succeeds-{slot}"  # The parent removes it with its board.
        self.left: dict[RecordId, IO[bytes]] = {}
        """This worker's, which it is finishing."""
        self.inherited: dict[RecordId, int] = {}
        """Those of earlier workers, with their pids."""

    # The successor.

    def offer_to_succeed(self) -> None:
        with contextlib.suppress(OSError):
            write_whole(self._offer, json.dumps(self._terms).encode())

    def inherit(self) -> None:
        """Call with the slot's lock held."""
        discard(self._offer)
        for path in self._folder.glob(f"slot-{self._slot}.*.call"):
            with contextlib.suppress(OSError, ValueError):
                topic, number, offset, pid = json.loads(path.read_bytes())
                self.inherited[(topic, number), offset] = pid

    def is_running(self, record: RecordId) -> bool:
        try:
            with self._path(record).open("r+b") as file:
                os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError as error:
            return error.filename is None
        return False

    def take(self, record: RecordId) -> Ending | None:
        """For one that is no longer running. None if it has to run again."""
        ending, path = None, self._path(record)
        with contextlib.suppress(OSError):
            ending = pickle.loads(path.with_suffix(".ending").read_bytes())
        self.inherited.pop(record, None)
        for each in (path, path.with_suffix(".ending")):
            discard(each)
        return ending

    def forget(self, records: Collection[RecordId], may_wait: Callable[[], bool] = lambda: False) -> int:
        """Returns once none of them runs, and says how many it had to cut off for that."""
        while any(map(self.is_running, records)) and may_wait():
            time.sleep(_LOOK_EVERY_S)
        count = self.cut_off(records)
        for record in records:
            self.take(record)
        return count

    def cut_off(self, records: Collection[RecordId]) -> int:
        """Kills the workers that still run any of them. Returns how many those were running."""
        for record in (late := list(filter(self.is_running, records))):
            with contextlib.suppress(ProcessLookupError, KeyError):
                os.kill(self.inherited[record], signal.SIGKILL)
        while any(map(self.is_running, late)):
            time.sleep(_LOOK_EVERY_S)
        return len(late)

    def inherited_of(self, partitions: Collection[PartitionId]) -> list[RecordId]:
        return [each for each in list(self.inherited) if each[0] in partitions]

    # The worker that is being replaced.

    def has_successor(self) -> bool:
        return bool(self._offers())

    def has_heir(self) -> bool:
        """Whether the successor has our terms, and so gets our partitions."""
        return self._offers() == [self._terms]

    def leave(self, records: Collection[RecordId]) -> bool:
        """Returns whether the disk has taken them. If so, `end` or `take_back` has to follow."""
        try:
            for record in records:
                discard(self._path(record).with_suffix(".ending"))
                self.left[record] = file = self._path(record).open("wb", buffering=0)
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.write(json.dumps([*record[0], record[1], os.getpid()]).encode())
        except OSError:
            self.take_back()
            return False
        return True

    def take_back(self) -> None:
        for record in list(self.left):
            discard(self._path(record))
            self.left.pop(record).close()

    def end(self, record: RecordId, ending: Ending | None) -> None:
        if (file := self.left.pop(record, None)) is not None:
            with file, contextlib.suppress(OSError):
                write_whole(self._path(record).with_suffix(".ending"), pickle.dumps(ending))

    def _offers(self) -> list[list[str]]:
        try:
            paths = self._folder.glob(f"*.succeeds-{self._slot}")
            return [json.loads(path.read_bytes()) for path in paths if path != self._offer]
        except OSError:
            return []

    def _path(self, record: RecordId) -> Path:
        (topic, number), offset = record
        return self._folder / f"slot-{self._slot}.{zlib.crc32(topic.encode()):08x}.{number}.{offset}.call"
