"""What stands between a record and its handler: interceptors, then decoding. Each costs nothing if unused."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from kafkasup.shared.app import Context, UserFunction
from kafkasup.shared.decoding import DecodeError
from kafkasup.shared.interceptors import DROP, Interceptor
from kafkasup.shared.record import Record
from kafkasup.worker.failure_log import FailureLog
from kafkasup.worker.loader import Program
from kafkasup.worker.member import PartitionId

Call = Callable[[Record], Any]

_log = FailureLog()


def bind_handlers(program: Program, context: Context, on_drop: Callable[[], None] = lambda: None) -> list[Call]:
    """One call for each route. It returns DROP for a record that never reached its handler."""
    calls = []
    for handler in program.handlers:
        call = _with_context(handler, context)
        if handler.decode is not None:
            call = _decoding(call, handler.decode)
        if program.app._interceptors:
            call = _intercepting(call, program.app._interceptors, on_drop)
        calls.append(call)
    return calls


def tell_of_commit(interceptors: list[Interceptor], offsets: Mapping[PartitionId, int], error: str | None) -> None:
    for interceptor in interceptors:
        try:
            interceptor.on_commit(dict(offsets), error)
        except BaseException as failure:  # Even SystemExit: it would end the consumer that called us.
            _log.write(f"{type(interceptor).__name__}.on_commit failed.", failure, time.monotonic())


def _with_context(handler: UserFunction, context: Context) -> Call:
    call = handler.call
    return (lambda record: call(record, context)) if handler.wants_context else call


def _decoding(call: Call, decode: Callable[[bytes], Any]) -> Call:
    def decode_and_call(record: Record) -> Any:
        value = record.value
        try:
            record._data = None if value is None else decode(value)
        except Exception as error:
            raise DecodeError(f"{type(error).__name__}: {error}") from error
        return call(record)

    return decode_and_call


def _intercepting(call: Call, interceptors: list[Interceptor], on_drop: Callable[[], None]) -> Call:
    def intercept_and_call(record: Record) -> Any:
        for interceptor in interceptors:
            try:
                result = interceptor.on_record(record)
                if not (result is None or result is DROP or isinstance(result, Record)):
                    raise TypeError(f"It returned a {type(result).__name__}, not a Record, DROP or None.")
            except Exception as error:
                text = f"{type(interceptor).__name__}.on_record failed on {record!r}, and is passed over."
                _log.write(text, error, time.monotonic())
                continue
            if result is DROP:
                on_drop()
                return DROP
            record = record if result is None else result
        return call(record)

    return intercept_and_call
