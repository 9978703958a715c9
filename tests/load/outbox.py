"""`make loadtest ARGS="--only outbox"`: a store that sends, an outbox and a Producer. The database is PostgreSQL."""

import json
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from deploy.postgres import Postgres
from kafkasup import Producer
from kafkasup.shared.api.outputs import Output
from kafkasup.shared.sql.outbox_rows import adding
from kafkasup.stores import Outbox
from tests.support.databases import Database
from tests.support.scene import Scene
from tests.support.waiting import wait_until

_PARTITIONS, _KEYS, _RECORDS, _EVENTS, _MANY = 8, 1000, 12_000, 2000, 300_000
_APP = """
    import psycopg
    from kafkasup.stores import IdTable, Outbox

    app, connect, out = App(), lambda: psycopg.connect(os.environ["DB"]), os.environ.get("OUT")
    if os.environ.get("RELAYS"):
        app.relay(Outbox(connect))
    else:
        @app.handler(store=IdTable(connect, id=lambda record: record.value[:12].decode()))
        def handle(record, context):
            context.connection.execute("INSERT INTO seen VALUES (%s)", [int(record.value[:12])])
            if out:
                context.send(out, record.value, key=record.key)
"""


def measure(kafka, note, options):
    """Medians of the repeats. A share compares two runs of one repeat, whose order alternates."""
    found = defaultdict(list)
    with Postgres() as server:
        bench = _Bench(kafka, server)
        pairs = {
            ("A store, records a second", "The same store that sends, exactly once"): bench.store_rate,
            ("An outbox of 100,000 rows, rows a second", "One of 1,000,000"): bench.backlog_rate,
            ("A bare produce() loop, records a second", "Producer.send_many"): bench.producer_rate,
        }
        for repeat in range(options.repeats):
            for names, rate_of in pairs.items():
                rates = {which: rate_of(which) for which in (False, True)[:: -1 if repeat % 2 else 1]}
                for name, figure in zip(names, (rates[False], rates[True]), strict=True):
                    found[name].append(figure)
                found[f"{names[1]}: its share"].append(rates[True] / rates[False])
                note(f"{names[0]}: {rates[False]:,.0f}. {names[1]}: {rates[True]:,.0f}.")
            for name, figure in zip(("p50", "p99"), np.percentile(bench.delays_ms(), [50, 99]), strict=True):
                found[f"From a web app's commit to a reader, {name}, ms"].append(figure)
    return {name: statistics.median(own) for name, own in found.items()}


def _key(number):
    return b"key-%d" % (number % _KEYS)


def _value(number):
    return b"%012d" % number + b"x" * 88


