"""The parent: one thread and one loop, which keeps a worker in every slot until it is told to stop."""

import contextlib
import os
import selectors
import signal
import tempfile
import time

from loguru import logger

from kafkasup.shared.errors import EXIT_DRAIN_MISSED, EXIT_MISCONFIGURED
from kafkasup.shared.logs import set_up_logging
from kafkasup.shared.rundir import RunDir
from kafkasup.shared.settings import Settings
from kafkasup.supervisor.child import Child, adopt_orphans, reap_strangers
from kafkasup.supervisor.control import ControlServer, Request
from kafkasup.supervisor.inquest import examine_leftovers
from kafkasup.supervisor.plan import plan_cpus, plan_sets
from kafkasup.supervisor.signals import Signals
from kafkasup.supervisor.slot import Slot

_TICK_S = 0.25
_KILL_GRACE_S = 2
"""Past the drain deadline. A worker ends itself a little sooner, unless it is frozen or its GIL is held."""
_RETIRE_AT_STOP_S = 2
"""For taking out of the group the ids of workers that could not leave by themselves."""


class Parent:
    def __init__(self, settings: Settings) -> None:
        """Raises Misconfigured."""
        self._run_dir = RunDir(settings.run_dir)
        self._settings = settings
        self._sets = plan_sets(settings)
        each_slot = [own for own in self._sets for _ in range(int(own.procs))]
        shares = plan_cpus(settings, len(each_slot))
        self._slots = [Slot(number, shares[number], own, self._run_dir) for number, own in enumerate(each_slot)]
        self._lock = self._run_dir.acquire()
        self._rate_counter = tempfile.TemporaryFile(dir=self._run_dir.path)  # noqa: SIM115
        self._partition_counts = [0] * len(self._sets)
        examine_leftovers(self._run_dir)
        self._retirers: dict[int, Child] = {}
        self._has_worked = False
        self._kill_at: float | None = None
        """Set once the supervisor is stopping."""
        self._stop_signals = 0
        self._exit_code = 0
        self._selector = selectors.DefaultSelector()
        self._signals = Signals()
        self._selector.register(self._signals.reader, selectors.EVENT_READ, self._on_signals)
        self._control = ControlServer(self._run_dir.socket, self._selector, self._answer)

    def run(self) -> int:
        """Returns the exit code, once every child is gone."""
        settings = self._settings
        for own in self._sets:
            logger.info(
                "Starting {} as group {}{}: {} workers of {} threads, scheme {}, {} order.",
                *(own.app, own.group, f", set {own.own_set.name}" if own.own_set else ""),
                *(own.procs, own.threads, own.scheme, own.order),
            )
        for notice in settings.notices:
            logger.warning(notice)
        adopt_orphans()
        self._on_signals()
        for number in self._run_dir.slots_with_members() - {slot.number for slot in self._slots}:
            self._retire(number)
        while self._kill_at is None:
            for slot in self._slots:
                slot.watch()
            self._notice_idle_consumers()
            self._wait_until(self._start_those_due())
        self._wind_down()
        self._signals.ignore_from_now()
        self._control.unlink()
        os.close(self._lock)
        if self._exit_code == 0:
            logger.info("Stopped after {} records.", sum(slot.counts["processed"] for slot in self._slots))
        return self._exit_code

    def _wait_until(self, due: float) -> None:
        for key, _ in self._selector.select(min(due - time.monotonic(), _TICK_S)):
            key.data()
        self._reap()

    def _start_those_due(self) -> float:
        """Returns when the next one is."""
        for slot in self._slots:
            if slot.worker is None and slot.due <= time.monotonic():
                try:
                    slot.fill(self._fork(slot.number, slot))
                except OSError as error:
                    logger.error("Cannot start a process for slot {}: {}", slot.number, error)
                    slot.due = time.monotonic() + 1
        return min((slot.due for slot in self._slots if slot.worker is None), default=float("inf"))

    def _retire(self, number: int) -> None:
        if number not in self._retirers:
            # With no process to spare, the ids are left to expire.
            with contextlib.suppress(OSError):
                self._retirers[number] = self._fork(number, None)

    def _fork(self, number: int, slot: Slot | None) -> Child:
        """With no `slot`, the child only takes that number's ids out of the group."""

        def body() -> int:
            self._selector.close()
            self._signals.close_in_child()
            self._control.close_in_child()
            set_up_logging(self._settings.log_format, self._settings.log_level, number)
            # Imported after the fork, because the parent holds no Kafka client.
            from kafkasup.worker.process import retire_slot, run_worker

            if slot is None:
                return retire_slot(self._settings, self._run_dir, number)
            return run_worker(slot.settings, self._run_dir, number, self._rate_counter.fileno())

        return Child(body, slot.cpus if slot else None)

    def _notice_idle_consumers(self) -> None:
        for index, own in enumerate(self._sets):
            counts = next(slot for slot in self._slots if slot.settings is own).seen.report.topics.values()
            count = sum(counts) if all(counts) else 0
            consumers = int(own.procs) * own.consumers
            if count and count != self._partition_counts[index] and consumers > count:
                logger.warning(
                    "There are more consumers ({}) than partitions ({}), so at least {} will be idle. {}",
                    *(consumers, count, consumers - count),
                    "Scheme 2 can keep many threads busy on one partition."
                    if own.scheme == 1
                    else "Fewer procs or fetchers with more threads would use them all.",
                )
            self._partition_counts[index] = count or self._partition_counts[index]

    def _reap(self) -> None:
        for slot in self._slots:
            if slot.worker is not None and (code := slot.worker.exit_code()) is not None:
                self._on_death(slot, slot.worker, code)
        self._retirers = {number: child for number, child in self._retirers.items() if child.exit_code() is None}
        reap_strangers({child.pid for child in self._children()})

    def _on_death(self, slot: Slot, worker: Child, code: int) -> None:
        stopping = self._kill_at is not None
        last = slot.bury(worker, code, killed_to_stop=stopping and code == -signal.SIGKILL)
        self._has_worked |= last.report.has_joined or any(each.read().report.has_joined for each in self._slots)
        if stopping:
            if code not in (0, EXIT_DRAIN_MISSED, -signal.SIGTERM) and self._exit_code == 0:
                logger.warning("Slot {} ended with {}.", slot.number, slot.last_exit)
        # Once any has worked, a refusal is one worker's trouble, such as a half-copied release.
        elif code == EXIT_MISCONFIGURED and last.report.refusal and not self._has_worked:
            logger.bind(detail=last.report.refusal_detail).error(last.report.refusal)
            self._exit_code = EXIT_MISCONFIGURED
            self._stop()
        else:
            logger.bind(detail=last.report.refusal_detail).error(
                "Slot {} ended with {}. Starting it again {}.",
                *(slot.number, slot.last_exit, f"in {slot.wait_s:g} s" if slot.wait_s else "now"),
            )
            if slot.policy.gives_up_partitions and slot.number in self._run_dir.slots_with_members():
                logger.error("Slot {} keeps crashing, and gives its partitions up to the others.", slot.number)
                self._retire(slot.number)

    def _on_signals(self) -> None:
        for number in self._signals.received():
            if number in (signal.SIGTERM, signal.SIGINT):
                self._stop_signals += 1
                if self._stop_signals == 1:
                    self._stop()
                else:
                    logger.warning("A second {}: killing the workers.", signal.Signals(number).name)
                    self._exit_code, self._kill_at = 128 + number, 0.0
            elif number != signal.SIGCHLD:
                logger.warning("{} is ignored.", signal.Signals(number).name)

    def _stop(self) -> None:
        if self._kill_at is None:
            self._kill_at = time.monotonic() + self._settings.drain_timeout + _KILL_GRACE_S
            if self._exit_code == 0:
                logger.info("Stopping. Running handlers have {:g} s to finish.", self._settings.drain_timeout)
            for slot in self._slots:
                if slot.worker is not None:
                    slot.worker.send(signal.SIGTERM)

    def _wind_down(self) -> None:
        retired: set[int] = set()
        give_up_at = float("inf")
        while True:
            now = time.monotonic()
            workers = [slot.worker for slot in self._slots if slot.worker is not None]
            if self._exit_code == 0:
                # At once: the rebalance that the others' leaves start would wait for these ids.
                empty = {slot.number for slot in self._slots if slot.worker is None}
                for number in (self._run_dir.slots_with_members() & empty) - retired:
                    self._retire(number)
                    retired.add(number)
            if not workers:
                give_up_at = min(give_up_at, now + (_RETIRE_AT_STOP_S if self._exit_code == 0 else 0))
            if not self._children():
                return
            for child in workers if now >= (self._kill_at or 0) else ():
                child.send(signal.SIGKILL)
            for child in self._retirers.values() if now >= give_up_at else ():
                child.send(signal.SIGKILL)
            self._wait_until(now + 0.05)

    def _children(self) -> list[Child]:
        return [slot.worker for slot in self._slots if slot.worker is not None] + list(self._retirers.values())

    def _answer(self, request: Request) -> Request:
        settings = self._settings
        if request.get("command") == "stop":
            self._stop()
            return {"within_s": settings.drain_timeout + _KILL_GRACE_S + _RETIRE_AT_STOP_S}
        if request.get("command") == "settings":
            topics = {topic for slot in self._slots for topic in slot.read().report.topics}
            values = {name: getattr(settings, name) for name in ("app", "brokers", "group", "dead_letter_topic")}
            return {"values": values | {"topics": sorted(topics)}, "client": settings.client}
        if request.get("command") == "status":
            stopping = self._kill_at is not None
            return {
                "pid": os.getpid(),
                "state": "stopping" if stopping else "running",
                **{name: getattr(settings, name) for name in ("app", "group", "scheme", "order", "threads")},
                "drain_timeout": settings.drain_timeout,
                "workers": [slot.status(stopping=stopping) for slot in self._slots],
            }
        return {"error": f"There is no command {request.get('command')!r}."}
