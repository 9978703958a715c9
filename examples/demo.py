"""`make demo`: sample orders through the real supervisor, on librdkafka's embedded cluster."""

import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from confluent_kafka import Producer
from rich.progress import MofNCompleteColumn, Progress

ORDERS, CUSTOMERS, PROCS, THREADS = 5000, 200, 2, 8
PATIENCE_S = 60
KAFKASUP = [sys.executable, "-m", "kafkasup"]


def produce_orders(producer: Producer) -> list[dict[str, Any]]:
    draw = random.Random(1)
    orders = [
        {"id": n, "customer": f"customer-{draw.randrange(CUSTOMERS)}", "cents": draw.randrange(100, 20_000)}
        for n in range(ORDERS)
    ]
    for order in orders:
        producer.produce("orders", json.dumps(order).encode(), str(order["customer"]).encode())
    producer.flush()
    return orders


def show_progress(db: sqlite3.Connection, supervisor: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    booked = 0
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
        task = progress.add_task("Booking", total=ORDERS)
        while booked < ORDERS and supervisor.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
            if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'booked'").fetchone():
                booked = db.execute("SELECT count(*) FROM booked").fetchone()[0]
                progress.update(task, completed=booked)


def run(folder: Path) -> bool:
    # The cluster lives inside this producer, on a loopback port that the workers can reach.
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    (broker,) = producer.list_topics(timeout=10).brokers.values()
    orders = produce_orders(producer)
    print(f"Produced {ORDERS} orders from {CUSTOMERS} customers to an embedded Kafka cluster.")

    db = sqlite3.connect(folder / "orders.db", timeout=30)
    db.execute("PRAGMA journal_mode = WAL")
    environ = os.environ | {"ORDERS_DB": str(folder / "orders.db"), "KAFKASUP_RUN_DIR": str(folder / "run")}
    command = ["start", "orders:app", "--procs", str(PROCS), "--threads", str(THREADS), "-g", "demo"]
    # The embedded cluster takes nearly a session timeout for each rebalance.
    command += ["-b", f"{broker.host}:{broker.port}", "-X", "session.timeout.ms=3000"]
    print("$ kafkasup", *command, flush=True)
    with (folder / "log").open("wb") as log:
        supervisor = subprocess.Popen([*KAFKASUP, *command], cwd=Path(__file__).parent, env=environ, stderr=log)
    try:
        show_progress(db, supervisor)
        for name in ("status", "stop"):
            print(f"$ kafkasup {name}", flush=True)
            subprocess.run([*KAFKASUP, name], env=environ, check=False)
    finally:
        supervisor.terminate()
        supervisor.wait()

    booked = db.execute("SELECT customer, id, cents FROM booked ORDER BY customer, rowid").fetchall()
    expected = sorted((order["customer"], order["id"], order["cents"]) for order in orders)
    if booked != expected or supervisor.returncode:
        print((folder / "log").read_text())
        print(f"FAILED: {len(booked)} booked, as expected: {booked == expected}, exit code {supervisor.returncode}.")
        return False
    print(f"Checked: all {ORDERS} orders were booked once, and each customer's in order.")
    return True


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="kafkasup-demo-") as temporary:
        sys.exit(0 if run(Path(temporary)) else 1)
