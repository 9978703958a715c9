"""`skip` on one host: sends the record that holds a partition's commit back to the dead-letter topic."""

import time

from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.instructions import Instruction, leave_instruction
from kafkasup.shared.ipc.rules import all_pauses
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import printable
from kafkasup.shared.timer_ids import offset_text
from kafkasup.supervisor.control import ask, ask_for_overview
from kafkasup.supervisor.holders import Owned, owned_partitions
from kafkasup.supervisor.hosts.instruct import have_carried_out
from kafkasup.supervisor.overview import Overview
from kafkasup.supervisor.protocol import EndCall

_RUNNING_GRACE_S = 2
_KEPT_WHILE_PAUSED_S = 86400
_COUNTED_WITHIN_S = 1
_REPORTED_WITHIN_S, _REPLACED_WITHIN_S = 2, 15
_REASON_CHARS = 1000


def describe(run_dir: RunDir, which: tuple[str, int], offset: int) -> list[str]:
    """What a skip would do. Raises Trouble if it would be refused."""
    if (owned := _holding(run_dir, which, offset)) is None:
        return [f"{which[0]}[{which[1]}]@{offset_text(offset)} was in a handler when its worker last died."]
    replaced = "Its worker will be replaced, since a thread cannot be stopped. What the handler has done stays done."
    return [f"{owned.describe_holder()}.", *[replaced] * bool(owned.call)]


def skip(run_dir: RunDir, which: tuple[str, int], offset: int, reason: str) -> str:
    """Returns how it went. Raises Trouble."""
    label, reason = f"{which[0]}[{which[1]}]", printable(reason)[:_REASON_CHARS]
    place = f"{label}@{offset_text(offset)}"
    owned, overview = _holding(run_dir, which, offset), ask_for_overview(run_dir)
    if all_pauses(run_dir, overview.in_force).covers(which) and not (owned and owned.call):
        leave_instruction(
            run_dir, which, Instruction("skip", overview.group, offset, time.time() + _KEPT_WHILE_PAUSED_S, reason)
        )
        return f"{label} is paused. The record is skipped when it is resumed, if that is within a day."
    end_call_at = time.monotonic() + _RUNNING_GRACE_S

    def end_its_call() -> None:
        if owned and time.monotonic() > end_call_at:
            ask(run_dir.socket, EndCall(owned.view.token, offset))

    have_carried_out(run_dir, overview.group, overview.drain_timeout, "skip", {which: offset}, reason, end_its_call)
    before, deadline = overview.counts.get("skipped_by_operator", 0), time.monotonic() + _COUNTED_WITHIN_S
    while ask_for_overview(run_dir).counts.get("skipped_by_operator", 0) == before:
        if time.monotonic() > deadline:
            return f"{place} is finished, perhaps by itself. kafkasup dlq show says whether it has a letter."
        time.sleep(0.1)
    return f"Skipped {place}. It is in the dead-letter topic, and kafkasup dlq replay can run it again."


def _holding(run_dir: RunDir, which: tuple[str, int], offset: int) -> Owned | None:
    """A record is out of sight for as long as its worker is being replaced, and until the next has reported on it."""
    began = seen_changing_at = time.monotonic()
    while True:
        overview = ask_for_overview(run_dir)
        try:
            return _holding_in(overview, run_dir, which, offset)
        except Trouble:
            now = time.monotonic()
            if not all(worker.state.is_up for worker in overview.workers):
                seen_changing_at = now
            if now > min(seen_changing_at + _REPORTED_WITHIN_S, began + _REPLACED_WITHIN_S):
                raise
        time.sleep(0.1)


def _holding_in(overview: Overview, run_dir: RunDir, which: tuple[str, int], offset: int) -> Owned | None:
    """Raises Trouble for any other record, so that a slip of the finger cannot take a healthy one.

    None for one that is out of sight because its workers keep dying.
    """
    label = f"{which[0]}[{which[1]}]"
    owned = owned_partitions(overview, run_dir).get(which)
    if owned and owned.holder and owned.holder.offset == offset:
        if owned.call is None or owned.call.span == 1:
            return owned
        cause = "It is part of a running batch, where any record may be the stuck one. handler_timeout splits that."
    elif any((*which, offset) in worker.suspects for worker in overview.workers):
        return None
    elif owned is None:
        cause = f"No worker on this host has {label}. kafkasup lag shows who has."
    elif owned.holder is None:
        cause = f"No record holds back the commit of {label}."
    else:
        cause = f"That is not the record that holds {label} back: {owned.describe_holder()}."
    raise Trouble(f"{cause} Nothing was changed.")
