"""Commands that act on every host, given on a machine that has only the broker's address."""

import json
import os
import signal
import time
from functools import partial

import psutil
import pytest

from kafkasup.shared.ipc.rules import last_known
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.supervisor.hosts.topic import control_topic_of
from tests.support.laptop import Laptop, two_hosts
from tests.support.scene import KEEP_TRYING, keyed
from tests.support.supervisor import JSON, kafkasup
from tests.support.waiting import wait_until
from tests.upgrade import releases


def on_each(count, **orders):
    return [{"key": f"k{n}", "value": orders, "partition": n % 4} for n in range(count)]


def test_a_pause_binds_every_host_and_one_that_joins_later(scene):
    topic, witness, laptop = scene.topic(4), scene.topic(6), Laptop(scene)
    a, b = two_hosts(scene, *JSON)
    assert "Hosts that have answered: 2" in laptop.succeed("pause", topic, "--reason", "the ledger is down")
    held, c = scene.produce(on_each(40)), scene.start(*JSON, host="c")
    assert (a.stop(), b.stop()) == (0, 0)
    c.wait_for(lambda: len(c.partitions()) == 10, "the late host has all")
    scene.wait_finished(scene.produce(on_each(8), witness))
    assert not any(map(scene.runs_of, held))
    assert c.status()["paused"] == topic

    laptop.succeed("resume", f"{topic}:1")
    scene.wait_finished([each for each in held if each[1] == 1])
    assert {run.partition for run in scene.history.runs() if run.topic == topic} == {1}
    laptop.succeed("resume")
    scene.assert_promises()
    status = laptop.status()
    assert ([each["state"] for each in status["hosts"]], status["pauses"]) == (["running"], [])
    assert [each["what"] for each in status["history"]] == ["resume all topics", f"resume {topic}[1]", f"pause {topic}"]
    assert status["history"][-1]["why"] == "the ledger is down" and "@" in status["history"][-1]["by"]
    assert [each["kind"] for each in a.events("ordered")] == ["pause"]


def test_a_stuck_record_is_seen_skipped_and_sought_from_anywhere(scene):
    topic, laptop = scene.topic(4), Laptop(scene)
    _, b = two_hosts(scene, *KEEP_TRYING)
    number = b.partitions()[0][1]
    [stuck] = scene.produce([{"key": "\x1b[31mred", "value": {"poison": "raise", "card": "4111"}, "partition": number}])
    good, name = scene.produce(on_each(8)), f"{topic}:{number}:0"
    [host] = wait_until(lambda: [each for each in laptop.status()["hosts"] if each["held"]], "a host says so")
    assert (host["held"][0]["record"], host["release"]) == (name, str(scene.folder))
    for look in (
        partial(laptop.succeed, "status", "--all-hosts"),
        partial(laptop.succeed, "top"),
        partial(scene.succeed, "top"),
    ):
        # It is out of sight for a moment whenever its worker is renewed.
        shown = wait_until(lambda look=look: f"kafkasup skip {name}" in (text := look()) and text, "it is shown")
        assert host["name"] in shown and "\x1b" not in shown
    assert not [each for each in scene.kafka.read(control_topic_of(scene.group)) if b'4111"' in (each.value() or b"")]

    assert laptop.run("skip", f"{topic}:{number}:1", "--yes").returncode == 1
    assert scene.command("skip", name, "--yes", "--this-host").returncode == 1
    assert "Skipped" in laptop.succeed("skip", name, "--yes", "--reason", "it is junk")
    scene.assert_promises(poison=[stuck])

    assert laptop.run("dlq", "discard", "--yes").returncode == 78
    laptop.succeed("dlq", "discard", name, "--yes")
    assert [(e["state"], e["message"]) for e in json.loads(laptop.succeed("dlq", "list", "--json"))] == [
        ("discarded", "it is junk")
    ]
    assert "Would replay 0" in scene.succeed("dlq", "replay", "--dry-run")
    assert "Would replay 1" in scene.succeed("dlq", "replay", "--dry-run", "--id", name)

    scene.open_gate("cured")
    assert "Moved 4 partitions." in laptop.succeed("seek", "--to", "earliest", "--yes")
    wait_until(lambda: all(len(scene.runs_of(each)) == 2 for each in good), "both hosts run them again")
    assert [each["what"].split()[0] for each in laptop.status()["history"]] == ["seek", "discard", "skip"]


