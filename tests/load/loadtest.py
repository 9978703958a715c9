"""`make loadtest`: kafkasup beside hand-written loops and its peers, on one real broker, in interleaved repeats."""

import argparse
import functools
import json
import os
import re
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from deploy.kafka.broker import Broker
from kafkasup.shared.config.kinds import parse_ranges
from tests.load import codecs, group, outbox, peers, report, state_scale, workloads
from tests.load.contenders import twin
from tests.load.data import Data
from tests.load.measure import measure_each
from tests.support.kafka import Kafka
from tests.support.scene import Scene, keyed
from tests.upgrade.releases import RELEASED

_BY_THEMSELVES = {"state-scale": state_scale, "outbox": outbox, "group": group}
"""Each has a `measure` that gives named figures."""
console = Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else 130)


def check_promises(kafka, folder):
    """With the checkers of the tests and of `make chaos`, which need every call written down."""
    scene = Scene(kafka, folder)
    try:
        scene.topic(8)
        scene.produce(keyed(10_000, 100))
        for scheme in (1, 2):
            scene.begin_again()
            supervisor = scene.start("--scheme", scheme, "--threads", 2 * scheme - 1, host=scheme)
            scene.assert_promises()
            supervisor.kill()
    finally:
        scene.end()


def run_all(kafka, chosen, repeats):
    """Returns a summary of each workload."""
    summaries, began = [], time.monotonic()
    done, total = 0, repeats * sum(len(each.contenders) for each in chosen)

    @functools.cache
    def topic_with(data):
        console.print(f"Producing {data.records:,} records.")
        return data.fill(kafka)

    for workload in chosen:
        results = [[] for _ in workload.contenders]
        for repeat in range(repeats):
            # Every other repeat goes backwards, so that a drift of the machine favours nobody.
            turns = list(zip(workload.contenders, results, strict=True))[:: -1 if repeat % 2 else 1]
            measured = measure_each(kafka, workload, [contender for contender, _ in turns], topic_with)
            for (contender, own), result in zip(turns, measured, strict=True):
                own.append(result)
                done += 1
                outcome = "; ".join(result.faults) or (f"{result.rate:,.0f} a second" if result.rate else "done")
                console.print(
                    f"{time.monotonic() - began:4.0f} s {done}/{total} {workload.name}, {contender.name}: {outcome}"
                )
        summaries.append(report.summarise(workload, results))
    return summaries


def _parser():
    names = [list(dict.fromkeys(each.name for each in own)) for own in (workloads.standard(), workloads.further())]
    names[1] += _BY_THEMSELVES
    parser = argparse.ArgumentParser(prog="make loadtest", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=names[0] + names[1],
        metavar="NAME",
        help=f"Default: {', '.join(names[0])}. There are also: {', '.join(names[1])}.",
    )
    parser.add_argument("--contenders", metavar="REGEX", default="", help="only those whose names match")
    parser.add_argument("--repeats", type=_positive, default=3)
    parser.add_argument("--seconds", type=float, help="how long each run is timed; default: 1 to 3, by the workload")
    parser.add_argument("--peers", action="store_true", help="also other frameworks, each in an environment of its own")
    parser.add_argument(
        "--beside", nargs="+", choices=["plain", RELEASED], default=[], help="also run kafkasup's rows on these builds"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("loadtest-results"), metavar="DIR", help="for JSON and a chart"
    )
    parser.add_argument("--keys", type=_positive, default=10**6, help="for state-scale, which goes to ten times that")
    sweep = parser.add_argument_group("a sweep over processes and threads, in place of the workloads")
    works = "no_op, decode, brief, compute, wait, wait_async, slow_tail or saturate"
    sweep.add_argument("--sweep", metavar="HANDLER", help=f"{works}; or your own function of a Record, as FILE.py:NAME")
    sweep.add_argument("--procs", type=parse_ranges, metavar="LIST", help="default: powers of 2, up to the CPUs")
    sweep.add_argument("--threads", type=parse_ranges, default=(1, 4, 16, 64), metavar="LIST")
    sweep.add_argument("--partitions", type=_positive, help="default: 4 for each of the most procs")
    sweep.add_argument("--records", type=_positive, default=Data.records)
    sweep.add_argument("--values", type=Path, metavar="FILE", help="for your own handler: a value on each line")
    return parser, works


