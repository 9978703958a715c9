"""Which records that keep failing are given up, and when. The core runs on default settings, in a time of its own."""

import math
from collections import Counter
from random import Random

import pytest

from kafkasup import Retry
from kafkasup.shared.api.codec import RegistryError
from kafkasup.worker.app.errors import failure_of
from kafkasup.worker.core.attempts import Attempts, read_attempts
from kafkasup.worker.core.events import GivenUp
from kafkasup.worker.core.failure import Failure, Fault
from kafkasup.worker.core.handler_state import Outage
from kafkasup.worker.core.history import History
from kafkasup.worker.core.metadata import decode, encode
from tests.support.bare_core import BareCore

TRANSIENT, NEITHER = Failure("Down", "", fault=Fault.SERVICE), Failure("ValueError", "")
HOUR_S = 3600


class Traffic:
    """`fails(offset, seconds since the start)` says whether a call does."""

    def __init__(self, failure, fails, order="key", keys=10**9, histories=(), **options):
        self.bare = BareCore(order, **{"retry_backoff": 0.1, "retry_backoff_max": 30, "longest_run": 1} | options)
        self.partition, self.began = self.bare.open(histories=dict(histories)), self.bare.now
        self.failure, self.fails, self.keys = failure, fails, keys
        self.calls, self.letters, self.outages = Counter(), {}, []
        """By offset, how many calls and when given up. When an outage was reported."""
        self._due = 0.0

    @property
    def age_s(self):
        return self.bare.now - self.began

    def run(self, seconds, per_s, step_s=0.05):
        bare, until = self.bare, self.age_s + seconds
        while self.age_s < until:
            count, self._due = divmod(self._due + per_s * step_s, 1)
            if first := range(self.partition.position, self.partition.position + int(count)):
                bare.fetch(self.partition, [b"%d" % (offset % self.keys) for offset in first])
            while run := bare.take():
                self._call(run)
            for event in bare.events:
                if isinstance(event, GivenUp):
                    self.letters[event.job.offset] = self.age_s
                    bare.core.acknowledged(event, bare.now)
                self.outages += [self.age_s] * isinstance(event, Outage)
            bare.events.clear()
            bare.now += step_s
        return self

    def _call(self, run):
        self.bare.now += 1e-6
        self.calls[offset := run.jobs[0].offset] += 1
        if self.fails(offset, self.age_s):
            self.bare.fail_first(run, self.failure)
        else:
            self.bare.run_whole(run, each_s=0.01)


def outage(start_s, end_s, early):
    """That share of the records needs no service."""
    return lambda offset, age_s: start_s <= age_s < end_s and Random(offset).random() >= early


@pytest.mark.parametrize("early", [0, 0.5, 0.8, 0.95])
@pytest.mark.parametrize(("order", "keys"), [("key", 10**9), ("key", 10), ("partition", 1)])
def test_a_transient_error_costs_nothing_whatever_share_of_records_returns_early(early, order, keys):
    traffic = Traffic(TRANSIENT, outage(5, 65, early), order, keys).run(65, per_s=50)
    assert bool(traffic.outages) == (order == "key")
    traffic.run(3 if order == "key" else 31, per_s=0)
    assert (traffic.letters, traffic.partition.records) == ({}, 0)


def test_a_service_that_drops_calls_at_random_costs_nothing_and_is_no_outage():
    random = Random(0)
    traffic = Traffic(TRANSIENT, lambda offset, age_s: random.random() < 0.3).run(10, per_s=200).run(60, per_s=0)
    assert (traffic.letters, traffic.partition.records, traffic.outages) == ({}, 0, [])
    assert max(traffic.calls.values()) > 3


@pytest.mark.parametrize("per_s", [0.2, 1 / 300])
def test_a_transient_error_is_given_up_after_an_hour_in_which_others_succeed(per_s):
    traffic = Traffic(TRANSIENT, lambda offset, age_s: offset == 0).run(2 * HOUR_S, per_s, step_s=5)
    assert list(traffic.letters) == [0]
    assert HOUR_S <= traffic.letters[0] - 1 / per_s < HOUR_S + 400


def test_the_hour_and_the_attempts_that_did_not_count_outlive_the_process():
    traffic = Traffic(TRANSIENT, lambda offset, age_s: offset == 0).run(HOUR_S / 2, per_s=0.2, step_s=5)
    (committed,) = decode(0, encode(traffic.bare.core.checkpoint(traffic.partition).commit)).attempts
    assert read_attempts(traffic.bare.attempts_files[traffic.partition].words) == [committed]
    assert committed.failed == committed.excused == traffic.calls[0]
    assert HOUR_S / 2 - 60 < committed.alone_s <= HOUR_S / 2


def test_hours_in_which_nothing_succeeds_do_not_count():
    traffic = Traffic(TRANSIENT, lambda offset, age_s: offset == 0 or 60 < age_s < 3 * HOUR_S)
    assert traffic.run(3.5 * HOUR_S, per_s=0.05, step_s=5).letters == {}
    assert list(traffic.run(HOUR_S, per_s=0.05, step_s=5).letters) == [0]


