"""One partition's jobs that have returned, and are finished only once the broker has their effects.

Their lanes are free already, or a hot key would pay a round trip for each record. So they finish strictly in the order
in which they returned, and a job that sent nothing waits too if its lane may have an earlier one in here.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

import msgspec

from kafkasup.shared.api.outputs import Output
from kafkasup.worker.core.changes import Change
from kafkasup.worker.core.jobs import Job, effects_of

_OBJECT_BYTES = 300
"""For an output's objects, here and in the client. Its payload is in both too."""


class Returned(msgspec.Struct, frozen=True, eq=False, gc=False):
    """Jobs that came back together."""

    jobs: list[Job]
    outputs: list[Output]
    changes: list[Change]
    size: int
    """What those take in memory."""
    since: float
    time: int
    """Their partition's clock, once they had been handled."""

    @property
    def records(self) -> int:
        return len(self.jobs) * self.jobs[0].records

    @property
    def is_dead_letter(self) -> bool:
        return bool(self.outputs) and (history := self.jobs[0].history) is not None and history.is_given_up


class Unsent(NamedTuple):
    records: int
    outputs: int
    bytes: int
    since: float
    """When the first of them returned."""


class Outbox:
    def __init__(self, *, has_state: bool = False) -> None:
        self._has_state = has_state
        self.entries: deque[Returned] = deque()
        self.records = self.bytes = self.outputs = 0
        self._is_sealed = False
        """It takes no more outputs. Their jobs stay unfinished."""
        self._has_dropped = False
        """Some job has stayed unfinished. So must all that may follow it in its lane."""

    @property
    def unsent(self) -> Unsent:
        return Unsent(self.records, self.outputs, self.bytes, self.entries[0].since if self.entries else math.inf)

    @property
    def holds_lanes_back(self) -> bool:
        """Whether a job that starts now must not finish by itself, though it sends nothing."""
        return self._has_dropped or bool(self.entries)

    def is_all(self, returned: Sequence[Returned]) -> bool:
        """Whether every job that has returned is among its `oldest`, or is finished."""
        return len(returned) == len(self.entries) and not self._has_dropped

    def keeps(self, jobs: list[Job], now: float, time: int = 0) -> bool:
        """For jobs that have succeeded. If not, they are finished."""
        outputs: list[Any] = effects_of(jobs)
        if not (outputs or self.holds_lanes_back):
            return False
        if self._is_sealed:
            self._has_dropped = True
        else:
            size = 2 * sum([output.size for output in outputs]) + _OBJECT_BYTES * len(outputs)
            changes = [each for each in outputs if type(each) is Change] if self._has_state else []
            outputs = [each for each in outputs if type(each) is not Change] if changes else outputs
            self.entries.append(self._counted(Returned(jobs, outputs, changes, size, now, time), 1))
        return True

    def oldest(self, room_bytes: float) -> tuple[Returned, ...]:
        """The last of them may be more than there is room for."""
        chosen = []
        for entry in self.entries:
            if room_bytes <= 0:
                break
            chosen.append(entry)
            room_bytes -= entry.size
        return tuple(chosen)

    def take_delivered(self, written: Sequence[Returned]) -> Iterator[Returned]:
        """Those of them that have not been dropped meanwhile, and any with no effects that waited behind them."""
        entries = self.entries
        for entry in written:
            if entries and entries[0] is entry:
                yield self._counted(entries.popleft(), -1)
        while entries and not (entries[0].outputs or entries[0].changes):
            yield self._counted(entries.popleft(), -1)

    def refuse(self, refused: Set[Output]) -> list[Job]:
        """Returns the jobs that sent those. The first of them stays unfinished, and so do all after it."""
        found = [(n, each) for n, each in enumerate(self.entries) if not refused.isdisjoint(each.outputs)]
        self.drop(found[0][0] if found else len(self.entries))
        return [job for _, each in found for job in each.jobs if not refused.isdisjoint(job.effects or ())]

    def drop(self, keeping: int = 0) -> None:
        self._is_sealed = True
        while len(self.entries) > keeping:
            self._counted(self.entries.pop(), -1)
            self._has_dropped = True

    def _counted(self, entry: Returned, sign: int) -> Returned:
        self.records += sign * entry.records
        self.bytes += sign * entry.size
        self.outputs += sign * len(entry.outputs)
        return entry
