"""A slice of `make simulate`."""

import os
import subprocess
import sys

import pytest

from tests.simulation.bugs import BUGS, planted
from tests.simulation.planted import hunt
from tests.simulation.simulate import run_seed

SEEDS = range(1, 10)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_and_all_work_ends(seed):
    outcome = run_seed(seed)
    assert not outcome.broken, outcome.explain()
    assert outcome.faults.total() and outcome.records


@pytest.mark.parametrize("workers", [3, pytest.param(64, marks=pytest.mark.long)])
def test_they_hold_among_workers_that_share_work(workers):
    outcomes = [run_seed(seed, sharers=workers) for seed in (2, 4, 5)]
    assert [each.explain(f" --sharers {workers}") for each in outcomes if each.broken] == []
    assert sum(each.lent_calls for each in outcomes)


def test_a_seed_replays_exactly_in_another_process_and_with_a_trace():
    code = "from tests.simulation.simulate import run_seed; print([run_seed(n, len).digest for n in (1, 3)])"
    env = os.environ | {"PYTHONHASHSEED": "1", "KAFKASUP_PLAIN_PYTHON": "1"}
    other = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, check=True)
    first, second = digests = [run_seed(n).digest for n in (1, 3)]
    assert other.stdout.decode().strip() == str(digests)
    assert first != second


def test_a_planted_bug_is_caught():
    checks, _ = hunt("a record that has failed lets go of its lane", first_seed=1, seconds=30)
    assert "out of order" in checks


def test_each_bug_still_has_what_it_wraps():
    for name in BUGS:
        with planted(name):
            pass
