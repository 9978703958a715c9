"""`Retry`, and a handler's own timeout."""

import os
import signal

import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON
from tests.support.waiting import wait_until

WAIT_S = 9


@pytest.mark.long_unless(scheme=2)
def test_a_retry_holds_only_its_key_and_its_wait_outlasts_a_crash_a_reload_and_a_move(scene, scheme):
    scene.topic(1)
    scene.write_app(f"""
        from kafkasup import Retry
        app = App()

        @app.handler()
        def ask(record):
            if record.key == b"busy" and record.attempt == 1 and record.offset == 0:
                say(time.monotonic())
                raise Retry(after={WAIT_S})
            handle(record)
    """)
    waiting, behind = scene.produce([{"key": "busy", "value": {}}] * 2)
    flags = "--scheme", scheme, "--threads", 1, "--retry-backoff-max", 0.1
    supervisor = scene.start(*flags)
    scene.wait_finished(scene.produce(keyed(50, 10)))
    os.kill(supervisor.pids()[0], signal.SIGKILL)
    scene.wait_finished(scene.produce(keyed(50, 10)))
    scene.succeed("reload")
    assert supervisor.stop() == 0
    other = scene.start(*flags, *JSON, host="b")
    scene.assert_promises(run_again=1)
    ((asked_at,),), (run,) = scene.said(), scene.runs_of(waiting)
    assert run.attempt == 2
    assert asked_at + WAIT_S <= run.start <= scene.runs_of(behind)[0].start
    assert other.entries(level="WARNING") == []


@pytest.mark.long_unless(function="handle_async")
@pytest.mark.parametrize("function", ["handle", "handle_async"])
def test_a_handlers_own_timeout_may_be_shorter_or_longer_than_the_setting(scene, function):
    hasty, patient = scene.topic(1), scene.topic(1)
    scene.write_app(f"""
        app = App()
        app.handler({hasty!r}, timeout=0.3, attempts=1)({function})
        app.handler({patient!r}, timeout=60)({function})
    """)
    takes = "sleep" if function == "handle" else "await"
    supervisor = scene.start("--handler-timeout", 2.5)
    (slow,) = scene.produce([{"value": {takes: 3.5}}], patient)
    scene.wait_finished()
    (late,) = scene.produce([{"value": {takes: 2.3}}], hasty)
    wait_until(scene.dead_letters, "it is given up")
    scene.assert_promises(poison=[late])
    assert len(scene.runs_of(slow)) == 1
    assert bool(supervisor.says("more than its timeout, 0.3 s")) == (function == "handle")


@pytest.mark.long
def test_retries_cost_no_record_and_operators_see_no_failure_but_the_cap(scene):
    scene.topic(1)
    scene.write_app("""
        from kafkasup import Retry
        app = App()

        @app.handler()
        def ask(record):
            if record.offset >= 100 or record.attempt < 10:
                raise Retry(after=600 * (record.offset >= 100))
    """)
    scene.produce([{"value": b""}] * 15_000)
    supervisor = scene.start()
    supervisor.wait_for(lambda: "a commit has no room to list more" in supervisor.problems(), "status names the cap")
    supervisor.wait_for(lambda: supervisor.workers()[0]["processed"] == 100, "those that asked nine times finish")
    shown = wait_until(lambda: "Retry" in (text := scene.succeed("top", "--once")) and text, "top names the wait")
    assert ("kafkasup skip" in shown, "failed with" in shown) == (False, False)
    assert (scene.dead_letters(), supervisor.workers()[0]["failed_attempts"]) == ({}, 0)
