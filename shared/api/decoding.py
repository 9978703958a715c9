"""Turns a record's value or key into what its handler asked for."""

import inspect
import typing
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import msgspec.inspect

from kafkasup.shared.api.codec import Codec, RegistryError
from kafkasup.shared.api.json_values import json_reader
from kafkasup.shared.api.record import Record
from kafkasup.shared.api.redaction import redacted
from kafkasup.shared.api.retry import Retry

_JSON_VALUES = dict, list, str, int, float


class DecodeError(Exception):
    """The value or the key could not be decoded. It is not retried."""

    __module__ = "kafkasup"  # As dead letters name it.


class Decoder(NamedTuple):
    is_key: bool
    of_bytes: Callable[[bytes], Any] | None = None
    """Set if it needs only the bytes, and never gives something to await."""
    of_record: Callable[[bytes, Record], Any] | None = None
    """Otherwise. If this returns a coroutine, that gives the result."""
    codec: Codec | None = None
    quick: Callable[[bytes], Any] | None = None
    """A function in C that does as `of_bytes`, for nearly all that this takes."""
    validator: Any = None
    """pydantic's model or adapter, if the app gave one of its methods."""

    def for_async_handler(self) -> "Decoder":
        if (codec := self.codec) is None:
            return self

        def decode(_: bytes, record: Record) -> Awaitable[Any]:
            return codec._decode_in_loop(record, is_key=self.is_key)

        return self._replace(of_record=decode)


def decoder_for(wanted: object, *, is_key: bool = False) -> Decoder:
    """Raises TypeError for something that cannot decode."""
    option = "decode_key" if is_key else "decode"
    if isinstance(wanted, Codec):
        return Decoder(is_key, of_record=lambda _, record: wanted.decode(record, is_key=is_key), codec=wanted)
    if isinstance(wanted, type) and issubclass(wanted, Codec):
        raise TypeError(f"Use {option}={wanted.__name__}() for dicts, or {option}={wanted.__name__}(YourType).")
    if wanted == "text":
        return Decoder(is_key, bytes.decode, quick=bytes.decode)
    if wanted == "json":
        return Decoder(is_key, json_reader(), quick=msgspec.json.Decoder().decode)
    if wanted in (str, bytes):
        # As types they would mean a JSON string, which nobody who writes this intends.
        raise TypeError(f'Use {option}="text" for text, and no {option} at all for bytes.')
    if isinstance(wanted, type) or typing.get_origin(wanted) is not None or aliased(wanted) is not None:
        builder = builder_of(wanted)
        return Decoder(is_key, builder.from_json, quick=builder.quick)
    if hasattr(wanted, "validate_json"):
        return Decoder(is_key, wanted.validate_json, validator=wanted)
    if callable(wanted):
        return Decoder(is_key, of_record=_of_function(wanted, option), validator=getattr(wanted, "__self__", None))
    raise TypeError(f'{option} takes "text", "json", a type, a function or such as Avro(), not {wanted!r}.')


class Builder(NamedTuple):
    """Makes instances of one type, and checks their fields. Its errors quote no value."""

    from_json: Callable[[bytes], Any]
    from_objects: Callable[[Any], Any]
    """From dicts, lists and the like."""
    quick: Callable[[bytes], Any] | None = None
    """As a decoder's."""


