"""What libraries expect of a process: that their pools work in it, and that their atexit functions run."""

import json
import shutil
from datetime import datetime, timedelta

import pytest

from tests.support import databases
from tests.support.scene import keyed
from tests.support.supervisor import JSON

DJANGO = """
    from databases import Database
    from django.conf import settings
    from django.db import connection

    settings.configure(DATABASES={{"default": Database({url!r}).for_django() | {{"OPTIONS": {options}}}}})
    app.use_django()

    def query():
        connection.cursor().execute("SELECT 1")
"""
SQLALCHEMY = """
    from databases import Database
    from sqlalchemy import create_engine, text

    engine = create_engine(Database({url!r}).for_sqlalchemy())

    def query():
        with engine.connect() as connection:
            connection.execute(text("SELECT 1"))
"""
QUERIES = """
    query()

    @app.middleware
    def querying(records):
        query()
        yield
"""


@pytest.mark.parametrize(
    ("source", "options"),
    [
        pytest.param(DJANGO, {"pool": {"timeout": 1}}, id="django with a pool"),
        pytest.param(DJANGO, {}, id="django", marks=pytest.mark.long),
        pytest.param(SQLALCHEMY, {}, id="sqlalchemy"),
    ],
)
def test_a_query_at_import_leaves_preloaded_workers_no_dead_connection(scene, postgres, source, options):
    shutil.copy(databases.__file__, scene.folder)
    scene.write_app(source.format(url=postgres.new_database(), options=options) + QUERIES)
    scene.topic(1)
    scene.produce(keyed(20, 5))
    supervisor = scene.start("--preload", "--attempts", 1)
    scene.wait_finished(timeout_s=20)
    scene.assert_promises()
    assert supervisor.never_says("The app's import")


AT_EXIT = """
    import atexit, tempfile

    scratch = tempfile.TemporaryDirectory(dir=".")
    say("scratch", scratch.name)
    atexit.register(lambda: say("flushed", os.getpid(), threading.current_thread() is threading.main_thread()))
    atexit.register(lambda: 1 / 0)
    app.on_process_stop(lambda: say("stop hook"))
"""


@pytest.mark.parametrize("flags", [[], ["--preload"]], ids=["imported", "preloaded"])
def test_atexit_functions_run_after_the_stop_hooks(scene, flags):
    """A worker removes no temporary folder that it shares with the others."""
    scene.write_app(AT_EXIT)
    scene.topic(1)
    supervisor = scene.start(*flags)
    supervisor.wait_running()
    (pid,) = supervisor.pids()
    assert supervisor.stop() == 0
    (_, scratch), *at_the_end = scene.said()
    assert at_the_end == [["stop hook"], ["flushed", pid, True]]
    assert (scene.folder / scratch).exists() == bool(flags)


def test_an_atexit_function_that_hangs_does_not_hold_up_a_stop(scene):
    scene.write_app("import atexit\natexit.register(lambda: (say('began'), time.sleep(600)))")
    scene.topic(1)
    supervisor = scene.start("--drain-timeout", 300, *JSON)
    supervisor.wait_running()
    assert supervisor.stop() == 0
    assert scene.said() == [["began"]]
    assert supervisor.events("cut_off", naming="atexit")


@pytest.mark.long
def test_the_pools_that_the_app_left_open_do_not_keep_its_atexit_functions_from_running(scene):
    scene.write_app("""
        import atexit
        atexit.register(say, "flushed")

        @app.on_process_start
        def start(context):
            from concurrent.futures import ProcessPoolExecutor
            context.process.pool = ProcessPoolExecutor(1)
            context.process.pool.submit(int).result()
    """)
    scene.topic(1)
    supervisor = scene.start()
    supervisor.wait_running()
    assert (supervisor.stop(), scene.said()) == (0, [["flushed"]])


def test_log_lines_keep_the_supervisors_time_zone_when_django_sets_its_own(scene):
    scene.write_app("""
        import logging
        os.environ["TZ"] = "CST6"  # As Django does for its TIME_ZONE.
        time.tzset()
        logging.warning("imported")
    """)
    scene.topic(1)
    supervisor = scene.start(*JSON, env={"TZ": "IST-5:30"})
    supervisor.wait_running()
    assert supervisor.stop() == 0
    lines = [json.loads(line) for line in supervisor.log().splitlines()]
    assert {each["slot"] for each in lines} == {None, 0}
    assert {datetime.fromisoformat(each["time"]).utcoffset() for each in lines} == {timedelta(hours=5, minutes=30)}
