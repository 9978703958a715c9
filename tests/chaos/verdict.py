"""Judges a chaos run with the promises' checkers, from the handlers' history and the broker alone."""

import math
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass

from tests.support import promises

_WAKING_S = 2
"""How long a thawed process may take to learn that it was replaced."""


@dataclass
class Verdict:
    broken: dict[str, list]
    """For each check, its violations."""
    run_again: Counter
    allowed: Counter
    """Both by the fault's name."""
    stale_runs: int
    """Calls by a thawed process. The promises say that these have no order."""

    @property
    def passed(self):
        return not any(self.broken.values())


def judge(*, produced, runs, commits, dead, poison, faults):
    def fault_before(time):
        return bisect_right([fault.began for fault in faults], time) - 1

    def is_stale(run):
        return any(
            run.pid == fault.frozen and (run.end or math.inf) > fault.began and run.start < fault.ended + _WAKING_S
            for fault in frozen
        )

    def may_rewind(before, after):
        return any(
            before.pid in fault.lost_session
            and before.start < fault.ended
            and after.start > fault.began
            and after.offset >= fault.commits.get(after.record[:2], 0)
            for fault in faults
        )

    frozen = [fault for fault in faults if fault.frozen]
    stale, ordered = [run for run in runs if is_stale(run)], [run for run in runs if not is_stale(run)]
    repeats, allowed, last = Counter(), Counter(), {}
    for run in sorted(runs, key=lambda run: run.start):
        if run.record in last and last[run.record].outcome != "fail" and run.record not in poison:
            repeats[fault_before(run.start)] += 1
        last[run.record] = run
    for index, fault in enumerate(faults):
        allowed[index] = fault.allowance + sum(
            run.start < fault.ended + _WAKING_S and run.offset >= fault.commits.get(run.record[:2], 0)
            for run in runs
            if run.pid in fault.lost_session
        )
    lost_session = {pid for fault in faults for pid in fault.lost_session}
    finished_stale = {run.record: run.end for run in reversed(stale) if run.outcome == "end"}
    broken = {
        "lost": promises.lost(produced, runs, commits, dead),
        "commits moved back": promises.moved_back(commits),
        "out of order": promises.out_of_order(ordered, "key", finished_stale | dead, may_rewind),
        "run again past the allowance": [
            (faults[index].name if index >= 0 else "no fault", count)
            for index, count in repeats.items()
            if count > allowed[index]
        ],
        "crashes that were not cheap": [
            pid
            for pid in promises.dear_crashes(run for run in ordered if run.record not in poison)
            if pid not in lost_session
        ],
        "wedged": promises.wedged(produced, runs, dead),
        "wrongly given up": sorted(set(dead) - set(poison)),
    }
    by_name = [Counter(), Counter()]
    for index, fault in enumerate(faults):
        by_name[0][fault.name] += repeats[index]
        by_name[1][fault.name] += allowed[index]
    return Verdict(broken, *by_name, len(stale))