def builder_of(wanted: Any) -> Builder:
    """By pydantic if any part of the type is pydantic's, and otherwise by msgspec. Raises TypeError."""
    if has_pydantic(wanted, set()):
        from pydantic import PydanticUserError, TypeAdapter

        try:
            adapter = TypeAdapter(wanted)
        except PydanticUserError as error:
            raise _cannot_build(wanted, f"it has a part for pydantic, which says: {error.message}") from None
        # The adapter's own method passes on six options, which takes half as long as to build a small model.
        from_objects = _redacting(lambda objects: adapter.validator.validate_python(objects), adapter)
        return Builder(_redacting(adapter.validate_json, adapter), from_objects)
    try:
        # msgspec takes any class, at any depth, and only fails once a record has a value for it.
        for part in _parts(msgspec.inspect.type_info(wanted), set()):
            if isinstance(part, msgspec.inspect.CustomType) and not _may_be_json(part.cls):
                raise TypeError(f"JSON has no form for {getattr(part.cls, '__name__', part.cls)}")
        from_objects = _redacting(lambda objects: msgspec.convert(objects, wanted))
        return Builder(_redacting(json_reader(wanted)), from_objects, msgspec.json.Decoder(wanted).decode)
    except TypeError as error:
        raise _cannot_build(wanted, str(error)) from None


def _cannot_build(wanted: Any, cause: str) -> TypeError:
    return TypeError(
        f"decode cannot build {wanted!r} from JSON: {cause.partition('. ')[0].rstrip('.')}. Use dataclasses, "
        "TypedDicts, msgspec Structs or pydantic models throughout, or pass a function that takes the bytes."
    )


def aliased(kind: Any) -> Any:
    """What a NewType or a `type` statement's alias stands for. None for any other type."""
    return getattr(kind, "__supertype__", None) or getattr(kind, "__value__", None)


def has_pydantic(kind: Any, seen: set[int]) -> bool:
    """Also in a field of a dataclass, or in what annotates a type."""
    if id(kind) in seen:
        return False
    seen.add(id(kind))
    if hasattr(kind, "__pydantic_validator__") or hasattr(kind, "__get_pydantic_core_schema__"):
        return True
    if type(kind).__module__.partition(".")[0] == "pydantic":
        return True
    parts = [typing.get_origin(kind), *typing.get_args(kind), aliased(kind)]
    if isinstance(kind, type) and typing.get_origin(kind) is None:
        try:
            parts += typing.get_type_hints(kind, include_extras=True).values()
        except NameError:  # msgspec meets that name too, and says so.
            return False
    return any(has_pydantic(part, seen) for part in parts if part is not None)


def _redacting(build: Callable[[Any], Any], validator: Any = None) -> Callable[[Any], Any]:
    def build_or_refuse(given: Any) -> Any:
        try:
            return build(given)
        except (RegistryError, Retry):
            raise
        except Exception as error:
            raise redacted(error, validator) from None

    return build_or_refuse


def _may_be_json(kind: Any) -> bool:
    """For a class that it does not know, such as `numbers.Number`, msgspec only tests the plain JSON value."""
    return isinstance(kind, type) and any(issubclass(each, kind) for each in _JSON_VALUES)


def _parts(node: object, seen: set[int]) -> Iterator[object]:
    """All of msgspec's description of a type, which may refer to itself."""
    if isinstance(node, tuple):
        for each in node:
            yield from _parts(each, seen)
    elif isinstance(node, msgspec.inspect.Type | msgspec.inspect.Field) and id(node) not in seen:
        seen.add(id(node))
        yield node
        yield from _parts(msgspec.structs.astuple(node), seen)


def _of_function(function: Callable[..., Any], option: str) -> Callable[[bytes, Record], Any]:
    name = getattr(function, "__qualname__", type(function).__qualname__)
    for form in (function, type(function).__call__):
        if inspect.isgeneratorfunction(form) or inspect.isasyncgenfunction(form):
            raise TypeError(f"{option}={name} is a generator, so it would decode nothing. Have it return a list.")
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # Some built-in functions tell no signature.
        return lambda data, _: function(data)
    alone, with_record = (takes(signature, count) for count in (1, 2))
    if not (alone or with_record):
        raise TypeError(f"{option}={name} must take (data) or (data, record), but takes {signature}.")
    # A parameter with a default is the user's own, unless its name asks for the record.
    if with_record and (not alone or list(inspect.signature(function).parameters)[1:2] == ["record"]):
        return function
    return lambda data, _: function(data)


def takes(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True
