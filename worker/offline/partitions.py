"""The partitions of a run with no broker, and their clock."""

import math
import time
from typing import Any

from kafkasup.shared.api.store import Fenced
from kafkasup.shared.clock import Clock
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.core.partition import Partition, State
from kafkasup.worker.core.totals import ConsumerTotals
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.host.local_copy import LocalCopy, connect
from kafkasup.worker.kafka.member import Stored
from kafkasup.worker.offline.outcome import Notes, record_of
from kafkasup.worker.run.inline import Inline
from kafkasup.worker.sink.changelogs import Updates
from kafkasup.worker.sink.outcomes import outputs_of
from kafkasup.worker.source.claim import Claim, Claimant
from kafkasup.worker.source.sizes import measured
from kafkasup.worker.source.starting_point import Log
from kafkasup.worker.state.entries import VERSION, Head
from kafkasup.worker.state.shard import Shard
from kafkasup.worker.state.timers import timer_job


class HastyClock(Clock):
    """It jumps over waits."""

    def __init__(self) -> None:
        self.skipped_s = 0.0

    def now(self) -> float:
        return time.monotonic() + self.skipped_s


class Partitions:
    def __init__(self, claimant: Claimant, core: CoreLock, clock: HastyClock, inline: Inline, notes: Notes) -> None:
        self._claimant, self._core, self._clock, self._inline, self._notes = claimant, core, clock, inline, notes
        self._open: dict[PartitionId, Partition] = {}
        self._copies: dict[Shard, LocalCopy] = {}
        self._time = 0

    def run(self, which: PartitionId, messages: list[Any]) -> None:
        partition = self._open[which] = self._open.get(which) or self._claim(which)
        with self._core as core:
            core.note_end(partition, partition.position, self._time)
            core.admit(partition, measured(messages), messages[-1].offset() + 1, self._clock.now(), is_full=True)
        self._drain(partition)

    def pass_time(self, until: int) -> None:
        """Fires all that is due by then, the earliest first."""
        while timed := [each for each in self._open.values() if _next_due(each) <= until]:
            shard = (partition := min(timed, key=_next_due)).origin.shard
            self._time = max(self._time, due := shard.next_due)
            timers = [timer_job(shard.layout, shard.number, key, at) for at, key in shard.due(due, 1000)]
            with self._core as core:
                core.note_end(partition, partition.position, due)
                core.admit_timers(partition, timers)
            self._drain(partition)
        self._time = until

    def close(self) -> None:
        for shard, copy in self._copies.items():
            self._notes.note_state(shard.layout, copy)
            shard.close()

    def _claim(self, which: PartitionId) -> Partition:
        shard = None
        if (layout := self._claimant.routes.layouts.get(which[0])) is not None:
            copy = LocalCopy(connect(":memory:"))
            self._copies[shard := Shard(layout, which[1], copy, Head(VERSION, which[0], 1), is_new=True)] = copy
        claim = Claim(self._claimant, which, 0, Stored(0), Log(0, 2**62, 0), shard=shard)
        claim.ask_store()
        claim.settle()
        start, _ = claim.start()
        with self._core as core:
            queues = dict.fromkeys(start.routes, self._inline.queue)
            partition = core.open(start, queues, ConsumerTotals(), is_paused=False)
            core.confirm(partition, core.checkpoint(partition).commit)
        return partition

    def _drain(self, partition: Partition) -> None:
        clock, queue, internal, forwarded = self._clock, self._inline.queue, self._claimant.routes.internal, []
        while partition.records:
            self._inline.work()
            with self._core as core:
                collected = core.collect(clock.now())[0]
                Updates(collected).save("")
                core.delivered(collected)
            self._notes.deliver([each for each in outputs_of(collected) if each.topic not in internal])
            forwarded += [each for each in outputs_of(collected) if each.topic in internal]
            if not queue.turns and queue.next_retry < math.inf:
                clock.skipped_s += max(queue.next_retry - clock.now(), 0)
            if partition.state is State.FENCED:
                raise Fenced("The app's store has another owner's token. Is another test using the same database?")
        for output in forwarded:
            offset = self._open[which].position if (which := (output.topic, 0)) in self._open else 0
            self.run(which, [record_of(output)._with(offset=offset)._message])


def _next_due(partition: Partition) -> float:
    shard = partition.origin.shard
    return shard.next_due if shard and shard.layout.timer_route is not None else math.inf
