"""`skip --all-failing` on one host: dead-letters every record that fails, until records succeed again."""

import time
from collections import Counter

from kafkasup.shared.ipc.instructions import Instruction, instructed_partitions, leave_instruction
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.ipc.views import Holder
from kafkasup.supervisor.control import ask_for_overview
from kafkasup.supervisor.holders import owned_partitions
from kafkasup.supervisor.hosts.records import Answer

_LASTS_S = 3600
_LOOK_FOR_S = 3
"""A partition shows no failure for a moment after each dead letter, and while its worker is replaced."""
_FOLLOW_FOR_S, _QUIET_S = 20, 3


def describe(run_dir: RunDir) -> Answer:
    """Its `errors` have each topic that fails, with the transient classes of exception."""
    failing, lines = _failing_by_topic(run_dir), []
    for topic, records in failing.items():
        counts = Counter(each.error for each in records).most_common()
        lines.append(f"Records of {topic} fail with: {', '.join(f'{name} (on {n} partitions)' for name, n in counts)}.")
    errors = {topic: sorted({each.error for each in own if each.is_transient}) for topic, own in failing.items()}
    return Answer(lines=lines, errors=errors)


def skip(run_dir: RunDir, errors: dict[str, list[str]]) -> Answer:
    overview = ask_for_overview(run_dir)
    # All of each topic, since a partition may move to this host, or get to the bad records later.
    chosen = {(topic, number) for topic in errors for number in range(overview.topics.get(topic, 0))}
    for which in chosen:
        instruction = Instruction("skip-failing", overview.group, 0, time.time() + _LASTS_S, "", 2, errors[which[0]])
        leave_instruction(run_dir, which, instruction)
    written = _follow(run_dir, overview.counts.get("dead_lettered", 0))
    goes_on = chosen & instructed_partitions(run_dir) & owned_partitions(ask_for_overview(run_dir), run_dir).keys()
    return Answer(
        lines=[
            f"Dead-lettered so far: {written:,}. kafkasup dlq replay can run them again.",
            "It goes on until records succeed again, for an hour at most."
            if goes_on
            else "Records succeed again, so failures get their usual attempts.",
        ]
    )


def _failing_by_topic(run_dir: RunDir) -> dict[str, list[Holder]]:
    """A record for each partition that has one."""
    deadline = time.monotonic() + _LOOK_FOR_S
    while time.monotonic() < deadline:
        failing: dict[str, list[Holder]] = {}
        for (topic, _), owned in sorted(owned_partitions(ask_for_overview(run_dir), run_dir).items()):
            if owned.view.last_failed is not None:
                failing.setdefault(topic, []).append(owned.view.last_failed)
        if failing:
            return failing
        time.sleep(0.1)
    return {}


def _follow(run_dir: RunDir, before: int) -> int:
    """Returns how many letters were written, once no more come or some time has passed."""
    began = changed_at = time.monotonic()
    written = 0
    while (now := time.monotonic()) < began + _FOLLOW_FOR_S and now < changed_at + _QUIET_S:
        time.sleep(0.2)
        if (count := ask_for_overview(run_dir).counts.get("dead_lettered", 0) - before) != written:
            written, changed_at = count, now
    return written
