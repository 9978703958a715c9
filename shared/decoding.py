"""Turns a record's value into what its handler asked for."""

import typing
from collections.abc import Callable
from typing import Any

import msgspec
import msgspec.inspect


class DecodeError(Exception):
    """The value could not be decoded. Its cause is the decoder's own exception. It is not retried."""

    __module__ = "kafkasup"  # As dead letters name it.


def decoder_for(wanted: object) -> Callable[[bytes], Any]:
    """Raises TypeError for something that cannot decode."""
    if wanted == "text":
        return bytes.decode
    if wanted == "json":
        return msgspec.json.Decoder().decode
    if wanted in (str, bytes):
        # As types they would mean a JSON string, which nobody who writes this intends.
        raise TypeError('Use decode="text" for text, and no decode at all for bytes.')
    if isinstance(wanted, type) or typing.get_origin(wanted) is not None:
        if isinstance(msgspec.inspect.type_info(wanted), msgspec.inspect.CustomType):
            raise TypeError(
                f"decode cannot build {wanted!r} from JSON. Use a dataclass, a TypedDict or a msgspec.Struct, "
                "or pass a function that takes the bytes."
            )
        return msgspec.json.Decoder(wanted).decode
    if callable(wanted):
        return wanted
    raise TypeError(f'decode takes "text", "json", a type or a function, not {wanted!r}.')
