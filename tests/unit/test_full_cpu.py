from kafkasup.worker.run.full_cpu import FullCpu


def share_on_one_thread(cpu_with_one, cpu_with_all):
    """Of a minute."""
    used_s, on_one = [0.0], 0
    cpu = FullCpu(lambda: used_s[0])
    for step in range(6000):
        cpu.look(step / 100)
        used_s[0] += (cpu_with_one if cpu.is_one_enough else cpu_with_all) / 100
        on_one += cpu.is_one_enough
    return on_one / 6000


def test_a_handler_that_computes_gets_one_thread():
    assert share_on_one_thread(1, 1) > 0.99


def test_one_that_leaves_the_cpu_idle_keeps_them_all():
    assert share_on_one_thread(0.2, 0.8) == 0


def test_one_that_needs_them_all_to_fill_the_cpu_is_seldom_tried_on_one():
    assert 0 < share_on_one_thread(0.4, 1) < 0.03
