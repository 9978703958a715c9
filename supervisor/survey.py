"""Sums up the fleet: what `status` shows, whether it is healthy, and whether it is ready."""

import os
from collections import Counter

from kafkasup.shared.clock import Clock
from kafkasup.shared.ipc.board import PROCESSED, Wait, WorkerState
from kafkasup.shared.ipc.problems import Problem
from kafkasup.shared.ipc.rules import InForce
from kafkasup.shared.logs import logger
from kafkasup.supervisor.overview import SILENT_AFTER_S, Overview, Running, SupervisorState, WorkerOverview
from kafkasup.supervisor.policy.fleet import Fleet
from kafkasup.supervisor.policy.imbalance import Imbalance
from kafkasup.supervisor.policy.replacements import Replacements
from kafkasup.supervisor.policy.restarts import UNPLANNED_CAUSES, EndCause
from kafkasup.supervisor.policy.slot import Slot, Totals
from kafkasup.supervisor.streams import LogRelay, OutputWatch
from kafkasup.supervisor.topology import allowed_cpus


class Survey:
    def __init__(
        self,
        fleet: Fleet,
        replacements: Replacements,
        relay: LogRelay,
        output: OutputWatch,
        http: str | None,
        clock: Clock,
    ) -> None:
        self.has_started = False
        """Every worker has been in the group, or waiting for the broker or a topic."""
        self._fleet = fleet
        self._replacements = replacements
        self._relay = relay
        self._output = output
        self._http = http
        self._clock = clock
        self._warned_of: dict[str | None, tuple[int, int]] = {}
        self._has_warned_of_drain = False
        self._imbalance = Imbalance()

    @property
    def state(self) -> SupervisorState:
        if self._fleet.is_stopping:
            return SupervisorState.STOPPING
        return SupervisorState.RELOADING if self._replacements.is_reloading else SupervisorState.RUNNING

    def tick(self) -> None:
        """Call after the fleet's `watch`."""
        fleet = self._fleet
        self.has_started |= all(slot.seen.report.state.is_up for slot in fleet.wanted())
        for name in fleet.release.sets:
            self._notice_idle_consumers(name, fleet.of_set(name))
        self._imbalance.look(fleet, self._clock.now())
        if not self._has_warned_of_drain and (warning := next(filter(None, map(Slot.drain_warning, fleet.slots)), "")):
            self._has_warned_of_drain = True
            logger.warning(warning)

    def overview(self, problems: list[str], in_force: InForce) -> Overview:
        fleet, settings, now = self._fleet, self._fleet.release.settings, self._clock.now()
        shown = [slot for slot in fleet.slots if slot.is_wanted or slot.worker]
        workers = [_describe(slot, now, is_stopping=fleet.is_stopping) for slot in shown]
        totals = sum((slot.totals() for slot in fleet.slots), Totals())
        is_working = any(each.state is WorkerState.RUNNING for each in workers) or self._replacements.swap is not None
        return Overview(
            at=now,
            pid=os.getpid(),
            state=self.state,
            **{name: getattr(settings, name) for name in ("app", "group", "scheme", "order", "threads")},
            drain_timeout=settings.drain_timeout,
            http=self._http,
            version=fleet.release.kafkasup_version,
            release=str(fleet.release.folder),
            dead_letter_topic=settings.dead_letter_topic,
            rate_limit=settings.rate_limit,
            in_force=in_force,
            is_apart=settings.is_apart,
            topics={name: count for slot in shown for name, count in slot.seen.report.topics.items()},
            workers=workers,
            problems=[
                each
                for each in (*problems, self._replacements.problem, self._relay.problem, self._output.problem)
                if each
            ],
            faults=[
                fault
                for slot in fleet.wanted()
                if (fault := _fault(slot, now, is_output_blocked=self._output.is_blocked))
            ],
            advice=self._imbalance.advice,
            shares_work=any(slot.settings.share_work for slot in shown),
            is_ready=self.has_started and is_working and not fleet.is_stopping,
            counts=dict(totals.counts) | {"dropped_log_lines": self._relay.dropped},
            timings=totals.timings,
            restarts=dict(sum((slot.restarts for slot in fleet.slots), Counter[EndCause]())),
        )

    def _notice_idle_consumers(self, name: str | None, slots: list[Slot]) -> None:
        own, counts = slots[0].settings, slots[0].seen.report.topics.values()
        partitions, consumers = sum(counts), len(slots) * (1 if own.follows_partitions else own.consumers)
        if counts and all(counts) and self._warned_of.get(name) != (partitions, consumers):
            self._warned_of[name] = partitions, consumers
            if consumers > partitions and not own.share_work:
                logger.warning(
                    "There are more consumers ({}) than partitions ({}), so at least {} will be idle. {}",
                    *(consumers, partitions, consumers - partitions),
                    "Add partitions, or pass --share-work."
                    if own.has_pool
                    else "The pool scheme can keep many threads busy on one partition.",
                )


