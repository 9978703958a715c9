"""`make chaos`: seeded faults against two supervisors on real Kafka. It ends by itself."""

import argparse
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table

from deploy.kafka.broker import Broker
from tests.chaos.faults import DECK, FAULTS, Fault
from tests.chaos.verdict import judge
from tests.chaos.world import World
from tests.support import promises
from tests.support.kafka import Kafka
from tests.support.scene import Scene
from tests.support.supervisor import peak_memory

MEMORY_LIMIT = 300 * 10**6


def deal(seed, count):
    draw = random.Random(seed)
    return [name for _ in range(0, count, len(DECK)) for name in draw.sample(DECK, len(DECK))][:count]


def run_chaos(scene, seed, names):
    """Returns whether every check passed."""
    console, draw, faults = Console(highlight=False, markup=False, width=100), random.Random(seed), []
    with World(scene, seed) as world:
        for host in "ab":
            world.start(host)
        world.wait_settled()
        for name in names:
            time.sleep(draw.random())  # So that faults fall anywhere between two commits.
            commits = scene.committed()
            fault = Fault(name, time.monotonic(), commits)
            faults.append(fault)
            fault.recovery_s = FAULTS[name](world, fault, draw)
            fault.ended = time.monotonic()
            world.wait_settled()
            console.print(f"{len(faults)}/{len(names)} {name}: recovered in {fault.recovery_s:.2f} s")
        world.finish_producing()
        scene.wait_no_lag()
        peaks = {each["pid"]: peak_memory(each["pid"]) for host in world.hosts.values() for each in host.workers()}
        for host in "ab":
            world.stop(host)
    dead = promises.written_at(scene.dead_letters())
    runs = scene.history.runs()
    verdict = judge(
        produced=scene.produced, runs=runs, commits=scene.commits, dead=dead, poison=world.poison, faults=faults
    )
    verdict.broken["over the memory limit"] = list(promises.over_budget(peaks, MEMORY_LIMIT))

    table = Table("Fault", "Times", "Run again", "Allowed", "Recovery, median", "Worst")
    for name in filter(names.__contains__, FAULTS):
        times = [fault.recovery_s for fault in faults if fault.name == name]
        counts = len(times), verdict.run_again[name], verdict.allowed[name]
        table.add_row(name, *map(str, counts), f"{statistics.median(times):.2f} s", f"{max(times):.2f} s")
    console.print(table)
    console.print(f"Seed {seed}: {len(faults)} faults, {len(scene.produced)} records, {len(dead)} dead letters.")
    console.print(f"Calls by thawed processes, which have no order: {verdict.stale_runs}")
    for check, violations in verdict.broken.items():
        console.print(f"{check}: {len(violations)}", *violations[:3])
    return verdict.passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=len(DECK))
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="kafkasup-chaos-"))
    print(f"Starting Apache Kafka. Logs and the history are in {folder}, which is kept if the run fails.", flush=True)
    with Broker() as broker:
        scene = Scene(Kafka(broker), folder)
        try:
            passed = run_chaos(scene, options.seed, deal(options.seed, options.faults))
        finally:
            scene.end()
    if not passed:
        sys.exit("FAILED")
    shutil.rmtree(folder)
    print("PASSED")


if __name__ == "__main__":
    main()
