"""Fleet and Slot on a model host: crashes, timeouts, scaling and the stop."""

import signal
from itertools import pairwise

import pytest

from kafkasup.shared.config.kinds import Span
from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.deaths import TIMED_OUT, Death
from kafkasup.shared.ipc.lags import Lag, Lags
from kafkasup.shared.ipc.pauses import Pauses
from kafkasup.supervisor.policy.autoscale import Autoscaler
from kafkasup.supervisor.policy.ports import Conditions
from kafkasup.supervisor.policy.restarts import EndCause
from kafkasup.supervisor.policy.slot import KILL_GRACE_S
from tests.support.model_host import RETIRE_S, START_S, TICK_S, ModelParent, release


def running(**settings):
    return ModelParent(release(**settings)).settle()


def test_a_crashed_worker_is_replaced_at_once_and_its_record_is_a_suspect():
    parent = running()
    (dead, other), slot = parent.workers(), parent.fleet.slots[0]
    dead.stuck_in, dead.code = (7, 41), -signal.SIGSEGV
    assert parent.run_until(lambda: slot.worker not in (dead, None)) <= 2 * TICK_S
    assert (slot.last_exit, slot.restarts, slot.suspects) == ("SIGSEGV", {EndCause.CRASH: 1}, [("orders", 7, 41)])
    assert parent.host.deaths == {7: Death(signal.SIGSEGV, [41], 1)}
    assert slot.totals().counts["processed"] == dead.processed > 0
    assert dead.is_cleaned_up and other.signals == [] and parent.host.retirers == []


def test_a_crash_loop_backs_off_and_gives_the_partitions_up():
    parent = ModelParent(release("crashes as it joins", procs=1))
    parent.run_until(lambda: parent.host.retirers)
    assert len(parent.host.workers) == 5
    parent.run_until(lambda: len(parent.host.workers) == 11, within_s=200)
    gaps = [later.started_at - each.started_at for each, later in pairwise(parent.host.workers)]
    assert [gap - gaps[0] for gap in gaps] == [0, 0.25, 0.5, 1, 2, 4, 8, 16, 30, 30]


def test_a_start_that_every_worker_refuses_stops_the_fleet():
    parent = ModelParent(release("is refused"))
    parent.run_for(10)
    assert parent.fleet.is_refused and parent.has_ended() and len(parent.host.workers) == 2


def test_once_a_worker_has_worked_a_refusal_is_one_slots_trouble():
    parent = running()
    first, other = parent.workers()
    parent.fleet.slots[0].release, first.code = release("is refused"), 1
    parent.run_for(10)
    assert parent.fleet.slots[0].last_exit == "exit code 78 (There is no module app.)"
    assert not parent.fleet.is_stopping and other.code is None


def test_a_start_that_hangs_gets_twice_as_long_each_time():
    parent = ModelParent(release("hangs at import", procs=1, reload_timeout=10))
    parent.run_until(lambda: len(parent.host.workers) == 4, within_s=100)
    gaps = [later.started_at - each.started_at for each, later in pairwise(parent.host.workers)]
    assert gaps == pytest.approx([10, 20, 40], abs=1.5)
    assert parent.fleet.slots[0].last_exit == "a timeout in the app's import"


def test_a_fork_that_fails_is_tried_again():
    parent = ModelParent(release())
    parent.host.can_fork = False
    parent.run_for(5)
    assert parent.workers() == [None, None]
    parent.host.can_fork = True
    assert parent.run_until(lambda: all(parent.workers())) <= 1 + TICK_S


@pytest.mark.parametrize(("is_output_blocked", "deaths"), [(False, {7: Death(TIMED_OUT, [41], 0)}), (True, {})])
def test_a_call_past_its_timeout_ends_the_worker_and_is_blamed_unless_it_could_not_print(is_output_blocked, deaths):
    parent = running(handler_timeout=20)
    parent.fleet.conditions = Conditions(is_output_blocked=is_output_blocked)
    worker = parent.workers()[0]
    worker.stuck_in = 7, 41
    assert 20 < parent.run_until(lambda: worker.is_cleaned_up) < 22
    assert list(dict.fromkeys(worker.signals)) == [signal.SIGUSR1, signal.SIGUSR2, signal.SIGKILL]
    assert (parent.fleet.slots[0].cause, parent.host.deaths) == (EndCause.TIMEOUT, deaths)


