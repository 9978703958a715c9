"""Real workers, with a collector of spans and of Sentry's events on loopback."""

import pytest

from tests.support.collector import PRODUCER, TRACE, Collector, traceparent
from tests.support.supervisor import JSON

CARD, PASSWORD = "4111" * 4, "open-sesame"
SENTRY = """
    import logging

    @app.on_process_start
    def start_sentry():
        import sentry_sdk
        from sentry_sdk.integrations.logging import LoggingIntegration
        from sentry_sdk.integrations.loguru import LoguruIntegration

        integrations = [each(event_level=logging.WARNING) for each in (LoggingIntegration, LoguruIntegration)]
        sentry_sdk.init(os.environ["SENTRY_DSN"], integrations=integrations, auto_enabling_integrations=False)
"""


@pytest.fixture
def collector():
    with Collector() as server:
        yield server


def traced(**orders):
    return {"value": orders, "headers": [("traceparent", traceparent()), ("own", b"1")]}


def parents_of(message):
    return [value for name, value in message.headers() if name == "traceparent"]


@pytest.mark.parametrize(
    "flags", [(), pytest.param(("--scheme", 1, "--threads", 1, "--exactly-once"), marks=pytest.mark.long)], ids=str
)
def test_a_trace_goes_on_through_outputs_a_dead_letter_and_its_replay(scene, collector, flags):
    topic, out = scene.topic(1), scene.kafka.create_topic(1)
    source = f"""
    app = App()

    @app.handler(decode="text", no_retry=Invalid)
    def pay(record, context):
        handle(record)
        context.send({out!r}, b"paid")
    """
    scene.write_app(source + SENTRY)
    binary = {"value": {}, "headers": [("traceparent", b"\xff\x00")]}
    _, bad, _ = scene.produce([traced(fail=1, card=CARD), traced(poison="invalid", card=CARD), binary])
    supervisor = scene.start("--tracing", "-X", f"sasl.password={PASSWORD}", *flags, env=collector.env)
    scene.wait_no_lag()
    scene.succeed("reload")
    names = "messaging.kafka.offset", "kafkasup.attempt"
    spans = {tuple(span.attributes[name] for name in names): span for span in collector.spans}
    errors = {which: span.is_error for which, span in spans.items()}
    assert errors == {(0, 1): True, (0, 2): False, (1, 1): True, (2, 1): False}
    assert {(each.service, each.name, each.is_consumer) for each in spans.values()} == {
        (scene.group, f"process {topic}", True)
    }
    assert [(spans[n, 1].trace == TRACE, spans[n, 1].parent) for n in range(3)] == [
        *[(True, PRODUCER)] * 2,
        (False, ""),
    ]
    sent = {parent for each in scene.kafka.read(out) for parent in parents_of(each)}
    assert {parent[:-3] for parent in sent} == {
        traceparent(spans[at].trace, spans[at].id)[:-3] for at in [(0, 2), (2, 1)]
    }
    letter = scene.dead_letters()[bad]
    assert parents_of(letter) == [traceparent(span=spans[1, 1].id)] and ("own", b"1") in letter.headers()

    events = sorted(collector.events, key=lambda event: event["tags"]["offset"])
    tags = {"topic": topic, "partition": "0", "handler": "pay", "attempt": "1"}
    assert [event["tags"] for event in events] == [tags | {"offset": "0"}, tags | {"offset": "1"}]
    (raised,) = events[0]["exception"]["values"]
    assert (raised["type"], raised["stacktrace"]["frames"][-1]["function"]) == ("ValueError", "obey")
    assert not any(secret.encode() in body for secret in (CARD, PASSWORD) for body in collector.bodies)

    scene.open_gate("cured")
    scene.succeed("dlq", "replay", "--tracing", env=collector.env)
    assert len(collector.spans) == 5
    replayed = collector.spans[-1]
    assert (replayed.trace, replayed.parent, replayed.is_error) == (TRACE, spans[1, 1].id, False)
    assert parents_of(scene.kafka.read(out)[-1]) == [traceparent(span=replayed.id)]
    assert supervisor.stop() == 0


@pytest.mark.long
def test_async_calls_keep_their_own_traces_and_a_timeout_is_a_failure(scene, collector):
    scene.topic(1)
    source = """
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    app = App()

    @app.on_process_start
    def own_provider():
        trace.set_tracer_provider(provider := TracerProvider(resource=Resource({"service.name": "own"})))
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))

    @app.handler(order="none")
    async def pay(record):
        await asyncio.sleep(600 if record.offset == 0 and record.attempt == 1 else 0.05)
        say(record.offset, trace.get_current_span().get_span_context().trace_id)
    """
    scene.write_app(source + SENTRY)
    scene.produce([{"headers": [("traceparent", traceparent(f"{n + 1:032x}"))]} for n in range(20)])
    supervisor = scene.start("--tracing", "--handler-timeout", 1, env=collector.env)
    scene.wait_no_lag()
    assert supervisor.stop() == 0
    assert sorted(scene.said()) == [[n, n + 1] for n in range(20)]
    assert {span.service for span in collector.spans} == {"own"} and len(collector.spans) >= 21
    assert {span.attributes["error.type"] for span in collector.spans if span.is_error} == {"kafkasup.HandlerTimeout"}
    (raised,) = next(event for event in collector.events if event["tags"]["offset"] == "0")["exception"]["values"]
    assert raised["type"] == "HandlerTimeout"
    assert "pay" in [frame["function"] for frame in raised["stacktrace"]["frames"]]


