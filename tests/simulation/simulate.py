"""`make simulate`: runs one seed after another, and prints what struck."""

import argparse
import gc
import itertools
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

from greenlet import getcurrent

from kafkasup.shared.logs import logger
from tests.simulation.state.world import StateWorld
from tests.simulation.world import World


def _is_alive(record):
    """The threads of a dead process unwind through kafkasup's handlers of errors."""
    return getattr(getattr(getcurrent(), "process", None), "code", None) is None


@contextmanager
def _log_to(sink):
    """With no sink kafkasup's logger returns at once."""
    with ExitStack() as stack:
        if sink is None:
            logger.disable("kafkasup")
            stack.callback(logger.enable, "kafkasup")
        else:
            stack.callback(logger.remove, logger.add(sink, format="{message}", filter=_is_alive, catch=False))
        yield


def has_state(seed):
    return seed % 10 >= 8


def run_seed(seed, trace=None, sharers=None):
    world = (StateWorld if has_state(seed) else World)(seed, trace, sharers=sharers)
    with _log_to(trace and (lambda line: world.note("LOG {}", line.rstrip()))):
        return world.run()


class Tally:
    def __init__(self):
        self.faults, self.excused, self.failed = Counter(), Counter(), []
        self.seeds = self.records = self.calls_in_storms = self.lent_calls = self.switches = self.virtual_s = 0
        self._began = time.process_time()

    @property
    def cpu_s(self):
        return time.process_time() - self._began

    def add(self, outcome):
        self.faults += outcome.faults
        self.excused += outcome.excused
        self.failed += [outcome.seed] if outcome.broken else []
        self.seeds += 1
        self.records += outcome.records
        self.calls_in_storms += outcome.calls_in_storm
        self.lent_calls += outcome.lent_calls
        self.switches += outcome.switches
        self.virtual_s += outcome.virtual_s

    def __str__(self):
        def table(counts):
            return [f"{count:>11,}  {name}" for name, count in counts.most_common()]

        return "\n".join(
            [
                "Faults that struck:",
                *table(self.faults),
                "Calls that the promises allow, though they repeat a record or have no order:",
                *table(self.excused),
                f"{self.faults.total():,} faults in {self.cpu_s:,.0f} s of CPU and {self.virtual_s / 3600:,.1f} "
                f"virtual hours. {self.records:,} records, and {self.calls_in_storms:,} calls while faults struck.",
                f"{self.lent_calls:,} calls were of records that another worker had lent.",
                f"{self.switches:,} times a thread was held up between two lock sections, which counts as no fault.",
                f"{self.seeds:,} seeds, of which {len(self.failed)} failed. {' '.join(map(str, self.failed))}",
            ]
        )


def main():
    parser = argparse.ArgumentParser(prog="make simulate", description="It ends at the first limit that it reaches.")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, help="how many seeds")
    parser.add_argument("--faults", type=int, default=1_000_000, help="how many faults")
    parser.add_argument("--seconds", type=float, default=600, help="how much CPU time")
    parser.add_argument("--failures", type=int, default=1, help="how many failed seeds")
    parser.add_argument("--sharers", type=int, help="in every seed, so many workers on a host share work")
    parser.add_argument("--state", action="store_true", help="only seeds whose app has state: those that end in 8 or 9")
    parser.add_argument("--trace", action="store_true", help="print all that happens, with the workers' logs")
    options, tally = parser.parse_args(), Tally()

    def end_after_this_seed(*_):
        options.seconds = 0
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    signal.signal(signal.SIGINT, end_after_this_seed)
    logger.remove()
    seeds = filter(has_state, itertools.count(options.seed)) if options.state else itertools.count(options.seed)
    gc.freeze()
    gc.disable()  # Nearly all of a seed's objects live until its end.
    for seed in itertools.islice(seeds, options.seeds):
        tally.add(outcome := run_seed(seed, print if options.trace else None, options.sharers))
        if outcome.broken:
            print(outcome.explain(f" --sharers {options.sharers}" if options.sharers else ""), flush=True)
        gc.collect()
        is_enough = tally.faults.total() >= options.faults or tally.cpu_s >= options.seconds
        if is_enough or len(tally.failed) >= options.failures:
            break
    print(tally)
    return bool(tally.failed)


if __name__ == "__main__":
    sys.exit(main())
