"""The monitor's life: it speaks for the host in the control topic, serves HTTP, and reads the lag."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import EXIT_CRASHED, Misconfigured, Trouble
from kafkasup.shared.ipc.lags import Lags, write_lags
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import logger
from kafkasup.supervisor.commands.group import Group
from kafkasup.supervisor.hosts.agent import Agent
from kafkasup.supervisor.monitor.keeper import reads_lag
from kafkasup.supervisor.overview import read_overview

_LAG_EVERY_S = 2


def run_monitor(settings: Settings, run_dir: RunDir, listener: socket.socket | None) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    agent = None if settings.is_apart else Agent(settings, run_dir)
    if agent is not None:
        _start("agent", agent.serve)
    if listener is not None:
        from kafkasup.supervisor.monitor.web import WebServer

        _start("http", WebServer(listener, run_dir).serve_forever)
    if reads_lag(settings):
        _start("lag", partial(_read_lag, settings, run_dir))
    signal.sigwait([signal.SIGTERM])
    if agent is not None:
        agent.leave()
    return 0


def _start(name: str, serve: Callable[[], object]) -> None:
    def serve_or_end() -> None:
        try:
            serve()
        except BaseException:
            logger.exception("The monitor has failed. Please report this error.")
            os._exit(EXIT_CRASHED)

    threading.Thread(target=serve_or_end, name=name, daemon=True).start()


def _read_lag(settings: Settings, run_dir: RunDir) -> NoReturn:
    group: Group | None = None
    while True:
        # The workers report what is wrong with the broker or the login. Health does not depend on either.
        with contextlib.suppress(Trouble, Misconfigured, OSError):
            if topics := read_overview(run_dir).topics:
                group = group or Group.apart(settings)
                partitions = group.lags(topics)
                write_lags(run_dir, Lags(time.monotonic(), partitions))
        time.sleep(_LAG_EVERY_S if group else 0.2)
