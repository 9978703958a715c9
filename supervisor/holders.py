"""Who has each partition of this host, and which record holds its commit back."""

import time
from typing import NamedTuple

from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.ipc.views import Holder, PartitionView, read_partitions
from kafkasup.shared.timer_ids import offset_text
from kafkasup.supervisor.overview import Overview, Running, WorkerOverview

_STALE_AFTER_S = 1.5
"""With no heartbeat. A worker whose GIL is held cannot keep its views fresh, but its board still shows the calls."""
_HELD_TOO_LONG_S = 5


class Owned(NamedTuple):
    worker: WorkerOverview
    view: PartitionView
    holder: Holder | None
    held_s: float
    call: Running | None
    """Set while the holder is inside its handler."""
    runner: WorkerOverview
    """The worker in which that is, or else the owner."""

    @property
    def label(self) -> str:
        return f"{self.view.topic}[{self.view.number}]"

    @property
    def is_held_too_long(self) -> bool:
        return self.held_s > _HELD_TOO_LONG_S and not self.view.is_paused

    @property
    def is_in_a_call(self) -> bool:
        is_lingering = (self.view.topic, self.view.number) in self.worker.lingering
        return is_lingering or any(call.token == self.view.token for call in self.worker.running)

    def describe_holder(self) -> str:
        """With the key as it is. Pass it through `printable`."""
        assert self.holder is not None
        holder, call = self.holder, self.call
        key = "" if holder.key is None else f", key {holder.key}"
        if call is not None:
            state = f"in {'a batch' if call.span > 1 else 'its handler'} for {call.age_s:.0f} s"
            state += f" on slot {self.runner.slot}" if call.is_borrowed else ""
        else:
            state = "paused" if self.view.is_paused else "waiting"
            state += " as its handler asked" * holder.has_asked_to_wait
        failure = f", attempt {holder.attempt} failed with {holder.error}" if holder.error else ""
        place = f"{self.label}@{offset_text(holder.offset)}"
        return f"{place} has held the commit for {self.held_s:.0f} s{key}{failure}, {state}"


def owned_partitions(overview: Overview, run_dir: RunDir) -> dict[tuple[str, int], Owned]:
    found, now = {}, time.monotonic()
    # With share_work a call need not run in the worker that has its partition.
    running = [(call, worker) for worker in overview.workers for call in worker.running]
    lowest = {call.token: (call, worker) for call, worker in sorted(running, key=lambda each: -each[0].offset)}
    for worker in overview.workers:
        views = read_partitions(run_dir, worker.pid) if worker.pid else []
        if worker.silent_s > _STALE_AFTER_S:
            for token in {call.token for call in worker.running if not call.is_borrowed} - {v.token for v in views}:
                views += [PartitionView(*which, token)] if (which := run_dir.partition_of(token)) else []
        for view in views:
            holder, (call, runner) = view.holder, lowest.get(view.token, (None, worker))
            if call and (holder is None or (worker.silent_s > _STALE_AFTER_S and not holder.error)):
                holder = Holder(call.offset, now - call.age_s)
            is_running = holder and call and call.offset <= holder.offset < call.offset + call.span
            held_s = now - holder.since if holder else 0.0
            call, runner = (call, runner) if is_running else (None, worker)
            found[view.topic, view.number] = Owned(worker, view, holder, held_s, call, runner)
    return found
