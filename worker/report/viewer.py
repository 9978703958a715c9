"""Looks at the partitions from the main thread, for operators."""

from collections import Counter, defaultdict
from operator import attrgetter

from kafkasup.shared.ipc.board import RUNNING, TOKEN
from kafkasup.shared.ipc.views import Holder, PartitionView, key_text
from kafkasup.worker.core.failure import Fault
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.partition import Partition, State
from kafkasup.worker.core.snapshot import Cap
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.problems import Problems

_SAMPLED_PARTITIONS = 8
_REMEMBERED_KEYS, _SHOWN_KEYS = 32, 3
_FADE = 0.9
_ENOUGH_RECORDS = 20
_CAPS = {
    Cap.COMMIT: "a commit has no room to list more. It goes on when some of those that wait have finished.",
    Cap.BUFFER: "its share of buffer_records or buffer_bytes is full. Raise those to let more records wait.",
}


class _Past:
    """What the last looks showed of one partition."""

    def __init__(self) -> None:
        self.admitted = 0
        self.view: PartitionView | None = None
        self.holder: Holder | None = None
        self.keys: Counter[bytes | None] = Counter()
        self.records = 0.0

    def still_holds_for(self, partition: Partition) -> bool:
        if (view := self.view) is None or partition.records or self.admitted != partition.admitted:
            return False
        return not view.queued and view.is_paused == (partition.state is State.PAUSED)

    def add_keys(self, sample: list[bytes | None], arrived: int, waiting: int) -> None:
        """Records that still wait are remembered, or a trickle of other keys would hide the one behind a lag."""
        fade, arrived = max(_FADE, 1 - arrived / max(waiting, 1)), max(arrived, len(sample))
        self.records = self.records * fade + arrived
        self.keys = Counter({key: count * fade for key, count in self.keys.most_common(_REMEMBERED_KEYS)})
        self.keys.update({key: count * arrived / len(sample) for key, count in Counter(sample).items()})

    def hot_keys(self) -> list[tuple[str, float]]:
        commonest = self.keys.most_common(_SHOWN_KEYS) if self.records >= _ENOUGH_RECORDS else []
        shares = [(key_text(key), round(count / self.records, 2)) for key, count in commonest]
        return [(key, share) for key, share in shares if key is not None and share >= 0.1]


class Viewer:
    def __init__(self, core: CoreLock, rows: list[memoryview], problems: Problems) -> None:
        self._core, self._rows, self._problems = core, rows, problems
        self._pasts: dict[Partition, _Past] = {}

    def look(self, partitions: list[Partition], now: float) -> list[PartitionView]:
        pasts = self._pasts = {each: self._pasts.get(each) or _Past() for each in partitions}
        running = defaultdict(list)
        for row in self._rows:
            if mark := row[RUNNING]:
                running[row[TOKEN]].append(mark - 1)
        changed = [each for each, past in pasts.items() if not past.still_holds_for(each)]
        busiest_first = sorted(changed, key=lambda each: pasts[each].admitted - each.admitted)
        for rank, partition in enumerate(busiest_first):
            past, holder = pasts[partition], None
            with self._core as core:
                snapshot = core.snapshot(
                    partition, running[partition.token], goes_on_sampling=rank < _SAMPLED_PARTITIONS
                )
                # A borrower may yet start a record that it has.
                is_paused = partition.state is State.PAUSED and not core.lending.runs_of(partition)
                records, admitted = partition.records, partition.admitted
            if snapshot.cap is not None:
                text = f"{partition} starts no new record, because {records:,} are unfinished and {_CAPS[snapshot.cap]}"
                self._problems.report("cap", text, lasts_s=2)
            if snapshot.keys:
                past.add_keys(snapshot.keys, partition.admitted - past.admitted, partition.records)
            if snapshot.lowest is not None:
                since = past.holder.since if past.holder and past.holder.offset == snapshot.lowest else now
                holder = _failed(snapshot.lowest_job, since) or Holder(snapshot.lowest, since)
            past.holder, past.admitted = holder, admitted
            state = partition.token, records, is_paused, holder, past.hot_keys()
            past.view = PartitionView(partition.id[0], partition.id[1], *state, _failed(snapshot.last_failed, 0.0))
        return sorted(filter(None, [past.view for past in pasts.values()]), key=attrgetter("topic", "number"))


def _failed(job: Job | None, since: float) -> Holder | None:
    if job is None or (history := job.history) is None:
        return None
    key = key_text(job.message.key())
    if history.fault is Fault.NOBODY:
        return Holder(job.offset, since, history.failed_attempt, key, has_asked_to_wait=True)
    is_transient, words = history.fault is Fault.SERVICE, history.words.encode(errors="backslashreplace").decode()
    return Holder(job.offset, since, history.failed_attempt, key, history.error, is_transient, words=words)
