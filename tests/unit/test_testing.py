"""Decoding and interceptors, by way of kafkasup.testing."""

import asyncio
import time
from dataclasses import dataclass

import pytest

from kafkasup import DROP, App, DecodeError, DropOlderThan, Interceptor, Record
from kafkasup.testing import run


@dataclass
class Order:
    id: int


def collecting(**options):
    app, seen = App(), []
    app.handler("orders", **options)(lambda record: seen.append(record))
    return app, seen


@pytest.mark.parametrize(
    ("decode", "good", "data", "bad"),
    [
        ("text", "é".encode(), "é", b"\xff"),
        ("json", b'{"a": [1]}', {"a": [1]}, b""),
        (Order, b'{"id": 7, "more": 1}', Order(7), b'{"id": "7"}'),
        (list[Order], b'[{"id": 7}]', [Order(7)], b"{}"),
        (lambda value: int(value, 16), b"ff", 255, b"zz"),
    ],
)
def test_decoding(decode, good, data, bad):
    app, seen = collecting(decode=decode)
    outcome = run(app, [Record(key=b"k", value=value) for value in (good, bad, None)])
    assert [(record.value, record.data) for record in seen] == [(good, data), (None, None)]
    ((record, error),) = outcome.dead_letters
    assert (record.value, record.offset, record.attempt, type(error)) == (bad, 1, 1, DecodeError)


@pytest.mark.parametrize("decode", ["yaml", str, 7, App])
def test_what_cannot_decode_is_refused_at_once(decode):
    with pytest.raises(TypeError, match="decode"):
        App().handler("orders", decode=decode)


def test_retries_keep_key_order_and_no_breaker_holds_bad_records():
    app, calls = App(), []

    @app.handler()
    def handle(record):
        calls.append((record.offset, record.attempt))
        assert record.attempt > int(record.data)

    records = [Record(key=b"a", value=b"1"), Record(key=b"a", value=b"0"), *[Record(key=b"b", value=b"9")] * 50]
    outcome = run(app, records, attempts=2)
    assert [call for call in calls if call[0] < 2] == [(0, 1), (0, 2), (1, 1)]
    assert [record.offset for record in outcome.handled] == [0, 1]
    assert [(record.attempt, type(error)) for record, error in outcome.dead_letters] == [(2, AssertionError)] * 50


def test_the_chain_changes_and_drops_and_a_broken_link_fails_the_attempt():
    said = []

    class Broken(Interceptor):
        def on_record(self, record):
            return {4: Record(), 5: 1.5}.get(record.offset)

        def close(self):
            said.append("closed")

    class Unwrap(Interceptor):
        def on_record(self, record):
            return DROP if record.key == b"spam" else record.replace(value=record.value[4:], headers=[("seen", None)])

    app, seen = collecting(decode="json")
    for interceptor in (Broken(), DropOlderThan(60), Unwrap()):
        app.intercept(interceptor)
    now_ms = int(time.time() * 1000)
    stamps = {b"new": now_ms, b"old": now_ms - 61_000, b"spam": now_ms, None: None, b"4": None, b"5": None}
    outcome = run(app, [Record(key=key, value=b"WRAP[1]", timestamp=stamp) for key, stamp in stamps.items()])
    assert [(r.key, r.offset, r.timestamp, r.data, r.headers) for r in seen] == [
        (b"new", 0, now_ms, [1], [("seen", None)]),
        (None, 3, None, [1], [("seen", None)]),
    ]
    assert [str(error).split(". ")[0] for _, error in outcome.dead_letters] == [
        "Broken.on_record returned another record",
        "Broken.on_record returned a float",
    ]
    assert [record.key for record in outcome.dropped] == [b"old", b"spam"]
    assert said == ["closed"]


def test_hooks_run_and_a_record_must_name_one_of_several_topics():
    app, said = App(), []
    app.on_process_start(lambda context: setattr(context.process, "name", "shop"))
    app.on_thread_stop(lambda: said.append("stopped"))
    app.handler("a", "b")(lambda record, context: said.append((record.topic, context.process.name)))
    run(app, [Record(topic="b")])
    assert said == [("b", "shop"), "stopped"]
    with pytest.raises(ValueError, match="must name one"):
        run(app, [Record()])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_batch_is_split_from_the_left_until_its_bad_record_is_alone(is_async):
    class DropEmpty(Interceptor):
        def on_record(self, record):
            return None if record.value else DROP

    app, calls = App(), []

    def handle(records):
        calls.append([record.data for record in records])
        assert 3 not in calls[-1]

    async def handle_later(records):
        await asyncio.sleep(0)
        handle(records)

    app.intercept(DropEmpty())
    app.handler(batch_size=4, decode=int)(handle_later if is_async else handle)
    outcome = run(app, [Record(value=value) for value in (b"1", b"", b"3", b"4", b"5")], attempts=2)
    assert calls == [[1, 3, 4], [1], [3, 4], [3], [3], [4], [5]]
    assert [[record.offset for record in part] for part in (outcome.handled, outcome.dropped)] == [[0, 3, 4], [1]]
    assert [record.offset for record, _ in outcome.dead_letters] == [2]


@pytest.mark.parametrize("seconds", [0, 0.002])
def test_the_order_of_an_outcome_does_not_depend_on_the_handlers_speed(seconds):
    app = App()
    app.handler("orders")(lambda record: time.sleep(seconds) if seconds else None)
    handled = run(app, [Record(partition=n % 2, key=b"%d" % n) for n in range(12)]).handled
    assert [(each.partition, each.offset) for each in handled] == [(p, n) for p in (0, 1) for n in range(6)]
