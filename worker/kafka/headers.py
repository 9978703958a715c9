"""Reads a fetched record's headers for the first time."""

import gc
from operator import call
from typing import Any


def headers_of(message: Any) -> Any:
    try:
        # Not a plain call. Once that is compiled or specialised, nothing notices that the client has set an error.
        return call(type(message).headers, message)
    except SystemError:
        return mended_headers(message)


def mended_headers(message: Any) -> Any:
    """For a header name that is not UTF-8.

    The client raises once, and keeps a pair with a NULL for the name, which crashes the interpreter when read. The
    collector's view of a tuple skips a NULL.
    """
    pairs = [(pair, gc.get_referents(pair)) for pair in message.headers()]
    message.set_headers([pair if len(held) == 2 else ("\ufffd", held[0]) for pair, held in pairs])
    return message.headers()