def _silent_s(slot: Slot, now: float) -> float:
    return max(now - slot.seen.heartbeat_ns / 1e9, 0) if slot.seen.heartbeat_ns else 0


def _long_waits(slot: Slot, now: float) -> list[Wait]:
    return [wait for wait in slot.seen.waits if now - wait.since > SILENT_AFTER_S]


def _fault(slot: Slot, now: float, *, is_output_blocked: bool) -> str:
    if (silent_s := _silent_s(slot, now)) > SILENT_AFTER_S:
        return f"Slot {slot.number} has made no heartbeat for {silent_s:.0f} s."
    if slot.stall:
        return f"Slot {slot.number}: {slot.stall}."
    for wait in _long_waits(slot, now):
        if not wait.is_start:
            return f"Slot {slot.number} has been waiting for {wait.what} for {now - wait.since:.0f} s."
    if is_output_blocked and now - min(slot.watchdog.first_seen.values(), default=now) > SILENT_AFTER_S and slot.worker:
        return f"Slot {slot.number} is stuck in a handler while nobody reads standard output."
    lived_s = now - slot.worker.started_at if slot.worker else 0
    if slot.policy.keeps_crashing(now, lived_s=lived_s, has_worked=slot.seen.total(PROCESSED) > 0):
        return f"Slot {slot.number} keeps crashing."
    return ""


def _describe(slot: Slot, now: float, *, is_stopping: bool) -> WorkerOverview:
    report, totals, policy = slot.seen.report, slot.totals(), slot.policy
    state, problems = report.state, list(report.problems)
    problems += [
        Problem(f"It has been waiting for {wait.what} for {now - wait.since:.0f} s.") for wait in _long_waits(slot, now)
    ]
    if slot.worker is None:
        state = WorkerState.STOPPED if is_stopping else WorkerState.BACKOFF
    elif slot.dismissed_for or state is WorkerState.STANDBY:
        state = WorkerState.DRAINING if slot.dismissed_for else WorkerState.JOINING
    if policy.fruitless_deaths > 1 and state in (WorkerState.BACKOFF, WorkerState.STARTING, WorkerState.JOINING):
        text = (
            f"{policy.fruitless_deaths} processes in a row died with no record finished and none to "
            f"blame, the last with {slot.last_exit}."
            + (" The slot has given its partitions up to the others." if policy.gives_up_partitions else "")
        )
        problems.insert(0, Problem(text))
    calls = sorted(slot.seen.calls(), key=lambda call: -call.offset)
    lowest = {call.token: call for call in calls}.values()
    return WorkerOverview(
        slot=slot.number,
        set=slot.set_name,
        pid=(slot.worker.pid or None) if slot.worker else None,
        state=state,
        cpus=slot.cpus or allowed_cpus(),
        pinned=slot.cpus is not None,
        restarts=sum(slot.restarts[cause] for cause in UNPLANNED_CAUSES),
        last_exit=slot.last_exit,
        threads=report.threads,
        busy=len(calls),
        memory=slot.usage.memory,
        queued_records=report.queued_records,
        queued_bytes=report.queued_bytes,
        waiting_outputs=report.waiting_outputs,
        silent_s=_silent_s(slot, now),
        partitions=report.partitions,
        running=[
            Running(each.token, each.offset, each.span, now - slot.watchdog.first_seen[each], each.is_borrowed)
            for each in lowest
        ],
        problems=problems,
        cpu_s=totals.cpu_s,
        counts=dict(totals.counts),
        suspects=slot.suspects,
        needs=report.needs,
        waits=report.waits + slot.elders.waits,
        lingering=slot.elders.partitions,
    )
