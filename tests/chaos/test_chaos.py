from tests.chaos.chaos import run_chaos

SHORT = ["kill a worker", "poison: segfault", "freeze a worker", "kill a supervisor", "restart the broker"]
SHORT += ["poison: raise", "leave and join", "scale", "pause"]


def test_a_short_chaos_run(scene):
    assert run_chaos(scene, seed=0, names=SHORT)
