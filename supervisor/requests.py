"""The parent's answers on the control socket. None of them waits: a command asks again to see how it went."""

import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import assert_never

from kafkasup.shared.config.agreement import lent_values
from kafkasup.shared.config.sources import SupervisorSettings
from kafkasup.shared.errors import Trouble
from kafkasup.supervisor.overview import Overview
from kafkasup.supervisor.policy.fleet import RETIRE_AT_STOP_S, Fleet
from kafkasup.supervisor.policy.replacements import Replacements
from kafkasup.supervisor.policy.slot import KILL_GRACE_S
from kafkasup.supervisor.protocol import (
    AnyRequest,
    Begun,
    Done,
    DumpStacks,
    EndCall,
    GetOverview,
    GetReload,
    GetSettings,
    GetStacks,
    GetStatus,
    ReloadProgress,
    Scale,
    Stacks,
    StartReload,
    Status,
    Stop,
    Ticket,
)


@dataclass(frozen=True)
class Requests:
    fleet: Fleet
    replacements: Replacements
    overview: Callable[[], Overview]
    stop: Callable[[], None]

    def answer(self, request: AnyRequest) -> object:
        """Raises Trouble."""
        fleet, settings = self.fleet, self.fleet.release.settings
        match request:
            case Stop():
                self.stop()
                drain_s = max(slot.settings.drain_timeout for slot in fleet.slots)
                return Begun(drain_s + KILL_GRACE_S + RETIRE_AT_STOP_S)
            case GetStatus():
                return Status.of(self.overview())
            case GetOverview():
                return self.overview()
            case GetSettings():
                values = lent_values(settings, self.overview().topics)
                return SupervisorSettings(values, dict(settings.client), dict(settings.producer), settings.registry)
            case StartReload() | GetReload() | Scale() if fleet.is_stopping:
                raise Trouble("The supervisor is stopping.")
            case StartReload():
                return Ticket(self.replacements.ask_for_reload())
            case GetReload(ticket=ticket):
                if ticket not in self.replacements.reloads:
                    raise Trouble(f"The supervisor knows of no reload {ticket}. kafkasup status shows how it is doing.")
                return ReloadProgress(self.replacements.reloads[ticket])
            case Scale(workers=count, set=name):
                fleet.scale(name, count, "kafkasup scale asked for it")
                return Begun(settings.drain_timeout + KILL_GRACE_S + settings.reload_timeout)
            case EndCall(token=token, offset=offset):
                for slot in fleet.slots:
                    if any((call.token, call.offset, call.span) == (token, offset, 1) for call in slot.seen.calls()):
                        slot.watchdog.skipped_call = token, offset
                return Done()
            case DumpStacks(pid=pid):
                for slot in fleet.slots:
                    # With no heartbeat yet, it may have no handler for the signal either.
                    if slot.worker is not None and slot.worker.pid == pid and slot.seen.heartbeat_ns:
                        slot.worker.send(signal.SIGUSR1)
                return Done()
            case GetStacks(pid=pid):
                workers = [slot.worker for slot in fleet.slots if slot.worker and slot.worker.pid == pid]
                return Stacks([stack for worker in workers for stack in worker.take_stacks()])
        assert_never(request)
