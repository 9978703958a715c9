"""--share-work: other workers run records of one partition, and the promises hold wherever a record runs."""

import os
import signal

import pytest

from tests.support import promises
from tests.support.pipeline import Pipeline
from tests.support.scene import keyed
from tests.support.supervisor import is_alive

SHARING = "--share-work", "--procs", 2, "--threads", 2
AWAY = """
import recording_app

obey_orders = recording_app.obey


@app.on_assign
def note_owner(partitions):
    (FOLDER / f"owner-{os.getpid()}").touch()


def obey(record):
    "The first record to run in a borrower once `trap` exists does what that file says, and from then on wherever."
    trap, caught = FOLDER / "trap", FOLDER / f"caught-{record.offset}"
    if trap.exists() and not (FOLDER / f"owner-{os.getpid()}").exists():
        with contextlib.suppress(FileNotFoundError):
            trap.rename(caught)
    obey_orders(record.replace(value=caught.read_bytes()) if caught.exists() else record)


import contextlib
recording_app.obey = obey
"""


def pids_of(scene):
    return {run.pid for run in scene.history.runs()}


def start_sharing(scene, *flags, app=AWAY, records=600):
    """Returns once both workers run records. The first pid is the owner's."""
    scene.write_app(app)
    scene.topic(1)
    supervisor = scene.start(*SHARING, *flags)
    supervisor.wait_running()
    scene.produce(keyed(records, 40, sleep=0.02))
    supervisor.wait_for(lambda: len(pids_of(scene)) == 2, "both workers run records")
    return supervisor, *(each["pid"] for each in sorted(supervisor.workers(), key=lambda each: not each["partitions"]))


def catch(scene, supervisor, orders):
    """Returns the record that the borrower is then in."""
    (scene.folder / "partial").write_text(orders)
    (scene.folder / "partial").rename(scene.folder / "trap")
    (path,) = supervisor.wait_for(lambda: list(scene.folder.glob("caught-*")), "the borrower meets the trap")
    return scene.topics[0], 0, int(path.name.partition("-")[2])


def test_one_partition_runs_in_two_workers_in_key_order(scene):
    supervisor, _, borrower = start_sharing(scene, "--http", "127.0.0.1:0", records=300)
    scene.produce(keyed(100, 10, sleep=0.02, fail=1))
    scene.assert_promises()
    lent = [run for run in scene.history.runs() if run.pid == borrower and run.outcome == "end"]
    assert {run.attempt for run in lent} == {1}
    supervisor.wait_for(lambda: supervisor.metric("kafkasup_lent_records_total") == len(lent), "the metric has them")
    assert supervisor.never_says("--share-work")
    assert supervisor.stop() == 0


def test_a_borrower_that_dies_costs_only_the_calls_that_it_was_in(scene):
    supervisor, owner, borrower = start_sharing(scene)
    held = catch(scene, supervisor, '{"wait": "gate"}')
    os.kill(borrower, signal.SIGKILL)
    scene.open_gate("gate")
    scene.assert_promises(run_again=2)
    assert [run.pid for run in scene.runs_of(held)] == [borrower, owner]


def test_a_record_that_kills_its_borrower_is_a_suspect_with_its_owner(scene):
    supervisor, _, _ = start_sharing(scene, "--attempts", 1, records=400)
    poison = catch(scene, supervisor, '{"poison": "segfault"}')
    scene.assert_promises(poison=[poison], run_again=4)
    # With no word of the first death, it would take a third to prove the charge.
    assert len(scene.runs_of(poison)) == 2


@pytest.mark.long
def test_the_successor_of_a_dead_owner_waits_for_what_is_lent_and_counts_it(scene):
    supervisor, owner, _ = start_sharing(scene)
    held = catch(scene, supervisor, '{"sleep": 2}')
    os.kill(owner, signal.SIGKILL)
    scene.assert_promises(run_again=2)
    assert len(scene.runs_of(held)) == 1


@pytest.mark.long
def test_a_borrower_that_stays_in_a_dead_owners_record_is_ended(scene):
    supervisor, owner, borrower = start_sharing(scene, "--drain-timeout", 1)
    catch(scene, supervisor, '{"wait": "gate"}')
    os.kill(owner, signal.SIGKILL)
    supervisor.wait_for(lambda: not is_alive(borrower), "the borrower is ended")
    scene.open_gate("gate")
    scene.assert_promises(run_again=4)


