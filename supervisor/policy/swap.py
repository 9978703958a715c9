"""Replaces one slot's worker with no rebalance.

1. A successor imports the app and runs its start hooks, while the worker works on.
2. The worker drains, commits and ends, but stays in the group. If it has long calls, it only gives the slot up.
3. The successor joins with the same ids, and so gets the same partitions.
"""

import signal

from kafkasup.shared.clock import Clock
from kafkasup.shared.ipc.board import Report, WorkerState
from kafkasup.shared.ipc.deaths import cause_of, name_of
from kafkasup.supervisor.policy.fleet import Fleet
from kafkasup.supervisor.policy.release import Release
from kafkasup.supervisor.policy.restarts import EndCause, RestartPolicy
from kafkasup.supervisor.policy.slot import Slot

_DUMP_S = 0.2
"""For a successor that is out of time to say where it is stuck."""


class SwapFailed(Exception):
    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class Swap:
    """Its methods raise SwapFailed. The slot then goes on with the release that it had."""

    def __init__(self, fleet: Fleet, slot: Slot, release: Release, cause: EndCause, clock: Clock) -> None:
        self.slot = slot
        self.cause = cause
        self.cut_off = 0
        """How many calls the old worker had not finished within drain_timeout."""
        self._fleet = fleet
        self._clock = clock
        self._release, self._release_before = release, slot.release
        self._timeout_s = release.settings.reload_timeout
        self._deadline = self._clock.now() + self._timeout_s
        self._is_ready = self._has_slot = self._has_dumped = self._has_dismissed = False
        try:
            self._successor = fleet.start_worker(slot, release, is_successor=True)
        except OSError as error:
            raise SwapFailed(f"Cannot start a process: {error}.") from None

    def advance(self) -> bool:
        """Call between the fleet's `reap` and `start_those_due`. Returns whether it is over."""
        slot = self.slot
        if self._fleet.is_stopping or not slot.is_wanted:
            self._discard()
            return True
        if self._has_slot:
            return self._has_joined()
        try:
            self._check_successor()
        except SwapFailed:
            self._discard()
            raise
        if self._is_ready and self._fleet.is_free(slot):
            self._hand_slot_over()
        elif self._is_ready and slot.worker is not None and slot.dismissed_for is None:
            slot.dismiss(self.cause, leave_group=False, has_successor=True)
            self._has_dismissed = True
        return False

    def _check_successor(self) -> None:
        code, report, now = self._successor.exit_code(), self._report(), self._clock.now()
        if code is not None:
            message = report.refusal or f"The new process ended with {name_of(cause_of(code))}."
            raise SwapFailed(message, report.refusal_detail or self._stacks())
        if self._is_ready:
            return
        if report.state is WorkerState.STANDBY and not self._has_dumped:
            # Such as a topic that does not exist. In an outage the present worker is no better off.
            if report.is_cut_off and self.slot.seen.report.state is WorkerState.RUNNING:
                raise SwapFailed(
                    " ".join(each.text for each in report.problems) or "The new process has no topic to read."
                )
            self._is_ready = True
        elif now > self._deadline and self._has_dumped:
            raise SwapFailed(f"The new process was not ready in reload_timeout, {self._timeout_s:g} s.", self._stacks())
        elif now > self._deadline:
            self._successor.send(signal.SIGUSR1)
            self._has_dumped, self._deadline = True, now + _DUMP_S

    def _hand_slot_over(self) -> None:
        slot = self.slot
        self.cut_off = slot.cut_off if self._has_dismissed else 0
        if self._release is not slot.release:
            slot.release, slot.policy = self._release, RestartPolicy()
        slot.fill(self._successor)
        if slot.cpus:
            self._successor.pin(slot.cpus)  # There may have been a `scale` since its fork.
        self._successor.send(signal.SIGHUP)
        self._has_slot, self._deadline = True, self._clock.now() + self._timeout_s

    def _has_joined(self) -> bool:
        slot = self.slot
        if slot.worker is not self._successor:
            slot.release = self._release_before
            raise SwapFailed(f"The new process ended with {slot.last_exit} as it took over.")
        if (report := self._report()).has_joined or report.state is WorkerState.WAITING:
            return True
        if self._clock.now() > self._deadline:
            slot.release = self._release_before
            slot.dismiss(self.cause, leave_group=False)
            cause = " ".join(each.text for each in report.problems)
            raise SwapFailed(
                f"The new process did not join the group in reload_timeout, {self._timeout_s:g} s. {cause}"
            )
        return False

    def _discard(self) -> None:
        if not self._has_slot:
            self._fleet.discard(self._successor)

    def _report(self) -> Report:
        return self._successor.read().report

    def _stacks(self) -> str:
        dump = self._successor.take_stacks()
        return "\n".join(f"{who.capitalize()}, most recent call first:\n{frames}" for who, frames in dump)
