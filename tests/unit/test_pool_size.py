"""`--threads auto` against simulated workloads."""

import heapq
import random
from statistics import fmean

import pytest

from kafkasup.worker.run.pool_size import FEWEST_THREADS, MOST_THREADS, Meter, PoolSize

TICK_S = 0.2


def cpu_bound(callers):
    """Records a second, and the CPU that they take."""
    return 1000 / (1 + 0.002 * callers), 1.0


def waiting(callers):
    rate = min(callers / 0.01, 12_000)
    return rate, rate / 12_000


def service(workers, harm=0.5):
    """It takes 10 ms, and with any `harm` does less in all for each caller beyond its workers."""
    return lambda callers: (callers / 0.01 / max(callers / workers, 1) ** (1 + harm), 0.1)


def slowing_gradually(callers):
    return callers / 0.01 / (1 + (callers / 40) ** 2), 0.1


def free_of_the_gil(callers):
    """A quarter of each call computes, on up to 8 cores."""
    return min(callers, 32) / 0.01, min(callers, 32) / 4


WORKLOADS = {
    "CPU-bound": cpu_bound,
    "waiting": waiting,
    "slowing gradually": slowing_gradually,
    "free of the GIL": free_of_the_gil,
    **{f"{n} workers, harm {harm}": service(n, harm) for n in (6, 24, 50, 100) for harm in (0, 0.5, 1)},
}


class Run:
    def __init__(self, seed=0):
        self.size, self.sizes = PoolSize(4), []
        self._meter, self._draw = Meter(0, 0, 0, 0, 0), random.Random(seed)

    def go(self, workload, seconds, *, callers=MOST_THREADS, queued=10_000, succeeds=1, is_outage=False):
        """Returns the mean rate, and leaves the sizes that it chose. There is work for at most so many `callers`."""
        first, self.sizes = self._meter, []
        for _ in range(round(seconds / TICK_S)):
            rate, cpu = workload(busy := min(self.size.threads, callers))
            calls = rate * self._draw.gauss(1, 0.03) * TICK_S
            more = TICK_S, calls * succeeds, calls, busy * TICK_S, cpu * TICK_S
            self._meter = Meter(*map(sum, zip(self._meter, more, strict=True)))
            if decision := self.size.observe(self._meter, busy, queued, is_outage=is_outage):
                self.sizes.append(decision.threads)
        return (self._meter.records - first.records) / seconds


def best(workload):
    return max(workload(threads)[0] for threads in range(1, MOST_THREADS + 1))


@pytest.mark.parametrize("name", WORKLOADS)
def test_it_is_near_the_best_fixed_size_within_10_s_and_then_rests(name):
    workload, shares = WORKLOADS[name], []
    for seed in range(30):
        run = Run(seed)
        run.go(workload, 10)
        shares.append(run.go(workload, 10) / best(workload))
        run.go(workload, 120)
        assert run.sizes == [], seed
    assert min(shares) > 0.92 and fmean(shares) > 0.97


@pytest.mark.parametrize("harm", [0, 0.5])
def test_hours_of_backlog_do_not_make_it_creep(harm):
    run, workload = Run(), service(24, harm)
    assert run.go(workload, 3 * 3600) > 0.95 * best(workload)
    assert max(run.sizes[10:]) < 2 * 24 and len(run.sizes) < 3 * 60


def test_waiting_for_the_gil_is_no_reason_to_grow():
    for seed in range(30):
        run = Run(seed)
        run.go(cpu_bound, 10)
        assert max(run.sizes) <= 5 and run.size.threads == FEWEST_THREADS, seed


@pytest.mark.parametrize(
    ("before", "after"),
    [(waiting, service(24)), (waiting, cpu_bound), (cpu_bound, waiting), (service(50), service(6))],
)
def test_it_follows_a_change_of_the_work(before, after):
    run = Run()
    run.go(before, 30)
    run.go(after, 30)
    assert run.go(after, 10) > 0.95 * best(after)


def test_it_finds_capacity_that_a_service_has_gained():
    run = Run()
    run.go(service(24), 30)
    run.go(service(100), 310)
    assert run.go(service(100), 10) > 0.95 * best(service(100))


@pytest.mark.parametrize("began_s", [0.2 * n for n in range(12)])
def test_a_stall_does_not_pass_for_a_limit(began_s):
    run = Run()
    run.go(waiting, began_s + TICK_S)
    run.go(lambda callers: (waiting(callers)[0] / 5, 0.1), 1)
    run.go(waiting, 15)
    assert run.go(waiting, 10) > 0.95 * best(waiting)


@pytest.mark.parametrize("callers", [1, 3, 10, 13, 40])
def test_hot_keys_or_a_rate_limit_get_the_threads_that_they_can_use(callers):
    run = Run()
    run.go(waiting, 70, callers=callers)
    assert callers <= run.size.threads <= 4 * callers
    run.go(waiting, 1000, callers=callers)
    assert run.sizes == []
    run.go(waiting, 10)
    assert run.go(waiting, 10) > 0.95 * best(waiting)


def test_keys_that_leave_threads_idle_can_still_be_too_many_for_a_service():
    run = Run()
    run.go(service(24), 10, callers=40)
    assert run.go(service(24), 10, callers=40) > 0.9 * best(service(24))


@pytest.mark.parametrize("outage", [{"succeeds": 0}, {"succeeds": 0.1, "is_outage": True}])
@pytest.mark.parametrize("began_s", [0.2, 1.2, 30])
def test_an_outage_is_no_reason_to_grow(outage, began_s):
    run = Run()
    run.go(service(24), began_s)
    before = run.size.threads
    run.go(waiting, 600, **outage)
    assert all(each < before for each in run.sizes)
    run.go(service(24), 20)
    assert run.go(service(24), 10) > 0.95 * best(service(24))


@pytest.mark.parametrize(("callers", "left"), [(0, 4), (3, 9)])
def test_with_no_queue_it_only_lets_idle_threads_go(callers, left):
    run = Run()
    run.go(waiting, 30)
    run.go(waiting, 300, callers=callers, queued=0)
    assert len(run.sizes) <= 2 and run.sizes == sorted(run.sizes, reverse=True) and run.sizes[-1] == left


@pytest.mark.parametrize("spread", [0, 1])
def test_calls_of_seconds_are_measured_for_long_enough(spread):
    for seed in range(10):
        size, draw, calls, done, handler_s, sizes = PoolSize(4), random.Random(seed), [], 0, 0, []
        for now in (n * TICK_S for n in range(2000)):
            while calls and calls[0][0] <= now:
                done, handler_s = done + 1, handler_s + heapq.heappop(calls)[1]
            while len(calls) < size.threads:
                took_s = 2 * draw.lognormvariate(0, spread / 2)
                heapq.heappush(calls, (now + took_s, took_s))
            if decision := size.observe(Meter(now, done, done, handler_s, 0), len(calls), 10_000, is_outage=False):
                sizes.append(decision.threads)
        assert len(sizes) <= 6 and min(sizes[2:]) > 0.6 * MOST_THREADS and sizes[-1] > 0.9 * MOST_THREADS, seed