@pytest.mark.long
def test_operators_see_a_lent_record_where_it_runs_and_can_skip_it(scene):
    supervisor, _, borrower = start_sharing(scene, records=400)
    topic, _, offset = held = catch(scene, supervisor, '{"poison": "hang"}')
    in_borrower = scene.succeed("stacks").partition(f"pid {borrower}")[2].partition("Slot")[0]
    assert f"on {topic}[0]@{offset}" in in_borrower
    slot = supervisor.pids().index(borrower)
    assert f"s on slot {slot}" in scene.succeed("skip", f"{topic}:0:{offset}", "--yes")
    scene.assert_promises(poison=[held], run_again=1)


@pytest.mark.long
def test_a_lent_record_that_times_out_is_charged(scene):
    supervisor, owner, _ = start_sharing(scene, "--handler-timeout", 1, "--attempts", 1)
    held = catch(scene, supervisor, '{"poison": "hang"}')
    scene.assert_promises(poison=[held], run_again=1)
    assert (len(scene.runs_of(held)), is_alive(owner)) == (1, True)


@pytest.mark.long
def test_a_pause_a_reload_and_a_stop_cover_what_is_lent(scene):
    supervisor, _, _ = start_sharing(scene, records=900)
    scene.succeed("pause")
    paused = scene.history.runs()
    assert all(run.outcome for run in paused)
    scene.succeed("reload")
    assert len(scene.history.runs()) == len(paused)
    scene.succeed("resume")
    supervisor.wait_for(lambda: len(pids_of(scene)) == 4, "the new workers share too")
    assert supervisor.stop() == 0
    scene.start("--threads", 20, host="b")
    scene.assert_promises()


@pytest.mark.long_unless(is_exact=True)
def test_outputs_of_lent_records_survive_the_death_of_either_worker(scene, is_exact):
    pipeline = Pipeline(scene, is_exact=is_exact, partitions=1)
    supervisor = pipeline.start(*SHARING)
    supervisor.wait_running()
    scene.produce(keyed(700, 40, sleep=0.02))
    for is_owner in (False, True):
        workers = supervisor.wait_running()
        supervisor.wait_for(lambda w=workers: {each["pid"] for each in w} <= pids_of(scene), "both run records")
        (victim,) = (each["pid"] for each in supervisor.workers() if bool(each["partitions"]) == is_owner)
        os.kill(victim, signal.SIGKILL)
        supervisor.wait_for(lambda victim=victim: victim not in supervisor.pids(), "it is replaced")
    pipeline.assert_promises(repeats=100)


@pytest.mark.parametrize("kind", ["async", "batch"])
@pytest.mark.long
def test_async_and_batch_handlers_share_too(scene, kind):
    options = "concurrency=2)(handle_async)" if kind == "async" else "batch_size=5)(handle_batch)"
    scene.write_app(f"app = App()\napp.handler({options}")
    busy = scene.topic(8)
    supervisor = scene.start(*SHARING, "--threads", 1)
    supervisor.wait_for(lambda: [len(each["partitions"].get(busy, ())) for each in supervisor.workers()] == [4, 4], "")
    own = supervisor.workers()[0]["partitions"][busy]
    scene.produce([each | {"partition": own[n % 4]} for n, each in enumerate(keyed(400, 40, sleep=0.01))])
    scene.assert_promises()
    assert len(pids_of(scene)) == 2


@pytest.mark.long
def test_a_stop_cancels_a_borrowed_async_call_that_outlasts_the_drain(scene):
    app = """
        app, is_owner = App(), []
        app.on_assign(lambda partitions: is_owner.extend(partitions))
        app.on_process_stop(lambda context: say("stopped"))

        @app.handler(concurrency=2)
        async def handle_slowly_if_lent(record):
            note("start", record)
            await asyncio.sleep(0.02 if is_owner else 600)
    """
    supervisor, _, _ = start_sharing(scene, "--drain-timeout", 1, app=app)
    assert supervisor.stop() == 0
    assert scene.said() == [["stopped"]] * 2


@pytest.mark.long
def test_the_log_and_check_advise_it(scene):
    scene.topic(1)
    scene.produce(keyed(2000, 40, sleep=0.02))
    supervisor = scene.start("--procs", 2, "--threads", 2)
    supervisor.wait_until_it_says("is idle. --share-work lets idle workers help")
    flags = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", scene.topics[0], "--procs", 2
    assert "Add partitions, or pass --share-work" in scene.succeed("check", *flags)
    assert "--share-work lets idle workers help" in scene.succeed("top", "--once")
    assert promises.out_of_order(scene.history.runs(), "key", {}) == []
    assert len(pids_of(scene)) == 1
