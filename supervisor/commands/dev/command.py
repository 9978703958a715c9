"""Runs the supervisor, reloads it when a file is saved, and starts it again once a broken app is mended."""

import contextlib
import os
import secrets
import shutil
import signal
import sys
import termios
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import cache_from_source
from pathlib import Path

from confluent_kafka import Producer

from kafkasup.shared.config.settings import Development, Settings
from kafkasup.shared.errors import EXIT_MISCONFIGURED, Misconfigured, Trouble
from kafkasup.shared.ipc.rundir import RunDir, discard
from kafkasup.shared.launch import Load
from kafkasup.shared.logs import printable, set_up_logging
from kafkasup.supervisor.commands.dev.saves import saves
from kafkasup.supervisor.commands.dev.setup import Embedded, dev_dir, dev_settings, note_embedded
from kafkasup.supervisor.commands.group import Group
from kafkasup.supervisor.commands.own_supervisor import OwnSupervisor, Stop
from kafkasup.supervisor.commands.places import target_of
from kafkasup.supervisor.console.command import serve_for_dev


def dev(load: Load, start_text: str | None, *, writes: bool, has_console: bool) -> int:
    """Returns the exit code."""
    given, stop = load(), Stop()
    is_real = "brokers" in given.named
    joins = is_real and "group" in given.flagged
    if joins and not writes:
        raise Misconfigured(
            f"With --group, dev takes records from the other members of {given.group} and commits them, so their "
            "outputs and writes must not be dropped. Add --write if you mean that. To only look, leave out --group."
        )
    if start_text and (joins or not is_real):
        why = "With --group, the group's offsets say where to start" if joins else "The embedded cluster starts empty"
        raise Misconfigured(f"{why}, so leave out --from.")
    start = None if joins else target_of("--from", start_text or ("latest" if is_real else "earliest"))
    # A new name each time, or a store would pass over what an earlier run has had.
    group = given.group if joins else f"{given.group[:200]}-dev-{secrets.token_hex(3)}"
    directory = _take_directory(given, keeps_state=joins)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_terminal_kept())
        cluster = None if is_real else Embedded(stack.enter_context(_embedded_cluster()), group)
        note_embedded(directory, cluster)
        own = partial(dev_settings, load, group, Development(start, writes or not is_real), cluster)
        settings = replace(own(), is_for_command=True)
        _say(*_introduction(given, settings, start_text))
        if has_console:
            set_up_logging("text", "critical", None)
            serve_for_dev(settings, directory)
        code = _run_and_reload(own, directory, stop, saves(directory, given.env_file))
    if is_real and not joins and any(directory.journals.glob("*")):
        set_up_logging("text", "critical", None)
        with contextlib.suppress(Misconfigured, Trouble), contextlib.closing(Group.apart(settings)) as left:
            left.delete()
    return code


def _take_directory(given: Settings, *, keeps_state: bool) -> RunDir:
    directory = dev_dir(given.run_dir)
    RunDir(given.run_dir).prepare_or_refuse()
    if directory.prepare_and_lock("dev") is None:
        raise Trouble("kafkasup dev is already running in this folder. Stop that one first.")
    note_embedded(directory, None)
    discard(directory.imports)
    if not keeps_state:  # Above all member ids, which it would join their group to retire.
        for folder in (directory.journals, directory.deaths, directory.members, directory.instructions):
            shutil.rmtree(folder)
        discard(directory.pauses)
        for folder in (directory.states, directory.tables):
            shutil.rmtree(folder, ignore_errors=True)
    return directory


@contextlib.contextmanager
def _embedded_cluster() -> Iterator[str]:
    """It lives inside a client, and listens on a loopback port."""
    holder = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = holder.list_topics(timeout=10).brokers.values()
    yield f"{broker.host}:{broker.port}"


@contextlib.contextmanager
def _terminal_kept() -> Iterator[None]:
    """A worker that is ended at a prompt leaves the terminal with no echo."""
    modes = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # It may have been closed.
            if modes is not None and termios.tcgetattr(0) != modes:
                termios.tcsetattr(0, termios.TCSANOW, modes)


def _introduction(given: Settings, own: Settings, start_text: str | None) -> Iterator[str]:
    brokers = ",".join(own.brokers)
    if own.is_embedded:
        yield f"No brokers are set, so this is an embedded cluster, at {brokers}. Its records end with this command."
        yield "In another terminal in this folder, try: echo hello | kafkasup send TOPIC"
        if given.exactly_once:
            yield "exactly_once is off here, because that cluster has no real transactions."
    elif own.start_alone is None:
        yield f"Joining group {own.group} at {brokers}, as --group says. This takes records from its other members."
    else:
        where = f"at {start_text}" if start_text else "with new records; for older ones, pass such as --from -1h"
        yield f"Reading from {brokers} without joining a group. It starts {where}."
    if own.is_dry_run:
        yield "Outputs and dead letters are only shown, and stores roll back. --write would write them."
        yield "Whatever else the handler does, such as a call to a service, happens for real."
    elif not own.is_embedded:
        yield "Outputs, dead letters and stores are written for real, as --write says."
    yield "Save a file to reload. Ctrl-C stops."


def _run_and_reload(load: Load, directory: RunDir, stop: Stop, changes: Iterator[set[Path]]) -> int:
    supervisor: OwnSupervisor | None = None
    saved: set[Path] = set()
    is_due, has_said_wait = True, False
    for paths in changes:
        saved |= paths
        if supervisor is not None and (code := supervisor.process.poll()) is not None:
            supervisor.finish()
            if code != EXIT_MISCONFIGURED:
                return code if code >= 0 else 128 - code
            supervisor = None
            if not is_due:
                _say("Mend that and save, and it starts again.")
        if stop.is_wanted:
            if supervisor is None:
                break
        elif saved and directory.is_locked("prompt"):
            if not has_said_wait:
                _say("", "The reload waits until you leave the debugger.")
            has_said_wait = True
        elif saved or (is_due and supervisor is None):
            _forget_bytecode(saved)
            if saved:
                _say(f"{os.path.relpath(min(saved))} has changed. Reloading.")
            # A supervisor that is about to refuse the old code ignores a reload, and is then owed another start.
            saved, has_said_wait, is_due = set(), False, supervisor is not None
            if supervisor is None:
                supervisor = OwnSupervisor(load, stop)
            else:
                supervisor.process.send_signal(signal.SIGHUP)
    return 0


def _forget_bytecode(paths: set[Path]) -> None:
    """Python takes a file for unchanged if it has the same size and was saved in the same second."""
    for path in paths:
        discard(Path(cache_from_source(str(path))))


def _say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)
