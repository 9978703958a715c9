"""A chaos run whose app has a store that sends, beside a web app that adds to an outbox. PostgreSQL is killed too."""

import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psycopg

from deploy.postgres import Postgres
from kafkasup.stores import Outbox
from tests.chaos.verdict import Verdict
from tests.chaos.world import PATIENCE_S, World
from tests.support import promises
from tests.support.databases import Database
from tests.support.kafka import origin_of
from tests.support.pipeline import PARTS, output_of
from tests.support.waiting import wait_until

DATABASE_MODE, _WRITERS, _KEYS = "database", 3, 10


class DatabaseWorld(World):
    def __init__(self, scene, seed, mode, shares_work):
        super().__init__(scene, seed, "exactly-once", shares_work=False)
        self._stack, self._seed = ExitStack(), seed
        self.server = self._stack.enter_context(Postgres())
        self._db = Database(self.server.new_database())
        self._db.sql("CREATE TABLE seen (p INTEGER, o BIGINT); CREATE TABLE orders (id SERIAL, key TEXT)")
        self._outbox, self._events = Outbox(self._db.connect), self.kafka.create_topic(6, replication=3)
        self._outbox.create_tables()
        self.env |= {"DATABASE": self._db.url, "STORE": "ids" if seed % 2 else "offsets"}

    def __enter__(self):
        pool = self._stack.enter_context(ThreadPoolExecutor(_WRITERS))
        self._writing = [pool.submit(self._keep_ordering, random.Random(self._seed + n)) for n in range(_WRITERS)]
        return super().__enter__()

    def __exit__(self, *raised):
        with self._stack:
            super().__exit__(*raised)
            self._kept = self._read_tables() if raised[0] is None else None

    def _keep_ordering(self, draw):
        """Some transactions commit late, and some roll back. A row's id is drawn while its key is locked."""
        while not self._load_ended.wait(0.1):
            with suppress(psycopg.OperationalError), self._db.connect() as db:
                while not self._load_ended.wait(0.03):
                    key, name = f"k{draw.randrange(_KEYS)}", f"{draw.getrandbits(64):x}"
                    self._outbox.send(db, self._events, name, key=key)
                    db.execute("INSERT INTO orders (key) VALUES (%s)", [f"{key} {name}"])
                    time.sleep(0.3 * (draw.random() < 0.03))
                    db.rollback() if draw.random() < 0.1 else db.commit()

    def finish(self):
        super().finish()
        for each in self._writing:
            each.result()
        wait_until(lambda: not self._db.sql("SELECT 1 FROM kafkasup_outbox LIMIT 1"), "the outbox empties", PATIENCE_S)

    def _read_tables(self):
        orders = [key.split() for (key,) in self._db.sql("SELECT key FROM orders ORDER BY id")]
        return [(self.topic, *row) for row in self._db.sql("SELECT * FROM seen")], orders

    def judge(self, evidence):
        (rows, orders), read = self._kept, self.kafka.read
        records = {(self.topic, each.partition(), each.offset()): each for each in read(self.topic)}
        letters, outputs = [origin_of(each) for each in read(self._letters)], list(map(output_of, read(self._out)))
        events = [[each.key().decode(), each.value().decode()] for each in read(self._events)]
        sent, wanted = Counter((e.record, e.part) for e in outputs), Counter((r, n) for r in rows for n in range(PARTS))
        print(f"{len(rows)} rows have {len(outputs)} outputs. {len(orders)} orders have {len(events)} events.")
        given_up = Counter(rows + letters)
        broken = {
            "not one row or one dead letter": [each for each in records.keys() | given_up if given_up[each] != 1],
            "wrongly given up": [each for each in letters if "poison" not in json.loads(records[each].value())],
            "a row without its outputs": list(wanted - sent),
            "an output twice, or without its row": list(sent - wanted),
            "outputs out of order": promises.outputs_out_of_order(outputs),
            "keys whose events are not their orders, in commit order": [
                key
                for key in {each[0] for each in orders + events}
                if [each for each in events if each[0] == key] != [each for each in orders if each[0] == key]
            ],
            "nothing was ordered": [] if orders else [0],
        }
        return Verdict(broken, Counter())


def kill_database(world, fault, draw):
    world.server.stop()
    time.sleep(draw.uniform(0.5, 3))
    world.server.start()
    back_at = time.monotonic()
    return world.wait_flowing() - back_at
