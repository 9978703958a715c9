"""A pause or a resume on one host. It changes a file that the workers follow, and waits until those have."""

import os
import time

from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.pauses import ALL, Pauses, read_pauses, write_pauses
from kafkasup.shared.ipc.rules import all_pauses
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.supervisor.control import ask_for_overview
from kafkasup.supervisor.holders import owned_partitions
from kafkasup.worker.core.origin import label

_POLL_S = 0.1
_PATIENCE_S = 10
_FOLLOWS_WITHIN_S = 1
"""Of a worker's heartbeats. By then it has read the file, and its views have a partition that it has only just got."""


def change_own_pauses(run_dir: RunDir, wanted: dict[str, list[int]], *, is_paused: bool) -> Pauses:
    """Returns those that it has lifted. Raises Trouble."""
    overview = ask_for_overview(run_dir)
    try:
        while (lock := run_dir.try_lock("pauses")) is None:
            time.sleep(0.01)
    except OSError as error:
        raise run_dir.unwritable(error) from None
    try:
        pauses = before = read_pauses(run_dir, overview.group)
        if ALL in wanted and not (known := overview.topics if is_paused else pauses.topics) and is_paused:
            raise Trouble("The workers have not reported their topics yet. Try again in a moment.")
        for topic, numbers in (dict.fromkeys(known, wanted[ALL]) if ALL in wanted else wanted).items():
            count = overview.topics.get(topic, 0)
            pauses = pauses.adding(topic, numbers) if is_paused else pauses.without(topic, numbers, count)
        if pauses != before:
            write_pauses(run_dir, pauses)
    except OSError as error:
        raise run_dir.unwritable(error) from None
    finally:
        os.close(lock)
    return Pauses(before.group) if is_paused else before.lifted_in(pauses, overview.topics)


def wait_for_workers(run_dir: RunDir, wanted: dict[str, list[int]]) -> list[str]:
    """Until each has followed, and the calls on a paused partition have ended. Returns what falls short of that."""
    chosen = Pauses("", {topic: frozenset(numbers) or None for topic, numbers in wanted.items()})
    written_at = time.monotonic()
    while True:
        owned = owned_partitions(overview := ask_for_overview(run_dir), run_dir)
        pauses = all_pauses(run_dir, overview.in_force)
        # One that has long been silent counts only by the partitions that it has.
        beats = (overview.at - each.silent_s for each in overview.workers if each.silent_s < 2 * _FOLLOWS_WITHIN_S)
        is_known = min(beats, default=overview.at) > written_at + _FOLLOWS_WITHIN_S
        late = [
            each.label
            for which, each in owned.items()
            if chosen.covers(which)
            and (each.view.is_paused != pauses.covers(which) or (each.view.is_paused and each.is_in_a_call))
        ]
        # Their successor may not have those partitions yet.
        lingering = [which for each in overview.workers for which in each.lingering if which not in owned]
        late += [label(which) for which in lingering if chosen.covers(which) and pauses.covers(which)]
        if not late and (is_known or (wanted and not pauses.topics)):
            return []
        if late and time.monotonic() > written_at + _PATIENCE_S:
            names = ", ".join(late[:8])
            return [f"A handler is still running for {names}. The change takes effect there when that call ends."]
        time.sleep(_POLL_S)