def test_a_limit_holds_for_all_hosts_together_and_goes_to_the_one_that_needs_it(scene):
    topic, free, laptop = scene.topic(4), scene.topic(2), Laptop(scene)
    a, _ = two_hosts(scene)
    laptop.succeed("limit", 40, topic)
    began, own = time.monotonic(), next(number for name, number in a.partitions() if name == topic)
    scene.produce([each | {"partition": own} for each in keyed(4000, 50)])
    scene.wait_finished(scene.produce(keyed(3000, 50), free))

    def shares():
        return sorted(each["limits"].get(topic, 0) for each in laptop.status()["hosts"])

    wait_until(lambda: shares()[-1] > 38, "the busy host gets nearly all")
    scene.produce(on_each(4000))
    wait_until(lambda: shares() == pytest.approx([20, 20]), "both need it")
    started = [run for run in scene.history.runs() if run.topic == topic]
    assert 0 < len(started) <= 40 * (time.monotonic() - began + 1)
    assert a.status()["limits"] == {topic: 40}
    laptop.succeed("limit", "none", topic)
    scene.assert_promises()


@pytest.mark.parametrize("right", ["ALL", pytest.param("WRITE", marks=pytest.mark.long)])
def test_a_login_with_no_right_still_runs_and_controls_its_own_host(scene, right):
    topic, control = scene.topic(2), control_topic_of(scene.group)
    scene.kafka.deny(control, right)
    supervisor = scene.start(*JSON, *(login := scene.kafka.login_flags()))
    scene.wait_finished(scene.produce(keyed(4, 4)))
    assert control in supervisor.status()["unbound"] and len(supervisor.events("unbound")) == 1
    said = scene.succeed("pause")
    assert f"Paused on this host: {topic}" in said and control in said
    assert control in scene.succeed("check", "-g", scene.group, "-t", topic, *login)
    assert scene.command("limit", 5).returncode == 1

    done = Laptop(scene).run("pause")
    assert done.returncode == 1 and "not bound" in done.stderr
    Laptop(scene).run("resume")
    scene.succeed("resume")
    scene.produce(keyed(4, 4))
    scene.assert_promises()


@pytest.mark.long
def test_a_host_of_the_last_release_is_named_as_not_bound(scene):
    topic = scene.topic(4)
    new, _ = scene.start(), scene.start(host="old", env=releases.environ(releases.RELEASED))
    new.wait_for(lambda: len(new.partitions()) == 2, "they share the partitions")
    assert sorted(each["state"] for each in Laptop(scene).status()["hosts"]) == ["not bound", "running"]
    for command in (["pause"], ["seek", "--to", "earliest", "--yes"]):
        done = Laptop(scene).run(*command)
        assert done.returncode == 1 and "not bound" in done.stderr
    assert "Other hosts hold 2 of these partitions, so nothing was changed" in done.stderr
    first, second = sorted({0, 1, 2, 3} - {number for _, number in new.partitions()})
    assert f"holds {topic}[{first}], {topic}[{second}]" in done.stderr


