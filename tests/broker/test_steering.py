"""scale, pause, resume and skip, and the two ways in which kafkasup sizes itself."""

import os
import signal

import psutil
import pytest

from tests.support import promises
from tests.support.scene import KEEP_TRYING, keyed
from tests.support.supervisor import JSON


def test_scaling_runs_nothing_twice_and_shares_the_cpus_anew(scene):
    scene.topic(6)
    supervisor = scene.start("--pin")
    allowed = sorted(os.sched_getaffinity(0))

    def affinities():
        return [
            {tuple(sorted(os.sched_getaffinity(t.id))) for t in psutil.Process(pid).threads()}
            for pid in supervisor.pids()
        ]

    with scene.traffic():
        assert supervisor.wait_running()[0]["cpus"] == allowed
        assert scene.succeed("scale", 3) == "3 workers.\n"
        supervisor.wait_for(
            lambda: affinities() == [{tuple(each["cpus"])} for each in supervisor.workers()], "all moved"
        )
        supervisor.wait_for(lambda: len({run.pid for run in scene.history.runs()}) == 3, "all three work")
        supervisor.process.send_signal(signal.SIGTTOU)
        supervisor.wait_for(lambda: len(supervisor.workers()) == 2, "one has gone")
        assert scene.succeed("scale", 1) == "1 workers.\n"
        assert len(scene.kafka.members(scene.group)) == 1
        supervisor.process.send_signal(signal.SIGTTIN)
        supervisor.wait_for(lambda: len(scene.kafka.members(scene.group)) == 2, "one has joined")
    assert [(each["slot"], each["restarts"]) for each in supervisor.wait_running()] == [(0, 0), (1, 0)]
    for arguments, message in ((["0"], "from 1 to 1024, not 0"), (["2", "--set", "x"], "There is no set x")):
        done = scene.command("scale", *arguments)
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    scene.assert_promises()


@pytest.mark.long
@pytest.mark.parametrize(("narrowed", "where"), [([], "for the whole group"), (["--this-host"], "on this host")])
def test_a_pause_outlives_a_crash_a_rebalance_and_a_restart(scene, scheme, narrowed, where):
    topic = scene.topic(2)
    flags = "--scheme", scheme, "--threads", 2, "--http", "127.0.0.1:0"
    supervisor = scene.start(*flags)
    queued = scene.produce([{"key": "a", "partition": 0, "value": {"sleep": 0.02}}] * 400)
    scene.wait_started(queued[0])
    answered, here = ("", " on this host") if narrowed else (" Hosts that have answered: 1.", "")
    assert scene.succeed("pause", topic, "-p", 0, *narrowed).startswith(f"Paused {where}: {topic}[0].{answered}\n")
    ran = len(scene.history.runs())
    assert 0 < ran < len(queued)

    def only_the_other_flows():
        scene.wait_finished(scene.produce([{"partition": 1, "value": {}}] * 5))
        supervisor.wait_for(lambda: supervisor.metric("kafkasup_partition_paused") == 1, "it is held, and paused")
        assert sum(run.partition == 0 for run in scene.history.runs()) == ran

    only_the_other_flows()
    os.kill(supervisor.pids()[0], signal.SIGKILL)
    only_the_other_flows()
    scene.succeed("scale", 2)
    only_the_other_flows()
    assert supervisor.stop() == 0
    supervisor = scene.start(*flags)
    only_the_other_flows()
    supervisor.wait_for(
        lambda: supervisor.metric("kafkasup_lag_records", partition="0") == 400 - ran, "the lag is true"
    )
    assert f"Paused {where}: {topic}[0]" in scene.succeed("status")
    assert "There is no partition" in scene.command("pause", topic, "-p", 2).stderr
    assert f"Did you mean '{topic}'?" in scene.command("resume", topic[:-1]).stderr
    assert scene.succeed("resume", *narrowed) == f"Resumed {topic}[0].\nNothing is paused{here}.\n"
    scene.assert_promises()


