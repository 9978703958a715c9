"""The slots of this host. It keeps a worker in each that is wanted, and takes the others out of the group."""

import contextlib
import math
import signal
from dataclasses import replace

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.kinds import WORKERS, Span
from kafkasup.shared.errors import EXIT_MISCONFIGURED, Trouble, nearest
from kafkasup.shared.ipc.app_metrics import Ended
from kafkasup.shared.logs import logger, logger_for
from kafkasup.supervisor.policy.loans import OpenLoans
from kafkasup.supervisor.policy.ports import Child, Conditions, Host, Worker
from kafkasup.supervisor.policy.release import Release, fewest
from kafkasup.supervisor.policy.restarts import EndCause
from kafkasup.supervisor.policy.slot import KILL_GRACE_S, Slot

RETIRE_AT_STOP_S = 2
"""For taking out of the group the ids of workers that could not leave by themselves."""


class Fleet:
    def __init__(self, release: Release, host: Host, clock: Clock) -> None:
        self.release = release
        """What a new slot gets."""
        self.slots: list[Slot] = []
        self.is_stopping = self.is_refused = False
        self.conditions = Conditions()
        """The parent keeps these up to date."""
        self.ended_metrics = Ended()
        """The app's own. Not by slot, since all slots have much the same series."""
        self._host = host
        self._clock = clock
        self._retirers: dict[int, Child] = {}
        self._open_loans = OpenLoans(clock)
        self._to_retire: set[int] = set()
        self._discarded: list[Worker] = []
        self._has_worked = False

    def wanted(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.is_wanted]

    def of_set(self, name: str | None) -> list[Slot]:
        return [slot for slot in self.wanted() if slot.set_name == name]

    def begin(self) -> None:
        self._resize({name: fewest(own.procs) for name, own in self.release.sets.items()})
        for number in self._host.slots_with_members() - {slot.number for slot in self.slots}:
            self._retire(number)

    def scale(self, name: str | None, count: int, reason: str) -> None:
        """Raises Trouble."""
        sets = self.release.sets
        if name not in sets:
            names = [each for each in sets if each is not None]
            if name is None:
                raise Trouble(f"There are sets, so name one with kafkasup scale --set: {', '.join(names)}.")
            raise Trouble(f"There is no set {name}.{nearest(name, names)}")
        procs = sets[name].procs
        if isinstance(procs, Span) and not procs.low <= count <= procs.high:
            raise Trouble(f"procs is {procs.low}:{procs.high}, so there cannot be {count} workers.")
        try:
            WORKERS.parse(count)
        except ValueError:
            raise Trouble(f"The number of workers must be {WORKERS.expects}, not {count}.") from None
        if count != (before := len(self.of_set(name))):
            logger.info("Workers{} {} -> {}: {}.", f" of set {name}" if name else "", before, count, reason)
            self._resize({name: count})

    def adopt(self, release: Release) -> None:
        """Call once every worker runs it. A number that `scale` chose stays, unless procs has changed."""
        before, self.release = self.release, release
        for name, own in release.sets.items():
            if own.procs != before.sets[name].procs:
                low, high = own.procs if isinstance(own.procs, Span) else [fewest(own.procs)] * 2
                self.scale(name, min(max(len(self.of_set(name)), low), high), "procs has changed")

    def start_worker(self, slot: Slot, release: Release, *, is_successor: bool) -> Worker:
        """Raises OSError."""
        settings = replace(release.sets[slot.set_name], procs=len(self.of_set(slot.set_name)), release=release.number)
        return self._host.start_worker(release, settings, slot.number, slot.cpus, is_successor=is_successor)

    def discard(self, successor: Worker) -> None:
        """For one that never had a slot. It gets a moment for its stop hooks."""
        successor.send(signal.SIGTERM)
        successor.end_within(KILL_GRACE_S)
        self._discarded.append(successor)

    def watch(self) -> None:
        for slot in self.slots:
            slot.watch()
            self._has_worked |= slot.seen.report.has_joined

    def is_free(self, slot: Slot) -> bool:
        """Whether it may get a worker. A retirer that had yet to take its lock would retire that worker's ids."""
        return slot.worker is None and slot.number not in self._retirers and slot.number not in self._open_loans

    def start_those_due(self) -> float:
        """Returns when the next one is."""
        empty = list(filter(self.is_free, self.wanted()))
        for slot in empty:
            if slot.due <= self._clock.now():
                try:
                    slot.fill(self.start_worker(slot, slot.release, is_successor=False))
                except OSError as error:
                    logger.error("Cannot start a process for slot {}: {}", slot.number, error)
                    slot.due = self._clock.now() + 1
        due = min((slot.due for slot in empty if slot.worker is None), default=math.inf)
        return min(due, self._open_loans.next_look)

    def reap(self) -> None:
        for slot in self.slots:
            if slot.worker is not None and (code := slot.worker.exit_code()) is not None:
                self._on_death(slot, slot.worker, code)
            elif slot.dismissed_for is not None and slot.let_linger() and (self.is_stopping or not slot.is_wanted):
                self._vacate(slot, EndCause.STOP)
            for elder in slot.elders.reap():
                self.ended_metrics.add(elder.read().app_metrics)
                elder.clean_up()
            slot.announce()
        self._open_loans.look(self.slots)
        waiting, self._to_retire = self._to_retire, set()
        for number in sorted(waiting):
            self._retire(number)
        for child in [child for child in self._discarded if child.exit_code() is not None]:
            child.clean_up()
            self._discarded.remove(child)
        self._retirers = {number: child for number, child in self._retirers.items() if child.exit_code() is None}
        if self.is_stopping and not self.has_workers:
            for retirer in self._retirers.values():
                retirer.end_within(0 if self.is_refused else RETIRE_AT_STOP_S)

    @property
    def has_workers(self) -> bool:
        return any(slot.worker or slot.elders for slot in self.slots)

    def stop(self) -> None:
        self.is_stopping = True
        for slot in self.slots:
            self._vacate(slot, EndCause.STOP)

    def _resize(self, counts: dict[str | None, int]) -> None:
        for name, count in counts.items():
            for slot in self.of_set(name)[count:]:
                slot.is_wanted = False
                self._vacate(slot, EndCause.SCALE)
            while len(self.of_set(name)) < count:
                if spare := [slot for slot in self.slots if slot.set_name == name and not slot.is_wanted]:
                    spare[0].is_wanted, spare[0].release, spare[0].cause = True, self.release, None
                else:
                    self.slots.append(Slot(len(self.slots), name, self.release, self._host, self._clock))
        wanted = self.wanted()
        for slot, cpus in zip(wanted, self._host.place(self.release.settings, len(wanted)), strict=True):
            slot.move_to(cpus)

    def _vacate(self, slot: Slot, cause: EndCause) -> None:
        if slot.worker is not None:
            slot.dismiss(cause, leave_group=True)
            return
        slot.elders.end()
        if slot.number in self._host.slots_with_members() and not self.is_refused:
            # At once: the rebalance that the others' leaves start would wait for these ids.
            self._retire(slot.number)

    def _retire(self, number: int) -> None:
        if number in self._open_loans:
            self._to_retire.add(number)
        elif number not in self._retirers:
            # With no process to spare, the ids are left to expire.
            with contextlib.suppress(OSError):
                self._retirers[number] = self._host.start_retirer(self.release, number)

    def _on_death(self, slot: Slot, worker: Worker, code: int) -> None:
        dismissed_for, last = (
            slot.dismissed_for,
            slot.note_death(worker, code, is_output_blocked=self.conditions.is_output_blocked),
        )
        self._open_loans.owner_died(slot, worker.pid)
        self.ended_metrics.add(last.app_metrics)
        if code == EXIT_MISCONFIGURED:
            self.watch()
        self._has_worked |= last.report.has_joined
        ended = logger_for("worker_ended", worker=slot.number, cause=slot.cause, wait_s=slot.wait_s)
        if dismissed_for is not None:
            if slot.cause is not dismissed_for and not self.is_refused:
                ended.warning("Slot {} ended with {}.", slot.number, slot.last_exit)
            if self.is_stopping or not slot.is_wanted:
                self._vacate(slot, dismissed_for)
        # Once any has worked, a refusal is one worker's trouble, such as a half-copied release.
        elif code == EXIT_MISCONFIGURED and last.report.refusal and not self._has_worked:
            logger.bind(detail=last.report.refusal_detail).error(last.report.refusal)
            self.is_refused = True
            self.stop()
        else:
            ended.bind(detail=last.report.refusal_detail).error(
                "Slot {} ended with {}. Starting it again {}.",
                *(slot.number, slot.last_exit, f"in {slot.wait_s:g} s" if slot.wait_s else "now"),
            )
            if slot.policy.gives_up_partitions and slot.number in self._host.slots_with_members():
                logger.error("Slot {} keeps crashing, and gives its partitions up to the others.", slot.number)
                slot.elders.end()
                self._retire(slot.number)
