"""A store that sends, and an outbox for web apps, with real supervisors."""

import json
import os
import signal
from contextlib import closing

import pytest

from kafkasup.stores import Outbox
from tests.support.databases import Database
from tests.support.pipeline import Pipeline
from tests.support.scene import keyed
from tests.support.supervisor import is_alive
from tests.support.waiting import wait_until

PLAIN = """
    import sqlite3, sending_app
    from kafkasup.stores import IdTable

    app = App()
    store = IdTable(lambda: sqlite3.connect(os.environ["DB"], timeout=20), id=lambda r: f"{r.partition}-{r.offset}")

    @app.handler(store=store, no_retry=Invalid)
    def handle(record, context):
        context.connection.execute(f"INSERT INTO seen VALUES ({record.partition}, {record.offset})")
        sending_app.attempt([record], context, threading.get_ident())
"""
ASYNC = """
    import asyncio, asyncpg, sending_app
    from kafkasup.stores import IdTable

    app = App()
    store = IdTable(lambda: asyncpg.connect(os.environ["DB"], ssl=False), id=lambda r: f"{r.partition}-{r.offset}")

    @app.handler(store=store, no_retry=Invalid)
    async def handle(record, context):
        await context.connection.execute("INSERT INTO seen VALUES ($1, $2)", record.partition, record.offset)
        sending_app.attempt([record], context, id(asyncio.current_task()))
"""
RELAY = """
    from databases import Database
    from kafkasup.stores import Outbox

    app = App()
    app.relay(Outbox(Database(os.environ["DB"]).connect))
"""


def start_store(scene, pipeline, database, source, *flags):
    database.sql("CREATE TABLE IF NOT EXISTS seen (p INTEGER, o INTEGER)")
    scene.write_app(source)
    return pipeline.start(*flags, app="app:app", env={"DB": database.url})


def assert_rows(scene, database, poison=()):
    assert sorted(database.sql("SELECT * FROM seen")) == sorted(e[1:] for e in scene.produced if e not in poison)
    wait_until(lambda: not database.sql("SELECT 1 FROM kafkasup_outbox"), "the saved outputs are deleted")


@pytest.mark.long_unless(kind="postgres", is_exact=True)
@pytest.mark.parametrize(("kind", "source"), [("sqlite", PLAIN), ("postgres", ASYNC)], ids=["sqlite", "postgres"])
def test_each_row_has_its_outputs_though_workers_are_killed(scene, request, kind, source, is_exact):
    pipeline, database = Pipeline(scene, is_exact=is_exact), Database.new(kind, request)
    poison = scene.produce(keyed(1, 1, poison="invalid"))
    supervisor = start_store(scene, pipeline, database, source, "--threads", 2)
    for _ in range(2):
        seen = len(scene.history.runs())
        scene.produce(keyed(150, 20, sleep=0.003))
        wait_until(lambda seen=seen: len(scene.history.runs()) > seen + 50, "records run")
        os.kill(supervisor.pids()[0], signal.SIGKILL)
    pipeline.assert_promises(poison, repeats=600)
    assert_rows(scene, database, poison)


