"""Metrics, health, lag, check and systemd's notifications."""

import json
import os
import signal
import socket

import psutil
import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON, kafkasup

HTTP = "--http", "127.0.0.1:0"


@pytest.mark.long_unless(scheme=2)
def test_metrics_add_up_over_workers_and_outlive_them_and_the_monitor(scene, scheme):
    scene.topic(2)
    scene.produce(keyed(40, 10) + keyed(10, 10, sleep=0.03) + keyed(2, 2, fail=1))
    (bad,) = scene.produce([{"value": {"poison": "invalid"}}])
    supervisor = scene.start("--procs", 2, "--scheme", scheme, "--threads", 1, *HTTP, *JSON)
    scene.assert_promises(poison=[bad])
    calls = len(scene.history.runs())

    def figures():
        return [
            *(supervisor.metric("kafkasup_records_total", outcome=each) for each in ("handled", "dead_lettered")),
            supervisor.metric("kafkasup_handler_duration_seconds_count", handler="handle", group=scene.group),
            supervisor.metric("kafkasup_failed_attempts_total"),
        ]

    supervisor.wait_for(lambda: figures() == [52, 1, calls, calls - 52], "all is counted")
    assert supervisor.metric("kafkasup_handler_duration_seconds_bucket", le="0.025") <= calls - 10
    assert supervisor.metric("kafkasup_commits_total", outcome="ok") > 0
    (monitor,) = {each.pid for each in psutil.Process(supervisor.process.pid).children()} - set(supervisor.pids())
    for pid in (supervisor.pids()[0], monitor):
        os.kill(pid, signal.SIGKILL)
    supervisor.wait_for_event("helper_ended", helper="monitor", naming="SIGKILL")
    supervisor.wait_for(
        lambda: supervisor.metric("kafkasup_restarts_total", cause="crash") == 1, "the crash is counted"
    )
    assert figures() == [52, 1, calls, calls - 52]
    assert [supervisor.get(path)[0] for path in ("/healthz", "/readyz", "/reload")] == [200, 200, 404]
    assert supervisor.get("/metrics", "POST")[0] == 405


def test_lag_agrees_with_kafkas_tool_whether_or_not_a_supervisor_runs(scene):
    topic = scene.topic(3)
    records = [{"partition": 0, "key": "a", "value": {"wait": "gate"} if n == 4 else {}} for n in range(3000)]
    scene.produce([*records, *[{"partition": 1, "value": {}}] * 7])
    supervisor = scene.start("--buffer-records", 500, "--drain-timeout", 0, *HTTP)
    expected = {(topic, 0): 2996, (topic, 1): 0, (topic, 2): 0}
    supervisor.wait_for(lambda: scene.committed() == {(topic, 0): 4, (topic, 1): 7, (topic, 2): 0}, "it is held")
    assert scene.kafka.lag_by_kafkas_tool(scene.group) == expected
    rows = json.loads(scene.succeed("lag", "--json"))
    assert {(row["topic"], row["partition"]): row["lag"] for row in rows} == expected
    assert all(row["owner"].endswith("at 127.0.0.1") for row in rows)
    supervisor.wait_for(lambda: supervisor.metric("kafkasup_lag_records", topic=topic) == 2996, "the metric agrees")
    supervisor.wait_for(lambda: supervisor.metric("kafkasup_backpressure_seconds_total") > 0, "back-pressure shows")
    assert supervisor.metric("kafkasup_busy_threads") == 1
    assert 0 < supervisor.metric("kafkasup_queued_records") <= 500
    assert supervisor.metric("kafkasup_commit_held_seconds", partition="0") > 0
    supervisor.stop()
    printed = scene.succeed("lag", "-b", scene.kafka.broker.address, "-g", scene.group, "-t", topic)
    assert printed.splitlines()[1].split()[:5] == [topic, "0", "4", "3000", "2996"]
    assert "lags by 2,996 on 3 partitions" in printed


