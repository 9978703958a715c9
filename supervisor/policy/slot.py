"""A slot: the CPUs, member ids and history that outlive each worker process."""

import math
import signal
from collections import Counter
from dataclasses import dataclass, field

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.client_settings import handler_timeout_s
from kafkasup.shared.config.kinds import format_ranges
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import EXIT_DRAIN_MISSED
from kafkasup.shared.ipc.board import PROCESSED, Reading, WorkerState
from kafkasup.shared.ipc.deaths import cause_of, name_of
from kafkasup.shared.ipc.timings import Timings, summed
from kafkasup.shared.logs import logger, logger_for
from kafkasup.supervisor.policy.blame import deaths_by_token, log_stacks, name_suspects, note_deaths
from kafkasup.supervisor.policy.elders import Elders
from kafkasup.supervisor.policy.ports import Host, Usage, Worker
from kafkasup.supervisor.policy.release import Release
from kafkasup.supervisor.policy.restarts import EndCause, RestartPolicy
from kafkasup.supervisor.policy.watchdog import Action, Watchdog

KILL_GRACE_S = 2
"""Past the drain deadline. A worker ends itself a little sooner, unless it is frozen or its GIL is held."""
_REPIN_S = 2
"""A thread that starts just as the others are moved may inherit the old CPUs, so they are moved more than once."""
_MOST_DOUBLINGS = 4
"""Of the time allowed for a start. An app that is merely slower than reload_timeout gets going in the end."""
_EXITS = {
    EndCause.TIMEOUT: "a handler timeout",
    EndCause.SKIP: "a skip of its record",
    EndCause.DRAIN: "a drain that missed its deadline",
}


@dataclass(frozen=True)
class Totals:
    """What worker processes have done, in a form that adds up."""

    counts: Counter[str] = field(default_factory=Counter)
    timings: dict[str, Timings] = field(default_factory=dict)
    cpu_s: float = 0.0

    @classmethod
    def of(cls, reading: Reading, cpu_s: float) -> "Totals":
        counts = reading.report.counts | {"processed": reading.total(PROCESSED)}
        return cls(Counter(counts), reading.report.timings, cpu_s)

    def __add__(self, other: "Totals") -> "Totals":
        both = {name: summed([self.timings[name], other.timings[name]]) for name in self.timings.keys() & other.timings}
        return Totals(self.counts + other.counts, self.timings | other.timings | both, self.cpu_s + other.cpu_s)


