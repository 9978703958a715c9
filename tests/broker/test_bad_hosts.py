"""Streams that nobody reads, and a run directory that is deleted or takes no writes."""

import os
import resource
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import promises
from tests.support.scene import keyed
from tests.support.supervisor import KAFKASUP, is_alive
from tests.support.waiting import wait_until

HTTP = "--http", "127.0.0.1:0"


def start(scene, *flags, **options):
    run_dir = scene.folder / "run-a"
    arguments = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", scene.topics[0], "--run-dir", run_dir
    return scene.start_with([*arguments, "--procs", 1, "--no-pin", *HTTP, *flags], run_dir, **options)


def problems(supervisor):
    return " ".join(supervisor.status()["problems"]) if supervisor.workers() else ""


@pytest.mark.long
def test_work_goes_on_while_nobody_reads_standard_error_and_a_stop_keeps_its_deadline(scene):
    scene.topic(1)
    scene.write_app("""
        import logging, recording_app
        def obey(record):
            logging.warning("x" * 2000)
            sys.stderr.write("y" * 2000 + "\\n")
        recording_app.obey = obey
    """)
    scene.produce(keyed(1000, 10))
    supervisor = start(scene, "--drain-timeout", 1, stderr=subprocess.PIPE)
    with supervisor.process.stderr as pipe:
        scene.assert_promises()
        supervisor.wait_for(lambda: "dropped" in problems(supervisor), "status tells")
        supervisor.wait_for(lambda: supervisor.metric("kafkasup_log_lines_dropped_total") > 1000, "they are counted")
        assert supervisor.get("/healthz")[0] == 200
        kept = 0
        while b"log lines were dropped" not in (line := pipe.readline()):
            kept += line.endswith((b"x" * 2000 + b"\n", b"y" * 2000 + b"\n"))
        assert 2000 <= kept + supervisor.metric("kafkasup_log_lines_dropped_total") < 2020
        scene.wait_finished(scene.produce(keyed(100, 10)))
        supervisor.process.terminate()
        assert supervisor.process.wait(10) == 0


@pytest.mark.long
def test_a_blocked_standard_output_fails_health_and_no_record_is_blamed(scene):
    scene.topic(1)
    scene.write_app("import recording_app\nrecording_app.obey = lambda record: print('x' * 20_000)")
    scene.produce(keyed(10, 1))
    supervisor = start(scene, "--handler-timeout", 12, "--attempts", 1, stdout=subprocess.PIPE)
    with supervisor.process.stdout as pipe:
        supervisor.wait_for(lambda: "nobody reads standard output" in supervisor.get("/healthz")[1], "health fails")
        assert "Nobody reads standard output" in problems(supervisor)
        supervisor.wait_for(lambda: supervisor.workers()[0]["restarts"], "the call times out")
        with subprocess.Popen(["cat"], stdin=pipe, stdout=subprocess.DEVNULL) as reader:
            try:
                scene.assert_promises(run_again=1)
                supervisor.wait_for(lambda: supervisor.get("/healthz")[0] == 200, "health is back")
            finally:
                reader.kill()


@pytest.mark.long
def test_a_deleted_run_directory_is_made_again_with_its_lock_ids_pauses_and_journals(scene):
    topic = scene.topic(2)
    supervisor = start(scene, "--commit-interval", 600)
    supervisor.wait_running()
    scene.succeed("pause", "-p", 1, "--this-host")
    (paused,) = scene.produce([{"partition": 1, "value": {}}])
    ids, pids = [each.group_instance_id for each in scene.kafka.members(scene.group)], supervisor.pids()
    supervisor.run_dir.rename(scene.folder / "doomed")
    shutil.rmtree(scene.folder / "doomed")
    supervisor.wait_for(lambda: supervisor.pids() not in ([], pids), "a worker with new journals has taken over")
    assert supervisor.get("/healthz")[0] == 200
    assert f"Paused on this host: {topic}[1]" in scene.succeed("status")
    assert scene.start().wait() == 78
    scene.wait_finished(scene.produce([{"partition": 0, "value": {}}] * 20))
    supervisor.wait_for(lambda: supervisor.workers()[0]["processed"] == 20, "all have returned")
    assert scene.runs_of(paused) == []
    supervisor.kill()
    supervisor = start(scene)
    supervisor.wait_running()
    scene.succeed("resume")
    scene.assert_promises()
    assert [each.group_instance_id for each in scene.kafka.members(scene.group)] == ids
    shutil.rmtree(supervisor.run_dir, ignore_errors=True)
    assert supervisor.stop() == 0


