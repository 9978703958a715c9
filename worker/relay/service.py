"""Runs a relay on a thread. Of a host's workers, only the one that holds the relay's file lock does."""

import contextlib
import math
import os
import secrets
import threading
import time
from collections.abc import Callable

from kafkasup.shared.backoff import backoff
from kafkasup.shared.config.client_settings import handler_timeout_s
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.config.sources import EXACTLY_ONCE_INTERVAL_S
from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.ipc.states import OutboxView
from kafkasup.shared.ipc.views import key_text
from kafkasup.shared.sql.database import Database
from kafkasup.worker.app.errors import failure_of
from kafkasup.worker.app.layouts import as_topic_name
from kafkasup.worker.app.loader import Program
from kafkasup.worker.kafka.outlet import Outlet
from kafkasup.worker.problems import Problems

_LOOK_EVERY_S, _WHILE_UNUSED_S, _UNUSED_AFTER_S, _SLOW_S = 0.025, 0.5, 600, 10
_FEW_FAILURES, _HANDED_OVER_S = 3, 1
"""A worker that ends waits this long for the lock, in case the one that has it is ending too."""


def outbox_name_of(settings: Settings) -> str:
    """For the outputs of a group's stores. No Outbox can have such a name."""
    return f"group:{as_topic_name(settings.live_group)}"


def relays_of(
    program: Program, outlet: Outlet, run_dir: RunDir | None, problems: Problems, count: Callable[[int, float], None]
) -> "list[RelayService]":
    """With no `run_dir`, as in a replay, only those of the stores."""
    settings = outlet.settings
    if settings.is_dry_run:
        return []
    stores = {id(own.given): own for each in program.handlers if each.store and (own := each.store._database)}
    wanted = [(database, outbox_name_of(settings), False) for database in stores.values()]
    if run_dir is not None and not settings.is_apart:
        wanted += [(each._database, each.name, True) for each in program.app._outboxes]
    return [RelayService(*each, f"relay-{n}", outlet, run_dir, problems, count) for n, each in enumerate(wanted)]


class RelayService:
    def __init__(
        self,
        database: Database,
        name: str,
        is_apps: bool,
        lock_name: str,
        outlet: Outlet,
        run_dir: RunDir | None,
        problems: Problems,
        count: Callable[[int, float], None],
    ) -> None:
        """If it is not `is_apps`, it is a store's, which may never send."""
        # Not earlier: these import SQLAlchemy.
        from kafkasup.worker.relay.publisher import Publisher
        from kafkasup.worker.relay.relay import Relay

        settings = outlet.settings
        is_exact = (settings.exactly_once or is_apps) and not (settings.is_embedded or settings.is_elsewhere)
        # With a lock of its own, or a relay of this host would take this one's place at once.
        host = f"{run_dir.member_prefix()}.{lock_name}" if run_dir else secrets.token_hex(8)
        self._relay = Relay(database, name, host, lambda own: Publisher(*outlet, own, is_exact=is_exact), count)
        self._is_apps, self._lock_name, self._run_dir, self._problems = is_apps, lock_name, run_dir, problems
        self._round_s = EXACTLY_ONCE_INTERVAL_S if is_exact and not is_apps else _LOOK_EVERY_S
        """At least. A round costs as much as 50 rows, and a store's outputs need come no sooner than others."""
        self._lock: int | None = None
        self._patience_s = max(handler_timeout_s(settings), 2 * _SLOW_S)
        self._bell, self._saved_at, self._worked_at = threading.Event(), -math.inf, -math.inf
        self._ends_at, self._asked_at, self._has_ended = math.inf, 0.0, threading.Event()

    def wake(self) -> None:
        """This process has saved rows."""
        if not self._is_apps:
            self._saved_at = time.monotonic()
            if self._saved_at > self._worked_at + _WHILE_UNUSED_S:  # Otherwise it looks soon, and finds more at once.
                self._bell.set()

    def view(self) -> OutboxView | None:
        relay = self._relay
        held = sum(each.rows for each in list(relay.holds.topics.values()))
        return OutboxView(relay.name, relay.oldest, held) if relay.is_owner else None

    def is_stuck(self, now: float) -> bool:
        """A connection that has died in silence may never raise, and a thread cannot be killed."""
        waited_s = now - self._relay.asked_at if self._is_used else 0
        if waited_s > _SLOW_S:
            self._tell_why("Its database does not answer.")
        return waited_s > self._patience_s

    def end(self, until: float) -> None:
        """It publishes until then, if this process has saved any rows."""
        self._asked_at = time.monotonic()
        self._ends_at = until if self._saved_at > -math.inf else 0
        self._bell.set()

    def wait(self, within_s: float | None) -> bool:
        """Returns whether it has ended."""
        return self._has_ended.wait(within_s)

    def serve(self) -> None:
        failures, relay = 0, self._relay
        try:
            while (now := time.monotonic()) < self._ends_at:
                self._bell.clear()
                is_ending = self._ends_at < math.inf
                try:
                    has_more, failures = self._has_lock() and relay.turn(), 0
                except Exception as error:
                    failures += 1
                    self._report(error, failures)
                    self._bell.wait(backoff(failures, 0.05, 5))
                    continue
                self._tell_of_holds()
                if has_more:
                    self._worked_at = now
                    time.sleep(max(now + self._round_s - time.monotonic(), 0))
                elif is_ending and (
                    self._lock is not None or self._run_dir is None or now > self._asked_at + _HANDED_OVER_S
                ):
                    break
                else:
                    is_used = self._is_apps or now < self._worked_at + _UNUSED_AFTER_S
                    self._bell.wait(_LOOK_EVERY_S if (is_used and relay.is_owner) or is_ending else _WHILE_UNUSED_S)
        finally:
            with contextlib.suppress(Exception):  # Another takes over once it has heard nothing for a while.
                relay.close()
            if self._lock is not None and self._lock >= 0:
                os.close(self._lock)
            self._has_ended.set()

    def _has_lock(self) -> bool:
        if self._run_dir is not None and self._lock is None:
            try:
                self._lock = self._run_dir.try_lock(self._lock_name)
            except OSError:  # Two relays then take turns, which is only slower.
                self._lock = -1
        return self._run_dir is None or self._lock is not None

    @property
    def _is_used(self) -> bool:
        return self._is_apps or max(self._saved_at, self._worked_at) > -math.inf or self._relay.oldest is not None

    def _report(self, error: Exception, failures: int) -> None:
        if self._is_used and failures > _FEW_FAILURES:
            why = str(error) if isinstance(error, Trouble) else f"{type(error).__name__}: {failure_of(error).message}"
            self._tell_why(why)

    def _tell_why(self, why: str) -> None:
        text = f"Outbox {self._relay.name} is not being published. {why}"
        self._problems.report(("relay", self._lock_name), text, 15)

    def _tell_of_holds(self) -> None:
        relay = self._relay
        for topic, own in relay.holds.topics.items() if relay.is_owner else ():
            for place, (row, why) in enumerate(own.named):
                key = "" if row.output.key is None else f" Later rows of key {key_text(row.output.key)} wait for it."
                text = f"Row {row.id} of outbox {relay.name} cannot be sent. {why}{key}"
                self._problems.report(("held row", self._lock_name, topic, place), text, lasts_s=2)
