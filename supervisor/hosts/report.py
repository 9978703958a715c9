"""Sums one host up for the control topic. It has keys and the text of errors, as the log has, and no value."""

import contextlib
import time
from collections.abc import Collection

from kafkasup.shared.config.kinds import format_ranges
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.ipc.pauses import read_pauses
from kafkasup.shared.ipc.problems import ProblemKind
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.ipc.views import read_threads, threads_request
from kafkasup.shared.timer_ids import offset_text
from kafkasup.supervisor.holders import Owned, owned_partitions
from kafkasup.supervisor.hosts.records import Held, HostReport, PartitionLine, WorkerLine
from kafkasup.supervisor.overview import Overview
from kafkasup.supervisor.states import remarks_on, states_of

_FEW_ATTEMPTS = 5
_COUNTS = "processed", "failed_attempts", "dead_lettered", "outputs"
_MOST_PROBLEMS, _MOST_STACKS, _MOST_CHARACTERS = 30, 20, 600


def report_of(overview: Overview, run_dir: RunDir) -> HostReport:
    owned, host = owned_partitions(overview, run_dir).values(), run_dir.member_prefix()
    in_calls = sorted((each for each in owned if each.call and _is_stuck(each)), key=lambda each: -each.held_s)
    stacks = _stacks({each.runner.pid for each in in_calls[:_MOST_STACKS] if each.runner.pid}, run_dir)
    problems, paused = [*overview.faults, *overview.problems, *_of_workers(overview, owned)], ""
    try:
        paused = str(read_pauses(run_dir, overview.group))
    except (Misconfigured, OSError) as error:
        problems.append(str(error))
    return HostReport(
        host=host,
        name=name_of(host),
        version=overview.version,
        release=overview.release,
        app=overview.app,
        state=overview.state,
        dead_letter_topic=overview.dead_letter_topic,
        topics=overview.topics,
        workers=[
            WorkerLine(
                *(each.slot, each.state, each.threads, each.busy, each.memory, round(each.cpu_s, 2), each.restarts),
                *(each.counts.get("processed", 0), each.describe_last_exit()),
            )
            for each in overview.workers
        ],
        partitions=[
            PartitionLine(view.topic, view.number, each.worker.slot, view.queued, view.is_paused, _held(each, stacks))
            for each in owned
            if (view := each.view)
        ],
        problems=[each[:_MOST_CHARACTERS] for each in problems[:_MOST_PROBLEMS]],
        has_failing=any(problem.may_be_bad_records for each in overview.workers for problem in each.problems),
        waits=[
            *(f"Slot {each.slot}: {text}" for each in overview.workers for text in each.waits),
            *(each.text for each in remarks_on(states_of(overview, run_dir)) if each.is_waiting),
        ][:_MOST_PROBLEMS],
        paused=paused,
        rate_limit=overview.rate_limit,
        counts={name: overview.counts.get(name, 0) for name in _COUNTS},
        timings=overview.timings,
        at=time.time(),
    )


def name_of(host: str) -> str:
    """Its machine's name, and enough of its id to tell two supervisors of one machine apart."""
    machine, _, drawn = host.rpartition("-")
    return f"{machine}-{drawn[:4]}"


def _of_workers(overview: Overview, owned: Collection[Owned]) -> list[str]:
    holders = {(e.view.topic, e.view.number, e.holder.offset) for e in owned if e.holder and _is_stuck(e)}
    slots: dict[str, set[int]] = {}
    for worker in overview.workers:
        for problem in worker.problems:
            if not (problem.kind is ProblemKind.RETRIES and problem.record in holders):  # Its own line says as much.
                slots.setdefault(problem.text, set()).add(worker.slot)
    return [f"Slot {format_ranges(sorted(own))}: {text}" for text, own in slots.items()]


def _is_stuck(owned: Owned) -> bool:
    """Its time starts anew with each worker, and one whose handler keeps failing is replaced."""
    keeps_failing = owned.holder is not None and owned.holder.attempt > _FEW_ATTEMPTS and bool(owned.holder.error)
    return owned.is_held_too_long or (keeps_failing and not owned.view.is_paused)


def _held(owned: Owned, stacks: dict[str, list[str]]) -> Held | None:
    if (holder := owned.holder) is None or not _is_stuck(owned):
        return None
    offset, call = offset_text(holder.offset), owned.call
    return Held(
        record=f"{owned.view.topic}:{owned.view.number}:{offset}",
        text=f"{owned.describe_holder()}." + f" Its error says: {holder.words}" * bool(holder.words),
        seconds=round(owned.held_s),
        may_skip=call.span == 1 if call else bool(holder.error),
        is_waiting_as_asked=holder.has_asked_to_wait and not call,
        stack=stacks.get(f"{owned.label}@{offset}", []) if call else [],
    )


def _stacks(pids: set[int], run_dir: RunDir) -> dict[str, list[str]]:
    """By record. They are the answer to the last report's request, so that none has to wait for a worker."""
    found: dict[str, list[str]] = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            found |= {each.record: each.frames for each in read_threads(run_dir, pid) if each.record}
            threads_request(run_dir, pid).touch()
    return found
