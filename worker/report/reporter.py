"""Keeps the board's report and the views fresh, from the main thread."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.ipc.board import PROCESSED, RUNNING, TOKEN, Board, Report, WorkerState, remove_boards
from kafkasup.shared.ipc.counts import count_name
from kafkasup.shared.ipc.mapped import MappedWords
from kafkasup.shared.ipc.problems import Problem
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.ipc.states import StateViews, write_states
from kafkasup.shared.ipc.timings import Timings, summed
from kafkasup.shared.ipc.views import PartitionView, threads_request, write_partitions, write_threads
from kafkasup.shared.timer_ids import offset_text
from kafkasup.worker.app.errors import apps_trace
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.core.partition import Partition, State
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.counts import Counts
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.orders import Orders
from kafkasup.worker.problems import Problems
from kafkasup.worker.report.stacks import view_threads
from kafkasup.worker.report.states import StateViewer
from kafkasup.worker.report.viewer import Viewer
from kafkasup.worker.roster import Roster
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.threads import Threads

_MEASURE_EVERY_S, _MOST_WAITS = 0.5, 8


def refusal_report(refusal: Misconfigured) -> Report:
    detail = apps_trace(refusal.__cause__) if refusal.__cause__ else ""
    return Report(refusal=str(refusal), refusal_detail=detail)


@dataclass(eq=False, kw_only=True)
class Reporter:
    run_dir: RunDir
    board: Board
    core: CoreLock
    cluster: Cluster
    shutdown: Shutdown
    problems: Problems
    counts: Counts
    orders: Orders
    roster: Roster
    threads: Threads
    states: StateViewer
    is_prepared: Callable[[], bool]

    def __post_init__(self) -> None:
        self._viewer = Viewer(self.core, self.board.rows, self.problems)
        self._views: list[PartitionView] = []
        self._state_views = StateViews()
        self._assignments: list[list[PartitionId]] = []
        self._request = threads_request(self.run_dir, os.getpid())
        self._report = Report()
        self._measured_at = time.monotonic()
        self._used_s = self._time_used()

    def publish(self, *, is_last: bool = False) -> Report:
        report, now = self._report, time.monotonic()
        if is_last or now > self._measured_at + _MEASURE_EVERY_S:
            self._measure(now)
        assignments = self.roster.assignments()
        only_relays = self.orders.has_slot and self.cluster.has_answered and not self.counts.names
        report.has_joined |= (bool(assignments) and self.roster.can_commit) or only_relays
        report.state = self._state(is_member=bool(assignments) or only_relays)
        report.is_cut_off = self.cluster.in_trouble
        if assignments != self._assignments:
            self._assignments, report.partitions = assignments, defaultdict(list)
            for topic, number in sorted(each for assignment in assignments for each in assignment):
                report.partitions[topic].append(number)
        known = self.cluster.topics
        report.topics = {name: known[name].partitions if name in known else 0 for name in self.cluster.wanted}
        report.threads = sum(map(len, self.threads.seats()))
        with self.core as core:
            report.waiting_outputs = core.waiting_outputs
            report.failing_s = core.failing_s
            by_route = [each.handled for each in core.handlers]
        report.problems, report.needs = self.problems.current(), self.orders.needs
        report.disk_refusal = MappedWords.last_refusal
        if report.disk_refusal:
            text = (
                f"It works without crash journals, because the run directory did not take them: {report.disk_refusal}. "
                "If it crashes, what it finished since its last commit runs again."
            )
            report.problems.append(Problem(text))
        # A record is counted as dropped before it is counted as processed, so this errs only on the low side.
        processed, counts = sum(row[PROCESSED] for row in self.board.rows), self.counts.totals()
        for name, count in zip(self.counts.names, by_route, strict=True):
            counts[count_name(name, "handled")] += count
        unseen = counts["dropped"] + counts["upkeep"] + sum(by_route[route] for route in self.states.forwarders)
        handled = max(processed - unseen, report.counts.get("handled", 0))
        report.counts = {**counts, "handled": handled}
        self.board.publish(report)
        with contextlib.suppress(OSError):  # Unanswered, the command has the parent ask for a dump.
            if self._request.exists():
                write_threads(self.run_dir, os.getpid(), view_threads(self.core, self.threads))
                self._request.unlink(missing_ok=True)
        return report

    def show_lingering(self) -> None:
        """The parent gives the slot to the successor once it sees this."""
        self._report.lingering = self.shutdown.lingering

    def _state(self, *, is_member: bool) -> WorkerState:
        if self.shutdown.requested:
            return WorkerState.DRAINING
        if not self.orders.has_slot:
            is_ready = self.threads.have_started() and self.cluster.has_looked and self.is_prepared()
            return WorkerState.STANDBY if is_ready else WorkerState.STARTING
        if self.cluster.in_trouble or (self.cluster.has_looked and not self.is_prepared()):
            return WorkerState.WAITING
        return WorkerState.RUNNING if is_member else WorkerState.JOINING

    def _measure(self, now: float) -> None:
        report = self._report
        elapsed_s, self._measured_at = now - self._measured_at, now
        with self.core as core:
            partitions = core.partitions
        report.waits = self._waits([each for each in partitions if each.state is State.CLOSED and each.is_under_way])
        filled = [each for each in partitions if each.records or each.is_full]
        if any(each.is_full and each.state is not State.PAUSED for each in filled):
            self.counts.add("back_pressure_ms", round(elapsed_s * 1000))
        report.queued_records = sum(each.records for each in filled)
        report.queued_bytes = sum(each.bytes for each in filled)
        by_name: dict[str, list[Timings]] = defaultdict(list)
        for route in (route for plan in self.threads.plans for route in plan.routes):
            by_name[self.counts.names[route]] += (own[route] for own in self.counts.timings().values())
        report.timings = {name: summed(several) for name, several in by_name.items()}
        before, self._used_s = self._used_s, self._time_used()
        sizes = [1, *map(len, self.threads.seats())]
        shares = ((new - old) / size / elapsed_s for old, new, size in zip(before, self._used_s, sizes, strict=True))
        report.load = round(max(shares), 1)
        with self.core:
            state_views = self.states.look(partitions)
        if state_views != self._state_views:
            with contextlib.suppress(OSError):
                write_states(self.run_dir, os.getpid(), state_views)
                self._state_views = state_views
        if (views := self._viewer.look(partitions, now)) != self._views:
            try:
                write_partitions(self.run_dir, os.getpid(), views)
                self._views = views
            except OSError:  # The parent reports the disk. No view is better than an old one.
                remove_boards(self.run_dir, os.getpid())
                self._views, self._state_views = [], StateViews()

    def _waits(self, closed: list[Partition]) -> list[str]:
        texts = []
        for partition in closed[:_MOST_WAITS]:
            offsets = sorted(
                mark - 1 for row in self.board.rows if (mark := row[RUNNING]) and row[TOKEN] == partition.token
            )
            what = "the broker, or a worker that has borrowed its records"
            if offsets:
                what = f"the call on {partition}@{offset_text(offsets[0])}" + f" and {len(offsets) - 1} more" * bool(
                    offsets[1:]
                )
            texts.append(f"The hand-over of {partition} waits for {what}.")
        return texts

    def _time_used(self) -> list[float]:
        """CPU time, and then each pool's time in handlers."""
        timings = self.counts.timings()
        return [
            time.process_time(),
            *(
                sum(each[-1] for seat, own in timings.items() if seat in plan.seats for each in own)
                for plan in self.threads.plans
            ),
        ]