def _positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _sweep(options, parser, works):
    work, cpus = options.sweep, len(os.sched_getaffinity(0))
    file, _, name = work.partition(":")
    if name:
        if not Path(file).is_file():
            parser.error(f"--sweep: there is no file {file}")
        os.environ["PYTHONPATH"], work = str(Path(file).absolute().parent), f"{Path(file).stem}:{name}"
    elif work not in re.findall(r"\w+", works.replace(" or ", " ")) or options.values:
        parser.error(f"--sweep takes {works}, or FILE.py:NAME, which alone goes with --values")
    procs = options.procs or sorted({*(2**n for n in range(cpus.bit_length())), cpus})
    values = tuple(filter(None, options.values.read_bytes().splitlines())) if options.values else ()
    data = Data(options.records, options.partitions or 4 * max(procs), values=values)
    return workloads.sweep(work, procs, options.threads, data, options.seconds or 3)


def _choose(options, parser, works):
    if options.sweep:
        return [_sweep(options, parser, works)]
    chosen = workloads.standard()
    if options.only:
        chosen = [each for each in chosen + workloads.further() if each.name in options.only]
    for index, each in enumerate(chosen):
        contenders = each.contenders + (peers.for_workload(**each.peers) if options.peers and each.peers else [])
        contenders = [contender for contender in contenders if re.search(options.contenders, contender.name)]
        ours = [contender for contender in contenders if contender.kind == "kafkasup"]
        contenders += [twin(contender, build) for contender in ours for build in options.beside]
        chosen[index] = replace(each, contenders=contenders, seconds=options.seconds or each.seconds)
    if not (chosen := [each for each in chosen if each.contenders]) and not _BY_THEMSELVES.keys() & (
        options.only or ()
    ):
        parser.error("no contender matches")
    return chosen


def main():
    parser, works = _parser()
    options = parser.parse_args()
    chosen, began = _choose(options, parser, works), time.monotonic()
    options.out.mkdir(parents=True, exist_ok=True)
    for contender in (contender for each in chosen for contender in each.contenders):
        contender.command()  # Installs a peer now, and not beside a run.
    console.print("Starting Apache Kafka.")
    with Broker(young_mb=1500) as broker, tempfile.TemporaryDirectory() as scratch:
        kafka = Kafka(broker)
        check_promises(kafka, Path(scratch))
        console.print("Both schemes pass the promises' checkers.")
        summaries = run_all(kafka, chosen, options.repeats)
        others = [name for name in options.only or () if name in _BY_THEMSELVES]
        figures = {name: _BY_THEMSELVES[name].measure(kafka, console.print, options) for name in others}
        kafka.close()
    for name, own in figures.items():
        console.print("", report.table_of_figures(name, own))
    for summary in summaries:
        console.print("", report.table_of(summary))
    if not (options.only or options.sweep):
        console.print("", codecs.table(codecs.measure()))
    results = {"machine": report.describe_machine(), "repeats": options.repeats, "workloads": summaries}
    results |= figures
    (options.out / "results.json").write_text(json.dumps(results, indent=1))
    report.draw(summaries, options.out / "chart.svg")
    console.print(
        f"\nMedians of {options.repeats}, in {time.monotonic() - began:.0f} s. JSON and a chart are in {options.out}."
    )
    if any(row["faults"] for summary in summaries for row in summary["rows"]):
        sys.exit("Some runs failed their check, and have no figures.")


if __name__ == "__main__":
    main()
