"""`--procs MIN:MAX` against a simulated topic."""

import random
from itertools import pairwise

from kafkasup.supervisor.policy.autoscale import Sample, WorkerCount

TICK_S, EACH = 2, 1000


def simulate(offered, seconds, *, workers=1, capacity=lambda workers: workers * EACH, seed=0, backlog=0, **fixed):
    """Returns each change as (time, workers), and the lag at the end. A change costs a second's work."""
    policy, draw, changes, processed = WorkerCount(1, 16, 1), random.Random(seed), [], 0
    failures = fixed.pop("failures", 0)
    for now in range(0, seconds, TICK_S):
        backlog += offered(now) * TICK_S * draw.uniform(0.9, 1.1)
        most = capacity(workers) * (TICK_S - bool(changes and changes[-1][0] == now - TICK_S))
        done = min(backlog, most)
        backlog, processed = backlog - done, processed + done
        lag = round(backlog + done / TICK_S * draw.random())
        sample = Sample(now, workers, lag, round(processed), failures * now, done / most, 64, 64)
        if decision := policy.observe(sample._replace(**fixed)):
            workers = decision.workers
            changes.append((now, workers))
    return changes, backlog


def test_it_follows_a_day_up_and_down_without_turning_round():
    for seed in range(20):
        changes, lag = simulate(lambda now: 6500 if 300 < now < 2000 else 400, 4000, seed=seed)
        sizes = [workers for _, workers in changes]
        top = sizes.index(max(sizes))
        assert sizes[:top] == sorted(sizes[:top]) and sizes[top:] == sorted(sizes[top:], reverse=True)
        assert 7 <= max(sizes) <= 16 and changes[top][0] < 500
        assert (sizes[-1], lag) == (1, 0)


def test_a_steady_load_settles_whatever_its_level():
    for offered in range(500, 9000, 250):
        changes, lag = simulate(lambda _, offered=offered: offered, 7200)
        assert [at for at, _ in changes if at > 1800] == [] or offered % EACH == 0, offered
        assert lag < 10 * offered


def test_a_backlog_gets_four_times_the_workers_in_each_step_and_they_go_once_it_is_cleared():
    changes, lag = simulate(lambda _: 100, 600, backlog=2_000_000)
    assert changes[:2] == [(6, 4), (14, 16)]
    assert ([workers for _, workers in changes[2:]], lag) == ([8, 4, 2, 1], 0)


def test_a_short_burst_changes_nothing():
    assert simulate(lambda now: 3000 if 100 < now < 106 else 500, 600)[0] == []


def test_a_load_that_comes_and_goes_does_not_make_it_flap():
    changes, _ = simulate(lambda now: 2500 if now % 300 < 100 else 200, 4 * 3600)
    removals = [at for (_, before), (at, after) in pairwise(changes) if after < before and at > 1800]
    assert removals and all(later - earlier > 1800 for earlier, later in pairwise(removals))


def test_it_never_goes_past_the_partitions_and_comes_back_to_them():
    assert max(workers for _, workers in simulate(lambda _: 50_000, 600, can_feed=5)[0]) == 5
    assert [workers for _, workers in simulate(lambda _: 50_000, 600, workers=9, can_feed=5)[0]] == [5]


def test_lag_behind_a_stuck_record_or_a_rate_limit_adds_none():
    assert simulate(lambda _: 500, 600, capacity=lambda _: 100, load=0.1)[0] == []


def test_an_outage_adds_none_though_its_timeouts_keep_the_workers_busy():
    assert simulate(lambda _: 500, 600, capacity=lambda _: 10, failures=20)[0] == []


def test_it_holds_back_when_more_workers_gain_nothing():
    assert [workers for _, workers in simulate(lambda _: 5000, 300, capacity=lambda _: EACH)[0]] == [4]