class Slot:
    def __init__(self, number: int, set_name: str | None, release: Release, host: Host, clock: Clock) -> None:
        self.number = number
        self.set_name = set_name
        self.release = release
        self.is_wanted = True
        """One that is not stays in the list, so that the totals never go down."""
        self.cpus: list[int] | None = None
        self.worker: Worker | None = None
        self.dismissed_for: EndCause | None = None
        """Why its worker has been asked to end."""
        self.wait_s = self.due = 0.0
        """When to start a worker, while there is none."""
        self.policy = RestartPolicy()
        self.watchdog = Watchdog(0, 0)
        self.last_exit: str | None = None
        self.suspects: list[tuple[str, int, int]] = []
        """Some of the records that were in a handler at `last_exit`."""
        self.cause: EndCause | None = None
        """Why its last worker ended."""
        self.restarts: Counter[EndCause] = Counter()
        self.seen, self.usage = Reading(), Usage()
        """As of the last `watch`."""
        self.stall = ""
        """Which code other than a handler missed its deadline, until a later worker is at work."""
        self.longest_call_s = 0.0
        """Of those seen in any of its workers."""
        self.cut_off = 0
        """How many calls its last worker had not finished at the deadline of its drain."""
        self.elders = Elders(number, clock)
        self._missed_starts, self._patient_until = 0, math.inf
        self._is_announced = False
        self._asked_by: int | None = None
        """The signal that has asked its worker to drain."""
        self._of_the_dead = Totals()
        self._host = host
        self._clock = clock
        self._repin_until = 0.0

    @property
    def settings(self) -> Settings:
        return self.release.sets[self.set_name]

    def totals(self) -> Totals:
        return self._of_the_dead + Totals.of(self.seen, self.usage.cpu_s)

    def drain_warning(self) -> str:
        if self.longest_call_s <= self.settings.drain_timeout or self.settings.development:
            return ""
        return (
            f"A handler call in slot {self.number} has taken longer than drain_timeout, "
            f"{self.settings.drain_timeout:g} s. A stop or a rebalance cuts such calls off, and their "
            "records run again. Raise drain_timeout to let them finish."
        )

    def fill(self, worker: Worker) -> None:
        self.worker = worker
        self.restarts.update(filter(None, [self.cause]))
        start_s = self.settings.reload_timeout * 2 ** min(self._missed_starts, _MOST_DOUBLINGS)
        self.watchdog = Watchdog(handler_timeout_s(self.settings), self.settings.drain_timeout, start_s)
        self._is_announced = False
        self.announce()

    def announce(self) -> None:
        if self.worker is not None and self.worker.pid and not self._is_announced:
            self._is_announced, where = True, f" on CPUs {format_ranges(self.cpus)}" if self.cpus else ""
            logger.info("Started slot {} as pid {}{}.", self.number, self.worker.pid, where)

    def move_to(self, cpus: list[int] | None) -> None:
        if self.cpus not in (None, cpus):
            self._repin_until = self._clock.now() + _REPIN_S
        self.cpus = cpus

    def dismiss(self, cause: EndCause, *, leave_group: bool, has_successor: bool = False) -> None:
        """Have the worker drain and end. Unless it leaves, the slot's next one takes its membership over.

        If a successor is waiting, the time to end runs only while no call does. Calls have their timeouts.
        """
        if self.worker is not None:
            self.dismissed_for, self._asked_by = cause, signal.SIGTERM if leave_group else signal.SIGUSR2
            self.worker.send(self._asked_by)
            if has_successor and not self.settings.development:
                self._patient_until = self._clock.now() + self._ending_s
            else:
                self.worker.end_within(self.settings.drain_timeout + KILL_GRACE_S)

    def let_linger(self) -> bool:
        """If its worker has given the slot up, to finish its long calls beside the next."""
        if self.worker is None or not (last := self.worker.read()).report.lingering:
            return False
        self.elders.add(self.worker, self.watchdog, self._ending_s)
        self._of_the_dead += Totals.of(last, self.usage.cpu_s)  # The next worker counts those records.
        self.cause, self.cut_off, self.wait_s = self.dismissed_for, 0, 0.0
        self._empty()
        return True

    def watch(self) -> None:
        """Read the board, and replace the worker if some of the app's code has timed out."""
        self.elders.watch(self.seen.report)
        if self.worker is None:
            return
        now = self._clock.now()
        self.seen, self.usage = self.worker.read(), self.worker.usage()
        if self._patient_until < math.inf and (self.seen.calls() or self.seen.report.waits):
            self._patient_until = now + self._ending_s
        elif now >= self._patient_until:
            self.worker.end_within(0)
        if self._repin_until and not self.worker.pid:
            self._repin_until = now + _REPIN_S
        elif self._repin_until and self.cpus:
            self.worker.pin(self.cpus)
            self._repin_until = self._repin_until if now < self._repin_until else 0.0
        # The app may have had a handler of its own for that signal, until the worker took it back.
        if self._asked_by is not None and self.seen.heartbeat_ns and self.seen.report.state is not WorkerState.DRAINING:
            self.worker.send(self._asked_by)
        watchdog = self.watchdog
        action = watchdog.observe(self.seen.calls(), self.seen.heartbeat_ns / 1e9 or None, now, self.seen.waits)
        self.longest_call_s = max(self.longest_call_s, now - min(watchdog.first_seen.values(), default=now))
        if action is Action.ASK_TO_DRAIN:
            logger_for("cut_off").error("Slot {}: {}.", self.number, why := self._why_it_fired())
            if watchdog.stall is not None:
                self.stall = why
                self._missed_starts += watchdog.stall.is_start
            self.worker.send(signal.SIGUSR1)
            self._asked_by = self._asked_by or signal.SIGUSR2
            if self.seen.heartbeat_ns:  # Any earlier, this could end it before it has dumped its stacks.
                self.worker.send(self._asked_by)
        elif watchdog.fired_at is not None:
            log_stacks(self.number, self.worker)
            if action is Action.KILL:
                self.worker.send(signal.SIGKILL)
        elif self.seen.report.state.is_up and not self.seen.waits:
            self.stall = ""

    def note_death(self, worker: Worker, code: int, *, is_output_blocked: bool) -> Reading:
        """Take stock of the dead worker, and set when the next is due. Returns its board's last state."""
        last, now, watchdog = worker.read(), self._clock.now(), self.watchdog
        log_stacks(self.number, worker)
        worker.clean_up()
        self.cause = cause = self._cause_of_death(worker, code, last)
        self.cut_off = last.report.counts.get("cancelled", 0) + (len(last.calls()) if cause is EndCause.DRAIN else 0)
        if cause is EndCause.DRAIN and last.waits:
            logger.error(
                "Slot {} was still waiting for {} when its time to stop ran out.", self.number, last.waits[0].what
            )
        # Records that were merely slow when time ran out did not end the process, nor did those that could not print.
        is_blameless = cause is EndCause.DRAIN or worker.was_killed or (cause is EndCause.TIMEOUT and is_output_blocked)
        is_blameless |= (
            watchdog.stall is not None and code in (-signal.SIGKILL, EXIT_DRAIN_MISSED) and not watchdog.is_silent
        )
        deaths = {} if is_blameless else deaths_by_token(last.calls(), code, watchdog)
        note_deaths(self._host, deaths, last.calls(), worker.lender(), worker.pid)
        self._of_the_dead += Totals.of(last, self.usage.cpu_s)
        self.wait_s = 0.0
        if cause is not self.dismissed_for:
            problems = [each.text for each in last.report.problems[:1] if code > 0]
            details = [last.report.refusal] if last.report.refusal else problems
            self.last_exit = _EXITS.get(cause) or " ".join([name_of(cause_of(code)), *(f"({d})" for d in details)])
            if watchdog.stall is not None:
                self.last_exit = f"a timeout in {watchdog.stall.what}"
            self.suspects = name_suspects(self._host, deaths)
            self.policy.crashed_at += [now] if cause is EndCause.CRASH else []
            explained = last.total(PROCESSED) > 0 or bool(deaths)
            self.wait_s = self.policy.after_death(lived_s=now - worker.started_at, explained=explained)
        self._empty()
        return last

    @property
    def _ending_s(self) -> float:
        return max(self.settings.drain_timeout, KILL_GRACE_S) + KILL_GRACE_S

    def _empty(self) -> None:
        self.worker, self.dismissed_for, self._asked_by, self.due = None, None, None, self._clock.now() + self.wait_s
        self.seen, self.usage, self._patient_until = Reading(), Usage(), math.inf

    def _cause_of_death(self, worker: Worker, code: int, last: Reading) -> EndCause:
        if self.watchdog.fired_at is not None:
            return EndCause.SKIP if self.watchdog.skipped_call else EndCause.TIMEOUT
        if worker.was_killed or (code == EXIT_DRAIN_MISSED and last.report.state is WorkerState.DRAINING):
            return EndCause.DRAIN
        # One that is still importing the app has no handler for the signal yet.
        if self.dismissed_for is not None and code in (0, -signal.SIGTERM, -signal.SIGUSR2):
            return self.dismissed_for
        return EndCause.CRASH

    def _why_it_fired(self) -> str:
        if self.watchdog.skipped_call:
            return "a record that is to be skipped is still in its handler, so the process is replaced"
        if (stall := self.watchdog.stall) is not None:
            return (
                f"{stall.what} did not end within {self.watchdog.allowed_s(stall):g} s, so the process is replaced. "
                f"If it needs that long, raise {'reload_timeout' if stall.is_start else 'handler_timeout'}"
            )
        if own := [call.timeout_ms for call in self.watchdog.overdue if call.timeout_ms]:
            return f"a handler has run for more than its timeout, {own[0] / 1000:g} s"
        what = "a handler has run" if self.watchdog.overdue else "the process has shown no sign of life"
        return f"{what} for more than handler_timeout, {handler_timeout_s(self.settings):g} s"
