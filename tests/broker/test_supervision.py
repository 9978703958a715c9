"""The parent: restarts, signals, deadlines, its socket and its log."""

import json
import os
import re
import signal
import socket
import stat

import psutil
import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON, is_alive, kafkasup
from tests.support.waiting import wait_until

LONG_SESSION = "-X", "session.timeout.ms=300000"


@pytest.mark.long_unless(scheme=1)
def test_a_dead_worker_is_replaced_in_its_slot_and_nobody_else_notices(scene, scheme):
    scene.topic(4)
    supervisor = scene.start("--scheme", scheme, "--procs", 2, "--threads", 2, "--pin", *LONG_SESSION, *JSON)
    scene.wait_spread(supervisor, members=4 if scheme == 1 else 2)
    scene.produce(keyed(1000, 40, sleep=0.01))
    scene.wait_started(scene.produced[0])
    before = supervisor.workers()
    os.kill(before[0]["pid"], signal.SIGKILL)
    scene.assert_promises(run_again=2)
    after = supervisor.workers()
    assert [(each["restarts"], each["last_exit"]) for each in after] == [(1, "SIGKILL"), (0, None)]
    assert [(each["cpus"], each["partitions"]) for each in after] == [(w["cpus"], w["partitions"]) for w in before]
    assert not psutil.pid_exists(before[0]["pid"])
    assert supervisor.events("worker_ended", worker=0, cause="crash", wait_s=0)
    assert supervisor.entries(slot=1, after="worker_ended") == []


def test_a_crash_loop_backs_off_and_status_says_why(scene):
    scene.topic(1)
    scene.write_app("""
        @app.on_process_start
        def connect():
            if not (FOLDER / "up").exists():
                raise ConnectionError("no database")
    """)
    supervisor = scene.start(*JSON)
    supervisor.wait_for(lambda: "ConnectionError: no database" in supervisor.problems(), "a reason")
    supervisor.wait_for_event("worker_ended", wait_s=1)
    assert [each["wait_s"] for each in supervisor.events("worker_ended")][:4] == [0, 0.25, 0.5, 1]
    scene.open_gate("up")
    scene.produce(keyed(5, 5))
    scene.assert_promises()


@pytest.mark.long_unless(scheme=2)
def test_workers_die_with_the_parent_and_the_next_start_resumes_at_once(scene, scheme):
    scene.topic(4)
    scene.produce(keyed(1000, 40, sleep=0.01))
    flags = "--scheme", scheme, "--procs", 2, "--threads", 2, *LONG_SESSION
    first = scene.start(*flags)
    scene.wait_started(scene.produced[0])
    pids = [worker["pid"] for worker in first.wait_running()]
    first.kill()
    scene.start(*flags)
    wait_until(lambda: not any(map(is_alive, pids)), "the workers die", 5)
    scene.assert_promises(run_again=4)


def test_what_a_dead_worker_had_started_is_ended_and_reaped(scene):
    scene.topic(1)
    scene.write_app("""
        import subprocess
        helper = subprocess.Popen(["sleep", "60"])
    """)
    supervisor = scene.start()
    worker = psutil.Process(supervisor.wait_running()[0]["pid"])
    (helper,) = worker.children()
    worker.kill()
    wait_until(lambda: not psutil.pid_exists(helper.pid), "the helper is gone")
    assert supervisor.stop() == 0


def test_a_second_start_on_the_run_directory_is_refused(scene):
    scene.topic(1)
    first = scene.start()
    first.wait_running()
    second = scene.start()
    assert second.wait() == 78
    assert second.says(f"in use by the supervisor with pid {first.process.pid}")
    assert first.workers()[0]["state"] == "running"


def test_the_parent_holds_one_thread_no_client_and_no_user_code(scene):
    scene.topic(1)
    scene.write_app('(FOLDER / f"imported-by-{os.getpid()}").touch()')
    supervisor = scene.start()
    (worker,) = supervisor.wait_running()
    parent = psutil.Process(supervisor.process.pid)
    assert parent.num_threads() == 1
    assert not [each.path for each in parent.memory_maps() if "rdkafka" in each.path]
    assert [path.name for path in scene.folder.glob("imported-by-*")] == [f"imported-by-{worker['pid']}"]
    assert parent.net_connections("inet") == []


def test_the_control_socket_is_the_owners_and_survives_bad_clients(scene, monkeypatch):
    scene.topic(1)
    supervisor = scene.start(host="x" * 120)  # A path too long for a socket's address.
    supervisor.wait_running()
    monkeypatch.chdir(supervisor.run_dir)
    assert stat.S_IMODE(os.stat("control.sock").st_mode) == 0o600
    with socket.socket(socket.AF_UNIX) as silent:
        silent.connect("control.sock")
        for request in (b"\xff\n", b"[]\n", b"[" * 4000 + b"\n", b"x" * 10_000, b'{"command": "dance"}\n'):
            with socket.socket(socket.AF_UNIX) as client:
                client.connect("control.sock")
                client.sendall(request)
                assert "error" in json.loads(client.makefile().readline())
        assert kafkasup("stop", "--run-dir", supervisor.run_dir, cwd=scene.folder).returncode == 0
    assert supervisor.wait() == 0
    gone = kafkasup("status", "--run-dir", supervisor.run_dir, cwd=scene.folder)
    assert (gone.returncode, "No supervisor is running" in gone.stderr) == (1, True)


