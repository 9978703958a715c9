"""`make loadtest`: both schemes beside a bare consume() loop, on one real broker, in interleaved repeats."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Table

from deploy.kafka.broker import Broker
from tests.support.kafka import Kafka, unique
from tests.support.scene import Scene, keyed
from tests.support.supervisor import Supervisor, clean_environ

ROOT = Path(__file__).parents[2]
PARTITIONS, KEYS, VALUE_BYTES = 8, 10_000, 100
BARE = "bare consume() loop"
CONTENDERS = {
    BARE: None,
    "scheme 1, 1 thread": ["--scheme", 1, "--threads", 1],
    "scheme 2, key order, 4 threads": ["--scheme", 2, "--threads", 4],
}


def fill(kafka, records):
    topic = kafka.create_topic(PARTITIONS)
    producer = kafka.producer(**{"linger.ms": 50})
    for n in range(records):
        producer.produce(topic, bytes(VALUE_BYTES), b"key-%d" % (n % KEYS))
        if n % 50_000 == 0:
            producer.flush()
    producer.flush()
    assert sum(kafka.ends(topic).values()) == records
    return topic


def measure(kafka, topic, records, flags, folder):
    """Records a second, in one unpinned process, after a tenth of them as a warm-up."""
    group = unique("load")
    env = {"LOADTEST_FOLDER": str(folder), "LOADTEST_RECORDS": str(records)}
    if flags is None:
        command = [sys.executable, "-m", "tests.load.bare_loop", kafka.broker.address, group, topic]
        subprocess.run(command, cwd=ROOT, env=clean_environ(**env), check=True, timeout=300)
    else:
        arguments = ["tests.load.counting_app:no_op", "-b", kafka.broker.address, "-g", group, "-t", topic]
        arguments += ["--procs", 1, "--no-pin", "--run-dir", folder / "run", *flags]
        supervisor = Supervisor(arguments, cwd=ROOT, run_dir=folder / "run", log=folder / "log", env=env)
        try:
            supervisor.wait_for((folder / "rate").exists, "the last record", 300)
        finally:
            supervisor.stop()
        assert f"Stopped after {records} records." in supervisor.log(), supervisor.log()
        assert kafka.committed(group, [topic]) == kafka.ends(topic)
        kafka.close()
    return json.loads((folder / "rate").read_text())


def check_promises(kafka, flags, folder):
    """Writing down every call costs more than what is measured, so this is a run of its own."""
    scene = Scene(kafka, folder)
    try:
        scene.topic(PARTITIONS)
        scene.produce(keyed(50_000, KEYS // 10))
        scene.start(*flags)
        scene.assert_promises()
    finally:
        scene.end()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    console = Console(highlight=False)
    rates = {name: [] for name in CONTENDERS}
    console.print("Starting Apache Kafka.")
    with Broker() as broker, tempfile.TemporaryDirectory() as scratch:
        kafka = Kafka(broker)
        for name, flags in list(CONTENDERS.items())[1:]:
            check_promises(kafka, flags, Path(tempfile.mkdtemp(dir=scratch)))
            console.print(f"{name}: nothing lost, out of order or run again.")
        console.print(f"Producing {options.records:,} records of {VALUE_BYTES} bytes to {PARTITIONS} partitions.")
        topic = fill(kafka, options.records)
        for repeat in range(options.repeats):
            for name, flags in CONTENDERS.items():
                rates[name].append(measure(kafka, topic, options.records, flags, Path(tempfile.mkdtemp(dir=scratch))))
                console.print(f"{repeat + 1}/{options.repeats} {name}: {rates[name][-1]:,.0f} records/s")
    table = Table("No-op handler", "records/s, median", "share of bare loop", "range")
    for name, own in rates.items():
        shares = [rate / bare for rate, bare in zip(own, rates[BARE], strict=True)]
        figures = f"{statistics.median(own):,.0f}", f"{statistics.median(shares):.2f}"
        table.add_row(name, *figures, f"{min(shares):.2f} to {max(shares):.2f}")
    console.print(table)


if __name__ == "__main__":
    main()
