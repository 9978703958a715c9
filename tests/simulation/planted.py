"""`make planted`: runs the simulation with each of `bugs.py` in turn."""

import argparse
import itertools
import sys

from tests.simulation.bugs import BUGS, planted
from tests.simulation.simulate import Tally, run_seed


def hunt(name, first_seed, seconds):
    """Returns the checks that caught it, and what it took to get there.

    An exception is no catch: a wrapper that no longer fits what it wraps would raise one.
    """
    tally, raised = Tally(), 0
    with planted(name):
        for seed in itertools.count(first_seed):
            tally.add(outcome := run_seed(seed))
            raised += (has_raised := "an exception" in outcome.broken)
            checks = [] if has_raised else list(outcome.broken)
            if checks or tally.cpu_s >= seconds:
                break
    cost = f"up to seed {seed}, {tally.faults.total():,} faults, {tally.cpu_s:.1f} s"
    return checks, cost + (f", {raised} seeds raised" if raised else "")


def main():
    parser = argparse.ArgumentParser(prog="make planted", description="The seeds must pass with no bug planted.")
    parser.add_argument("words", nargs="?", default="", help="only the bugs with this in their names")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seconds", type=float, default=60, help="how much CPU time for each bug")
    options, caught = parser.parse_args(), 0
    for name in (names := [each for each in BUGS if options.words in each]):
        checks, cost = hunt(name, options.seed, options.seconds)
        caught += bool(checks)
        print(f"{'caught' if checks else 'MISSED'}: {name} ({cost}) {', '.join(checks)}", flush=True)
    print(f"{caught} of {len(names)} caught.")
    return caught < len(names)


if __name__ == "__main__":
    sys.exit(main())
