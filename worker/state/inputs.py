"""The time of a state whose records are forwarded: the least of its inputs. Pure.

An input's commit says up to what time it has been forwarded. One that is forwarded to its end holds nothing back.
"""

from collections.abc import Mapping

from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.kafka.member import Stored


class Inputs:
    def __init__(self) -> None:
        self._awaited: dict[PartitionId, tuple[int, int]] = {}
        """An earlier end of each that was behind, with its time. Under steady traffic no commit reaches the latest."""

    def least(
        self, logs: Mapping[PartitionId, range], time: int, commits: Mapping[PartitionId, Stored]
    ) -> tuple[int, PartitionId]:
        """With the input that has it. All that was written before `time` is in `logs`, which were asked for first."""
        return min((self._time_of(which, log, time, commits[which]), which) for which, log in logs.items())

    def _time_of(self, which: PartitionId, log: range, time: int, stored: Stored) -> int:
        done = max(stored.offset or 0, log.start)
        if done >= log.stop:
            self._awaited.pop(which, None)
            return max(time, stored.commit.time if stored.commit and not time else 0)
        end, then = self._awaited.setdefault(which, (log.stop, time))
        if done >= end:
            self._awaited[which] = log.stop, time
        return max(then if done >= end else 0, stored.commit.time if stored.commit else 0)
