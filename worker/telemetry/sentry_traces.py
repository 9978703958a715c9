"""The middleware that puts Sentry's events in their attempt's trace. It stands inside the span and Sentry's scope."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import sentry_sdk
from opentelemetry import trace

from kafkasup.shared.api.functions import Handler
from kafkasup.shared.api.middleware import Middleware


def traced_events(_: Handler) -> Middleware:
    return Middleware(_tracing_events)


def _tracing_events(*_: object) -> nullcontext[None]:
    sentry_sdk.get_isolation_scope().add_event_processor(partial(_in_trace, trace.get_current_span()))
    return nullcontext()


def _in_trace(attempt: trace.Span, event: Any, _: object) -> Any:
    """A thread that the handler started may have no span, and gets the attempt's."""
    current = trace.get_current_span().get_span_context()
    span = current if current.is_valid else attempt.get_span_context()
    # Sentry's own spans name their transaction's trace, and would be cut off from it.
    if span.is_valid and event.get("type") != "transaction":
        ids = {"trace_id": trace.format_trace_id(span.trace_id), "span_id": trace.format_span_id(span.span_id)}
        event["contexts"] = {**event.get("contexts", {}), "trace": ids}
    return event