@pytest.mark.long_unless(scheme=2)
@pytest.mark.parametrize("hang", ["time.sleep(600)", "ctypes.PyDLL(None).sleep(600)"], ids=["asleep", "holds the GIL"])
def test_a_stop_ends_by_its_deadline_and_commits_what_finished(scene, scheme, hang):
    topic = scene.topic(1)
    scene.write_app(f"""
        import ctypes, recording_app
        def obey(record):
            while record.offset == 30:
                {hang}
        recording_app.obey = obey
    """)
    sent = scene.produce(keyed(40, 1))
    supervisor = scene.start("--scheme", scheme, "--drain-timeout", 1, "--commit-interval", 600, *LONG_SESSION)
    pid = scene.wait_started(sent[30]).pid
    assert supervisor.stop() == 0
    assert not psutil.pid_exists(pid)
    assert scene.committed() == {(topic, 0): 30}
    assert scene.kafka.members(scene.group) == []


@pytest.mark.own_broker
def test_a_stop_ends_by_its_deadline_when_the_broker_does_not_answer(scene):
    scene.topic(1)
    scene.produce(keyed(500, 1, sleep=0.05))
    supervisor = scene.start("--drain-timeout", 1, *LONG_SESSION)
    scene.wait_started(scene.produced[5])
    with scene.kafka.broker.frozen():
        supervisor.process.terminate()
        assert supervisor.process.wait(15) == 0


@pytest.mark.long_unless(number=15)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("stage", ["import", "hook"])
def test_a_signal_during_start_up_ends_it_cleanly(scene, stage, number):
    scene.topic(1)
    hook = "@app.on_process_start\ndef hang():" if stage == "hook" else "if True:"
    scene.write_app(f"{hook}\n    (FOLDER / 'there').touch()\n    time.sleep(600)")
    supervisor = scene.start("--procs", 2, "--drain-timeout", 0)
    wait_until((scene.folder / "there").exists, "it hangs")
    children = psutil.Process(supervisor.process.pid).children()
    supervisor.process.send_signal(number)
    assert supervisor.wait() == 0
    assert len(children) == 3  # With the monitor.
    assert not any(psutil.pid_exists(child.pid) for child in children)


def test_a_second_signal_kills(scene):
    scene.topic(1)
    supervisor = scene.start("--drain-timeout", 600)
    pid = scene.wait_started(scene.produce(keyed(1, 1, wait="never"))[0]).pid
    supervisor.process.terminate()
    supervisor.wait_for(lambda: supervisor.status()["state"] == "stopping", "it has had the first")
    assert supervisor.stop() == 128 + signal.SIGTERM
    assert not psutil.pid_exists(pid)


@pytest.mark.long_unless(form="json")
@pytest.mark.parametrize("form", ["text", "json"])
def test_the_log_has_whole_lines_from_everyone_and_no_payload_or_secret(scene, form):
    scene.topic(2)
    scene.write_app(r"""
        import logging, recording_app
        def obey(record):
            payload = record.value
            logging.getLogger("shop").warning("saw %s", "x" * 3000)
            if record.attempt == 1:
                raise ValueError("bad\x1b[2J\nERROR forged {}")
        recording_app.obey = obey
    """)
    scene.produce([{"key": f"{n}", "value": b"card-4111"} for n in range(300)])
    flags = "--procs", 2, "--log-format", form, "--log-level", "debug", "-X", "debug=consumer,conf"
    supervisor = scene.start(*flags, "-X", "ssl.key.password=hunter2")
    scene.wait_started(scene.produced[-1])
    os.kill(supervisor.workers()[0]["pid"], signal.SIGKILL)  # Most likely in the middle of logging.
    scene.wait_finished()
    assert supervisor.stop() == 0
    log = supervisor.log()
    assert not [text for text in ("card-4111", "hunter2", "\x1b", "\nERROR forged") if text in log]
    if form == "json":
        entries = [json.loads(line) for line in log.splitlines()]
        assert {entry["slot"] for entry in entries if entry["pid"]} == {None, 0, 1}
        assert {"kafka", "shop"} <= {entry.get("logger") for entry in entries}
        assert any("ValueError: bad" in entry.get("detail", "") for entry in entries)
    else:
        assert all(re.match(r"[-\d]+ [:.\d]+ [A-Z]+ +slot=[-01] pid=\d+ ", line) for line in log.splitlines())
        assert all(text in log for text in ("kafka: ", "shop: saw xxx", "| ValueError: bad\\x1b[2J"))