@pytest.mark.parametrize("scheme", [pytest.param(1, marks=pytest.mark.long), 2])
def test_each_kind_of_handler_reports_a_failure_and_not_a_retry(scene, collector, scheme):
    topic, out = scene.topic(1), scene.kafka.create_topic(1)
    source = f"""
    from kafkasup import Retry

    app = App()

    def pay(record, context):
        if record.attempt < 3:
            raise Retry(after=0.01) if record.attempt == 1 else ValueError("declined")
        context.send({out!r}, b"paid")

    @app.handler(header=dict(kind="0"), attempts=3)
    def plain(record, context):
        pay(record, context)

    @app.handler(header=dict(kind="1"), attempts=3, batch_size=5)
    def batch(records, context):
        pay(records[0], context)

    @app.handler(header=dict(kind="2"), attempts=3)
    {"async " if scheme == 2 else ""}def waiting(record, context):  # Scheme 1 has no async handlers.
        pay(record, context)
    """
    scene.write_app(source + SENTRY)
    traces = {name: f"{n + 1:032x}" for n, name in enumerate(("plain", "batch", "waiting"))}
    scene.produce(
        [{"headers": {"kind": str(n), "traceparent": traceparent(each)}} for n, each in enumerate(traces.values())]
    )
    supervisor = scene.start("--tracing", "--scheme", scheme, "--retry-backoff", 0.01, env=collector.env)
    scene.wait_no_lag()
    assert supervisor.stop() == 0
    sent = {parent for each in scene.kafka.read(out) for parent in parents_of(each)}
    for name, trace in traces.items():
        spans = [span for span in collector.spans if span.attributes["kafkasup.handler"] == name]
        ends = [(span.is_error, span.attributes.get("kafkasup.outcome")) for span in spans]
        assert ends == [(False, "retry"), (True, None), (False, None)]
        assert {(span.name, span.trace, span.parent) for span in spans} == {(f"process {topic}", trace, PRODUCER)}
        assert traceparent(trace, spans[-1].id) in sent
    reported = sorted((event["tags"]["handler"], event["tags"]["attempt"]) for event in collector.events)
    assert reported == [(name, "2") for name in sorted(traces)]


def test_an_app_that_uses_none_of_it_imports_none_of_it(scene):
    scene.topic(1)
    scene.write_app("""
    app = App()

    @app.handler()
    def pay(record):
        say([name for name in ("opentelemetry", "sentry_sdk", "prometheus_client") if name in sys.modules])
    """)
    scene.produce([traced()])
    supervisor = scene.start("--http", "127.0.0.1:0")
    assert supervisor.wait_for(scene.said, "it has run") == [[[]]]


@pytest.mark.long
def test_a_collector_that_never_answers_holds_up_no_record_and_a_stop_only_briefly(scene, collector):
    scene.topic(1)
    scene.write_app(SENTRY)
    collector.answers.clear()
    scene.produce([traced(fail=1)] * 3)
    supervisor = scene.start("--tracing", *JSON, env=collector.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
    scene.wait_no_lag()
    assert supervisor.stop() == 0
    assert supervisor.says("Some spans may be lost") and supervisor.says("Some Sentry events may be lost")
    assert supervisor.events("worker_ended") == []


@pytest.mark.long
def test_spans_are_sent_before_a_worker_is_killed_for_a_handler_that_hangs(scene, collector):
    scene.topic(1)
    scene.produce([traced(), traced(poison="hang")])
    supervisor = scene.start("--tracing", "--handler-timeout", 1, "--order", "partition", *JSON, env=collector.env)
    supervisor.wait_for_event("worker_ended", cause="timeout")
    assert [span.attributes["messaging.kafka.offset"] for span in collector.spans] == [0]


@pytest.mark.long
def test_a_start_without_the_extra_is_refused(scene, collector):
    scene.topic(1)
    (scene.folder / "hidden").mkdir()
    (scene.folder / "hidden" / "opentelemetry.py").touch()
    supervisor = scene.start("--tracing", env=collector.env | {"PYTHONPATH": str(scene.folder / "hidden")})
    assert supervisor.wait() == 78
    assert supervisor.says('pip install "kafkasup[tracing]"')