class _Bench:
    def __init__(self, kafka, server):
        self._kafka, self._server = kafka, server

    def store_rate(self, sends):
        """From the first row to the last, and then to the last output's deletion."""
        with self._scene() as (scene, db, out):
            db.sql("CREATE TABLE seen (n INTEGER)")
            scene.topic(_PARTITIONS)
            scene.produce([{"key": _key(n), "value": _value(n)} for n in range(_RECORDS)])
            scene.start("--exactly-once", env={"DB": db.url, **({"OUT": out} if sends else {})})
            with db.connect(autocommit=True) as watcher:

                def count(table):
                    return watcher.execute(f"SELECT COUNT(*) FROM {table}").fetchone()[0]

                wait_until(lambda: count("seen") > 500, "it has warmed up")
                began, first = time.monotonic(), count("seen")
                while count("seen") < _RECORDS or count("kafkasup_outbox"):
                    assert time.monotonic() < began + 300, "It does not come to an end."
                    time.sleep(0.05)
                rate = (_RECORDS - first) / (time.monotonic() - began)
            assert [n for (n,) in db.sql("SELECT n FROM seen ORDER BY n")] == list(range(_RECORDS))
            self._check(out, _RECORDS * sends)
            return rate

    def backlog_rate(self, is_large):
        """From the first batch in Kafka to the last."""
        count = 100_000 * 10**is_large
        with self._scene() as (scene, db, out):
            with db.connect() as connection, connection.cursor() as cursor:
                with cursor.copy("COPY kafkasup_outbox (name, added_at, size, topic, record) FROM STDIN") as copy:
                    for n in range(count):
                        copy.write_row(adding("default", [Output(out, _value(n), _key(n), 200)])[0][1])
                cursor.execute("CHECKPOINT")
            scene.start(env={"DB": db.url, "RELAYS": "1"})

            def written():
                return sum(self._kafka.ends(out, _PARTITIONS).values())

            first, began = wait_until(written, "it publishes"), time.monotonic()
            while (last := written()) < count:
                assert time.monotonic() < began + 600, "It does not come to an end."
                time.sleep(0.05)
            rate = (last - first) / (time.monotonic() - began)
            wait_until(lambda: not db.sql("SELECT 1 FROM kafkasup_outbox LIMIT 1"), "the outbox is empty")
            self._check(out, count)
            return rate

    def delays_ms(self):
        """At 200 events a second, each in a transaction of its own. The first tenth warms up."""
        with self._scene() as (scene, db, out), ThreadPoolExecutor(1) as pool, db.connect() as connection:
            scene.start(env={"DB": db.url, "RELAYS": "1"}).wait_running()
            reading = pool.submit(lambda: [(e.value(), time.monotonic()) for e in self._read(out, _EVENTS)])
            outbox, began, committed = Outbox(db.connect), time.monotonic(), []
            for n in range(_EVENTS):
                time.sleep(max(began + n / 200 - time.monotonic(), 0))
                outbox.send(connection, out, n, key=_key(n))
                committed.append(time.monotonic())
                connection.commit()
            read_at = {json.loads(value): at for value, at in reading.result()}
            return [(read_at[n] - committed[n]) * 1000 for n in range(_EVENTS // 10, _EVENTS)]

    def producer_rate(self, is_ours):
        """In calls of 10,000 records. The bare loop has the same guarantees, and waits only at its end."""
        out, kafka = self._kafka.create_topic(_PARTITIONS), self._kafka
        keys, values, errors = list(map(_key, range(_MANY))), list(map(_value, range(_MANY))), []
        if is_ours:
            with Producer(brokers=kafka.broker.address) as ours:
                ours.send(out, values[0], key=keys[0])
                began = time.monotonic()
                for at in range(1, _MANY, 10_000):
                    ours.send_many(out, values[at : at + 10_000], keys=keys[at : at + 10_000])
                took_s = time.monotonic() - began
        else:
            bare = kafka.producer(**{"enable.idempotence": True, "linger.ms": 5, "queue.buffering.max.messages": 0})

            def report(error, _):
                if error is not None:
                    errors.append(error)

            bare.produce(out, values[0], keys[0])
            bare.flush()
            began = time.monotonic()
            for n in range(1, _MANY):
                bare.produce(out, values[n], keys[n], on_delivery=report)
                if n % 1000 == 0:
                    bare.poll(0)
            bare.flush()
            took_s = time.monotonic() - began
        assert errors == []
        self._check(out, _MANY)
        kafka.delete_topic(out)
        return _MANY / took_s

    @contextmanager
    def _scene(self):
        with tempfile.TemporaryDirectory(prefix="kafkasup-load-") as folder:
            scene, db = Scene(self._kafka, Path(folder)), Database(self._server.new_database())
            scene.write_app(_APP)
            Outbox(db.connect).create_tables()
            try:
                yield scene, db, (out := self._kafka.create_topic(_PARTITIONS))
            finally:
                scene.end()
            self._kafka.delete_topic(out)
            db.sql("DROP SCHEMA public CASCADE")  # Or its vacuum would run beside the next.

    def _check(self, topic, count):
        """Each is there once, in its key's order."""
        last, found = {}, self._kafka.read(topic)
        for each in found:
            number = int(each.value()[:12])
            assert number == last.get(each.key(), number % _KEYS - _KEYS) + _KEYS
            last[each.key()] = number
        assert len(found) == count

    def _read(self, topic, count):
        config, until = {"group.id": "unused", "fetch.wait.max.ms": 100}, time.monotonic() + 120
        with closing(Consumer(self._kafka.config | config)) as consumer:
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(_PARTITIONS)])
            while count:
                assert time.monotonic() < until, "Some events never came."
                if (message := consumer.poll(0.1)) is not None and not message.error():
                    count -= 1
                    yield message
