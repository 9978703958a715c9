"""The parent: one thread and one loop, which keeps a worker in every slot until it is told to stop."""

import contextlib
import selectors
import signal
from collections import Counter

from msgspec.structs import replace

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.agreement import note_start
from kafkasup.shared.config.kinds import SCHEME_NAMES, Span
from kafkasup.shared.errors import EXIT_CRASHED, EXIT_MISCONFIGURED, Misconfigured, Trouble
from kafkasup.shared.ipc.board import WorkerState
from kafkasup.shared.ipc.lags import read_lags
from kafkasup.shared.ipc.pauses import read_pauses
from kafkasup.shared.ipc.rules import all_pauses, last_known, publish, read_in_force
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import logger, set_up_logging
from kafkasup.supervisor.control import ControlServer
from kafkasup.supervisor.forked import adopt_orphans, allow_more_files
from kafkasup.supervisor.host import LocalHost
from kafkasup.supervisor.launcher import Launcher
from kafkasup.supervisor.monitor.handed_metrics import MetricsHandOver
from kafkasup.supervisor.monitor.keeper import MonitorKeeper, address_of, listen
from kafkasup.supervisor.overview import Overview, write_overview
from kafkasup.supervisor.policy.autoscale import Autoscaler
from kafkasup.supervisor.policy.fleet import Fleet
from kafkasup.supervisor.policy.ports import Conditions
from kafkasup.supervisor.policy.replacements import Replacements
from kafkasup.supervisor.releases import Releases
from kafkasup.supervisor.requests import Requests
from kafkasup.supervisor.signals import WAKING, Signals
from kafkasup.supervisor.streams import LogRelay, OutputWatch
from kafkasup.supervisor.survey import Survey
from kafkasup.supervisor.systemd import Systemd
from kafkasup.supervisor.upkeep import Upkeep

_TICK_S = 0.25
_SWAP_TICK_S = 0.02
"""Nothing wakes the loop when a successor is ready."""