def test_scaling_up_adds_workers_and_shares_the_cpus_anew():
    parent = running()
    before = parent.workers()
    parent.fleet.scale(None, 3, "a test")
    parent.settle()
    assert parent.workers()[:2] == before and parent.host.members == {0, 1, 2}
    assert [each.cpus for each in parent.workers()] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]


def test_scaling_down_drains_the_last_slots_and_keeps_their_totals():
    parent = running(procs=3)
    kept, *gone = parent.workers()
    parent.fleet.scale(None, 1, "a test")
    parent.settle()
    assert parent.workers() == [kept] and parent.host.members == {0} and parent.host.retirers == []
    assert [each.code for each in gone] == [0, 0]
    assert [slot.totals().counts["processed"] for slot in parent.fleet.slots[1:]] == [each.processed for each in gone]
    parent.fleet.scale(None, 2, "a test")
    parent.settle()
    assert len(parent.fleet.slots) == 3 and not parent.fleet.slots[1].restarts


@pytest.mark.parametrize(("name", "count", "said"), [(None, 5, "procs is 2:4"), ("fast", 3, "There is no set fast")])
def test_a_wrong_scale_changes_nothing(name, count, said):
    parent = running(procs=Span(2, 4))
    with pytest.raises(Trouble, match=said):
        parent.fleet.scale(name, count, "a test")
    assert len(parent.fleet.wanted()) == 2


@pytest.mark.parametrize(("paused", "behind", "workers"), [({}, 8, 4), ({}, 1, 2), ({"orders": None}, 8, 1)])
def test_lag_adds_workers_for_the_partitions_that_are_behind_and_not_paused(paused, behind, workers):
    parent = running(procs=Span(1, 4))
    autoscaler, report = Autoscaler(parent.fleet), parent.workers()[0].report
    report.partitions, report.load = {"orders": list(range(8))}, 1
    lags = [Lag("orders", n, 0, 100_000 if n < behind else 10) for n in range(8)]
    for _ in range(5):
        parent.run_for(2)
        autoscaler.observe(Lags(parent.clock.now(), lags), Pauses("g", paused))
    assert len(parent.fleet.wanted()) == workers


def test_ids_that_the_last_supervisor_left_in_unused_slots_are_retired():
    parent = ModelParent(release(), members={0, 1, 5}).settle()
    assert [each.slot for each in parent.host.retirers] == [5] and parent.host.members == {0, 1}


def test_a_slot_gets_no_worker_while_its_ids_are_being_retired():
    parent = ModelParent(release(procs=1), members={1})
    parent.fleet.scale(None, 2, "a test")
    assert parent.run_until(lambda: parent.fleet.slots[1].worker) > RETIRE_S


def test_a_stop_drains_every_worker_and_leaves_the_group():
    parent = running()
    parent.fleet.stop()
    parent.run_until(parent.has_ended)
    assert [each.code for each in parent.host.workers] == [0, 0] and parent.host.members == set()
    assert [slot.last_exit for slot in parent.fleet.slots] == [None, None]


def test_a_stop_during_the_import_is_no_crash():
    parent = ModelParent(release())
    parent.run_for(START_S / 2)
    parent.fleet.stop()
    parent.run_until(parent.has_ended)
    assert [slot.cause for slot in parent.fleet.slots] == [EndCause.STOP] * 2


def test_a_worker_that_misses_the_drain_deadline_is_killed_and_its_record_is_not_blamed():
    parent = running(drain_timeout=5)
    worker, slot = parent.workers()[0], parent.fleet.slots[0]
    worker.stuck_in = 7, 41
    parent.fleet.stop()
    assert parent.run_until(lambda: worker.code) == 5 + KILL_GRACE_S
    parent.run_until(parent.has_ended)
    assert (worker.code, slot.cause, slot.cut_off, parent.host.deaths) == (-signal.SIGKILL, EndCause.DRAIN, 1, {})
    assert [each.slot for each in parent.host.retirers] == [0] and parent.host.members == set()
