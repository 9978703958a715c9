"""Decides which worker is replaced next, for a reload or because it is worn out. Only one is at a time."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.kinds import format_ranges
from kafkasup.shared.config.settings import threads_for
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.ipc.board import PROCESSED, WorkerState
from kafkasup.shared.logs import logger, logger_for
from kafkasup.supervisor.policy.fleet import Fleet
from kafkasup.supervisor.policy.release import Release, Reload, check_successor
from kafkasup.supervisor.policy.restarts import EndCause, Renewals
from kafkasup.supervisor.policy.slot import Slot
from kafkasup.supervisor.policy.swap import Swap, SwapFailed

_YOUNGEST_S = 10
"""A limit below what the app takes when it starts would otherwise have workers replaced without a break."""
_RETRY_S = 60
_DISK_RETRY_S = 300
"""The disk may take the parent's small probe, and still not a worker's journals."""
_REMEMBERED_RELOADS = 16


class _Wear(NamedTuple):
    cause: EndCause
    reason: str


class Replacements:
    def __init__(
        self, fleet: Fleet, next_release: Callable[[], Release], on_reloaded: Callable[[], None], clock: Clock
    ) -> None:
        """`next_release` is called as a reload begins, and may raise Misconfigured."""
        self.reloads: dict[int, Reload] = {}
        """By ticket. The last may be waiting for the one before it."""
        self.problem = ""
        """The last failure, until a later try succeeds."""
        self.swap: Swap | None = None
        self._fleet = fleet
        self._next_release = next_release
        self._clock = clock
        self._on_reloaded = on_reloaded
        self._under_way: tuple[Reload, Release] | None = None
        self._next_recycling = 0.0
        self._renewals: dict[int, Renewals] = defaultdict(Renewals)

    @property
    def is_reloading(self) -> bool:
        return not all(each.is_over for each in self.reloads.values())

    def ask_for_reload(self) -> int:
        """Returns its ticket. Those who ask while one is under way share the next."""
        ticket = max(self.reloads, default=0)
        if not self.is_reloading or (self._under_way and self._under_way[0] is self.reloads[ticket]):
            ticket += 1
            self.reloads[ticket] = Reload()
            self.reloads.pop(ticket - _REMEMBERED_RELOADS, None)
        return ticket

    def advance(self) -> None:
        try:
            if self.swap is not None and self.swap.advance():
                if self._under_way is None:
                    self.problem = ""
                elif self.swap.slot.release is self._under_way[1]:
                    self._under_way[0].replaced.append(self.swap.slot.number)
                    self._under_way[0].cut_off += self.swap.cut_off
                self.swap = None
            if self._under_way is not None:
                self._under_way[0].progress = self._progress()
            if self.swap is None and not self._fleet.is_stopping:
                self.swap = self._next_of_reload() if self.is_reloading else self._next_worn_out()
        except SwapFailed as failure:
            failed, self.swap = self.swap, None
            if failed is not None and failed.cause is EndCause.OUTAGE:
                # Expected while it lasts, and it has its own waits.
                logger.warning("Slot {} keeps its process for now. {}", failed.slot.number, failure)
            else:
                self._fail(str(failure).strip(), failure.detail)

    def _next_of_reload(self) -> Swap | None:
        if self._under_way is None:
            try:
                check_successor(self._fleet.release, release := self._next_release())
            except Misconfigured as refusal:
                self._end_in_failure(self._oldest_open(), str(refusal), "")
                return None
            logger.info("Reloading from {}.", release.folder)
            self._under_way = self._oldest_open(), release
        reload, release = self._under_way
        for slot in self._fleet.wanted():
            if slot.release is not release:
                return Swap(self._fleet, slot, release, EndCause.RELOAD, self._clock)
        reload.is_over, self._under_way, self.problem = True, None, ""
        reports = [slot.worker.read().report for slot in self._fleet.wanted() if slot.worker is not None]
        if waiting := [each for each in reports if each.state is WorkerState.WAITING]:
            reload.obstacle = " ".join(each.text for each in waiting[0].problems) or "They have no topic to read."
        self._fleet.adopt(release)
        self._on_reloaded()
        logger_for("reloaded").log("WARNING" if reload.cut_off or reload.obstacle else "INFO", reload.outcome)
        return None

    def _progress(self) -> list[str]:
        slots = self._fleet.wanted()
        waits = [
            f"Slot {slot.number}: {text}" for slot in slots if slot.dismissed_for for text in slot.seen.report.waits
        ]
        return [*waits, *(f"Slot {slot.number}: {text}" for slot in slots for text in slot.elders.waits)]

    def _oldest_open(self) -> Reload:
        return next(each for each in self.reloads.values() if not each.is_over)

    def _next_worn_out(self) -> Swap | None:
        if (now := self._clock.now()) < self._next_recycling:
            return None
        by_age = sorted((slot.worker.started_at, slot.number, slot) for slot in self._fleet.wanted() if slot.worker)
        for started_at, _, slot in by_age:
            if slot.seen.report.state is WorkerState.RUNNING and (wear := self._wear(slot, now - started_at)):
                log = logger_for("replacing", worker=slot.number, cause=wear.cause)
                log.info("Replacing slot {}: {}.", slot.number, wear.reason)
                return Swap(self._fleet, slot, slot.release, wear.cause, self._clock)
        return None

    def _wear(self, slot: Slot, age_s: float) -> _Wear | None:
        settings, report, records = slot.settings, slot.seen.report, slot.seen.total(PROCESSED)
        if settings.development:  # Somebody may be at a breakpoint.
            return None
        if (conditions := self._fleet.conditions).is_run_dir_writable:
            if self._clock.now() - age_s < conditions.run_dir_remade_at:
                return _Wear(EndCause.RUN_DIR, "its crash journals were deleted with the run directory")
            if report.disk_refusal and (slot.cause is not EndCause.RUN_DIR or age_s > _DISK_RETRY_S):
                return _Wear(EndCause.RUN_DIR, "it has no crash journals, and the run directory can be written again")
        if self._renewals[slot.number].take(report.failing_s, self._clock.now()):
            return _Wear(
                EndCause.OUTAGE, f"a handler has failed for {report.failing_s:.0f} s, and a new process may mend that"
            )
        if settings.max_records and records >= settings.max_records:
            return _Wear(
                EndCause.MAX_RECORDS, f"it has run {records:,} records, and max_records is {settings.max_records:,}"
            )
        if settings.max_memory and slot.usage.memory > settings.max_memory and records and age_s > _YOUNGEST_S:
            return _Wear(
                EndCause.MAX_MEMORY,
                f"it takes {slot.usage.memory >> 20} MB, and max_memory is {settings.max_memory >> 20}",
            )
        if settings.follows_partitions and all(report.topics.values()):
            partitions, procs = sum(report.topics.values()), len(self._fleet.of_set(slot.set_name))
            if (threads := threads_for(partitions, procs)) != report.threads:
                return _Wear(
                    EndCause.THREADS,
                    f"threads {report.threads} -> {threads}, for {partitions} partitions on {procs} workers",
                )
        return None

    def _fail(self, error: str, detail: str) -> None:
        if self._under_way is not None:
            self._end_in_failure(self._under_way[0], error, detail)
        else:
            self._next_recycling = self._clock.now() + _RETRY_S
            self.problem = f"A worker could not be replaced, which is tried again in {_RETRY_S} s. {error}"
            logger.bind(detail=detail).error(self.problem)

    def _end_in_failure(self, reload: Reload, error: str, detail: str) -> None:
        done = f"Slots {format_ranges(sorted(reload.replaced))} run the new release, and the others the old one."
        outcome = done if reload.replaced else "The old workers are still at work."
        self.problem = reload.error = f"The reload failed. {error.rstrip('.')}. {outcome}"
        reload.detail, reload.is_over, self._under_way = detail, True, None
        logger.bind(detail=detail).error(self.problem)
