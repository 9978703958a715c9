from kafkasup.supervisor.restarts import RestartPolicy


def test_only_a_crash_loop_earns_back_off():
    policy = RestartPolicy()
    waits = [policy.after_death(lived_s=1, explained=False) for _ in range(11)]
    assert waits == [0, 0.25, 0.5, 1, 2, 4, 8, 16, 30, 30, 30]
    assert policy.after_death(lived_s=1, explained=True) == 0
    assert [policy.after_death(lived_s=60, explained=False) for _ in range(3)] == [0, 0, 0]
