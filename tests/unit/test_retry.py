"""`Retry`, and the options for failure that a handler has of its own."""

from datetime import timedelta

import pytest

from kafkasup import App, Record, Retry
from kafkasup.testing import run
from kafkasup.worker.app.errors import failure_of
from kafkasup.worker.core.events import GivenUp
from kafkasup.worker.core.failure import Fault
from kafkasup.worker.core.metadata import decode, encode
from kafkasup.worker.core.snapshot import Cap
from tests.support.bare_core import BareCore, offsets_of


def fail_next(bare, error, fault=Fault.UNKNOWN):
    bare.fail_first(bare.take(), failure_of(error, fault))


def given_up(bare):
    return [each.job.offset for each in bare.events if isinstance(each, GivenUp)]


def test_a_retry_counts_against_the_handlers_own_attempts_and_a_test_does_not_wait_for_it():
    app = App()

    @app.handler("orders", attempts=5)
    def handle(record):
        raise Retry("The partner is busy.", after=timedelta(days=7))

    outcome = run(app, [Record()])
    assert [(record.attempt, retry.after) for record, retry in outcome.retries] == [(n, 604800) for n in range(1, 6)]
    assert [str(error) for _, error in outcome.dead_letters] == ["The partner is busy."]


def test_a_batch_waits_whole_and_is_split_once_it_is_out_of_attempts():
    app, calls = App(), []

    @app.handler("orders", batch_size=2, attempts=2)
    def handle(records):
        calls.append([each.offset for each in records])
        if records[-1].offset == 1:
            raise Retry(after=60)

    outcome = run(app, [Record(), Record()])
    assert calls == [[0, 1], [0, 1], [0], [1], [1]]
    assert [record.offset for record, _ in outcome.dead_letters] == [1]


def test_each_handler_has_its_own_attempts_and_its_own_end():
    app, attempts = App(), []

    def fail(record):
        attempts.append(record.topic)
        raise ValueError

    app.handler("a", attempts=1, on_failure="skip")(fail)
    app.handler("b", attempts=4, retry_backoff=3600)(fail)
    app.handler("c")(fail)
    outcome = run(app, [Record(topic=each) for each in "abc"], attempts=2)
    assert "".join(attempts) == "abbbbcc"
    assert [each.topic for each in outcome.dropped] == ["a"]
    assert [each.topic for each, _ in outcome.dead_letters] == ["b", "c"]


def test_thousands_wait_with_no_breaker_no_renewal_and_no_early_start():
    bare = BareCore()
    partition = bare.open()
    bare.fetch(partition, [b"%d" % n for n in range(5000)])
    for _ in range(5000):
        fail_next(bare, Retry(after=600))
        bare.now += 0.001
    assert not (bare.handler.breaker.is_outage or bare.handler.breaker.failing_s or bare.core.take_worn())
    bare.core.skip_failing(partition, [], bare.now)
    assert bare.snapshot(partition).last_failed is None
    bare.fetch(partition, [b"0", b"fresh"])
    assert bare.run_whole(bare.take()) == [5001]
    bare.now = 699.99
    assert bare.take() is None
    bare.now = 700
    assert offsets_of(bare.take()) == [0]


def test_a_commit_tells_a_wait_that_was_asked_for_from_a_back_off():
    bare = BareCore()
    bare.fetch(partition := bare.open(), [b"a", b"b"])
    fail_next(bare, Retry(after=600))
    fail_next(bare, ValueError())
    first, second = decode(0, encode(bare.core.checkpoint(partition).commit)).attempts
    assert (first, second.was_asked_for, second.failed) == ((0, 1, 700_000, True, 1, 0), False, 1)


def test_attempts_that_an_outage_took_are_not_held_against_a_retry():
    bare = BareCore(free_retries=0)
    bare.fetch(bare.open(), [b"a"])
    for error in [ConnectionError()] * 5 + [Retry(after=1)] * 3:
        assert given_up(bare) == []
        fail_next(bare, error, Fault.SERVICE)
        bare.now += 1
    assert bare.take() is None
    assert given_up(bare) == [0]


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("wrap", [lambda error: error, lambda error: ExceptionGroup("of tasks", [error, Retry()])])
def test_a_retry_does_not_count_against_the_setting(batch_size, wrap):
    app, attempts = App(), []

    @app.handler("orders", batch_size=batch_size)
    def handle(given):
        attempts.append((given[0] if batch_size else given).attempt)
        if len(attempts) <= 20:
            raise wrap(Retry(after=1))
        if len(attempts) <= 22:
            raise ValueError

    outcome = run(app, [Record(key=b"k")] * 2)
    assert (len(outcome.handled), outcome.dead_letters, attempts[:21]) == (2, [], [*range(1, 22)])


def test_a_test_of_a_handler_that_always_asks_again_ends():
    app = App()

    @app.handler("orders")
    def handle(record):
        raise Retry

    assert [record.attempt for record, _ in run(app, [Record()]).dead_letters] == [103]


class Unfinished(Retry):
    def __init__(self):
        pass


class Mistyped(Retry):
    def __init__(self):
        self.after = "soon"


class Hostile(Exception):
    def __getattribute__(self, name):
        raise KeyError(name)


@pytest.mark.parametrize("kind", [Unfinished, Mistyped, Hostile])
def test_an_exception_that_cannot_be_read_is_an_ordinary_failure(kind):
    failure = failure_of(kind())
    assert (failure.fault, failure.name, failure.wait_s) == (Fault.UNKNOWN, kind.__name__, None)


@pytest.mark.parametrize(("count", "cap"), [(15_000, Cap.COMMIT), (500, Cap.BUFFER)])
def test_operators_are_shown_which_cap_stops_a_partition(count, cap):
    bare = BareCore()
    bare.fetch(partition := bare.open(), [b"%d" % n for n in range(count)])
    fail_next(bare, Retry(after=600))
    assert bare.snapshot(partition).cap is None
    while taken := bare.take():
        bare.fail_first(taken, failure_of(Retry(after=600)))
    bare.fetch(partition, [], is_full=cap is Cap.BUFFER)
    assert bare.snapshot(partition).cap is cap


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Retry(600), r"as in Retry\(after=600\)"),
        (lambda: Retry(after="600"), "in seconds or as a timedelta"),
        (lambda: Retry(after=float("nan")), "7 days at most"),
        (lambda: App().handler(attempts=0)(len), "attempts of len must be"),
        (lambda: App().handler(timeout="soon")(len), "timeout of len must be"),
        (lambda: App().handler(on_failure="ignore")(len), "on_failure of len must be"),
    ],
)
def test_a_mistake_is_named(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()
