"""`context.send`, by way of kafkasup.testing."""

import asyncio
import copy
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal

import pydantic
import pytest

from kafkasup import App, Context, Interceptor, Record, SendError
from kafkasup.shared.api.outputs import Destination, Output
from kafkasup.stores import IdTable
from kafkasup.testing import run


@dataclass
class Price:
    amount: Decimal


class Receipt(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId")


def outcome_of(*arguments, **options):
    app = App()
    app.handler("orders")(lambda record, context: context.send(*arguments, **options))
    return run(app, [Record()])


@pytest.mark.parametrize(
    ("value", "encode", "written"),
    [
        (b"\xff", None, b"\xff"),
        (bytearray(b"a"), None, b"a"),
        ("é", None, "é".encode()),
        (None, None, None),
        (None, "json", None),
        (Price(Decimal("1.10")), None, b'{"amount":"1.10"}'),
        ([Receipt(orderId=1)], None, b'[{"orderId":1}]'),
        ("a", "json", b'"a"'),
        (7, hex, b"0x7"),
    ],
)
def test_a_value_is_encoded_by_its_type_or_as_asked(value, encode, written):
    (sent,) = outcome_of("out", value, encode=encode).sent
    assert (sent.topic, sent.value, sent.key) == ("out", written, None)


def test_the_options_are_kept():
    (sent,) = outcome_of("out", b"", key=42, headers=[("a", "1"), ("a", None)], partition=3, timestamp=9).sent
    assert (sent.key, sent.headers, sent.partition, sent.timestamp) == (b"42", [("a", b"1"), ("a", None)], 3, 9)


@pytest.mark.parametrize(
    ("topic", "options", "cause"),
    [
        ("out", {"value": object()}, "value of an output to out cannot be encoded. TypeError"),
        ("out", {"value": "secret\ud800"}, "cannot be encoded. UnicodeEncodeError"),
        ("out", {"key": object()}, "key of an output to out cannot be encoded"),
        ("out", {"encode": "avro"}, "encode takes"),
        ("out", {"encode": len}, "encode returned a int"),
        ("out", {"headers": {"n": 1}}, "headers of an output to out must be"),
        ("out", {"headers": "secret"}, "headers of an output to out must be"),
        ("out", {"partition": -1}, "partition must be a whole number"),
        ("out", {"timestamp": 1.7e9}, "timestamp must be whole milliseconds"),
        ("two words", {}, "is no topic name"),
        (b"out", {}, "is no topic name"),
    ],
)
def test_a_wrong_output_fails_its_attempts_with_the_cause_and_no_payload(topic, options, cause):
    outcome = outcome_of(topic, **{"value": b"secret"} | options)
    ((record, error),) = outcome.dead_letters
    assert (type(error), record.attempt, outcome.sent) == (SendError, 3, [])
    assert cause in str(error)
    assert "secret" not in str(error)


@pytest.mark.parametrize(
    ("destination", "cause"),
    [(Destination(partitions=2), "no partition 2. Its last is 1"), (Destination(needs_key=True), "needs a key")],
)
def test_what_is_known_of_a_topic_is_checked(destination, cause):
    with pytest.raises(SendError, match=cause):
        destination.check(Output("out", b"", None, 100, partition=2))


@pytest.mark.parametrize("kind", ["plain", "async", "batch", "store"])
def test_only_the_successful_attempt_sends(kind, tmp_path):
    def handle(record, context):
        context.send("out", [record.offset, record.attempt])
        if record.offset == 1 and record.attempt == 1:
            raise ValueError

    async def handle_async(record, context):
        handle(record, context)

    def handle_batch(records, context):
        for record in records:
            handle(record, context)

    app, store = App(), IdTable(lambda: sqlite3.connect(tmp_path / "ids.db"), id=lambda record: record.offset)
    options = {"batch": {"batch_size": 5}, "store": {"store": store}}.get(kind, {})
    app.handler("orders", **options)({"async": handle_async, "batch": handle_batch}.get(kind, handle))
    assert [each.value for each in run(app, [Record(key=b"k")] * 3).sent] == [b"[0,1]", b"[1,2]", b"[2,1]"]


def test_it_raises_outside_a_handler():
    app, kept = App(), [Context()]
    app.handler("orders")(lambda record, context: kept.extend([context, copy.copy(context), copy.deepcopy(context)]))
    assert run(app, [Record()]).handled
    for context in kept:
        with pytest.raises(RuntimeError, match="only inside a running handler"):
            context.send("out", b"")


def test_a_task_that_outlives_its_failed_attempt_cannot_send_as_the_next_record():
    app, refusals, next_has_begun = App(), [], asyncio.Event()

    async def send_late(record, context):
        await next_has_begun.wait()
        try:
            context.send("out", record.value)
        except RuntimeError as refusal:
            refusals.append(refusal)

    async def check(record):
        assert record.value == b"good"
        next_has_begun.set()

    @app.handler("orders")
    async def handle(record, context):
        await asyncio.gather(check(record), send_late(record, context))

    outcome = run(app, [Record(value=b"bad"), Record(value=b"good")], attempts=1)
    assert ([each.value for each in outcome.sent], len(refusals)) == ([b"good"], 1)


@pytest.mark.parametrize("kind", ["plain", "batch", "middleware"])
def test_a_thread_sends_while_its_attempt_lasts_and_never_as_the_next_record(kind):
    app, next_has_begun, late = App(), threading.Event(), []

    def send_late(context):
        next_has_begun.wait(10)
        context.send("out", b"late")

    def work(record, context):
        if record.offset == 0:
            late.append(pool.submit(send_late, context))
        else:
            next_has_begun.set()
            late[0].exception(10)
        pool.submit(context.send, "out", record.value).result(10)

    def around(records, context):
        work(records[0], context)
        yield

    if kind == "middleware":
        app.middleware(around)
        app.handler("orders")(lambda record: None)
    elif kind == "batch":
        app.handler("orders", batch_size=1)(lambda records, context: work(records[0], context))
    else:
        app.handler("orders")(work)
    with ThreadPoolExecutor(2) as pool:
        outcome = run(app, [Record(value=b"first"), Record(value=b"second")])
    assert [each.value for each in outcome.sent] == [b"first", b"second"]
    assert "cannot send once the handler has ended" in str(late[0].exception())


def test_what_outlives_its_attempt_does_not_get_the_next_records_transaction(tmp_path):
    app, contexts, seen = App(), [], []
    store = IdTable(lambda: sqlite3.connect(tmp_path / "ids.db"), id=lambda record: record.offset)

    @app.handler("orders", store=store)
    def handle(record, context):
        contexts.append(context)
        seen.append([each.connection is not None for each in contexts])

    run(app, [Record()] * 2)
    assert seen == [[True], [False, True]]


@pytest.mark.parametrize("batch_size", [None, 4])
def test_a_record_that_an_interceptor_fails_to_redact_is_not_sent(batch_size):
    class Redact(Interceptor):
        def on_record(self, record):
            return record.replace(value=b"%d redacted" % (1 // (record.offset % 2)))

    def forward(given, context):
        for record in given if batch_size else [given]:
            context.send("out", record.value)

    app = App()
    app.intercept(Redact())
    app.handler("orders", batch_size=batch_size)(forward)
    outcome = run(app, [Record(value=b"4111 1111")] * 4)
    assert [each.value for each in outcome.sent] == [b"1 redacted"] * 2
    failed = [(record.offset, record.attempt, type(error)) for record, error in outcome.dead_letters]
    assert failed == [(0, 3, ZeroDivisionError), (2, 3, ZeroDivisionError)]


@pytest.mark.parametrize(
    ("reads", "header", "other", "is_refused"),
    [
        (["^orders"], None, None, True),
        (["^orders", "orders-enriched"], None, None, False),
        (["^orders$"], None, None, False),
        (["^orders"], None, "orders-enriched", False),
        (["^orders"], {"step": "1"}, "^orders", False),
        (["^orders"], {"step": ["1", "2"]}, "^orders", True),
    ],
)
def test_a_handler_feeds_itself_only_through_a_topic_that_it_names(reads, header, other, is_refused):
    app = App()

    @app.handler(*reads, header=header)
    def enrich(record, context):
        context.send("orders-enriched", b"", headers={"step": "2"})

    if other:
        app.handler(other)(lambda record: None)
    outcome = run(app, [Record(topic="orders", headers=[("step", b"1")])])
    assert len(outcome.sent) == (not is_refused)
    assert ["its own pattern matches" in str(error) for _, error in outcome.dead_letters] == [True] * is_refused
