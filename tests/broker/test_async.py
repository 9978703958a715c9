import os
import signal

from tests.support.scene import keyed
from tests.support.waiting import wait_until


def with_async(concurrency):
    return f"app = App()\napp.handler(concurrency={concurrency})(handle_async)\n"


def in_flight(scene):
    return sum(run.outcome is None for run in scene.history.runs())


def test_thousands_are_in_flight_in_key_order_and_a_crash_repeats_only_those(scene):
    scene.topic(4)
    scene.write_app(with_async(2000))
    scene.produce(keyed(2500, 2500, until="go") + keyed(2500, 50, **{"await": 0.001}) + keyed(50, 50, fail=1))
    supervisor = scene.start()
    wait_until(lambda: in_flight(scene) == 2000, "all seats are taken")
    os.kill(supervisor.workers()[0]["pid"], signal.SIGKILL)
    scene.open_gate("go")
    scene.assert_promises(run_again=2000)


def test_an_overdue_call_is_cancelled_and_costs_no_process(scene):
    scene.topic(1)
    scene.write_app(with_async(10))
    hung, *_ = scene.produce(keyed(1, 1, until="never") + keyed(50, 5))
    supervisor = scene.start("--handler-timeout", 0.5, "--attempts", 2)
    scene.assert_promises(poison=[hung])
    assert dict(scene.dead_letters()[hung].headers())["kafka_dlt-exception-fqcn"] == b"kafkasup.HandlerTimeout"
    assert supervisor.workers()[0]["restarts"] == 0


def test_records_that_exit_or_crash_are_set_aside_alone(scene):
    scene.topic(2)
    scene.write_app(with_async(20))
    bad = scene.produce([{"key": kind, "value": {"poison": kind, "await": 0.05}} for kind in ("sys.exit", "segfault")])
    scene.produce(keyed(300, 30, **{"await": 0.02}))
    scene.start("--attempts", 1)
    scene.assert_promises(poison=bad, run_again=60)


def test_a_stop_drains_the_calls_between_the_async_hooks(scene):
    scene.topic(1)
    scene.write_app(
        with_async(5)
        + """
@app.on_thread_start
async def before(context):
    context.thread.loop = asyncio.get_running_loop()
@app.on_thread_stop
async def after(context):
    say(context.thread.loop is asyncio.get_running_loop(), (FOLDER / "history").read_text().count('"end"'))
"""
    )
    scene.produce(keyed(20, 20, until="go"))
    supervisor = scene.start()
    wait_until(lambda: in_flight(scene) == 5, "all seats are taken")
    supervisor.process.terminate()
    supervisor.wait_draining()
    scene.open_gate("go")
    assert supervisor.wait() == 0
    assert scene.said() == [[True, 5]]
    scene.start(host="b")
    scene.assert_promises()


def test_scheme_1_refuses_it_with_the_reason(scene):
    scene.topic(1)
    scene.write_app(with_async(5))
    supervisor = scene.start("--scheme", 1)
    assert supervisor.wait() == 78
    assert supervisor.says("handle_async is async, which needs the pool scheme")
