"""Forks the parent's children: workers, templates, retirers and the monitor.

The parent loads neither the app nor the Kafka client. Whatever needs those is imported after the fork.
"""

import contextlib
import importlib
import itertools
import os
import signal
import socket
import tempfile
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.ipc.board import Board, Dump
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import logger, logger_for, set_slot, set_up_logging
from kafkasup.supervisor.cgroups import Cgroups, limits_of
from kafkasup.supervisor.forked import ForkedChild, ForkedWorker, reap_strangers
from kafkasup.supervisor.policy.ports import Child, Worker
from kafkasup.supervisor.policy.release import Release
from kafkasup.supervisor.preload.handles import PreloadedWorker, Template
from kafkasup.supervisor.streams import LogRelay

_FOR_WORKERS = "asyncio", "uvloop", "kafkasup.shared.api.app", "kafkasup.worker.core.core", "kafkasup.worker.app.loader"
"""Imported once, before any fork, so that a restart spends less time on imports."""


class _Order(NamedTuple):
    """For one worker."""

    settings: Settings
    slot: int
    cpus: list[int] | None
    cgroup: Path | None
    is_successor: bool
    has_rows: bool
    """Whether a file for them is among its descriptors."""


class Launcher:
    """Its methods raise OSError if there is no process to be had."""

    def __init__(
        self,
        run_dir: RunDir,
        listener: socket.socket | None,
        relay: LogRelay,
        close_in_child: Callable[[], None],
        clock: Clock,
    ) -> None:
        for module in _FOR_WORKERS:
            importlib.import_module(module)
        self.children: list[Child] = []
        self.quota_warning = ""
        self._run_dir = run_dir
        self._listener = listener
        self._relay = relay
        self._clock = clock
        self._close_in_child = close_in_child
        self._cgroups = Cgroups()
        self._cgroup_folders: dict[Path, Child] = {}
        self._templates: dict[Release, Template] = {}
        self._serials = itertools.count()
        self._rate_counters: dict[float, IO[bytes]] = {}
        """One for each rate, because a counter's unit depends on it."""

    def worker(
        self, release: Release, settings: Settings, slot: int, cpus: list[int] | None, *, is_successor: bool
    ) -> Worker:
        counter, cgroup = self._rate_counter(settings.rate_limit), self._cgroup_for(settings, slot)
        dump, board = Dump(), Board(is_portable=settings.preload)
        rows = board.open_rows(self._run_dir)
        order = _Order(settings, slot, cpus, cgroup, is_successor, has_rows=rows >= 0)
        more = [each for each in (rows, counter) if each >= 0]
        child: Worker
        try:
            if settings.preload:
                template = self._template(release, settings)
                child = PreloadedWorker(template, order, more, self._clock, self._run_dir, board, dump)
            else:
                body = partial(self._work, order, board, [dump.writer, *more])
                child = ForkedWorker(partial(self._enter, body, release, slot), self._clock, self._run_dir, board, dump)
        except OSError:
            board.remove()
            raise
        self.children.append(child)
        if cgroup is not None:
            self._cgroup_folders[cgroup.parent] = child
        return child

    def retirer(self, release: Release, slot: int) -> Child:
        """It only takes that slot's ids out of the group."""

        def body() -> int:
            from kafkasup.worker.process import retire_slot

            return retire_slot(release.settings, self._run_dir, slot)

        return self._fork(body, release, slot)

    def monitor(self, release: Release) -> Child:
        def body() -> int:
            from kafkasup.supervisor.monitor.process import run_monitor

            return run_monitor(release.settings, self._run_dir, self._listener)

        return self._fork(body, release, None, serves_http=True)

    def kill_all(self) -> None:
        """With all that they have started. The next supervisor finds their boards, as after a `kill -9`."""
        for child in self.children:
            child.send(signal.SIGKILL)
        for child in self.children:
            while child.exit_code() is None:
                self._clock.sleep(0.01)

    def reap(self) -> None:
        self.children = [child for child in self.children if child.exit_code() is None]
        reap_strangers(self._is_ours)
        for release, template in list(self._templates.items()):
            if template not in self.children:
                del self._templates[release]
                if template.is_ready:
                    logger_for("helper_ended", helper="template").warning(
                        "The process that holds the preloaded app has ended. The next worker imports it again."
                    )
        for folder in [folder for folder, child in self._cgroup_folders.items() if child not in self.children]:
            with contextlib.suppress(OSError):  # Until all that the worker started is gone too.
                folder.rmdir()
                del self._cgroup_folders[folder]

    def keep_templates(self, releases: Collection[Release]) -> None:
        """End those of other releases, unless a worker still waits for one. A reload's first has no slot yet."""
        used = {each.template for each in self.children if isinstance(each, PreloadedWorker)}
        for release, template in list(self._templates.items()):
            if release not in releases and template not in used:
                self._templates.pop(release).end_within(0)

    def _is_ours(self, pid: int) -> bool:
        """A preloaded worker learns its pid as it is polled."""
        for child in self.children:
            if not child.pid:
                child.poll()
        return any(child.pid == pid for child in self.children)

    def _template(self, release: Release, settings: Settings) -> Template:
        def body(board: Board, dump: int, orders: socket.socket) -> int:
            def run() -> int:
                from kafkasup.supervisor.preload.template import run_template

                return run_template(settings, board, dump, orders, self._work)

            return self._enter(run, release, None)

        if release not in self._templates or self._templates[release].poll() is not None:
            self._templates[release] = template = Template(body, self._clock)
            self.children.append(template)
            logger.info("Preloading {} in pid {}.", settings.app, template.pid)
        return self._templates[release]

    def _work(self, order: _Order, board: Board, descriptors: list[int]) -> int:
        """In a worker."""
        set_slot(order.slot)
        if order.cpus is not None:
            # Every later thread, the client's too, inherits this.
            os.sched_setaffinity(0, order.cpus)
        if order.cgroup is not None:
            order.cgroup.write_text(str(os.getpid()))
        from kafkasup.worker.process import Files, run_worker

        dump, *more = descriptors
        rows, counter = more.pop(0) if order.has_rows else -1, more[0] if more else -1
        files = Files(board, rows, dump, counter)
        return run_worker(order.settings, self._run_dir, order.slot, files, is_successor=order.is_successor)

    def _rate_counter(self, rate: float | None) -> int:
        if rate is None:
            return -1
        if rate not in self._rate_counters:
            self._rate_counters[rate] = tempfile.TemporaryFile(dir=self._run_dir.path)  # noqa: SIM115
        return self._rate_counters[rate].fileno()

    def _cgroup_for(self, settings: Settings, slot: int) -> Path | None:
        if not limits_of(settings):
            return None
        before, self.quota_warning = self.quota_warning, self._cgroups.obstacle(settings)
        if not self.quota_warning:
            try:
                return self._cgroups.make(f"slot-{slot}.{next(self._serials)}", settings)
            except OSError as error:
                self.quota_warning = f"memory_quota and cpu_quota are not enforced: {error}."
        if self.quota_warning != before:
            logger.warning(self.quota_warning)
        return None

    def _fork(self, body: Callable[[], int], release: Release, slot: int | None, *, serves_http: bool = False) -> Child:
        self.children.append(ForkedChild(partial(self._enter, body, release, slot, serves_http), self._clock))
        return self.children[-1]

    def _enter(self, body: Callable[[], int], release: Release, slot: int | None, serves_http: bool = False) -> int:
        """In the child."""
        self._close_in_child()
        if self._listener is not None and not serves_http:
            self._listener.close()
        set_up_logging(release.settings.log_format, release.settings.log_level, slot, self._relay.join_as_child())
        os.chdir(release.folder)
        os.environ.update(release.settings.variables)
        importlib.invalidate_caches()
        return body()