@pytest.mark.long
def test_a_host_that_does_not_answer_is_named_and_obeys_no_late_seek(scene):
    scene.topic(4)
    _, b = two_hosts(scene)
    scene.wait_finished(scene.produce(on_each(8)))
    scene.wait_no_lag()
    [monitor] = [each.pid for each in psutil.Process(b.process.pid).children() if each.pid not in b.pids()]
    os.kill(monitor, signal.SIGSTOP)
    done = Laptop(scene).run("seek", "--to", "earliest", "--yes")
    assert done.returncode == 1 and "has not answered" in done.stderr and "2 of 4" in done.stdout
    assert Laptop(scene).run("pause").returncode == 1
    os.kill(monitor, signal.SIGCONT)
    b.wait_for(lambda: b.status()["paused"], "the pause reaches it after all")
    Laptop(scene).succeed("resume")
    scene.wait_finished(scene.produce(on_each(8)))
    assert len(scene.history.runs()) == 16 + 4


@pytest.mark.long
def test_a_pause_outlives_its_topic_and_can_be_set_before_any_host_runs(scene):
    topic, witness, control = scene.topic(1), scene.topic(1), control_topic_of(scene.group)
    assert Laptop(scene).run("pause", "no-such-topic").returncode == 1
    Laptop(scene).succeed("pause", topic)
    held, first = scene.produce(keyed(4, 4)), scene.start()
    scene.wait_finished(scene.produce(keyed(2, 2), witness))
    assert first.stop() == 0
    scene.kafka.delete_topic(control)
    scene.start()
    scene.wait_finished(scene.produce(keyed(2, 2), witness))
    assert not any(map(scene.runs_of, held))
    assert [each["topic"] for each in Laptop(scene).status()["pauses"]] == [topic]


@pytest.mark.long
def test_a_narrow_resume_lifts_nothing_else_though_no_host_says_what_it_reads(scene):
    topic, laptop = scene.topic(3), Laptop(scene)
    laptop.succeed("pause")
    done = laptop.run("resume", topic)
    assert (done.returncode, [each["topic"] for each in laptop.status()["pauses"]]) == (1, ["*"])
    laptop.succeed("resume")
    laptop.succeed("pause", topic)
    scene.start(topics=[scene.topic(1)]).wait_running()
    laptop.succeed("resume", f"{topic}:1")
    assert sorted(each["partition"] for each in laptop.status()["pauses"]) == [0, 2]


@pytest.mark.long
def test_a_new_host_waits_a_while_for_a_control_topic_that_it_cannot_use(scene):
    scene.topic(1)
    scene.kafka.create_topic(1, name=control_topic_of(scene.group))
    records, began = scene.produce(keyed(4, 4)), time.monotonic()
    supervisor = scene.start()
    scene.wait_finished(records)
    assert time.monotonic() - began > 20, "The topic might have had a pause."
    assert "needs 2 partitions" in supervisor.status()["unbound"]


@pytest.mark.long
def test_a_host_that_is_cut_off_starts_again_with_the_share_that_it_came_to_have(scene):
    topic, laptop, login = scene.topic(4), Laptop(scene), scene.kafka.login_flags()
    laptop.succeed("limit", 40)
    scene.produce(on_each(8000))
    scene.start()
    wait_until(lambda: [each["limits"] for each in laptop.status()["hosts"]] == [{"*": 40}], "the first has all")
    late = scene.start(*login, host="b")
    wait_until(lambda: last_known(RunDir(late.run_dir), scene.group).shares.get("*", 0) > 10, "the second has half")
    late.kill()
    scene.kafka.deny(control_topic_of(scene.group), "ALL")
    again = scene.start(*login, host="b")
    again.wait_for(lambda: sum(each["processed"] for each in again.workers()) > 40, f"it works on {topic}")
    assert again.status()["unbound"] and again.status()["limits"] == {"*": 40}


@pytest.mark.long
def test_a_pause_fails_if_it_cannot_tell_that_it_has_reached_all_hosts(scene):
    scene.topic(1)
    scene.start().wait_running()
    scene.kafka.deny(scene.group, "DESCRIBE", "GROUP")
    done = kafkasup("pause", "-g", scene.group, *scene.kafka.login_flags(), cwd=Laptop(scene).folder)
    assert done.returncode == 1 and "members cannot be listed" in done.stderr
