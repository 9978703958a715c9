"""What an app keeps in a thread or a process breaks, and stays broken although its service is back."""

import os
import signal
import time

import psutil
import psycopg
import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON, is_alive
from tests.support.waiting import wait_until

APPS = {
    "a thread hook": """
        import psycopg
        app = App()
        @app.on_thread_start
        def connect(context):
            context.thread.db = psycopg.connect(os.environ["DSN"], autocommit=True)
        @app.on_thread_stop
        def disconnect(context):
            context.thread.db.close()
        @app.handler()
        def query(record, context):
            context.thread.db.execute("SELECT 1")
            handle(record)
    """,
    "Django": """
        import django.conf, django.db, psycopg
        given = psycopg.conninfo.conninfo_to_dict(os.environ["DSN"])
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": given.pop("dbname"), "OPTIONS": given}
        django.conf.settings.configure(DATABASES={"default": database})
        app = App()
        @app.handler()
        def query(record):
            django.db.connection.cursor().execute("SELECT 1")
            handle(record)
    """,
    "an async hook": """
        import psycopg
        app = App()
        @app.on_thread_start
        async def connect(context):
            context.thread.db = await psycopg.AsyncConnection.connect(os.environ["DSN"], autocommit=True)
        @app.on_thread_stop
        async def disconnect(context):
            await context.thread.db.close()
        @app.handler()
        async def query(record, context):
            await context.thread.db.execute("SELECT 1")
            await handle_async(record)
    """,
}


@pytest.mark.parametrize(
    ("app", "scheme"), [("a thread hook", 1), ("a thread hook", 2), ("Django", 2), ("an async hook", 2)]
)
@pytest.mark.long_unless(scheme=2, app="a thread hook")
def test_connections_that_died_with_their_server_are_made_again(scene, postgres, app, scheme):
    scene.topic(4)
    scene.write_app(APPS[app])
    supervisor = scene.start("--scheme", scheme, *JSON, env={"DSN": postgres.new_database()})
    scene.wait_finished(scene.produce(keyed(100, 50, sleep=0.005)))
    shares = [1] * 4 if scheme == 1 else [4]
    supervisor.wait_for(
        lambda: [len(each.assignment.topic_partitions) for each in scene.kafka.members(scene.group)] == shares,
        "the partitions are spread",
    )
    scene.wait_finished(scene.produce(keyed(100, 50)))
    rebalanced = len(supervisor.events("took_over"))
    postgres.stop()
    try:
        scene.produce(keyed(200, 50))
        supervisor.wait_for_event("renewing")
    finally:
        postgres.start()
    scene.assert_promises()
    assert supervisor.workers()[0]["restarts"] == 0
    assert len(supervisor.events("took_over")) == rebalanced or supervisor.events("replacing")
    assert supervisor.stop() == 0
    assert supervisor.events("cut_off") == []


@pytest.mark.long_unless(scheme=2)
def test_one_thread_whose_connection_died_costs_no_record_while_the_others_work(scene, postgres, scheme):
    scene.topic(4)
    scene.write_app(APPS["a thread hook"])
    dsn = postgres.new_database()
    supervisor = scene.start("--scheme", scheme, "--threads", 2, *JSON, env={"DSN": dsn})
    supervisor.wait_for(lambda: len(supervisor.events("took_over")) >= 3 - scheme, "each consumer has partitions")
    with scene.traffic(), psycopg.connect(dsn, autocommit=True) as db:
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
        wait_until(lambda: len({run.thread for run in scene.history.runs()}) == 2, "both threads work")
        db.execute(f"SELECT pg_terminate_backend(pid) {others} LIMIT 1")
        supervisor.wait_for_event("renewing")
    scene.assert_promises()


@pytest.mark.long
def test_a_process_pool_that_broke_is_made_again_in_a_new_process(scene):
    scene.topic(2)
    scene.write_app("""
        from concurrent.futures import ProcessPoolExecutor
        pool = ProcessPoolExecutor(1)
        app = App()
        @app.handler()
        def compute(record):
            say(pool.submit(os.getpid).result())
            handle(record)
    """)
    supervisor = scene.start("--http", "127.0.0.1:0", "--retry-backoff-max", 1)
    scene.wait_finished(scene.produce(keyed(10, 5)))
    (helper,) = scene.said()[0]
    assert supervisor.pids()[0] in [each.pid for each in psutil.Process(helper).parents()]
    os.kill(helper, signal.SIGKILL)
    scene.produce(keyed(50, 10))
    scene.assert_promises()
    assert supervisor.workers()[0]["restarts"] == 0
    supervisor.wait_for(lambda: supervisor.metric("kafkasup_restarts_total", cause="outage") == 1, "it is counted")
    assert supervisor.stop() == 0
    wait_until(lambda: not is_alive(scene.said()[-1][0]), "the new pool ends with its worker")


@pytest.mark.long
@pytest.mark.parametrize("hangs", ["the new thread's hook", "the old loop's executor"])
def test_what_hangs_in_a_renewal_stops_no_work(scene, hangs):
    scene.topic(1)
    scene.write_app(f"""
        app = App()
        app.handler()(handle_async)
        @app.on_thread_start
        async def start():
            is_first = not (FOLDER / "said").exists()
            say("start")
            if is_first == ("executor" in {hangs!r}):
                waiting = asyncio.get_running_loop().run_in_executor(None, time.sleep, 600)
                is_first or await waiting
    """)
    scene.open_gate("outage")
    scene.produce(keyed(20, 20))
    supervisor = scene.start("--reload-timeout", 3)
    wait_until(lambda: len(scene.said()) == 2, "a renewal begins")
    began = time.monotonic()
    wait_until(lambda: scene.history.runs()[-1].start > began + 4, "calls go on past the deadline of a start")
    (scene.folder / "outage").unlink()
    scene.assert_promises()
    assert supervisor.workers()[0]["restarts"] == 0
