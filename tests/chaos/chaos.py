"""`make chaos`: seeded, overlapping faults against two supervisors on three real brokers. It ends by itself."""

import argparse
import pickle
import random
import shutil
import signal
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rich.console import Console
from rich.table import Table

from deploy.kafka.cluster import Cluster
from tests.chaos.allowances import Allowances
from tests.chaos.database import DATABASE_MODE, DatabaseWorld
from tests.chaos.deck import DATABASE_DECK, DECK, KINDS, STATE_DECK, deal
from tests.chaos.evidence import MODES, Burst, Fault
from tests.chaos.state import STATE_MODES, StateWorld
from tests.chaos.world import World
from tests.support import promises
from tests.support.kafka import Kafka
from tests.support.scene import Scene
from tests.support.supervisor import peak_memory

MEMORY_LIMIT = 300 * 10**6
WORLDS = dict.fromkeys(MODES, (World, DECK)) | dict.fromkeys(STATE_MODES, (StateWorld, STATE_DECK))
WORLDS[DATABASE_MODE] = DatabaseWorld, DATABASE_DECK


def strike(world, burst, draw):
    """The longest fault strikes first, and the others while it is under way."""
    longest, is_over = max(KINDS[fault.name].lasts_s for fault in burst.faults), threading.Event()

    def run(fault, draw):
        kind = KINDS[fault.name]
        if fault is not burst.faults[0]:
            is_over.wait(draw.uniform(0, max(longest - kind.lasts_s, longest / 3)))
        fault.began = time.monotonic()
        try:
            fault.recovery_s = kind.strike(world, fault, draw)
        finally:
            fault.ended = time.monotonic()
            if fault is burst.faults[0]:
                is_over.set()

    with ThreadPoolExecutor(len(burst.faults)) as pool:
        list(pool.map(run, burst.faults, [random.Random(draw.random()) for _ in burst.faults]))


def run_chaos(scene, seed, plan, mode, shares_work=False):
    """`plan` has the names of each burst's faults. Returns whether every check passed."""
    console, draw, bursts = Console(highlight=False, markup=False, soft_wrap=True), random.Random(seed), []
    with WORLDS[mode][0](scene, seed, mode, shares_work) as world:
        for host in "ab":
            world.start(host)
        world.wait_settled()
        for names in plan:
            time.sleep(draw.random())  # So that faults fall anywhere between two commits.
            faults = [Fault(name) for name in sorted(names, key=lambda name: -KINDS[name].lasts_s)]
            bursts.append(burst := Burst(faults, time.monotonic()))
            console.print(f"{time.strftime('%X')} {len(bursts)}/{len(plan)} {burst}")
            strike(world, burst, draw)
            world.wait_settled()
            burst.ended = time.monotonic()
        world.finish()
        peaks = {each.pid: peak_memory(each.find().pid) for each in world.workers()}
        for host in "ab":
            world.stop(host)
        evidence = world.evidence(bursts)
    (scene.folder / "evidence.pickle").write_bytes(pickle.dumps(evidence))
    verdict = world.judge(evidence)
    verdict.broken["over the memory limit"] = list(promises.over_budget(peaks, MEMORY_LIMIT))
    if shares_work and mode not in ("forwarded-state", DATABASE_MODE):
        allowances = Allowances(evidence)
        lent = sum(allowances.owner_of(run) != run.pid for run in evidence.runs)
        console.print(f"{lent} calls were of records that another worker had lent.")
        verdict.broken["nothing was lent"] = [] if lent else [mode]
    report(console, evidence, verdict, world.refusals)
    return verdict.passed


def report(console, evidence, verdict, refusals):
    table, faults = Table("Fault", "Times", "Recovery, median", "Worst"), evidence.faults
    for name in KINDS:
        if times := [fault.recovery_s for fault in faults if fault.name == name]:
            table.add_row(name, str(len(times)), f"{statistics.median(times):.2f} s", f"{max(times):.2f} s")
    console.print(table)
    overlapped = sum(any(a is not b and a.began < b.ended and b.began < a.ended for b in faults) for a in faults)
    console.print(f"{len(faults)} faults in {len(evidence.bursts)} bursts. {overlapped} overlapped another.")
    cut_off = sum(fault.cut.end - fault.cut.offset for fault in faults if fault.cut)
    console.print(f"{len(evidence.log)} records, {cut_off} more cut off, {len(evidence.letters)} dead letters.")
    if outputs := evidence.outputs:
        different = len({(each.record, each.part) for each in outputs})
        console.print(f"Java's consumer read {len(outputs)} outputs, of which {len(outputs) - different} were repeats.")
    for refusal in dict.fromkeys(refusals):
        console.print(f"Typed again: {refusal}")
    for reason, count in verdict.excused.items():
        console.print(f"Calls excused, {reason}: {count}")
    for check, violations in verdict.broken.items():
        console.print(f"{check}: {len(violations)}", *violations[:3], sep="\n  ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=len(DECK), help="by default every kind, at least once")
    parser.add_argument("--at-once", type=int, choices=(1, 2, 3), default=3, help="the most faults in a burst")
    parser.add_argument("--burst", action="append", metavar="'A + B'", help="run these faults instead; repeatable")
    parser.add_argument("--outputs", choices=WORLDS, help="what handlers do; by default each in turn")
    parser.add_argument(
        "--share-work",
        action=argparse.BooleanOptionalAction,
        help="and --preload; by default for a quarter of the bursts",
    )
    options = parser.parse_args()
    deck = WORLDS[options.outputs or "none"][1]
    plan = [each.split(" + ") for each in options.burst or ()] or deal(
        options.seed, options.faults, options.at_once, deck
    )
    if unknown := {name for names in plan for name in names} - KINDS.keys():
        parser.error(f"there is no fault {unknown.pop()!r}. These exist: {'; '.join(KINDS)}")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="kafkasup-chaos-"))
    print(f"Seed {options.seed}. Logs and the history are in {folder}, which is kept if the run fails.", flush=True)
    with Cluster({"auto.create.topics.enable": "false"}) as cluster:
        parts = [(mode, bool(options.share_work)) for mode in ([options.outputs] if options.outputs else MODES)]
        if options.share_work is None and not options.outputs:
            parts.append((MODES[options.seed % len(MODES)], True))
        parts, passed = [(*part, plan[n :: len(parts)]) for n, part in enumerate(parts[: len(plan)])], True
        if not (options.outputs or options.burst):
            with_state = deal(options.seed, options.faults // 2, options.at_once, STATE_DECK)
            parts += [(mode, bool(options.share_work), with_state[n::2]) for n, mode in enumerate(STATE_MODES)]
            with_database = deal(options.seed, options.faults // 4, options.at_once, DATABASE_DECK)
            parts.append((DATABASE_MODE, False, [["kill the database", "kill a worker"], *with_database]))
        for mode, shares_work, own_plan in parts:
            print(f"Outputs: {mode}.{' Workers share work.' * shares_work}", flush=True)
            (own := folder / f"{mode}{'-shared' * shares_work}").mkdir()
            scene = Scene(Kafka(cluster), own)
            try:
                passed &= run_chaos(scene, options.seed, own_plan, mode, shares_work)
            finally:
                scene.end()
                for node in cluster.nodes.values():
                    shutil.copy(node.log, folder / f"kafka-{node.id}.log")
    if not passed:
        sys.exit("FAILED")
    shutil.rmtree(folder)
    print("PASSED")


if __name__ == "__main__":
    main()
