"""Spans and Sentry's events, by way of kafkasup.testing."""

import asyncio
import json
import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import sentry_sdk
from opentelemetry import baggage, propagate, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.integrations.logging import EventHandler
from sentry_sdk.transport import Transport

from kafkasup import App, Record, Retry, SendError
from kafkasup.shared.api.store import Fenced
from kafkasup.shared.errors import Misconfigured
from kafkasup.testing import run
from kafkasup.worker.app.errors import Postponed
from kafkasup.worker.telemetry.provider import find_tracer
from tests.support.collector import PRODUCER, TRACE, traceparent

CARD = "4111" * 4
"""Not spelled out, since Sentry sends lines of source."""


class Odd(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # The public way works once in a process.
    return exporter.get_finished_spans


@pytest.fixture
def sentry():
    """Gives a function that initialises it, and its events."""
    events = []

    class Kept(Transport):
        def capture_envelope(self, envelope):
            events.extend(filter(None, [envelope.get_event()]))

    def initialise():
        options = {"default_integrations": False, "integrations": [DedupeIntegration()], "attach_stacktrace": True}
        sentry_sdk.init("http://key@127.0.0.1:9/1", transport=Kept, **options)

    yield initialise, events
    sentry_sdk.get_client().close()
    sentry_sdk.Scope.get_global_scope().set_client(None)


def app_of(body, is_async=False, **options):
    app = App()

    def handle(given, context):
        body(given, context)

    async def handle_async(given, context):
        await asyncio.sleep(0)
        body(given, context)

    app.handler("orders", **options)(handle_async if is_async else handle)
    return app


def raising(error):
    def body(*_):
        raise error

    return body


def traced(trace_id=TRACE, value=b"{}", **more):
    return Record(key=b"ann", value=value, headers=[("traceparent", traceparent(trace_id)), *more.items()])


def header_of(span):
    return traceparent(f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}")


@pytest.mark.parametrize("is_async", [False, True])
def test_each_attempt_has_a_span_that_continues_the_trace_and_its_output_carries_that_on(spans, is_async):
    def body(record, context):
        context.send("out", baggage.get_baggage("tenant"), headers={"own": "1"})
        if record.attempt == 1:
            raise ValueError("not yet")

    outcome = run(app_of(body, is_async), [traced(value=CARD.encode(), baggage=b"tenant=acme")], tracing=True)
    failed, succeeded = spans()
    for span in (failed, succeeded):
        assert (span.name, span.kind) == ("process orders", trace.SpanKind.CONSUMER)
        assert (span.context.trace_id, span.parent.span_id) == (int(TRACE, 16), int(PRODUCER, 16))
        assert CARD not in span.to_json()
    assert dict(succeeded.attributes) == {
        "messaging.system": "kafka",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.consumer.group.name": "test",
        "messaging.destination.name": "orders",
        "messaging.destination.partition.id": "0",
        "messaging.kafka.offset": 0,
        "kafkasup.handler": "app_of.<locals>.handle" + "_async" * is_async,
        "kafkasup.attempt": 2,
    }
    assert succeeded.status.is_ok and not failed.status.is_ok and failed.attributes["error.type"] == "ValueError"
    assert 'raise ValueError("not yet")' in failed.events[0].attributes["exception.stacktrace"]
    (sent,) = outcome.sent
    assert sent.value == b"acme"
    assert sent.headers == [("own", b"1"), ("traceparent", header_of(succeeded)), ("baggage", b"tenant=acme")]
    assert not trace.get_current_span().get_span_context().is_valid


def test_an_output_names_the_span_that_sent_it_unless_the_handler_names_another(spans):
    def body(record, context):
        with trace.get_tracer("app").start_as_current_span("charge"):
            context.send("out", b"")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(context.send, "out", b"").result()
        context.send("out", b"", headers=iter([("traceparent", "mine")]))

    outcome = run(app_of(body), [traced()], tracing=True)
    charge, attempt = spans()
    assert charge.parent.span_id == attempt.context.span_id
    expected = header_of(charge), header_of(attempt), b"mine"
    assert [each.headers for each in outcome.sent] == [[("traceparent", each)] for each in expected]


def test_a_batch_links_its_records_and_one_that_is_left_alone_stays_in_its_trace(spans):
    def body(records, _):
        assert b"bad" not in [each.value for each in records]

    ids = [f"{n:032x}" for n in (1, 2, 3)]
    records = [traced(ids[0]), traced(ids[1]), Record(value=b""), traced(ids[2], b"bad")]
    run(app_of(body, batch_size=4), records, attempts=1, tracing=True)
    whole, last = spans()[0], spans()[-1]
    assert whole.parent is None and whole.attributes["messaging.batch.message_count"] == 4
    links = [(link.context.trace_id, link.attributes["messaging.kafka.offset"]) for link in whole.links]
    assert links == [(1, 0), (2, 1), (3, 3)]
    assert (last.context.trace_id, last.status.is_ok) == (3, False)


def test_a_header_that_cannot_be_read_starts_a_new_trace(spans, monkeypatch):
    bad = [None, b"", b"\xff\x00\xfe", b"00-zz", traceparent("0" * 32), b"0" * 100_000]
    names = "traceparent", "tracestate", "baggage"
    app, records = app_of(lambda *_: None), [Record(headers=[(name, each) for name in names]) for each in bad]
    assert len(run(app, records, tracing=True).handled) == len(bad)
    monkeypatch.setattr(propagate, "extract", raising(ValueError()))
    assert len(run(app, [traced()], tracing=True).handled) == 1
    assert [(span.parent, span.status.is_ok) for span in spans()] == [(None, True)] * (len(bad) + 1)


@pytest.mark.parametrize(
    ("error", "word"),
    [
        (Retry(after=0), "retry"),
        (Postponed(), "postponed"),
        (Fenced(), "fenced"),
        (asyncio.CancelledError(), "cancelled"),
    ],
)
def test_an_end_that_is_no_failure_is_no_error(spans, sentry, error, word):
    initialise, events = sentry
    initialise()
    errors = [error]
    run(app_of(lambda *args: errors and raising(errors.pop())()), [traced()], tracing=True)
    first = spans()[0]
    assert (first.status.is_ok, first.events, first.attributes["kafkasup.outcome"], events) == (True, (), word, [])


@pytest.mark.parametrize("error", [Odd(), ValueError("\ud800" * 10_000), SystemExit(3)], ids=type)
def test_an_odd_exception_stays_the_records_own(spans, sentry, error):
    sentry[0]()
    outcome = run(app_of(raising(error)), [traced()], attempts=1, tracing=True)
    assert outcome.dead_letters[0][1] is error
    (span,) = spans()
    assert not span.status.is_ok and len(span.events[0].attributes["exception.message"].encode()) < 10_000


@pytest.mark.parametrize("is_async", [False, True])
def test_each_sentry_event_has_its_records_trace(spans, sentry, is_async):
    initialise, events = sentry
    initialise()

    def report_in(scope):
        with sentry_sdk.scope.use_isolation_scope(scope):
            sentry_sdk.capture_message("on a thread")

    def body(record, context):
        with trace.get_tracer("shop").start_as_current_span("pick seat"):
            sentry_sdk.capture_message("in a span")
        with ThreadPoolExecutor(1) as pool:  # It has the scope, as Sentry's own integration sees to, but no span.
            pool.submit(report_in, sentry_sdk.get_isolation_scope()).result()
        raise ValueError

    run(app_of(body, is_async), [traced(), traced("ab" * 16)], attempts=1, tracing=True)
    first_child, first, second_child, second = (f"{each.context.span_id:016x}" for each in spans())
    assert [(each["contexts"]["trace"]["trace_id"], each["contexts"]["trace"]["span_id"]) for each in events] == [
        *((TRACE, span) for span in (first_child, first, first)),
        *(("ab" * 16, span) for span in (second_child, second, second)),
    ]


def send_as_number(record, context):
    context.send("out", record.value, encode=int)


def wrap_what_send_raises(record, context):
    try:
        send_as_number(record, context)
    except SendError as error:
        raise ExceptionGroup("not sent", [error]) from None


@pytest.mark.parametrize(
    ("body", "decode", "kind"),
    [
        (print, lambda value: int(value), "DecodeError"),
        (send_as_number, None, "SendError"),
        (wrap_what_send_raises, None, "ExceptionGroup"),
    ],
)
def test_a_codec_that_quotes_the_payload_puts_it_in_no_span_and_no_event(spans, sentry, body, decode, kind):
    initialise, events = sentry
    initialise()
    run(app_of(body, decode=decode), [traced(value=f"x{CARD}".encode())], attempts=1, tracing=True)
    (span,), (event,) = spans(), events
    assert span.attributes["error.type"].endswith(kind) and span.status.description == "ValueError"
    assert event["exception"]["values"][-1]["type"] == kind
    assert CARD not in span.to_json() + json.dumps(event)


def test_with_no_provider_a_test_exports_nothing_and_with_no_tracing_nothing_is_added():
    app = app_of(lambda _, context: context.send("out", b""))
    ((name, value),) = run(app, [traced()], tracing=True).sent[0].headers
    assert name == "traceparent" and TRACE.encode() in value and value != traceparent()
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    assert run(app, [traced()]).sent[0].headers == []


def test_a_missing_extra_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(Misconfigured, match=r"kafkasup\[tracing\]"):
        run(app_of(lambda *_: None), [traced()], tracing=True)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "pip install opentelemetry-exporter-otlp-proto-grpc"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "pigeon", "http/protobuf or grpc"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0", "max_queue_size"),
    ],
)
def test_variables_that_cannot_work_are_refused(monkeypatch, name, value, words):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.setenv(name, value)
    with pytest.raises(Misconfigured, match=words):
        find_tracer("shop", is_test=False)