class Parent:
    def __init__(self, releases: Releases, clock: Clock) -> None:
        """Raises Misconfigured, or Trouble for a full disk."""
        self._clock = clock
        self._relay = LogRelay()
        release = releases.current()
        settings = release.settings
        set_up_logging(settings.log_format, settings.log_level, None, self._relay.write)
        self._run_dir = RunDir(settings.run_dir)
        self._upkeep = Upkeep(self._run_dir, settings.group, clock)
        note_start(settings)  # Only now is the run directory ours.
        self._noted = release, set[str]()
        self._pauses = read_pauses(self._run_dir, settings.group)
        publish(self._run_dir, replace(last_known(self._run_dir, settings.group), is_known=settings.is_apart))
        listener = listen(settings.http) if settings.http else None
        self._http = address_of(listener) if listener else None
        self._systemd = Systemd()
        self._launcher = Launcher(self._run_dir, listener, self._relay, self._close_in_child, clock)
        host = LocalHost(self._run_dir, self._launcher)
        host.examine_leftovers()
        self._output = OutputWatch(clock)
        self._fleet = Fleet(release, host, clock)
        self._replacements = Replacements(self._fleet, releases.current, self._on_reloaded, clock)
        self._autoscaler = Autoscaler(self._fleet)
        self._survey = Survey(self._fleet, self._replacements, self._relay, self._output, self._http, clock)
        self._monitor = MonitorKeeper(self._launcher, clock)
        self._app_metrics = MetricsHandOver(self._run_dir) if listener else None
        self._next_look = 0.0
        self._stop_signals = 0
        self._killed_by: int | None = None
        self._selector = selectors.DefaultSelector()
        self._signals = Signals()
        self._selector.register(self._signals.reader, selectors.EVENT_READ, self._on_signals)
        self._selector.register(self._relay.reader, selectors.EVENT_READ, self._relay.gather)
        requests = Requests(self._fleet, self._replacements, self._fresh_overview, self._stop)
        try:
            version = self._fleet.release.kafkasup_version
            self._control = ControlServer(self._run_dir.socket, version, self._selector, requests.answer)
        except OSError as error:
            raise self._run_dir.refusal(error) from None

    @property
    def counts(self) -> Counter[str]:
        return sum((slot.totals().counts for slot in self._fleet.slots), Counter())

    def run(self) -> int:
        """Returns the exit code, once every child is gone."""
        try:
            code = self._supervise()
        except BaseException:
            logger.exception("The supervisor failed, and ends its workers. Start it again to carry on.")
            code = EXIT_CRASHED
            self._launcher.kill_all()
        self._relay.finish()
        self._signals.ignore_from_now()
        self._upkeep.release()
        return code

    def _supervise(self) -> int:
        fleet = self._fleet
        self._announce()
        allow_more_files()
        adopt_orphans()
        fleet.begin()
        self._on_signals()
        while not fleet.is_stopping or self._launcher.children or fleet.has_workers:
            self._turn()
        if self._killed_by is not None:
            return 128 + self._killed_by
        if fleet.is_refused:
            return EXIT_MISCONFIGURED
        logger.info("Stopped after {} records.", self.counts["processed"])
        return 0

    def _turn(self) -> None:
        fleet = self._fleet
        if self._clock.now() >= self._next_look:
            self._look()
            self._next_look = self._clock.now() + _TICK_S
        self._replacements.advance()
        due = self._next_look if fleet.is_stopping else min(self._next_look, fleet.start_those_due())
        wait_s = _SWAP_TICK_S if fleet.is_stopping or self._replacements.swap else due - self._clock.now()
        self._tell_systemd()
        for key, _ in self._selector.select(min(wait_s, self._relay.flush())):
            key.data()
        fleet.reap()
        if fleet.is_stopping and not fleet.has_workers:
            self._monitor.leave()
        if self._killed_by is not None:
            for child in self._launcher.children:
                child.end_within(0)
        self._launcher.keep_templates([] if fleet.is_stopping else [slot.release for slot in fleet.wanted()])
        self._launcher.reap()

    def _look(self) -> None:
        fleet = self._fleet
        try:
            self._upkeep.tick(self._control.listen_again)
        except Misconfigured as refusal:
            if not fleet.is_refused:
                logger.error(str(refusal))
                fleet.is_refused = True
                self._stop()
        self._watch()
        self._survey.tick()
        self._note_release()
        if self._autoscaler.policies and not (fleet.is_stopping or self._replacements.is_reloading):
            self._autoscale()
        if self._app_metrics is not None:
            self._app_metrics.write(fleet)
        if self._http or self._autoscaler.policies or not fleet.release.settings.is_apart:
            with contextlib.suppress(OSError):  # Too large. The monitor then reports that it hears nothing from us.
                write_overview(self._run_dir, self._overview())
            if not fleet.is_stopping:
                self._monitor.keep(fleet.release)

    def _note_release(self) -> None:
        """Only the workers know which topics the app reads."""
        release, wanted = self._fleet.release, self._fleet.wanted()
        if all(slot.seen.report.topics for slot in wanted) and not self._fleet.is_stopping:
            topics = {name for slot in wanted for name in slot.seen.report.topics}
            if (release, topics) != self._noted:
                self._noted = release, topics
                note_start(release.settings, topics)

    def _watch(self) -> None:
        self._output.look()
        self._fleet.conditions = Conditions(self._output.is_blocked, not self._upkeep.problem, self._upkeep.remade_at)
        self._fleet.watch()

    def _autoscale(self) -> None:
        try:
            lags, pauses = read_lags(self._run_dir), all_pauses(self._run_dir, read_in_force(self._run_dir))
        except (Misconfigured, OSError):  # The workers report that.
            return
        self._autoscaler.observe(lags, pauses)

    def _fresh_overview(self) -> Overview:
        self._watch()
        self._upkeep.note_pauses()
        return self._overview()

    def _overview(self) -> Overview:
        return self._survey.overview([self._launcher.quota_warning, self._upkeep.problem], read_in_force(self._run_dir))

    def _tell_systemd(self) -> None:
        wanted = self._fleet.wanted()
        state = self._survey.state if self._survey.has_started or self._fleet.is_stopping else None
        running = sum(slot.seen.report.state is WorkerState.RUNNING for slot in wanted)
        self._systemd.tell(state, f"{running} of {len(wanted)} workers running", self._clock.now())

    def _announce(self) -> None:
        release = self._fleet.release
        for own in release.sets.values():
            procs = "{} to {}".format(*own.procs) if isinstance(own.procs, Span) else own.procs
            logger.info(
                "Starting {} as group {}{}: {} workers of {} threads, {} scheme, {} order.",
                *(own.app, own.group, f", set {own.set_name}" if own.set_name else ""),
                *(procs, own.threads, SCHEME_NAMES[own.scheme], own.order),
            )
        for notice in release.settings.notices:
            logger.warning(notice)
        if self._pauses.topics:
            logger.warning("Still paused on this host: {}. kafkasup resume undoes that.", self._pauses)
        if self._http:
            logger.info("Serving /metrics, /healthz and /readyz on http://{}.", self._http)

    def _on_reloaded(self) -> None:
        settings = self._fleet.release.settings
        set_up_logging(settings.log_format, settings.log_level, None, self._relay.write)
        self._autoscaler = Autoscaler(self._fleet)
        self._monitor.follow(self._fleet.release)

    def _on_signals(self) -> None:
        for number in self._signals.received():
            name = signal.Signals(number).name
            if number in (signal.SIGTERM, signal.SIGINT):
                self._stop_signals += 1
                self._stop()
                if self._stop_signals > 1:
                    logger.warning("A second {}: killing the workers.", name)
                    self._killed_by = number
            elif number in WAKING or self._fleet.is_stopping:
                continue
            elif number == signal.SIGHUP:
                self._replacements.ask_for_reload()
            else:
                try:
                    count = len(self._fleet.wanted()) + (1 if number == signal.SIGTTIN else -1)
                    self._fleet.scale(None, count, f"{name} asked for it")
                except Trouble as trouble:
                    logger.warning("{} is ignored. {}", name, trouble)

    def _stop(self) -> None:
        if not self._fleet.is_stopping:
            logger.info("Stopping. Running handlers have {:g} s to finish.", self._fleet.release.settings.drain_timeout)
            self._fleet.stop()

    def _close_in_child(self) -> None:
        self._selector.close()
        self._signals.close_in_child()
        self._control.close_in_child()
