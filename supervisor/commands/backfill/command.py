"""Runs a supervisor until its group has committed the end of every span, and sums up."""

import contextlib
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from functools import partial

from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.settings import Backfill
from kafkasup.shared.errors import EXIT_MISCONFIGURED, Trouble
from kafkasup.shared.ipc.misses import Miss, read_misses
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.launch import Load
from kafkasup.shared.logs import printable, set_up_logging
from kafkasup.supervisor.commands.backfill.meter import Meter
from kafkasup.supervisor.commands.backfill.plan import (
    Plan,
    Wish,
    age_of_plan_s,
    directory_for,
    make_plan,
    read_plan,
    write_plan,
)
from kafkasup.supervisor.commands.backfill.repeats import repeats
from kafkasup.supervisor.commands.backfill.setup import backfill_settings
from kafkasup.supervisor.commands.backfill.states import OwnStates
from kafkasup.supervisor.commands.flags import for_command
from kafkasup.supervisor.commands.group import Group
from kafkasup.supervisor.commands.own_supervisor import OwnSupervisor, Stop
from kafkasup.supervisor.commands.reach import bounds_of, reach
from kafkasup.worker.app.loader import load_program
from kafkasup.worker.core.origin import PartitionId, label
from kafkasup.worker.kafka.cluster import Cluster

EXIT_NOT_ALL_HANDLED, EXIT_INTERRUPTED = 3, 75
_LOOK_EVERY_S = 0.25
_MOST_NAMED = 5


def backfill(load: Load, wish: Wish, confirm: Callable[[], bool], *, afresh: bool) -> int:
    """Returns the exit code."""
    wish.targets()
    live, began = for_command(load()), time.monotonic()
    set_up_logging(live.log_format, live.log_level, None)
    check_with_client(live)
    program = load_program(live.of_all_sets())
    cluster, directory = reach(live, program.routes), directory_for(live, wish)
    RunDir(live.run_dir).prepare_or_refuse()
    if directory.prepare_and_lock("backfill") is None:
        raise Trouble("The same backfill is running already. Wait for it, or stop it and run this again to resume.")
    plan = None if afresh else read_plan(directory)
    is_resumed, is_outdated = plan is not None, plan is not None and wish.has_moved_on(age_of_plan_s(directory))
    if plan is not None:
        _say(f"Resuming the backfill {plan.words}, which was interrupted. --afresh would start over.")
    else:
        plan = make_plan(live, cluster, wish)
        _say(f"Backfilling {', '.join(dict(each.id for each in plan.spans))} {plan.words}: {plan.offsets:,} offsets.")
        _ask_before(repeats(live, program, cluster, plan), confirm)
        (directory.path / "misses").unlink(missing_ok=True)
        write_plan(directory, plan)
    ends = {each.id: each.end for each in plan.spans}
    own = partial(backfill_settings, load, plan.group, directory.path, Backfill(live.group, ends, plan.until_ms))
    with closing(Group(replace(live, group=plan.group), cluster)) as group:
        open_ids = [each.id for each in plan.spans if each.start < each.end]
        if is_resumed and open_ids and set(group.committed(open_ids).values()) == {None}:
            _ask_before(["Kafka no longer knows how far it had come, so it starts the range again."], confirm)
        progress = _Progress(plan, group, cluster)
        states = OwnStates(program, replace(live.of_all_sets(), group=plan.group), directory, group, cluster)
        is_done = progress.is_complete and (states.are_done or not plan.offsets)
        counts, code = (Counter[str](), 0) if is_done else _run(own, progress, states)
        if (is_done := is_done or (progress.is_complete and states.are_done)) and plan.offsets:
            group.delete()
    took = timedelta(seconds=round(time.monotonic() - began))
    _say(f"This run handled {counts['handled']:,} records in {took}.")
    if counts["dropped"]:
        _say(f"Interceptors dropped {counts['dropped']:,}.")
    has_missed = _tell_of_misses(plan, [*read_misses(directory), *progress.cut], is_end_chosen=wish.until is not None)
    if not is_done:
        _say(f"Stopped after {progress.done:,} of {plan.offsets:,} offsets. Run the same command again to resume.")
        return code if code == EXIT_MISCONFIGURED else EXIT_INTERRUPTED
    shutil.rmtree(directory.path, ignore_errors=True)
    if is_outdated:
        has_missed = True
        _say(f"That was the range {plan.words}. --from {wish.start} now means a later one, which was not run.")
    _say("The backfill has reached its end." if has_missed else "The backfill is complete.")
    return EXIT_NOT_ALL_HANDLED if has_missed else 0