@pytest.mark.parametrize(
    ("scheme", "poison"), [(2, "raise"), (1, "raise"), (2, "hang"), (1, "hang"), (2, "gil"), (2, "segfault")]
)
@pytest.mark.long_unless(scheme=2, poison="raise")
def test_a_stuck_record_is_named_and_can_be_skipped(scene, scheme, poison):
    topic = scene.topic(1)
    before, stuck, after = scene.produce([{"key": "k\x1b[31m", "value": each} for each in ({}, {"poison": poison}, {})])
    supervisor = scene.start("--scheme", scheme, "--threads", 1, *KEEP_TRYING)
    scene.wait_started(stuck)
    if poison == "segfault":
        named = f"ended with SIGSEGV, with {topic}[0]@1 in a handler"
        supervisor.wait_for(lambda: named in scene.succeed("status"), "it is named")
    else:
        status = supervisor.wait_for(
            lambda: (text := scene.succeed("status")).count("has held") and text, "it is named"
        )
        assert f"{topic}[0]@1 has held the commit for" in status
        assert ("key k\\x1b[31m" in status and "failed with ValueError" in status) == (poison == "raise")
        assert f"holds {topic}[0] back" in scene.command("skip", f"{topic}:0:2", "--yes").stderr
        assert "Nothing was changed" in scene.command("skip", f"{topic}:0:1", typed="n\n").stderr
    if poison in ("hang", "gil"):
        stacks = scene.succeed("stacks")
        assert f"{topic}[0]@1" in stacks and "obey" in stacks
    assert f"Skipped {topic}[0]@1" in scene.succeed("skip", f"{topic}:0:1", "--reason", "Refunded by hand.", "--yes")
    scene.assert_promises(poison=[stuck])
    assert dict(scene.dead_letters()[stuck].headers())["kafka_dlt-exception-message"] == b"Refunded by hand."
    assert scene.history.finished() == {before, after}


def test_a_record_can_be_skipped_while_its_worker_is_being_replaced(scene):
    topic = scene.topic(1)
    scene.write_app("@app.on_process_start\ndef dawdle(): time.sleep(3 if (FOLDER / 'slow').exists() else 0)")
    (stuck,) = scene.produce(keyed(1, 1, poison="raise"))
    supervisor = scene.start("--on-failure", "retry", "--retry-backoff", 30, *JSON)
    supervisor.wait_for_event("attempt_failed", attempt=1)
    scene.open_gate("slow")
    os.kill(old := supervisor.pids()[0], signal.SIGKILL)
    supervisor.wait_for(lambda: old not in supervisor.pids(), "its death is seen")
    assert f"Skipped {topic}[0]@0" in scene.succeed("skip", f"{topic}:0:0", "--yes")
    scene.assert_promises(poison=[stuck])


def test_threads_auto_grows_the_pool_for_a_handler_that_waits(scene):
    scene.topic(2)
    scene.produce(keyed(3000, 1000, sleep=0.05))
    scene.write_app("@app.on_thread_start\ndef hello(): say(1)")
    supervisor = scene.start("--threads", "auto")
    supervisor.wait_for(lambda: len(scene.said()) >= 16, "threads are added")
    assert "Threads 4 -> 16: records queue up" in supervisor.log()
    scene.assert_promises()


@pytest.mark.long
def test_a_range_of_procs_adds_workers_on_lag_but_no_more_than_there_are_partitions(scene):
    scene.topic(2)
    scene.produce(keyed(3000, 100, sleep=0.1))
    supervisor = scene.start("--procs", "1:8", "--threads", 1)
    supervisor.wait_for_log("Workers 1 -> 2: the lag is", timeout_s=90)
    supervisor.wait_for(lambda: len({run.pid for run in scene.history.runs()}) == 2, "both work")
    assert "procs is 1:8, so there cannot be 9" in scene.command("scale", 9).stderr
    assert supervisor.stop() == 0
    assert promises.run_again(scene.history.runs()) == {}
