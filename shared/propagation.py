"""Carries a trace in Kafka headers, in the formats of OpenTelemetry's global propagator."""

from opentelemetry import propagate, trace
from opentelemetry.context import Context as TraceContext
from opentelemetry.propagators.textmap import Getter

from kafkasup.shared.api.outputs import Headers, Output, headers_bytes


class _HeaderGetter(Getter[Headers]):
    """Of repeated headers the last counts, as in Java. Some formats differ in their case from client to client."""

    def get(self, carrier: Headers, key: str) -> list[str] | None:
        wanted = key.lower()
        for name, value in reversed(carrier):
            if name.lower() == wanted:
                return [value.decode()] if value and value.isascii() else None
        return None

    def keys(self, carrier: Headers) -> list[str]:
        return [name for name, _ in carrier]


_GETTER = _HeaderGetter()


def trace_of(headers: Headers) -> TraceContext:
    """Empty if they name none, or cannot be read."""
    try:
        return propagate.extract(headers, TraceContext(), _GETTER) if headers else TraceContext()
    except Exception:  # The app chooses the propagators, and any producer the headers.
        return TraceContext()


def headers_of(context: TraceContext | None) -> Headers:
    """None stands for the current context."""
    fields: dict[str, str] = {}
    propagate.inject(fields, context)
    return [(name, value.encode()) for name, value in fields.items()]


def carry_on(attempt: TraceContext | None, output: Output) -> None:
    """Adds the headers of the current span. A thread that the handler started may have none, and gets the attempt's."""
    given = {name.lower() for name, _ in output.headers or ()}
    if "traceparent" in given:  # Our tracestate and baggage may not be those of its trace.
        return
    has_span = trace.get_current_span().get_span_context().is_valid
    if added := [pair for pair in headers_of(None if has_span else attempt) if pair[0].lower() not in given]:
        output.headers = [*(output.headers or ()), *added]
        output.size += headers_bytes(added)
