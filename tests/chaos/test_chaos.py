import pytest

from tests.chaos.chaos import run_chaos

SHORT = [
    ["kill the coordinator", "kill a worker", "poison: raise"],
    ["freeze a worker", "scale"],
    ["cut a log", "kill a supervisor", "poison: segfault"],
]


@pytest.mark.long
def test_a_short_chaos_run(cluster_scene):
    assert run_chaos(cluster_scene, seed=0, plan=SHORT, mode="none")


@pytest.mark.long
def test_a_short_chaos_run_with_transactions(cluster_scene):
    plan = [["kill the transaction coordinator", "kill a worker", "poison: raise"], ["freeze a worker", "reload"]]
    assert run_chaos(cluster_scene, seed=0, plan=plan, mode="exactly-once")


@pytest.mark.long
def test_a_short_chaos_run_with_state(cluster_scene):
    plan = [["kill a leader", "lose a disk", "poison: raise"], ["freeze a worker", "lose a disk"]]
    assert run_chaos(cluster_scene, seed=0, plan=plan, mode="forwarded-state")
