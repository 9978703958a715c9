"""What is wrong, in sentences, with the commands that mend it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from kafkasup.shared.config.kinds import format_ranges
from kafkasup.shared.ipc.board import WorkerState
from kafkasup.shared.ipc.problems import ProblemKind
from kafkasup.shared.ipc.views import SKIP_ALL
from kafkasup.shared.timer_ids import offset_text
from kafkasup.supervisor.commands.top.figures import amount, duration, percent
from kafkasup.supervisor.commands.top.rows import PartitionRow, Snapshot
from kafkasup.supervisor.holders import Owned
from kafkasup.supervisor.hosts.picture import of_rules
from kafkasup.supervisor.states import remarks_on

Kind = Literal[
    "DOWN", "FAULT", "PROBLEM", "HELD", "PAUSED", "UNBOUND", "LIMIT", "WAIT", "LAG", "STATE", "SKEW", "KEY", "NOTE"
]
HINTS: tuple[Kind, ...] = "SKEW", "KEY", "NOTE"
"""These give way to the other kinds."""

_HOT_KEY_SHARE = 0.25
_OUTAGE_PARTITIONS = 3


class Alert(NamedTuple):
    kind: Kind
    text: str
    """With keys and errors as they are."""
    commands: tuple[str, ...] = ()


def alerts_of(snapshot: Snapshot, flags: str = "") -> list[Alert]:
    """The gravest first. `flags` ends each command, so that it finds the same supervisor."""
    if snapshot.host_error:
        age = duration(snapshot.host_age_s)
        return [Alert("DOWN", f"{snapshot.host_error} The figures below are {age} old. Waiting for it.")]
    held = [row.owned for row in sorted(snapshot.partitions, key=lambda row: -row.held_s) if row.owned and row.held_s]
    holders = list(map(_holder, held))
    found = [
        *_faults(snapshot),
        *_problems(snapshot, held),
        *(each for each in holders if each.kind == "HELD"),
        *_pauses(snapshot),
        *_unknown_lag(snapshot),
        *(Alert("STATE", each.text) for each in remarks_on(snapshot.states) if each.is_waiting),
        *(Alert("SKEW", text) for text in snapshot.overview.advice),
        *_skew(snapshot),
        *_hot_keys(snapshot),
        *(each for each in holders if each.kind == "NOTE"),
        *_notes(snapshot),
    ]
    return [each._replace(commands=tuple(f"kafkasup {words}{flags}" for words in each.commands)) for each in found]


def _slots(slots: list[int]) -> str:
    return f"slot{'s' if len(slots) > 1 else ''} {format_ranges(sorted(slots))}"


def _faults(snapshot: Snapshot) -> Iterator[Alert]:
    silent = " ".join(str(row.worker.slot) for row in snapshot.workers if row.is_silent)
    for number, fault in enumerate(snapshot.overview.faults):
        yield Alert("FAULT", fault, (f"stacks {silent}",) if silent and number == 0 else ())


def _problems(snapshot: Snapshot, held: list[Owned]) -> Iterator[Alert]:
    yield from (Alert("PROBLEM", problem) for problem in snapshot.overview.problems)
    errors = {
        (each.view.topic, each.view.number, each.holder.offset): each.holder.error
        for each in held
        if each.holder and each.holder.error
    }
    slots_by_problem = defaultdict(list)
    for row in snapshot.workers:
        for problem in dict.fromkeys(row.worker.problems):
            # The holder's own alert says as much.
            if not (problem.kind is ProblemKind.RETRIES and problem.record in errors):
                slots_by_problem[problem].append(row.worker.slot)
    for error, count in Counter(errors.values()).most_common():
        if count >= _OUTAGE_PARTITIONS:
            yield Alert("PROBLEM", f"{error} holds {count} partitions. Rule out an outage before you skip a record.")
    for problem, slots in sorted(slots_by_problem.items(), key=lambda each: (each[0].record in errors, -len(each[1]))):
        yield Alert("PROBLEM", f"{_slots(slots)}: {problem.text}", (SKIP_ALL,) if problem.may_be_bad_records else ())


def _holder(owned: Owned) -> Alert:
    holder, call, slot = owned.holder, owned.call, owned.worker.slot
    assert holder is not None
    is_batch = call is not None and call.span > 1
    facts = [f"{owned.label}@{offset_text(holder.offset)} for {duration(owned.held_s)} on slot {slot}"]
    if call is not None:
        facts.append(f"in {'a batch' if is_batch else 'its handler'} for {duration(call.age_s)}")
        facts += [f"lent to slot {owned.runner.slot}"] if call.is_borrowed else []
    elif holder.has_asked_to_wait:
        return Alert("NOTE", f"{facts[0]}, waiting as its handler asked with Retry.")
    elif not holder.error:
        facts.append("waiting to start")
    # The key and the error come last, as they may be cut.
    if holder.error:
        key = "" if holder.key is None else f" of key {holder.key}"
        facts.append(f"attempt {holder.attempt}{key} failed with {holder.error}")
    commands = [f"stacks {owned.runner.slot}"] if call is not None or not holder.error else []
    # `skip` refuses a running batch. A record that has not run is not to blame, and nor is one that met an outage.
    is_outage = any(problem.kind is ProblemKind.OUTAGE for problem in owned.worker.problems)
    if not (is_batch or is_outage) and (call is not None or holder.error):
        commands.append(f"skip {owned.view.topic}:{owned.view.number}:{offset_text(holder.offset)}")
    return Alert("HELD", ", ".join(facts), tuple(commands))


def _pauses(snapshot: Snapshot) -> Iterator[Alert]:
    if snapshot.pauses.topics:
        yield Alert("PAUSED", f"On this host: {snapshot.pauses}.", ("resume",))
    yield from (Alert(each.kind, each.text, (each.command,)) for each in of_rules(snapshot.overview.in_force.rules))
    for worker in snapshot.overview.workers:
        yield from (Alert("WAIT", f"slot {worker.slot}: {text}") for text in worker.waits)


def _unknown_lag(snapshot: Snapshot) -> Iterator[Alert]:
    if snapshot.broker_error:
        age = "Unknown" if snapshot.broker_age_s is None else f"Stale, {duration(snapshot.broker_age_s)} old"
        yield Alert("LAG", f"{age}. {snapshot.broker_error}")


def _more(found: int) -> str:
    return f" (+{found - 1} more)" if found > 1 else "."


def _skew(snapshot: Snapshot) -> Iterator[Alert]:
    if busy := [(row.high_traffic, row.label) for row in snapshot.partitions if row.high_traffic]:
        (value, others), label = max(busy)
        text = f"{label} gets {amount(value)} records/s, other partitions {amount(others)}"
        yield Alert("SKEW", text + _more(len(busy)))
    # A lag that traffic, a holder or a pause explains has its sentence already.
    unexplained = [row for row in snapshot.partitions if not (row.high_traffic or row.held_s or row.is_paused)]
    if behind := [(row.high_lag, row.label) for row in unexplained if row.high_lag]:
        (value, others), label = max(behind)
        yield Alert("SKEW", f"{label} lags by {amount(value)}, other partitions {amount(others)}{_more(len(behind))}")
    if fast := [(row.high_rate, row.worker.slot) for row in snapshot.workers if row.high_rate]:
        (value, others), slot = max(fast)
        text = f"Slot {slot} handles {amount(value)} records/s, other workers {amount(others)}"
        yield Alert("SKEW", text + _more(len(fast)))
    if warm := [(row.high_cpu, row.worker.slot) for row in snapshot.workers if row.high_cpu and not row.high_rate]:
        (value, others), slot = max(warm)
        yield Alert("SKEW", f"Slot {slot} uses {percent(value)} CPU, other workers {percent(others)}{_more(len(warm))}")


def _hot_keys(snapshot: Snapshot) -> Iterator[Alert]:
    def weight(row: PartitionRow) -> float:
        return row.hot_keys[0][1] * max(row.trend.arriving or 0, row.trend.committing or 0)

    suffering = [row for row in snapshot.partitions if row.hot_keys and (row.is_hot or row.trend.catch_up_s)]
    if hot := [row for row in suffering if row.hot_keys[0][1] >= _HOT_KEY_SHARE]:
        row = max(hot, key=weight)
        keys = ", ".join(f"{percent(share)} {key}" for key, share in row.hot_keys)
        why = ". A key runs on one thread" if snapshot.overview.order == "key" else ""
        yield Alert("KEY", f"{row.label} is {keys}{why}{_more(len(hot))}")


def _notes(snapshot: Snapshot) -> Iterator[Alert]:
    if unbound := snapshot.overview.in_force.unbound:
        yield Alert("NOTE", unbound)
    workers = [row.worker for row in snapshot.workers]
    idle = [each.slot for each in workers if each.state is WorkerState.RUNNING and not each.partitions]
    if idle and not snapshot.overview.shares_work:
        yield Alert("NOTE", f"{_slots(idle)}: no partition to work on.")
    slots_by_exit = defaultdict(list)
    for worker in workers:
        if worker.restarts:
            slots_by_exit[worker.describe_last_exit()].append(worker.slot)
    for last_exit, slots in slots_by_exit.items():
        yield Alert("NOTE", f"{_slots(slots)}: {last_exit}")
