"""A long call in a reload and in a rebalance holds up only its own key."""

import json
import os
import signal

import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON, is_alive
from tests.support.waiting import wait_until

SENDER = """
    from kafkasup import Retry, State
    app = App()

    def work(record, context):
        if {has_state}:
            context.state = (context.state or 0) + 1
        context.send({out!r}, [record.offset, context.state, os.getpid()], key=record.key)

    def plain(record, context):
        handle(record)
        work(record, context)

    async def awaiting(record, context):
        await handle_async(record)
        work(record, context)

    app.handler(state=State("calls", int) if {has_state} else None)({name})
"""
LONG = {"wait": "gate"}


def others(count=30):
    return [each | {"partition": 0} for each in keyed(count, 10)]


def start_long_call(scene, *flags, orders=LONG):
    """Returns the supervisor, its worker's pid, the long record and the next of its key."""
    supervisor = scene.start(*JSON, "--drain-timeout", 0.5, *flags)
    _, long, behind = scene.produce([{"key": "long", "value": each, "partition": 0} for each in ({}, orders, {})])
    return supervisor, scene.wait_started(long).pid, long, behind


@pytest.mark.long_unless(name="plain", has_state=True)
@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("name", ["plain", "awaiting"])
def test_the_old_worker_finishes_it_while_the_new_one_takes_all_other_keys(scene, name, has_state):
    scene.topic(2)
    scene.write_app(SENDER.format(out=(out := scene.kafka.create_topic(1)), name=name, has_state=has_state))
    supervisor, old, long, behind = start_long_call(scene, orders=LONG if name == "plain" else {"until": "gate"})
    for _ in range(2):
        assert f"pid {old}, is finishing 1 long call" in scene.succeed("reload")
        scene.wait_finished(scene.produce(others()))
    assert is_alive(old) and not scene.runs_of(behind) and supervisor.workers()[0]["waits"]
    assert scene.committed()[scene.topics[0], 0] == long[2]

    scene.open_gate("gate")
    scene.assert_promises()
    wait_until(lambda: not is_alive(old), "the old worker ends")
    sent = [json.loads(each.value()) for each in scene.kafka.read(out) if each.key() == b"long"]
    counts = [1, 2, 3] if has_state else [None] * 3
    assert sent == [[0, counts[0], old], [1, counts[1], old], [2, counts[2], supervisor.pids()[0]]]
    assert not supervisor.events("cut_off") and not supervisor.events("worker_ended")


@pytest.mark.long
@pytest.mark.parametrize("end", ["failure", "kill", "timeout", "skip"])
def test_a_call_that_does_not_succeed_in_the_old_worker_is_the_new_ones(scene, end):
    topic, orders = scene.topic(1), LONG | {"fail": 1} if end == "failure" else LONG
    _, old, long, _ = start_long_call(scene, "--handler-timeout", 8 if end == "timeout" else 100, orders=orders)
    scene.succeed("reload")
    if end == "kill":
        os.kill(old, signal.SIGKILL)
    elif end == "skip":
        scene.succeed("skip", f"{topic}:0:1", "--yes")
    elif end == "failure":
        scene.open_gate("gate")
    wait_until(lambda: not is_alive(old), "the old worker ends")
    scene.open_gate("gate")
    scene.assert_promises(run_again=1, poison=[long] * (end == "skip"))
    assert [each.attempt for each in scene.runs_of(long)] == {"failure": [1, 2], "skip": [1]}.get(end, [1, 1])


@pytest.mark.long
@pytest.mark.parametrize("is_paused", [False, True])
def test_its_partition_goes_to_no_other_host_while_it_runs(scene, is_paused):
    scene.topic(1)
    supervisor, old, long, _ = start_long_call(scene, "--drain-timeout", 2)
    if is_paused:
        done = scene.command("pause", "--this-host")
        assert (done.returncode, "still running" in done.stderr) == (1, True)
    scene.succeed("reload")
    scene.start(host="b")
    supervisor.process.terminate()
    wait_until(lambda: len(scene.runs_of(long)) == 2, "the other host has it")
    assert not is_alive(old) and supervisor.wait() == 0
    scene.open_gate("gate")
    scene.wait_no_lag()


@pytest.mark.long
def test_a_rebalance_ends_the_old_worker_before_its_partition_moves(scene):
    scene.topic(2)
    calls = scene.produce([{"key": "k", "value": {"wait": "gate"}, "partition": number} for number in (0, 1)])
    supervisor = scene.start("--drain-timeout", 2)
    (old,) = {scene.wait_started(each).pid for each in calls}
    scene.succeed("reload")
    successor = supervisor.pids()
    scene.start(host="b")
    wait_until(lambda: len(scene.history.runs()) > 2, "one runs again")
    assert not is_alive(old)
    scene.open_gate("gate")
    scene.wait_no_lag()
    assert supervisor.pids() == successor


@pytest.mark.parametrize(
    "flags", [("--scheme", 1, "--threads", 1), pytest.param(("--fetchers", 2), marks=pytest.mark.long)]
)
def test_where_it_cannot_be_left_behind_the_reload_waits_and_says_for_what(scene, flags):
    topic = scene.topic(1)
    supervisor, old, long, _ = start_long_call(scene, *flags, orders={"sleep": 6})
    said = scene.succeed("reload")
    assert "Reloaded." in said and (flags[0] == "--scheme" or f"waits for the call on {topic}[0]@1" in said)
    scene.assert_promises()
    assert [each.pid for each in scene.runs_of(long)] == [old] and not supervisor.events("cut_off")


@pytest.mark.long_unless(is_exact=False)
def test_in_a_rebalance_the_partitions_that_stay_keep_flowing_and_committing(scene, is_exact):
    topic, flags = scene.topic(2), ["--exactly-once"] * is_exact
    a = scene.start(*JSON, *flags)
    longs = scene.produce([{"key": "long", "value": {"wait": f"gate-{n}"}, "partition": n} for n in range(2)])
    for each in longs:
        scene.wait_started(each)
    b = scene.start(*flags, host="b")
    [text] = a.wait_for(lambda: a.workers()[0]["waits"], "status says what the hand-over waits for")
    stays = int(f"{topic}[0]@0" in text)
    scene.open_gate(f"gate-{stays}")
    for count in (21, 41):
        scene.wait_finished(scene.produce([each | {"partition": stays} for each in keyed(20, 10)]))
        wait_until(lambda count=count: scene.committed()[topic, stays] == count, "they are committed")
    assert not b.partitions()

    scene.open_gate(f"gate-{1 - stays}")
    b.wait_for(b.partitions, "the hand-over ends")
    scene.produce(keyed(40, 10))
    scene.assert_promises()
    assert not a.events("cut_off")


@pytest.mark.long_unless(cause="pause")
@pytest.mark.parametrize("cause", ["pause", "reload", "stop"])
def test_a_job_hears_that_it_is_waited_for(scene, cause):
    scene.topic(1)
    scene.write_app("""
        from kafkasup import Retry
        app = App()

        @app.handler()
        def job(record, context):
            say("began", context.stopping)
            while record.attempt == 1 and not context.stopping:
                time.sleep(0.01)
            if record.attempt == 1:
                say("saved")
                raise Retry(after=0)
    """)
    scene.produce(keyed(1, 1))
    scene.start()
    wait_until(scene.said, "it begins")
    scene.succeed(cause)
    assert scene.said()[:2] == [["began", False], ["saved"]]
    if cause != "reload":
        scene.start() if cause == "stop" else scene.succeed("resume")
    scene.wait_no_lag()
    assert scene.said()[2:] == [["began", False]] and not scene.dead_letters()
