"""The parent's side of the monitor. It holds the port, so that a wrong one fails the start and a restart drops none."""

import signal
import socket

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.kinds import Address, Span
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.ipc.deaths import cause_of, name_of
from kafkasup.shared.logs import logger, logger_for
from kafkasup.supervisor.launcher import Launcher
from kafkasup.supervisor.policy.ports import Child
from kafkasup.supervisor.policy.release import Release
from kafkasup.supervisor.policy.restarts import RestartPolicy

_LEAVING_S = 0.5


def listen(address: Address) -> socket.socket:
    """Raises Misconfigured."""
    is_dual = not address.host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual or ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, dualstack_ipv6=is_dual)
    except OSError as error:
        raise Misconfigured(f"http cannot listen on {address.host}:{address.port}: {error.strerror}.") from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class MonitorKeeper:
    def __init__(self, launcher: Launcher, clock: Clock) -> None:
        self._launcher = launcher
        self._clock = clock
        self._child: Child | None = None
        self._policy = RestartPolicy()
        self._due = 0.0
        self._used: list[object] = []

    def keep(self, release: Release) -> None:
        now = self._clock.now()
        if self._child is not None and (code := self._child.exit_code()) is not None:
            if not self._child.was_killed:
                log = logger_for("helper_ended", helper="monitor")
                log.error("The monitor ended with {}. Starting it again.", name_of(cause_of(code)))
                self._due = now + self._policy.after_death(lived_s=now - self._child.started_at, explained=False)
            self._child = None
        if self._child is None and now >= self._due:
            try:
                self._child, self._used = self._launcher.monitor(release), _what_it_uses(release)
            except OSError as error:
                logger.error("Cannot start the monitor: {}", error)
                self._due = now + 1

    def follow(self, release: Release) -> None:
        """After a reload. It is replaced only if it has to be, since it may be in the middle of an order."""
        if self._child is not None and _what_it_uses(release) != self._used:
            self._child.end_within(0)

    def leave(self) -> None:
        """It only has to tell the group that this host is gone."""
        if self._child is not None:
            self._child.send(signal.SIGTERM)
            self._child.end_within(_LEAVING_S)


def _what_it_uses(release: Release) -> list[object]:
    settings = release.settings
    has_apps_login = settings.client.get("sasl.mechanism", "").upper() == "OAUTHBEARER"
    own = settings.client, settings.variables, settings.log_format, settings.log_level, settings.drain_timeout
    return [*own, reads_lag(settings), release.number * has_apps_login]


def reads_lag(settings: Settings) -> bool:
    return bool(settings.http) or any(isinstance(each.procs, Span) for each in settings.of_each_set())