@pytest.mark.long
def test_no_output_tells_of_a_row_that_postgres_refused_at_the_commit(scene, postgres):
    pipeline, database = Pipeline(scene, is_exact=False, partitions=1), Database(postgres.new_database())
    database.sql("CREATE TABLE seen (p INTEGER, o INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    database.sql("INSERT INTO seen VALUES (0, 1)")
    _, refused, _ = scene.produce(keyed(3, 3))
    start_store(scene, pipeline, database, ASYNC)
    pipeline.assert_promises([refused])
    assert refused not in {each.record for each in pipeline.outputs("read_uncommitted")}


@pytest.mark.long
@pytest.mark.own_broker
def test_a_store_goes_on_while_the_broker_is_away_and_its_outputs_follow(scene, request):
    pipeline, database = Pipeline(scene, is_exact=True), Database.new("sqlite", request)
    scene.produce(keyed(150, 20, wait="go"))
    supervisor = start_store(scene, pipeline, database, PLAIN, "--threads", 1)
    wait_until(scene.history.runs, "records start")
    with scene.kafka.broker.frozen():
        scene.open_gate("go")
        wait_until(lambda: len(scene.history.finished()) > 10, "records finish")
        os.kill(supervisor.pids()[0], signal.SIGKILL)
    pipeline.assert_promises()
    assert_rows(scene, database)


@pytest.mark.long
def test_a_stop_and_a_replay_publish_what_they_have_saved(scene, request):
    pipeline, database = Pipeline(scene, is_exact=True), Database.new("sqlite", request)
    poison = scene.produce(keyed(1, 1, poison="invalid"))
    supervisor = start_store(scene, pipeline, database, PLAIN, "--threads", 1)
    pipeline.assert_promises(poison)
    scene.wait_finished(scene.produce(keyed(200, 20)))
    assert supervisor.stop() == 0
    assert database.sql("SELECT 1 FROM kafkasup_outbox") == []
    scene.open_gate("cured")
    where = "app:app", "-b", scene.kafka.broker.address, "-g", scene.group, "-t", pipeline.source
    assert "Replayed 1" in scene.succeed("dlq", "replay", *where, env={"DB": database.url, "OUT": pipeline.out})
    assert sorted(each.record for each in pipeline.outputs()) == sorted(scene.produced * 2)
    assert_rows(scene, database)


class WebApp:
    def __init__(self, scene, database):
        self.scene, self.database, self.count = scene, database, 0
        self.topic, self.outbox = scene.kafka.create_topic(3, max_message_bytes=3000), Outbox(database.connect)
        self.outbox.create_tables()
        scene.write_app(RELAY)

    def start(self, *flags, host="a"):
        env = {"DB": self.database.url, "PYTHONPATH": os.path.join(os.path.dirname(__file__), "../support")}
        return self.scene.start("-Xsession.timeout.ms=2000", *flags, host=host, env=env)

    def add(self, count, topic=None, key=None, pad=0):
        with closing(self.database.connect()) as connection:
            for number in range(self.count, self.count + count):
                value = {"n": number, "pad": "x" * pad}
                self.outbox.send(connection, topic or self.topic, value, key=key or f"key-{number % 7}")
                connection.commit()
        self.count += count

    def published(self, topic=None):
        by_key = {}
        for each in self.scene.kafka.read(topic or self.topic):
            by_key.setdefault(each.key(), []).append(json.loads(each.value())["n"])
        assert all(own == sorted(own) for own in by_key.values())
        return sorted(number for own in by_key.values() for number in own)

    def wait_published(self, *but):
        wanted = [number for number in range(self.count) if number not in but]
        wait_until(lambda: len(self.published()) >= len(wanted), "all are published")
        assert self.published() == wanted


def owner_of(scene):
    def owners():
        return [host for host in "ab" if '"held"' in scene.command("status", "--json", host=host).stdout]

    return wait_until(owners, "a relay works")[0]


@pytest.mark.long_unless(kind="sqlite")
@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_a_web_apps_events_are_published_once_and_a_bad_row_blocks_only_its_key(scene, request, kind):
    web = WebApp(scene, Database.new(kind, request))
    web.add(50)
    supervisor = web.start("--http", "127.0.0.1:0")
    web.wait_published()
    web.add(1, key="large\x1b[2J", pad=5000)
    web.add(1, key="large\x1b[2J")
    web.add(1, topic=f"{web.topic}-later")
    web.add(50)
    os.kill(supervisor.pids()[0], signal.SIGKILL)
    web.add(50)
    web.wait_published(50, 51, 52)
    supervisor.wait_for(lambda: supervisor.metric("kafkasup_outbox_held_rows") == 3, "three rows are held")
    assert supervisor.metric("kafkasup_outbox_oldest_row_seconds") > 0
    shown = supervisor.wait_for(lambda: "Row 53" in (text := scene.command("status").stdout) and text, "it is named")
    assert ("Row 51 of outbox default" in shown, "too large" in shown, "\x1b" in shown) == (True, True, False)
    web.database.sql("DELETE FROM kafkasup_outbox WHERE id = 51")
    scene.kafka.create_topic(1, f"{web.topic}-later")
    web.wait_published(50, 52)
    wait_until(lambda: web.published(f"{web.topic}-later") == [52], "the row of the new topic is published")
    assert "x" * 50 not in supervisor.log()
    assert supervisor.stop() == 0


@pytest.mark.long
def test_a_backlog_passes_a_topic_with_a_small_limit_that_the_login_may_not_see(scene, request):
    web = WebApp(scene, Database.new("sqlite", request))
    web.add(200, pad=500)
    scene.kafka.deny(web.topic, "DESCRIBE_CONFIGS")
    scene.kafka.allow_transactions(scene.group)
    web.start(*scene.kafka.login_flags())
    web.wait_published()


@pytest.mark.long
def test_a_batch_is_found_by_its_mark_even_if_the_topic_of_marks_was_made_again(scene, request):
    web, marks = WebApp(scene, Database.new("sqlite", request)), f"_kafkasup-{scene.group}-outbox"
    supervisor = web.start()
    for _ in range(3):
        web.add(5)
        web.wait_published()
    scene.kafka.delete_topic(marks)
    scene.kafka.create_topic(1, marks, cleanup_policy="compact")
    web.database.sql(
        "CREATE TRIGGER kept BEFORE DELETE ON kafkasup_outbox WHEN old.id > 15 BEGIN SELECT RAISE(FAIL, 'no'); END"
    )
    web.add(1)
    web.wait_published()
    os.kill(pid := supervisor.pids()[0], signal.SIGKILL)
    wait_until(lambda: not is_alive(pid), "it dies")
    web.database.sql("DROP TRIGGER kept")
    web.add(1)
    wait_until(lambda: not web.database.sql("SELECT 1 FROM kafkasup_outbox"), "the outbox empties")
    web.wait_published()


@pytest.mark.long
def test_a_relay_whose_database_never_answers_is_reported_and_replaced(scene, request):
    web = WebApp(scene, Database.new("sqlite", request))
    web.add(5)
    scene.write_app(
        RELAY
        + """
    if not os.path.exists("hung"):
        open("hung", "w").close()
        app = App()
        app.relay(Outbox(threading.Event().wait))
    """
    )
    supervisor = web.start("--handler-timeout", 1)
    supervisor.wait_for(lambda: "does not answer" in supervisor.problems(), "it is reported")
    web.wait_published()


@pytest.mark.long
def test_another_host_takes_over_from_one_that_freezes_or_stops_though_postgres_restarts(scene, postgres):
    web = WebApp(scene, Database(postgres.new_database()))
    hosts = {host: web.start(host=host) for host in "ab"}
    web.add(50)
    web.wait_published()
    first, (other,) = hosts.pop(owner_of(scene)), hosts.values()
    web.add(100)
    os.kill(pid := first.pids()[0], signal.SIGSTOP)
    try:
        web.add(100)
        web.wait_published()
    finally:
        os.kill(pid, signal.SIGCONT)
    web.add(100)
    postgres.stop()
    postgres.start()
    web.add(100)
    assert other.stop() == 0
    web.add(100)
    web.wait_published()
