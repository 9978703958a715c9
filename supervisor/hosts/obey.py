"""Carries an order out on one host. Its agent calls this, or a command that has the run directory at hand."""

from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.supervisor.control import ask_for_overview
from kafkasup.supervisor.hosts import local_skip, local_skip_all
from kafkasup.supervisor.hosts.instruct import PATIENCE_S, have_carried_out
from kafkasup.supervisor.hosts.local_pause import change_own_pauses, wait_for_workers
from kafkasup.supervisor.hosts.records import Answer, Order

_LOOKING_S = 25
"""For a skip to find its record, or to follow the dead letters."""


def takes_at_most_s(drain_timeout: float) -> float:
    return drain_timeout + PATIENCE_S + _LOOKING_S


def obey(order: Order, run_dir: RunDir, *, is_for_group: bool) -> Answer:
    """If it `is_for_group`, the rules that go with the order have reached this host. Raises Trouble."""
    offsets = {(topic, n): offset for topic, n, offset in order.offsets.get(run_dir.member_prefix(), [])}
    match order.kind:
        case "pause":
            if not is_for_group:
                change_own_pauses(run_dir, order.topics, is_paused=True)
            if late := wait_for_workers(run_dir, order.topics):
                raise Trouble(f"{late[0]} The pause holds. Run the command again to wait for that.")
            return Answer()
        case "resume":
            lifted = change_own_pauses(run_dir, order.topics, is_paused=False)
            return Answer(lines=[f"Resumed {lifted}."] * bool(lifted.topics) + wait_for_workers(run_dir, order.topics))
        case "limit" if is_for_group:
            return Answer(lines=wait_for_workers(run_dir, {}))
        case "skip" if len(offsets) == 1:
            ((which, offset),) = offsets.items()
            if order.is_trial:
                return Answer(lines=local_skip.describe(run_dir, which, offset))
            return Answer(lines=[local_skip.skip(run_dir, which, offset, order.why or "An operator skipped it.")])
        case "skip-failing":
            return local_skip_all.describe(run_dir) if order.is_trial else local_skip_all.skip(run_dir, order.errors)
        case "seek":
            overview = ask_for_overview(run_dir)
            have_carried_out(run_dir, overview.group, overview.drain_timeout, "seek", offsets)
            return Answer()
    raise Trouble(f"This host cannot carry out: {order.what}.")
