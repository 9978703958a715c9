"""Swap and Replacements on a model host: reloads, and workers that are worn out."""

import signal

import pytest

from kafkasup.shared.ipc.board import WorkerState
from kafkasup.supervisor.policy.ports import Conditions
from kafkasup.supervisor.policy.restarts import EndCause
from tests.support.model_host import ModelParent, release


def running(**settings):
    return ModelParent(release(**settings)).settle()


def releases(parent):
    return [each.release for each in parent.workers()]


def test_a_reload_replaces_one_worker_at_a_time_and_none_leaves_the_group():
    parent, new, seen = running(procs=3), release(procs=3), set()

    def note():
        at_work = sum(each.report.state is WorkerState.RUNNING for each in parent.host.living())
        seen.add((at_work, len(parent.host.members)))

    parent.after_each_turn = note
    reload = parent.reload(new)
    assert (reload.replaced, reload.outcome, parent.reloaded) == ([0, 1, 2], "Reloaded.", 1)
    assert releases(parent) == [new] * 3 and parent.fleet.release is new
    assert seen == {(3, 3), (2, 3)}
    assert [slot.restarts for slot in parent.fleet.slots] == [{EndCause.RELOAD: 1}] * 3


@pytest.mark.parametrize(
    ("flaw", "said"),
    [
        ("is refused", "There is no module app"),
        ("crashes at import", "ended with SIGSEGV"),
        ("hangs at import", "not ready in reload_timeout, 10 s"),
        ("has no topic", "no topic to read"),
    ],
)
def test_a_release_that_does_not_start_disturbs_no_worker(flaw, said):
    parent = running()
    before = parent.workers()
    reload = parent.reload(release(flaw))
    parent.settle()
    assert said in reload.error and parent.replacements.problem == reload.error
    assert ("app.py" in reload.detail) == (flaw == "hangs at import")
    assert parent.workers() == before and [each.signals for each in before] == [[], []] and not parent.reloaded
    assert not parent.reload(release()).error and not parent.replacements.problem


@pytest.mark.parametrize(("flaw", "said"), [("crashes as it joins", "as it took over"), ("never joins", "not join")])
def test_a_slot_goes_back_to_the_old_release_if_the_new_one_fails_in_it(flaw, said):
    parent = running()
    old, other = parent.fleet.release, parent.workers()[1]
    reload = parent.reload(release(flaw))
    parent.settle()
    assert said in reload.error and releases(parent) == [old, old] and other.signals == []


def test_a_change_that_takes_a_restart_starts_no_process():
    parent = running()
    assert "It takes a restart to change group" in parent.reload(release(group="other")).error
    assert len(parent.host.workers) == 2


def test_a_reload_gives_a_call_all_of_its_timeout_and_no_more():
    parent = running(drain_timeout=5, handler_timeout=40)
    (old := parent.workers()[0]).stuck_in = 7, 41
    parent.ask_for_reload(release())
    parent.run_for(39)
    assert old.poll() is None
    parent.run_for(10)
    assert old.poll() is not None and list(parent.host.deaths) == [7]


def test_those_who_ask_during_a_reload_share_the_next():
    parent = running()
    first = parent.ask_for_reload(release())
    parent.turn()
    second, third = parent.ask_for_reload(release()), parent.ask_for_reload(last := release())
    parent.run_until(lambda: third.is_over)
    assert first is not second and second is third
    assert parent.reloaded == 2 and releases(parent) == [last, last]


@pytest.mark.parametrize(("procs", "workers"), [(2, 3), (1, 1)])
def test_a_number_that_scale_chose_outlasts_a_reload_unless_procs_changes(procs, workers):
    parent = running(procs=2)
    parent.fleet.scale(None, 3, "a test")
    parent.reload(new := release(procs=procs))
    assert releases(parent.settle()) == [new] * workers


def test_a_reload_ends_a_crash_loop_without_waiting_for_its_back_off():
    parent = ModelParent(release("crashes as it joins", procs=1))
    parent.run_until(lambda: parent.fleet.slots[0].wait_s == 30, within_s=100)
    parent.ask_for_reload(release(procs=1))
    assert parent.run_until(parent.is_settled) < 5


def test_a_successor_waits_while_its_slots_ids_are_being_retired():
    parent = ModelParent(release("crashes as it joins", procs=1))
    parent.host.retire_s = 5
    parent.run_until(lambda: parent.host.retirers)
    reload = parent.ask_for_reload(good := release(procs=1))
    parent.run_until(lambda: parent.fleet.slots[0].worker)
    assert parent.host.retirers[0].code == 0 and releases(parent) == [good]
    parent.run_until(lambda: reload.is_over)
    assert not reload.error and parent.host.members == {0}


def test_a_stop_during_a_reload_ends_the_successor_too():
    parent = running()
    parent.ask_for_reload(release())
    parent.turn()
    successor = parent.host.workers[2]
    successor.is_frozen = True
    parent.fleet.stop()
    parent.run_until(parent.has_ended, within_s=5)
    assert successor.signals == [signal.SIGTERM, signal.SIGKILL] and len(parent.host.workers) == 3


@pytest.mark.parametrize(
    ("cause", "wear"),
    [
        (EndCause.MAX_RECORDS, lambda worker: setattr(worker, "processed", 10_000)),
        (EndCause.MAX_MEMORY, lambda worker: setattr(worker, "memory", 200 << 20)),
        (EndCause.OUTAGE, lambda worker: setattr(worker.report, "failing_s", 15)),
        (EndCause.RUN_DIR, lambda worker: setattr(worker.report, "disk_refusal", "No space left on device")),
    ],
)
def test_only_the_worker_that_is_worn_out_is_replaced(cause, wear):
    parent = running(max_records=10_000, max_memory=100 << 20)
    wear(parent.workers()[1])
    parent.run_for(60)
    assert [slot.restarts for slot in parent.fleet.slots] == [{}, {cause: 1}]


def test_workers_that_lost_their_journals_are_replaced_once_the_disk_takes_new_ones():
    parent = running()
    parent.fleet.conditions = Conditions(is_run_dir_writable=False, run_dir_remade_at=parent.clock.now())
    parent.run_for(30)
    assert len(parent.host.workers) == 2
    parent.fleet.conditions = parent.fleet.conditions._replace(is_run_dir_writable=True)
    parent.run_for(30)
    assert [slot.restarts for slot in parent.fleet.slots] == [{EndCause.RUN_DIR: 1}] * 2


def test_a_replacement_that_fails_is_tried_again_after_a_minute():
    parent = running(max_records=10_000)
    worn = parent.workers()[0]
    worn.processed, parent.host.can_fork = 10_000, False
    parent.turn()
    assert "could not be replaced" in parent.replacements.problem
    parent.host.can_fork = True
    assert parent.run_until(lambda: worn.code == 0, within_s=70) > 60
    assert not parent.settle().replacements.problem
