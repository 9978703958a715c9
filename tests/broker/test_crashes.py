"""Cheap crash, and a journal that never causes a wrong skip."""

import os
import random
import shutil
import signal

import pytest
from confluent_kafka.admin import NewPartitions

from tests.support import promises
from tests.support.scene import keyed
from tests.support.supervisor import JSON
from tests.support.waiting import wait_until

NO_COMMITS = "--commit-interval", 600


@pytest.mark.long_unless(scheme=2)
def test_kills_at_random_moments_run_again_only_what_was_in_a_handler(scene, scheme):
    scene.topic(4)
    supervisor = scene.start("--scheme", scheme, "--threads", 2, "-X", "session.timeout.ms=300000", *JSON)
    wait_until(lambda: len(supervisor.partitions()) == 4 and scene.committed(), "it has settled")
    draw = random.Random(scheme)
    for number in [signal.SIGKILL, signal.SIGSEGV] * 4:
        # Handlers this short put most kills inside kafkasup's own bookkeeping.
        target = len(scene.history.runs()) + draw.randrange(1, 3000)
        pid = supervisor.wait_running()[0]["pid"]
        scene.produce(keyed(6000, 200))
        wait_until(lambda: len(scene.history.runs()) > target, "work is under way")  # noqa: B023
        os.kill(pid, number)
        wait_until(lambda: supervisor.workers()[0]["pid"] not in (pid, None), "a replacement")  # noqa: B023
    scene.assert_promises(run_again=8 * 2)
    assert supervisor.events("handing_over", after="worker_ended") == []


def finish_fifty_and_die_uncommitted(scene):
    topic = scene.topic(1)
    sent = scene.produce(keyed(50, 5))
    first = scene.start(*NO_COMMITS, "-X", "session.timeout.ms=2000")
    scene.wait_finished()
    first.wait_for(lambda: first.workers()[0]["processed"] == 50, "all is journalled")
    first.kill()
    assert scene.committed() == {(topic, 0): 0}
    return topic, sent


def wait_for_an_empty_group(scene):
    wait_until(lambda: not scene.kafka.members(scene.group), "the session expires")


def test_the_journal_outlives_the_parent_and_the_session(scene):
    finish_fifty_and_die_uncommitted(scene)
    wait_for_an_empty_group(scene)
    scene.start()
    scene.assert_promises()


@pytest.mark.long_unless(meanwhile="another owner")
@pytest.mark.parametrize("meanwhile", ["a seek to the same offset", "another owner", "a reboot", "a torn file"])
def test_a_stale_journal_is_not_used(scene, meanwhile):
    topic, sent = finish_fifty_and_die_uncommitted(scene)
    wait_for_an_empty_group(scene)
    (journal,) = (scene.folder / "run-a/journals").glob("*/*")
    if meanwhile == "a seek to the same offset":
        scene.kafka.set_offsets(scene.group, {(topic, 0): 0})
    elif meanwhile == "another owner":
        # It claims the partition and finishes nothing, so the offset is the same.
        scene.open_gate("outage")
        other = scene.start("--on-failure", "retry", host="b")
        other.wait_for(lambda: any(run.outcome == "fail" for run in scene.history.runs()), "it has claimed")
        assert other.stop() == 0
        (scene.folder / "outage").unlink()
    else:
        data = journal.read_bytes()
        journal.write_bytes(data[:8] + b"otherboo" + data[16:] if meanwhile == "a reboot" else data[:13])
    scene.start()
    scene.wait_no_lag()
    assert [sum(run.outcome == "end" for run in scene.runs_of(record)) for record in sent] == [2] * 50


@pytest.mark.long
def test_the_journal_of_a_topic_that_was_made_again_is_not_used(scene):
    topic, _ = finish_fifty_and_die_uncommitted(scene)
    scene.kafka.delete_topic(topic)
    scene.kafka.create_topic(1, topic)
    scene.produce([{"key": "new"}] * 80)
    scene.start()
    scene.wait_no_lag()
    assert [run.offset for run in scene.history.runs() if run.key == b"new".hex()] == list(range(80))


def test_a_replacement_that_must_rejoin_commits_its_journals_first(scene):
    topic = scene.topic(2)
    other = scene.start(host="b")
    other.wait_running()
    first = scene.start(*NO_COMMITS)
    first.wait_for(lambda: len(first.partitions()) == 1, "it has a partition")
    ((_, number),) = first.partitions()
    scene.produce([record | {"partition": number} for record in keyed(50, 5)])
    first.wait_for(lambda: first.workers()[0]["processed"] == 50, "all is journalled")
    first.kill()
    # A partition with no owner makes the replacement leave and join, before it has claimed anything.
    os.kill(frozen := other.workers()[0]["pid"], signal.SIGSTOP)
    scene.kafka.admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
    wait_until(lambda: scene.kafka.try_ends(topic, 3), "the partition exists")
    scene.start(*NO_COMMITS, *JSON).wait_for_event("rejoining")
    wait_until(lambda: scene.committed()[topic, number] == 50, "the journal is committed", 20)
    os.kill(frozen, signal.SIGCONT)


def test_when_the_host_is_lost_the_next_owner_passes_over_what_the_last_commit_lists(scene):
    topic = scene.topic(1)
    held, *_ = scene.produce([{"key": "held", "value": {"wait": "go"}}, *keyed(200, 20)])
    first = scene.start("--commit-interval", 0.05, "-X", "session.timeout.ms=2000")
    wait_until(
        lambda: (last := scene.kafka.last_commit(scene.group, topic)) and last.progress.frontier == 201, "a commit"
    )
    wait_until(lambda: scene.kafka.last_commit(scene.group, topic).progress.holes == (0,), "it lists all")
    first.kill()
    shutil.rmtree(first.run_dir)
    scene.open_gate("go")
    scene.start(host="b")
    scene.assert_promises(run_again=1)
    assert promises.run_again(scene.history.runs()) == {held: 1}


@pytest.mark.long
def test_a_slot_that_keeps_crashing_gives_its_partitions_up(scene):
    scene.topic(4)
    scene.write_app("""
        @app.on_process_start
        def check(context):
            if context.slot == 1 and (FOLDER / "broken").exists():
                ctypes.string_at(0)
    """)
    supervisor = scene.start("--procs", 2, "-X", "session.timeout.ms=300000")
    supervisor.wait_for(
        lambda: all(each["partitions"] for each in supervisor.workers() or [{"partitions": 0}]), "a spread"
    )
    scene.open_gate("broken")
    os.kill(supervisor.workers()[1]["pid"], signal.SIGKILL)
    scene.produce(keyed(200, 50))
    scene.assert_promises()
    assert "the last with SIGSEGV. The slot has given its partitions up" in supervisor.problems()
    (scene.folder / "broken").unlink()
    supervisor.wait_for(lambda: supervisor.workers()[1]["partitions"], "it comes back")
