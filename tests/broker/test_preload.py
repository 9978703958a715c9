"""--preload: the app is imported once for each release, and the workers are forked from that process."""

import os
import signal
import socket

import psutil
import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON, is_alive
from tests.support.waiting import wait_until

APP = """
say("import", {version}, os.getpid())

@app.on_process_start
def hook(context):
    say("hook", {version}, os.getpid())
"""


def said(scene, kind):
    return [tuple(words[1:]) for words in scene.said() if words[0] == kind]


def start(scene, *flags):
    scene.write_app(APP.format(version=1))
    scene.topic(4)
    supervisor = scene.start("--preload", "--procs", 2, *flags)
    supervisor.wait_running()
    ((_, template),) = said(scene, "import")
    return supervisor, template


def test_a_crash_costs_no_import_and_the_templates_death_no_work(scene):
    supervisor, template = start(scene, *JSON)
    first, second = supervisor.pids()
    assert sorted(said(scene, "hook")) == sorted([(1, first), (1, second)])
    assert {psutil.Process(pid).ppid() for pid in (first, second, template)} == {supervisor.process.pid}
    assert supervisor.says(f"Started slot 1 as pid {second}.")
    assert not psutil.Process(template).net_connections()
    with scene.traffic():
        os.kill(first, signal.SIGKILL)
        supervisor.wait_for(lambda: len(said(scene, "hook")) == 3, "the slot is filled")
        assert len(said(scene, "import")) == 1
        os.kill(template, signal.SIGKILL)
        supervisor.wait_for_event("helper_ended", helper="template")
        assert is_alive(second)
        os.kill(second, signal.SIGKILL)
        supervisor.wait_for(lambda: len(said(scene, "hook")) == 4, "the slot is filled from a new template")
    scene.assert_promises(run_again=8)
    assert supervisor.events("took_over", slot=1, pid=supervisor.pids()[1])
    children = psutil.Process(supervisor.process.pid).children()
    supervisor.kill()
    wait_until(lambda: not any(is_alive(each.pid) for each in children), "they die with the parent")


def test_a_reload_brings_new_code_and_refuses_a_bad_release(scene):
    supervisor, template = start(scene, "--rate-limit", 5000)
    before = supervisor.pids()
    with scene.traffic():
        scene.write_app("raise KeyError('half a release')")
        refused = scene.command("reload")
        assert (refused.returncode, "half a release" in refused.stderr) == (1, True), refused.stderr
        assert supervisor.pids() == before
        # The files on disk are still bad, but the slot's own release is in memory.
        os.kill(before[0], signal.SIGKILL)
        supervisor.wait_for(lambda: len(said(scene, "hook")) == 3, "the slot is filled")
        scene.write_app(APP.format(version=2))
        scene.succeed("reload")
    assert [version for version, _ in said(scene, "import")] == [1, 2]
    assert said(scene, "hook")[3:] == [(2, pid) for pid in supervisor.pids()]
    supervisor.wait_for(lambda: not is_alive(template), "the old template ends")
    scene.assert_promises(run_again=4)
    assert supervisor.stop() == 0


def test_an_app_that_cannot_be_imported_is_refused(scene):
    scene.write_app("import nothing_of_that_name")
    scene.topic(1)
    supervisor = scene.start("--preload", "--procs", 3)
    assert supervisor.wait() == 78
    assert supervisor.says("importing app raised ModuleNotFoundError") == 1


@pytest.mark.long
def test_an_import_that_hangs_is_named_and_tried_again_and_does_not_delay_a_stop(scene):
    scene.write_app("say('import')\ndef fetch_model():\n    time.sleep(600)\nfetch_model()")
    scene.topic(1)
    supervisor = scene.start("--preload", "--procs", 2, "--reload-timeout", 1)
    supervisor.wait_for(lambda: len(scene.said()) > 1, "a second import")
    assert supervisor.says("the import of the app did not end within 1 s")
    assert "in fetch_model" in supervisor.log()
    assert supervisor.stop() == 0


def test_threads_and_connections_of_the_import_are_named_and_no_connection_is_shared(scene):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        scene.write_app(f"""
            import socket
            threading.Thread(target=time.sleep, args=[600], name="refresher", daemon=True).start()
            database = socket.create_connection(("127.0.0.1", {port}))

            @app.on_process_start
            def hook(context):
                say("read", database.recv(1).decode())
        """)
        scene.topic(2)
        supervisor = scene.start("--preload", "--procs", 2)
        scene.produce(keyed(20, 5))
        scene.assert_promises()
    assert said(scene, "read") == [("",), ("",)]
    assert supervisor.says("do not run in preloaded workers: refresher. Start them in @app.on_process_start") == 1
    assert supervisor.says(f"find closed: to 127.0.0.1:{port}.") == 1