@pytest.mark.own_broker
def test_health_fails_for_a_frozen_worker_and_not_for_a_slow_record_or_an_outage(scene):
    scene.topic(1)
    (slow,) = scene.produce([{"value": {"wait": "gate"}}])
    supervisor = scene.start(*HTTP)
    scene.wait_started(slow)
    supervisor.wait_for(lambda: supervisor.get("/readyz")[0] == 200, "it is ready")
    with scene.kafka.broker.frozen():

        def broker_is_missed():
            assert supervisor.get("/healthz") == (200, "ok\n")
            return supervisor.get("/readyz")[0] == 503 and supervisor.metric("kafkasup_broker_up") == 0

        supervisor.wait_for(broker_is_missed, "the outage shows")
    worker = psutil.Process(supervisor.pids()[0])
    worker.suspend()
    supervisor.wait_for(lambda: "Slot 0 has made no heartbeat" in supervisor.get("/healthz")[1], "health fails")
    assert supervisor.get("/healthz")[0] == 503
    worker.resume()
    supervisor.wait_for(lambda: supervisor.get("/healthz")[0] == 200, "health is back")


@pytest.mark.long
def test_health_fails_in_a_crash_loop_until_a_reload_mends_it(scene):
    scene.topic(1)
    scene.produce(keyed(1, 1))
    scene.write_app("@app.on_process_start\ndef connect(): raise OSError('no route')")
    supervisor = scene.start(*HTTP)
    supervisor.wait_for(lambda: supervisor.get("/healthz") == (503, "Slot 0 keeps crashing.\n"), "health fails")
    assert supervisor.get("/readyz")[0] == 503
    scene.write_app("")
    scene.succeed("reload")
    supervisor.wait_for(lambda: supervisor.get("/healthz")[0] == supervisor.get("/readyz")[0] == 200, "all is well")
    scene.assert_promises()


def test_systemd_hears_of_each_state_and_gets_its_heartbeats(scene):
    scene.topic(1)
    scene.write_app("say(os.environ.get('NOTIFY_SOCKET'))")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{scene.group}")
        systemd.settimeout(45)

        def hear(word):
            while word not in (lines := systemd.recv(4096).decode().splitlines()):
                pass
            return lines

        # The second worker gets no partition, and counts all the same.
        supervisor = scene.start("--procs", 2, env={"NOTIFY_SOCKET": f"@{scene.group}", "WATCHDOG_USEC": "1000000"})
        assert "STATUS=2 of 2 workers running" in hear("READY=1")
        hear("WATCHDOG=1")
        supervisor.process.send_signal(signal.SIGHUP)
        assert any(line.startswith("MONOTONIC_USEC=") for line in hear("RELOADING=1"))
        hear("READY=1")
        assert scene.said() == [[None]] * 4
        supervisor.process.terminate()
        hear("STOPPING=1")
    assert supervisor.wait() == 0


def test_check_tries_everything_and_joins_nothing(scene):
    topic = scene.topic(2)
    scene.write_app("@app.on_process_start\ndef hello(): say(1)")

    def check(*flags):
        arguments = "check", "-b", scene.kafka.broker.address, "-g", scene.group, "--procs", 1, *flags
        done = kafkasup(*arguments, cwd=scene.folder, env={"RECORDER": str(scene.folder)})
        return done.returncode, [" ".join(line.split()) for line in done.stdout.splitlines()]

    code, lines = check("-t", topic)
    assert code == 0 and f"ok topics With their partitions: {topic} (2)." in lines
    assert not [line for line in lines if line.startswith(("warning", "error"))]
    code, lines = check("-t", topic, "--scheme", 1, "--buffer-records", 100, "-X", "session.timeout.ms=1200")
    assert (code, [line.split()[1] for line in lines if line.startswith("warning")]) == (
        0,
        ["consumers", "queue", "session"],
    )
    code, lines = check("-t", topic[:-1])
    assert code == 1 and any(f"does not exist. Did you mean '{topic}'?" in line for line in lines)
    code, lines = check("-t", topic, *scene.kafka.login_flags("wrong"))
    assert code == 78 and "refused the login" in lines[-1]
    assert scene.said() == [] and scene.committed() == {}
    scene.write_app("import no_such_driver")
    code, lines = check("-t", topic)
    assert code == 78 and "import no_such_driver" in lines
