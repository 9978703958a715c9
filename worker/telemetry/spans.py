"""The middleware that gives each attempt a span, by OpenTelemetry's conventions for messaging."""

import traceback
from functools import partial
from types import TracebackType

from opentelemetry import context as current
from opentelemetry import trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import Handler
from kafkasup.shared.api.middleware import Middleware
from kafkasup.shared.api.record import Record
from kafkasup.shared.propagation import carry_on, headers_of, trace_of
from kafkasup.worker.app.errors import failure_of
from kafkasup.worker.telemetry.endings import codec_error_in, ending_of

_Attributes = dict[str, str | int | bool]
_OFFSET = "messaging.kafka.offset"


def spans(tracer: Tracer, group: str, handler: Handler) -> Middleware:
    attributes: _Attributes = {
        "messaging.system": "kafka",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.consumer.group.name": group,
        "kafkasup.handler": handler.function.name,
    }
    return Middleware(partial(_InSpan, tracer, attributes, handler.batch_size is not None))


class _InSpan:
    def __init__(self, tracer: Tracer, common: _Attributes, is_batch: bool, records: list[Record], context: Context):
        first, origins = records[0], [trace_of(record.headers) for record in records]
        attributes: _Attributes = {
            **common,
            "messaging.destination.name": first.topic,
            "messaging.destination.partition.id": str(first.partition),
            "kafkasup.attempt": first.attempt,
        }
        if is_batch:
            attributes["messaging.batch.message_count"] = len(records)
        if len(records) == 1:
            attributes[_OFFSET] = first.offset
            if first.value is None:
                attributes["messaging.kafka.message.tombstone"] = True
        links = [
            Link(producer, {_OFFSET: record.offset})
            for record, origin in zip(records, origins, strict=True)
            if (producer := trace.get_current_span(origin).get_span_context()).is_valid
        ]
        # A batch that fails is halved until one record is left. So its dead letter stays in that record's trace.
        parent = origins[0] if len(records) == 1 else current.Context()
        self._span = tracer.start_span(f"process {first.topic}", parent, SpanKind.CONSUMER, attributes, links)
        self._trace = trace.set_span_in_context(self._span, parent)
        self._context = context

    def __enter__(self) -> None:
        self._context._traced, self._context._failed_in = partial(carry_on, self._trace), ()
        self._token = current.attach(self._trace)

    def __exit__(self, kind: object, error: BaseException | None, frames: TracebackType | None) -> None:
        current.detach(self._token)
        if error is not None:
            self._context._failed_in = tuple(headers_of(self._trace))
            if isinstance(ending := ending_of(error), str):
                self._span.set_attribute("kafkasup.outcome", ending)
            elif self._span.is_recording():
                _note_failure(self._span, ending)
        self._span.end()


def _note_failure(span: Span, error: BaseException) -> None:
    """Not `record_exception`, whose text has no bound, and which an odd exception can make raise."""
    failure = failure_of(error)
    kind, message, stack = failure.kind.removeprefix("builtins."), failure.message, failure.trace
    if (cause := codec_error_in(error)) is not None:
        message = type(cause).__name__
        stack = "".join(line for each in (error, cause) for line in traceback.format_tb(each.__traceback__))
    # One lone surrogate would keep a whole batch of spans from being exported.
    message, stack = (text.encode(errors="backslashreplace").decode() for text in (message, stack))
    span.add_event("exception", {"exception.type": kind, "exception.message": message, "exception.stacktrace": stack})
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, message)
