"""The step that fills a record's `data` and `key_data`."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from types import AsyncGeneratorType, CoroutineType
from typing import Any

from msgspec.structs import force_setattr

from kafkasup.shared.api.codec import RegistryError
from kafkasup.shared.api.decoding import DecodeError, Decoder
from kafkasup.shared.api.functions import Handler, Step
from kafkasup.shared.api.redaction import redacted
from kafkasup.shared.api.retry import Retry
from kafkasup.worker.app.errors import refuse_unrun


def decoding(call: Step, handler: Handler, runner: asyncio.Runner | None) -> Step:
    """For a plain handler, an async decoder runs in the `runner`."""
    if handler.function.is_async and not all(each.of_bytes for each in handler.decoders):
        return _awaiting(call, [each.for_async_handler() for each in handler.decoders], handler.batch_size is not None)
    step: Step = call if handler.batch_size is None else lambda record: record
    for decoder in reversed(handler.decoders):
        thorough = _of_record(step, decoder, runner)
        step = thorough if decoder.quick is None or decoder.is_key else _of_value(step, decoder.quick, thorough)
    return step if handler.batch_size is None else lambda records: call(list(map(step, records)))


def _of_value(call: Step, decode: Callable[[bytes], Any], thorough: Step) -> Step:
    """What most handlers have. It spares the calls in `thorough`, which gets a value that this cannot decode."""

    def decode_and_call(record: Any) -> Any:
        value = record.value
        try:
            force_setattr(record, "_data", None if value is None else decode(value))
        except Exception:
            pass
        else:
            return call(record)
        return thorough(record)

    return decode_and_call


def _of_record(call: Step, decoder: Decoder, runner: asyncio.Runner | None) -> Step:
    def decode_and_call(record: Any) -> Any:
        try:
            if type(data := _begun(decoder, record)) is CoroutineType:
                assert runner is not None
                data = runner.run(data, context=copy_context())
        except Exception as error:
            raise _failure(error, decoder)  # noqa: B904
        force_setattr(record, "_key_data" if decoder.is_key else "_data", data)
        return call(record)

    return decode_and_call


def _awaiting(call: Step, decoders: list[Decoder], is_batch: bool) -> Step:
    async def decode_and_call(given: Any) -> Any:
        for record in given if is_batch else (given,):
            await decoded_in_loop(record, decoders)
        return await call(given)

    return decode_and_call


async def decoded_in_loop(record: Any, decoders: list[Decoder]) -> Any:
    for decoder in decoders:
        try:
            if type(data := _begun(decoder, record)) is CoroutineType:
                data = await data
        except Exception as error:
            raise _failure(error, decoder)  # noqa: B904
        force_setattr(record, "_key_data" if decoder.is_key else "_data", data)
    return record


def _begun(decoder: Decoder, record: Any) -> Any:
    is_key, of_bytes, of_record = decoder[:3]
    if (data := record.key if is_key else record.value) is None:
        return None
    result = of_record(data, record) if of_bytes is None else of_bytes(data)  # type: ignore[misc]
    if type(result) is AsyncGeneratorType:
        refuse_unrun(result)
    return result


def _failure(error: Exception, decoder: Decoder) -> Exception:
    """A decoder may also say that the record is not at fault."""
    if isinstance(error, RegistryError | Retry):
        return error
    cause = redacted(error, decoder.validator)
    failure = DecodeError(f"{'In the key: ' if decoder.is_key else ''}{type(cause).__name__}: {cause}")
    failure.__cause__ = cause
    return failure
