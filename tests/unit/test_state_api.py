"""State, timers, windows and tables as an app sees them, through `testing.run`."""

import json
from dataclasses import dataclass
from datetime import timedelta

import pydantic
import pytest

from kafkasup import DROP, App, DecodeError, Interceptor, Late, Record, State, Timer, Window, testing
from kafkasup.shared.errors import Misconfigured

START = 1_800_000_000_000


def at(seconds, key=b"k", value=None, **more):
    return Record(key=key, value=json.dumps(value).encode(), timestamp=START + round(1000 * seconds), **more)


def run_with(state, body, records, on_due=None, **options):
    app = App()
    app.handler("in", decode="json", state=state, **options)(body)
    if on_due is not None:
        (app.on_close if state._window_ms else app.on_timer)(state)(on_due)
    return testing.run(app, records)


def count(record, context):
    context.state = (context.state or 0) + 1


def errors(outcome):
    return [error for _, error in outcome.dead_letters]


@dataclass
class Basket:
    items: list[str]


class Model(pydantic.BaseModel):
    items: list[str]


@pytest.mark.parametrize("kind", [Basket, Model])
def test_a_change_in_place_counts_and_a_failed_attempt_changes_nothing(kind):
    def add(record, context):
        if context.state is None:
            context.state = kind(items=[])
        context.state.items.append(record.data)
        context.set_timer(record.data, after=60)
        if record.data == "bad" or record.attempt == 1:
            raise ValueError

    outcome = run_with(State("s", kind), add, [at(0, value=each) for each in ("a", "bad", "b")], lambda timer: None)
    assert outcome.state == {"s": {b"k": kind(items=["a", "b"])}}
    assert [each.name for each in outcome.timers["s"]] == ["a", "b"]


@pytest.mark.parametrize(("kind", "value"), [(int, 0), (str, ""), (bool, False), (list[int], []), ("json", {})])
def test_only_none_deletes(kind, value):
    def keep(record, context):
        context.state = value if record.data else None

    outcome = run_with(State("s", kind), keep, [at(0, b"a", 1), at(0, b"b", 1), at(0, b"b", 0)])
    assert outcome.state["s"] == {b"a": value}


@pytest.mark.parametrize(
    ("value", "error", "words", "attempt"),
    [
        ("secret", "TypeError", "does not fit the type of state s", 3),
        (object(), "TypeError", "cannot be stored", 3),
        ([1] * 600_000, "StateTooLarge", "the limit is 1,000,000", 1),
    ],
    ids=["of another type", "with no JSON", "too large"],
)
def test_a_value_that_cannot_be_kept_fails_its_own_record(value, error, words, attempt):
    def assign(record, context):
        context.state = value if record.data else [*(context.state or []), 1]

    outcome = run_with(State("s", list[int]), assign, [at(0), at(1, value=1), at(2)])
    ((record, raised),) = outcome.dead_letters
    assert (type(raised).__name__, words in str(raised), "secret" in str(raised)) == (error, True, False)
    assert (record.attempt, outcome.state["s"]) == (attempt, {b"k": [1, 1]})


def test_state_is_refused_where_it_would_be_lost():
    app, kept = App(), []
    app.handler("with", state=State("s"))(lambda record, context: kept.append(context))
    app.handler("without")(count)
    (error,) = errors(testing.run(app, [at(0, topic="with"), at(0, topic="without")]))
    assert "names a state" in str(error)
    with pytest.raises(RuntimeError, match="inside a running handler"):
        kept[0].state = 1


def test_a_timer_is_replaced_by_its_name_and_counts_from_its_record():
    def order(record, context):
        context.cancel_timer("t") if record.data is None else context.set_timer("t", after=record.data)

    fired = []
    records = [at(0, b"a", 10), at(1, b"b", 10), at(2, b"c", 100), at(5, b"a", 10), at(6, b"b"), timedelta(seconds=9)]
    outcome = run_with(State("s"), order, records, fired.append)
    assert (fired, outcome.timers["s"]) == ([Timer(b"a", "t", START + 15_000)], [Timer(b"c", "t", START + 102_000)])