class _Progress:
    """By the group's commits, so it holds whatever becomes of the workers."""

    def __init__(self, plan: Plan, group: Group, cluster: Cluster) -> None:
        """Gives the group its starts, where it has no offset yet. Raises Trouble."""
        self.total = plan.offsets
        self.cut: list[Miss] = []
        self._group, self._cluster = group, cluster
        self._open = {each.id: each for each in plan.spans if each.start < each.end}
        self._at = {which: each.start for which, each in self._open.items()}
        self._starts = dict(self._at)
        committed = group.committed(list(self._open)) if self._open else {}
        if unset := {which: self._at[which] for which, at in committed.items() if at is None}:
            group.move(unset, bounds_of(cluster, list(unset)))
        self.look()

    @property
    def is_complete(self) -> bool:
        return not self._open

    @property
    def done(self) -> int:
        return sum(at - self._starts[which] for which, at in self._at.items())

    def look(self) -> None:
        """Raises Trouble."""
        committed = self._group.committed(list(self._open)) if self._open else {}
        still: dict[PartitionId, int] = {}
        for which, at in committed.items():
            if at is not None:
                before, self._at[which] = self._at[which], min(max(at, self._starts[which]), self._open[which].end)
                if at >= self._open[which].end:
                    del self._open[which]
                elif before == self._at[which]:
                    still[which] = at
        # A log that has been cut back no longer reaches the end of its span.
        for which, log in self._cluster.logs.bounds(list(still)).items():
            if still[which] == log.end:
                self.cut.append(Miss(label(which), is_lost=True))
                del self._open[which]


def _run(load: Load, progress: _Progress, states: OwnStates) -> tuple[Counter[str], int]:
    """Returns the workers' counts, and the supervisor's exit code."""
    stop = Stop()
    with Meter(progress.total, progress.done) as meter:
        supervisor = OwnSupervisor(load, stop, meter.stderr)
        meter.pass_on(supervisor.process.stderr)
        while supervisor.process.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                supervisor.process.wait(_LOOK_EVERY_S)
            with contextlib.suppress(Trouble):  # The workers report an outage, and wait for its end.
                progress.look()
                if progress.is_complete and not (stop.is_wanted or states.are_done):
                    states.look()
            meter.show(progress.done)
            if progress.is_complete and states.are_done and not stop.is_wanted:
                stop.ask()
        return supervisor.finish(), supervisor.process.returncode


def _ask_before(sentences: list[str], confirm: Callable[[], bool]) -> None:
    for sentence in sentences:
        _say(sentence)
    if sentences and not confirm():
        raise Trouble("Nothing was run. If those writes and outputs are meant to happen again, pass --yes.")


def _tell_of_misses(plan: Plan, misses: list[Miss], *, is_end_chosen: bool) -> bool:
    """Returns whether a record of the range has not been handled."""
    failed, lost = ([each.place for each in dict.fromkeys(misses) if each.is_lost is kind] for kind in (False, True))
    withheld = [f"{label(each.id)} from offset {each.end}" for each in plan.spans if each.withheld]
    if failed:
        _say(f"Given up: {len(failed):,}, namely {_some(failed)}. kafkasup dlq list shows the dead letters.")
    if lost:
        _say(f"Kafka deleted records of {_some(lost)} before their turn.")
    if withheld:
        _say(f"Left out, because a producer's transaction was still open there: {_some(withheld)}.")
    return bool(failed or lost or (withheld and is_end_chosen))


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else "")


def _say(text: str) -> None:
    print(printable(text), flush=True)