@pytest.mark.parametrize("hook", ["on_process_start", "on_thread_start"])
@pytest.mark.parametrize("is_async", [False, True])
def test_sentry_gets_each_failed_attempt_once_in_a_scope_of_its_own(sentry, hook, is_async):
    initialise, events = sentry
    log = logging.Logger("app")
    log.addHandler(EventHandler())

    def body(record, _):
        _card = record.data
        sentry_sdk.set_tag(f"set in attempt {record.attempt}", "yes")
        try:
            raise ValueError("declined")
        except ValueError:
            if record.attempt == 2:
                log.exception("It failed.")
            raise

    app = app_of(body, is_async, decode="text")
    getattr(app, hook)(initialise)
    run(app, [Record(partition=3, offset=7, value=CARD.encode())], attempts=2)
    common = {"topic": "orders", "partition": "3", "offset": "7", "handler": app._handlers[0].function.name}
    assert [each["tags"] for each in events] == [common | {"attempt": n, f"set in attempt {n}": "yes"} for n in "12"]
    frames = events[0]["exception"]["values"][0]["stacktrace"]["frames"]
    assert frames[-1]["function"] == "body" and events[0]["exception"]["values"][0]["value"] == "declined"
    assert CARD not in json.dumps(events)


def test_sentry_gets_no_payload_from_a_decoders_frames_or_from_the_stack_of_a_message(sentry):
    initialise, events = sentry
    initialise()
    app = app_of(lambda *_: sentry_sdk.capture_message("odd"), decode=lambda value: json.loads(value))
    run(app, [Record(value=f'"{CARD}'.encode()), Record(value=f'"{CARD}"'.encode())])
    assert [each["tags"]["offset"] for each in events] == ["0", "1"]
    assert "<lambda>" in [each["function"] for each in events[1]["threads"]["values"][0]["stacktrace"]["frames"]]
    assert CARD not in json.dumps(events)


def test_an_app_with_version_1_of_sentry_still_runs(sentry, monkeypatch):
    sentry[0]()
    for name in ("isolation_scope", "is_initialized"):
        monkeypatch.delattr(sentry_sdk, name)
    assert len(run(app_of(lambda *_: None), [traced()]).handled) == 1