@pytest.mark.parametrize("error", [RegistryError(), ExceptionGroup("of tasks", [RegistryError()])])
def test_a_registry_that_is_down_costs_no_record_however_long_others_succeed(error):
    traffic = Traffic(failure_of(error), lambda offset, age_s: offset == 0).run(2 * HOUR_S, per_s=0.2, step_s=5)
    assert traffic.letters == {}


def test_an_ordinary_error_after_an_outage_still_gets_all_its_attempts():
    traffic = Traffic(TRANSIENT, lambda offset, age_s: True).run(0.01, per_s=20).run(60, per_s=0)
    before, traffic.failure = traffic.calls[0], NEITHER
    assert list(traffic.run(200, per_s=0).letters) == [0]
    assert traffic.calls[0] == before + 3


@pytest.mark.parametrize("early", [0, 0.5, 0.8, 0.95])
@pytest.mark.parametrize(("order", "keys"), [("key", 10**9), ("key", 10), ("partition", 1)])
def test_an_error_that_says_neither_costs_a_trickle_whatever_share_returns_early(early, order, keys):
    traffic = Traffic(NEITHER, outage(5, 35, early), order, keys).run(35, per_s=100).run(6, per_s=0)
    assert 20 <= len(traffic.letters) <= (50 if early == 0.95 else 35)
    assert traffic.partition.records == 0


def test_the_trickle_thins_out_and_so_do_the_calls():
    traffic = Traffic(NEITHER, outage(0, math.inf, early=0)).run(10, per_s=100).run(HOUR_S, per_s=0, step_s=1)
    assert 100 < len(traffic.letters) < 150
    before = traffic.calls.total()
    assert 20 <= traffic.run(60, per_s=0).calls.total() - before <= 6 * 60


@pytest.mark.parametrize("order", ["key", "partition"])
def test_rare_bad_records_pass_at_full_speed_after_just_their_attempts(order):
    def is_bad(offset, age_s=0):
        return offset % 100 == 99

    traffic = Traffic(NEITHER, is_bad, order, retry_backoff=0.01).run(10, per_s=1000, step_s=0.02)
    traffic.run(3 if order == "key" else 100, per_s=0)
    bad = list(filter(is_bad, range(traffic.partition.position)))
    assert sorted(traffic.letters) == bad
    assert {traffic.calls[offset] for offset in bad} == {3}
    assert traffic.outages == []


def test_a_run_of_bad_records_passes_once_enough_good_ones_have_followed():
    traffic = Traffic(NEITHER, lambda offset, age_s: offset < 100).run(10, per_s=1000)
    assert sorted(traffic.letters) == list(range(100))


def test_an_outage_of_some_keys_is_no_rare_failure_though_few_records_get_to_fail():
    traffic = Traffic(NEITHER, lambda offset, age_s: offset % 2, keys=40).run(10, per_s=1000)
    assert len(traffic.letters) <= 20 + 10


def test_the_next_of_a_key_is_no_rare_failure_though_an_earlier_owner_has_tried_it():
    def given_up(histories):
        traffic = Traffic(NEITHER, lambda offset, age_s: offset in (0, 100), keys=100, histories=histories)
        traffic.bare.allows = lambda now: False
        return list(traffic.run(5, per_s=1000).letters)

    assert given_up({}) == given_up({100: History(attempts=Attempts(100, 1, 0))}) == [0]


def test_successes_from_while_a_record_asked_to_wait_do_not_make_its_next_failure_rare():
    asked = failure_of(Retry(after=3))
    traffic = Traffic(NEITHER, lambda offset, age_s: offset == 0 or age_s > 2)
    traffic.bare.allows = lambda now: False
    traffic.run(0.05, per_s=20)
    traffic.failure = asked
    traffic.run(1.5, per_s=1000)
    traffic.failure = NEITHER
    assert not traffic.run(20, per_s=0).letters


def test_successes_beside_records_that_have_gone_elsewhere_are_forgotten():
    traffic = Traffic(TRANSIENT, lambda offset, age_s: offset < 100).run(10, per_s=1000)
    traffic.bare.core.close([traffic.partition])
    traffic.partition, traffic.failure = traffic.bare.open(10**6), NEITHER
    traffic.run(0.1, per_s=100).fails = lambda offset, age_s: True
    assert len(traffic.run(3, per_s=100).letters) <= 5


def test_the_records_of_every_partition_are_probed():
    traffic = Traffic(TRANSIENT, lambda offset, age_s: offset < 100 or age_s < 60).run(1, per_s=5)
    traffic.partition = traffic.bare.open(100)
    assert traffic.run(1, per_s=5).run(65, per_s=0).partition.records == 0


def test_a_retry_that_asks_for_no_wait_does_not_spin():
    traffic = Traffic(failure_of(Retry(after=0)), lambda offset, age_s: traffic.calls[0] < 1000)
    assert 100 < traffic.run(0.01, per_s=20).run(10, per_s=0, step_s=0.001).calls[0] < 200


def test_connections_are_renewed_though_some_records_succeed_without_them():
    traffic = Traffic(TRANSIENT, outage(0, math.inf, early=0.8)).run(15, per_s=100)
    assert (traffic.bare.core.take_worn(), traffic.bare.core.failing_s > 10) == ({0}, True)