@pytest.mark.long
def test_a_supervisor_whose_deleted_directory_another_has_taken_stops(scene):
    scene.topic(1)
    first = start(scene)
    first.wait_running()
    first.process.send_signal(signal.SIGSTOP)
    first.run_dir.rename(scene.folder / "moved")
    second = start(scene)
    second.wait_for(second.workers, "it answers")
    first.process.send_signal(signal.SIGCONT)
    assert first.wait() == 78
    assert first.says("another supervisor has started in it")
    scene.produce(keyed(5, 5))
    scene.assert_promises()
    assert second.status()["pid"] == second.process.pid


def test_an_error_of_the_parent_ends_every_process(scene):
    scene.topic(1)
    with_a_bug = """if True:
        import os, selectors
        from kafkasup.supervisor.cli import main
        select = selectors.DefaultSelector.select
        selectors.DefaultSelector.select = lambda *given: 1 / 0 if os.path.exists("bug") else select(*given)
        main()
    """
    supervisor = start(scene, command=[sys.executable, "-c", with_a_bug])
    supervisor.wait_running()
    children = psutil.Process(supervisor.process.pid).children()
    scene.open_gate("bug")
    assert supervisor.process.wait(15) == 70
    assert [is_alive(child.pid) for child in children] == [False, False]
    assert "ZeroDivisionError" in supervisor.log()


def test_work_goes_on_while_the_disk_takes_no_writes_and_journals_come_back_with_it(scene):
    """A limit of 0 on the size of files fails every write, for any user. So the log and history go through pipes."""
    scene.topic(2)
    scene.write_app("import recording_app\nrecording_app._history = 1")
    script = 'exec > >(cat >> history) 2> >(cat >&2); ulimit -S -f 0; exec "$@"'
    supervisor = start(scene, "--commit-interval", 0.2, command=["bash", "-c", script, "-", *KAFKASUP])

    def allow_writes(size):
        for pid in (supervisor.process.pid, *supervisor.pids()):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    scene.produce(keyed(50, 10))
    scene.assert_promises()
    assert "cannot be written: File too large" in problems(supervisor)
    supervisor.wait_for(lambda: "without crash journals" in supervisor.problems(), "the worker tells")
    assert supervisor.get("/healthz")[0] == 200
    allow_writes(resource.RLIM_INFINITY)
    supervisor.wait_for(lambda: supervisor.metric("kafkasup_restarts_total", cause="run_dir") == 1, "it is replaced")
    (worker,) = supervisor.wait_running()
    assert (worker["problems"], worker["restarts"], problems(supervisor)) == ([], 0, "")

    # Now it fills up under a worker whose journals have to grow, and which is killed with records unfinished.
    scene.wait_finished(scene.produce(keyed(10, 10)))
    allow_writes(0)
    scene.produce([{"partition": 0, "key": "held", "value": {"wait": "go"}}] * 1500)
    scene.wait_finished(scene.produce([{"partition": 0, "key": f"{n}", "value": {}} for n in range(20)]))
    supervisor.wait_for(lambda: "without crash journals" in supervisor.problems(), "a journal cannot grow")
    os.kill(worker["pid"], signal.SIGKILL)
    wait_until(lambda: not is_alive(worker["pid"]), "it is dead")
    scene.open_gate("go")
    scene.wait_finished()
    scene.wait_no_lag()
    assert promises.lost(scene.produced, scene.history.runs(), scene.commits, {}) == []
    assert supervisor.workers()[0]["restarts"] == 1
    assert supervisor.stop() == 0