def test_a_timer_can_set_the_next_and_be_async():
    async def tick(timer, context):
        context.state += 1
        context.set_timer("tick", after=timedelta(minutes=1))

    def begin(record, context):
        context.state = 0
        context.set_timer("tick", at=record.timestamp)

    assert run_with(State("s", int), begin, [at(0), timedelta(hours=1)], tick).state["s"] == {b"k": 61}


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({}, "either after= or at="),
        ({"after": 1, "at": START}, "either after= or at="),
        ({"after": -1}, "from 0 seconds"),
        ({"after": float("nan")}, "from 0 seconds"),
        ({"after": "1h"}, "seconds or a timedelta"),
        ({"at": START // 1000}, "whole milliseconds"),
        ({"at": START + 0.5}, "whole milliseconds"),
    ],
)
def test_a_time_that_makes_no_sense_is_refused(terms, words):
    outcome = run_with(State("s"), lambda _, context: context.set_timer("t", **terms), [at(0)], lambda timer: None)
    assert words in str(errors(outcome)[0])


def test_a_timer_with_no_function_is_refused_and_one_that_fails_is_given_up():
    def set_one(record, context):
        context.set_timer("t", after=1)

    assert "no @app.on_timer" in str(errors(run_with(State("s"), set_one, [at(0)]))[0])
    outcome = run_with(State("s"), set_one, [at(0), timedelta(days=1)], lambda timer: 1 / 0)
    assert ([(each.key, each.attempt) for each, _ in outcome.dead_letters], outcome.timers["s"]) == ([(b"k", 3)], [])


def test_ttl_counts_from_the_last_change_and_leaves_timers_alone():
    def count_or_look(record, context):
        seen.append(context.state)
        record.data and count(record, context)
        context.set_timer("t", after=100)

    seen, records = [], [at(0, value=1), at(9, value=1), at(18), at(19, value=1), timedelta(seconds=100)]
    outcome = run_with(State("s", int, ttl=10), count_or_look, records, lambda _, context: seen.append(context.state))
    assert (seen, outcome.state["s"]) == ([None, 1, 2, None, None], {})


def test_a_timer_that_was_set_in_the_past_does_not_shorten_the_ttl():
    def owe(record, context):
        seen.append(context.state)
        context.state = context.state or context.set_timer("overdue", at=START - 40_000) or 1

    seen = []
    run_with(State("s", int, ttl=30), owe, [at(0), at(29)], count)
    assert seen == [None, 2]


def test_a_record_with_an_earlier_time_does_not_shorten_the_ttl():
    records = [at(0), at(50), at(10, partition=1), at(100, partition=1)]
    assert run_with(State("s", int, ttl=60), count, records, key=lambda record: record.key).state["s"] == {b"k": 4}


class Aliased(pydantic.BaseModel):
    total: int = pydantic.Field(0, serialization_alias="Total")


class Secret(pydantic.BaseModel):
    token: pydantic.SecretStr


@dataclass(eq=False)
class Unequal:
    pairs: list


@pytest.mark.parametrize(
    ("kind", "value", "is_kept"),
    [
        (dict, {7: 100}, False),
        (dict, {"at": timedelta(1)}, False),
        (list, [float("nan")], False),
        (Aliased, Aliased(total=1), False),
        (Secret, Secret(token="4111"), False),
        (dict[int, timedelta], {7: timedelta(1)}, True),
        (list, [(1, "a")], True),
        (Unequal, Unequal([(1, 2)]), True),
    ],
)
def test_a_value_that_would_read_back_as_another_is_refused(kind, value, is_kept):
    outcome = run_with(State("s", kind), lambda record, context: setattr(context, "state", value), [at(0)])
    assert ["as another value" in str(each) for each in errors(outcome)] == [True] * (not is_kept)
    assert "4111" not in str(errors(outcome))


