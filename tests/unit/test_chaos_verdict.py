"""The chaos run's verdict fails on a broken history, and excuses only what the promises do."""

import pytest

from tests.chaos.faults import Fault
from tests.chaos.verdict import judge
from tests.support.promises import Run

PRODUCED = [("t", 0, n) for n in range(3)]


def run(offset, start, pid=1):
    return Run("t", 0, offset, "k", pid=pid, start=start, end=start + 0.5, outcome="end")


def failed_checks(runs, fault=None, commits=((99, "t", 0, 3),), dead=None):
    faults = [fault] if fault else []
    verdict = judge(produced=PRODUCED, runs=runs, commits=commits, dead=dead or {}, poison=[], faults=faults)
    assert verdict.passed == (not any(verdict.broken.values()))
    return {check for check, violations in verdict.broken.items() if violations}


CLEAN = [run(0, 1), run(1, 2), run(2, 3)]
REWOUND = [*CLEAN, run(1, 20, pid=2), run(2, 21, pid=2)]


def freeze(committed):
    return Fault("freeze", 10, {("t", 0): committed}, lost_session={1}, frozen=1, ended=25)


@pytest.mark.parametrize(
    ("history", "failed"),
    [
        ({"runs": CLEAN}, set()),
        ({"runs": CLEAN[:2]}, {"lost", "wedged"}),
        ({"runs": CLEAN, "commits": [(8, "t", 0, 3), (9, "t", 0, 2)]}, {"commits moved back"}),
        ({"runs": [run(1, 1), run(0, 2), run(2, 3)]}, {"out of order"}),
        ({"runs": CLEAN[:2], "dead": {("t", 0, 2): 4}}, {"wrongly given up"}),
        ({"runs": [*CLEAN, run(2, 20, 2)], "fault": Fault("kill", 10, {}, allowance=1)}, set()),
        ({"runs": [*CLEAN, run(2, 20, 2)], "fault": Fault("leave", 10, {})}, {"run again past the allowance"}),
        (
            {"runs": REWOUND, "fault": Fault("kill", 10, {}, allowance=4)},
            {"out of order", "crashes that were not cheap"},
        ),
        ({"runs": [*REWOUND, run(2, 25.1)], "fault": freeze(1)}, set()),
        ({"runs": [*REWOUND, run(1, 25.1), run(2, 25.7)], "fault": freeze(1)}, set()),
        ({"runs": REWOUND, "fault": freeze(2)}, {"out of order", "run again past the allowance"}),
    ],
)
def test_verdict(history, failed):
    assert failed_checks(**history) == failed
