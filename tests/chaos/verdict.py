"""Judges a chaos run with the promises' checkers, from the app's history and the broker alone."""

import math
from collections import Counter
from dataclasses import dataclass

from tests.chaos.allowances import Allowances
from tests.chaos.cuts import Renumbering
from tests.chaos.evidence import ATTEMPTS
from tests.chaos.outputs import judge_outputs
from tests.support import promises


@dataclass
class Verdict:
    broken: dict[str, list]
    """For each check, its violations."""
    excused: Counter
    """The calls that the promises allow, though they repeat a record or have no order, by the reason."""

    @property
    def passed(self):
        return not any(self.broken.values())


def judge(evidence):
    renumbering = Renumbering(evidence)
    evidence = renumbering.renumbered()
    allowances, topic, runs, poison = Allowances(evidence), evidence.topic, evidence.runs, evidence.poison
    log = [(topic, each.partition, each.offset) for each in evidence.log]
    dead = {(topic, each.partition, each.offset): at for each, at in evidence.letters.items()}
    commits = [(at, topic, partition, offset) for at, partition, offset in evidence.commits]
    stale, ordered = [], []
    for run in sorted(runs, key=lambda run: run.start):
        (stale if allowances.is_stale(run) else ordered).append(run)

    excused, unexcused, last, rewound = Counter({"by a thawed worker": len(stale)}), [], {}, set()
    for run in ordered:
        before, last[run.record] = last.get(run.record), run
        if before is None or before.outcome == "fail":
            continue
        if may_rewind := allowances.may_rewind(before, run):
            rewound.add(id(run))
        if run.id in poison:
            continue
        if allowances.was_running(before, run):
            excused["was running at a death"] += 1
        elif may_rewind:
            excused["rewound on another host" if evidence.mode == "none" else "rewound to an unconfirmed output"] += 1
        else:
            unexcused.append((str(allowances.burst_at(run.start) or "no fault"), before, run))

    # Nothing waits any longer for a record that was cut off, or that a thawed worker finished.
    out_of_the_way = {(topic, *record): at for record, at in renumbering.cut_off.items()}
    for record, at in [*dead.items(), *((run.record, run.end) for run in stale if run.outcome == "end")]:
        out_of_the_way[record] = min(at, out_of_the_way.get(record, math.inf))
    disorder = promises.out_of_order(
        ordered, "key", out_of_the_way, lambda a, b: id(b) in rewound or allowances.may_rewind(a, b)
    )

    def follows_an_aborted_letter(before, after):
        """A key goes on once the dead letter has its place in a transaction. If that is aborted, both are undone."""
        is_spent = before.attempt >= ATTEMPTS or poison.get(before.id) == "invalid"
        is_undone = id(last[after.record]) in rewound and last[after.record].start >= dead.get(before.record, math.inf)
        return evidence.mode == "exactly-once" and is_spent and is_undone and after.start > (before.end or before.start)

    pauses = [fault.pause for fault in evidence.faults if fault.pause]
    broken = {
        "lost": promises.lost(log, runs, commits, dead),
        "commits moved back": promises.moved_back(commits),
        "out of order": [pair for pair in disorder if not follows_an_aborted_letter(*pair)],
        "run again with no excuse": unexcused,
        "wedged": promises.wedged(log, runs, dead),
        "wrongly given up": sorted(each for each in evidence.letters if each.id not in poison),
        "run while paused": [
            run
            for pause in pauses
            for run in ordered
            if run.partition in pause.partitions and pause.since < run.start < pause.until
        ],
        "handled, but never in the log": renumbering.unexplained,
    }
    return Verdict(broken | ({} if evidence.mode == "none" else judge_outputs(evidence)), excused)