def closed_windows(state, records):
    closed = []

    def note(window, context):
        closed.append(((window.start - START) // 1000, (window.end - START) // 1000, context.state))

    return closed, run_with(state, count, records, note)


def test_a_window_takes_records_until_its_grace_is_over():
    closed, outcome = closed_windows(State("s", int, window=60, grace=5), [at(s) for s in (0, 60, 64.999, 59, 65, 59)])
    assert (closed, list(map(type, errors(outcome)))) == ([(0, 60, 2)], [Late])
    assert outcome.state["s"] == {Window(b"k", START + 60_000, START + 120_000): 3}


def test_a_record_counts_in_each_overlapping_window_that_is_open():
    state = State("s", int, window=30, every=10, grace=0)
    closed, outcome = closed_windows(state, [at(5), at(12), at(7), timedelta(minutes=1)])
    assert (closed, outcome.dead_letters) == ([(-20, 10, 1), (-10, 20, 3), (0, 30, 3), (10, 40, 1)], [])


def test_a_forwarded_record_is_as_it_was_written():
    class Decrypt(Interceptor):
        def on_record(self, record):
            return DROP if record.key == b"drop" else record.replace(value=record.value[::-1])

    app, state, seen = App(), State("s", int), []
    app.intercept(Decrypt())

    @app.handler("a", "b", header={"h": "1"}, decode="json", state=state, key=lambda record: record.data)
    def note(record, context):
        seen.append((record.topic, record.partition, record.offset, record.key, record.headers, record.timestamp))
        count(record, context)

    records = [at(1, key, 12, topic="b", partition=3, offset=7, headers=[("h", b"1")]) for key in (b"k", b"drop")]
    outcome = testing.run(app, [*records, at(2, None, 12, topic="a", headers=[("h", b"1")])])
    assert seen == [("b", 3, 7, b"k", [("h", b"1")], START + 1000), ("a", 0, 0, None, [("h", b"1")], START + 2000)]
    assert (outcome.state["s"], outcome.sent, len(outcome.handled), len(outcome.dropped)) == ({b"21": 2}, [], 2, 1)


@pytest.mark.parametrize(("key", "words"), [(None, "key= gave None"), (1.5, "bytes, text or a whole number")])
def test_a_key_function_has_to_give_a_key(key, words):
    assert words in str(errors(run_with(State("s"), count, [at(0)], key=lambda record: key))[0])


def test_a_table_has_the_rows_that_came_before():
    app, seen = App(), []
    table = app.table("rows", decode=Basket)
    app.handler("in")(lambda record: seen.append(table.get(record.key.decode())))
    rows = [at(0, value={"items": ["x"]}, topic="rows"), Record(topic="rows", key=b"k"), at(0, topic="rows")]
    outcome = testing.run(app, [at(0), *(each for row in rows for each in (row, at(0)))])
    assert (seen, list(map(type, errors(outcome)))) == ([None, Basket(["x"]), None], [DecodeError])
    with pytest.raises(RuntimeError, match="not loaded"):
        table.get("k")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda app: State("a b"), "letters, digits"),
        (lambda app: State("s", grace=1), "needs window="),
        (lambda app: State("s", window=1, ttl=1), "takes no ttl"),
        (lambda app: State("s", window=0), "from 0.001 seconds"),
        (lambda app: State("s", window=10, every=11), "to all of it"),
        (lambda app: State("s", object.__init_subclass__.__class__), "cannot build"),
        (lambda app: app.handler("t", state="s")(count), "must be a kafkasup.State"),
        (lambda app: app.handler("t", key=len)(count), "needs state="),
        (lambda app: app.handler("t", state=State("s"), key="id")(count), "function of \\(record\\)"),
        (lambda app: app.handler("t", state=State("s"), batch_size=5)(count), "cannot take batches"),
        (lambda app: app.handler("t", state=State("s"), order="none")(count), "in order"),
        (lambda app: app.on_timer(State("s", window=1)), "has no window"),
        (lambda app: app.on_close(State("s")), "has a window"),
        (lambda app: app.table("^a"), "one topic name"),
    ],
)
def test_what_cannot_work_is_refused_as_it_is_declared(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make(App())


def test_states_that_would_be_mixed_up_or_never_used_are_refused():
    app = App()
    app.handler("a", state=State("s"))(count)
    app.on_timer(State("other"))(lambda timer: None)
    with pytest.raises(Misconfigured, match="no handler has state other"):
        testing.run(app, [at(0, topic="a")])
    app.handler("b", state=State("s"))(count)
    with pytest.raises(Misconfigured, match="Two states are called s"):
        testing.run(app, [at(0, topic="a")])
