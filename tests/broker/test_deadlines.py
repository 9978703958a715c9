"""All of the app's code has a deadline, and an operator hears of calls that a drain cuts off."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON
from tests.support.waiting import wait_until

HTTP = "--http", "127.0.0.1:0"
HANG_ONCE = """
from kafkasup import Interceptor

def hang_once(name):
    if not (FOLDER / name).exists():
        (FOLDER / name).touch()
        time.sleep(600)
"""


def test_a_start_that_hangs_gets_its_stacks_logged_a_problem_and_a_new_process(scene):
    scene.topic(1)
    scene.write_app(
        HANG_ONCE
        + """
def load(): hang_once("import")
load()
@app.on_process_start
def connect(): hang_once("process")
"""
    )
    scene.produce(keyed(5, 5))
    supervisor = scene.start("--reload-timeout", 3, *HTTP)
    supervisor.wait_for(lambda: "the start hook connect did not end" in supervisor.get("/healthz")[1], "health fails")
    scene.assert_promises()
    assert supervisor.says("the import of the app did not end within 3 s")
    assert all(f"in {name}\n" in supervisor.log() for name in ("load", "connect"))
    assert "ended with a timeout in the start hook connect" in scene.succeed("status")
    supervisor.wait_for(lambda: supervisor.get("/healthz")[0] == 200, "health is back")


@pytest.mark.long_unless(scheme=2)
def test_one_thread_whose_start_hook_hangs_is_not_left_out_in_silence(scene, scheme):
    scene.topic(2)
    scene.write_app(HANG_ONCE + '@app.on_thread_start\ndef connect(): hang_once("thread")')
    scene.produce(keyed(20, 20))
    supervisor = scene.start("--scheme", scheme, "--threads", 2, "--reload-timeout", 3, *JSON)
    supervisor.wait_for_event("worker_ended", cause="timeout", naming="connect")
    assert supervisor.events("cut_off", naming="connect")
    scene.assert_promises()


@pytest.mark.long
def test_listeners_on_commit_and_stores_that_hang_are_replaced(scene):
    """Each waits 10 s, so they run side by side, as hosts that take one topic each."""
    topics = {name: scene.topic(1) for name in ("on_assign", "on_commit", "on_revoke", "claim")}
    scene.write_app(
        HANG_ONCE
        + """
def hang_if(name):
    if os.environ["HANGS"] == name:
        hang_once(name)
@app.on_assign
def on_assign(offsets): hang_if("on_assign")
@app.on_revoke
def on_revoke(offsets): hang_if("on_revoke")
class Audit(Interceptor):
    def on_commit(self, offsets, error): hang_if("on_commit")
app.intercept(Audit())
if os.environ["HANGS"] == "claim":
    import sqlite3
    from kafkasup.stores import OffsetTable
    app = App()
    def connect():
        if not threading.current_thread().name.startswith("relay"):
            hang_once("claim")
        return sqlite3.connect("store.db", timeout=20)
    app.handler(store=OffsetTable(connect))(handle)
"""
    )
    supervisors = {}
    for name, topic in topics.items():
        scene.produce(keyed(5, 5), topic)
        flags = "--handler-timeout", 13 if name == "on_commit" else 1, "-g", f"{scene.group}-{name}", *HTTP
        supervisors[name] = scene.start(*flags, host=name, topics=[topic], env={"HANGS": name})
    supervisors["on_revoke"].wait_for(supervisors["on_revoke"].partitions, "it has a partition")
    scene.wait_finished(scene.produce(keyed(1, 1), topics["on_revoke"]))
    with ThreadPoolExecutor(1) as pool:
        seek = pool.submit(scene.succeed, "seek", "--to", "latest", "--yes", host="on_revoke")
        slow = supervisors["on_commit"]
        slow.wait_for(
            lambda: "waiting for Audit.on_commit" in slow.get("/healthz")[1], "health fails before the deadline"
        )
        seek.result()
    for name, supervisor in supervisors.items():
        supervisor.wait_for(partial(supervisor.metric, "kafkasup_restarts_total", cause="timeout"), "it is replaced")
        assert name in supervisor.workers()[0]["last_exit"]
        assert supervisor.says(f"{name} did not end within {13 if supervisor is slow else 10} s")
        assert f"in {name}\n" in supervisor.log()
        scene.produce(keyed(5, 5), topics[name])
    scene.wait_finished()


@pytest.mark.long
@pytest.mark.parametrize("handler", ["handle", "handle_async"])
def test_a_reload_cuts_off_no_call_that_outlasts_drain_timeout(scene, handler):
    scene.topic(1)
    scene.write_app(f"app = App()\napp.handler()({handler})")
    scene.produce(keyed(3, 3, **{"wait" if handler == "handle" else "until": "go"}))
    supervisor = scene.start("--drain-timeout", 0.5, "--attempts", 1)
    wait_until(lambda: len(scene.history.runs()) == 3, "all are in their handler")
    supervisor.wait_until_it_says("has taken longer than drain_timeout, 0.5 s")
    scene.succeed("reload")
    scene.open_gate("go")
    scene.assert_promises()
