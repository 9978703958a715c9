"""Moves the clocks of this worker's states on, and hands the core the timers that are due. It has a thread of its own.

A clock follows the wall clock only on the broker's word that there is nothing more to read. So it stands still while
the worker is cut off, and behind a producer's open transaction.
"""

from dataclasses import dataclass
from functools import partial

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.timer_ids import timer_id
from kafkasup.worker.app.layouts import Layout
from kafkasup.worker.app.routes import Routes
from kafkasup.worker.core.origin import PartitionId, label
from kafkasup.worker.core.partition import ACTIVE, Partition
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.problems import Problems
from kafkasup.worker.state.inputs import Inputs
from kafkasup.worker.state.restorer import count_has_changed
from kafkasup.worker.state.shard import Shard
from kafkasup.worker.state.timers import timer_job

_TURN_S, _ASK_EVERY_S, _PURGE_EVERY_S = 0.05, 0.15, 60
_IN_TRANSIT_MS = 300
"""A record has its timestamp some time before the broker has it."""
_MOST_FIRING = 4000
"""In one partition."""


@dataclass(eq=False, kw_only=True)
class Timekeeper:
    settings: Settings
    routes: Routes
    core: CoreLock
    cluster: Cluster
    clock: Clock
    problems: Problems

    def __post_init__(self) -> None:
        self.slowest: dict[Layout, PartitionId] = {}
        """For a state whose records are forwarded: the input that has the least time."""
        self._inputs = {each: Inputs() for each in self.routes.layouts.values()}
        self._claimed_at: dict[Partition, int] = {}
        self._asked_at, self._purged_at = 0.0, self.clock.now()

    def serve(self) -> None:
        """For as long as the process lives."""
        while True:
            with self.core as core:
                partitions = [each for each in core.partitions if each.origin.shard and not each.is_ending]
            self._look_after(partitions)
            timed = [each for each in partitions if each.origin.shard.layout.timer_route is not None]
            if (now := self.clock.now()) > self._asked_at + _ASK_EVERY_S:
                self._asked_at = now
                self._ask_for_the_time([each for each in timed if each.state is ACTIVE])
            wall_ms = int(self.clock.wall() * 1000)
            self._claimed_at = {each: self._claimed_at.get(each, wall_ms) for each in timed}
            for partition in timed:
                self._fire(partition, min(max(self.settings.buffer_records // 4 // len(timed), 1), _MOST_FIRING))
            if now > self._purged_at + _PURGE_EVERY_S:
                self._purged_at = now
                self._purge([each for each in partitions if each.origin.shard.layout.inputs])
            self.clock.sleep(_TURN_S if timed else 4 * _TURN_S)

    def _look_after(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            shard: Shard = partition.origin.shard
            shard.fit(self.settings.buffer_bytes // 4 // len(partitions))
            if (count := self.cluster.topics[partition.id[0]].partitions) > shard.head.partitions:
                shard.give_up(count_has_changed(shard.layout, count, shard.head.partitions))
            if shard.failure:
                with self.core as core:
                    core.rewind(partition)

    def _ask_for_the_time(self, partitions: list[Partition]) -> None:
        """The inputs come first. Whatever they had forwarded by then lies below the ends that are asked for next."""
        backfill, now_ms = self.settings.backfill, int(self.clock.wall() * 1000) - _IN_TRANSIT_MS
        time = backfill.until_ms if backfill else now_ms
        layouts = dict.fromkeys(each.origin.shard.layout for each in partitions)
        times = {each: self._time_of_inputs(each, time) if each.inputs else time for each in layouts}
        ends = self.cluster.logs.ends([each.id for each in partitions if times[each.origin.shard.layout]])
        with self.core as core:
            for partition in (each for each in partitions if each.id in ends):
                layout, end = partition.origin.shard.layout, ends[partition.id]
                end = backfill.ends.get(partition.id, 0) if backfill and not layout.inputs else end
                core.note_end(partition, end, times[layout])

    def _time_of_inputs(self, layout: Layout, time: int) -> int:
        """0 if that is not known."""
        if backfill := self.settings.backfill:
            logs = {which: range(end) for which, end in backfill.ends.items() if self.routes.leads_to(layout, which[0])}
        else:
            inputs = self.cluster.partitions_of(layout.inputs, partial(self.routes.leads_to, layout))
            logs = {which: range(log.first, log.end) for which, log in self.cluster.logs.bounds(inputs).items()}
            if silent := [each for each in inputs if each not in logs]:
                self.slowest[layout] = silent[0]
                return 0
        if not logs or len(commits := self.cluster.logs.commits(list(logs))) < len(logs):
            return 0
        time, self.slowest[layout] = self._inputs[layout].least(logs, time, commits)
        return time

    def _fire(self, partition: Partition, most: int) -> None:
        shard: Shard = partition.origin.shard
        with self.core as core:
            assert partition.timeline is not None
            time, firing = partition.time, partition.timeline.firing
            if shard.next_due > time >= self._claimed_at[partition]:
                core.forget_timers(partition)
            if shard.next_due > time or len(firing) > most // 2 or partition.state is not ACTIVE:
                return
            firing = firing.copy()
        due = [(at, key) for at, key in shard.due(time, most) if not firing or timer_id(key, at) not in firing]
        if timers := [timer_job(shard.layout, shard.number, key, at) for at, key in due]:
            with self.core as core:
                core.admit_timers(partition, timers)

    def _purge(self, partitions: list[Partition]) -> None:
        """A repartition topic keeps its records for ever, so that no backlog ages out."""
        done = {each.id: commit.progress.commit_point for each in partitions if (commit := each.committed)}
        for which, why in self.cluster.delete_records(done).items():
            text = f"{label(which)} keeps growing, because its handled records cannot be deleted: {why}."
            self.problems.report("purge", text, lasts_s=_PURGE_EVERY_S + 5)
