"""Makes jobs of fetched records, with what each takes in memory."""

import gc
import sys
from operator import call
from typing import Any

from kafkasup.worker.app import garbage
from kafkasup.worker.core.jobs import Job

_HEADER_BYTES = 160
"""What Python's objects for one header take, however short it is. On the wire an empty one takes 2 bytes."""


def measured(messages: list[Any], most_records: int = sys.maxsize, most_bytes: int = sys.maxsize) -> list[Job]:
    """For the first of `messages`, with the bytes of each one's value, key and headers. There must be one.

    It stops after one that does not fit, unless that is the first: reading a record's headers makes their objects.
    """
    kind = type(messages[0])
    key_of, value_of, offset_of, read_headers = kind.key, kind.value, kind.offset, kind.headers
    jobs: list[Job] = []
    for message in messages:
        garbage.pass_over(message)
        key, value, offset = key_of(message), value_of(message), offset_of(message)
        size = (0 if key is None else len(key)) + (0 if value is None else len(value))
        if headers := headers_of(message, read_headers):
            size += sum([_HEADER_BYTES + len(name) + len(data or b"") for name, data in headers])
        jobs.append(Job.__new__(Job).fill(message, value, offset, offset if key is None else key, size))
        most_bytes -= size
        if (most_bytes < 0 or len(jobs) > most_records) and len(jobs) > 1:
            break
    return jobs


def headers_of(message: Any, read: Any) -> Any:
    """Every record's headers are first read here. `read` is the method of its class."""
    try:
        # Not a plain call. Once that is compiled or specialised, nothing notices that the client has set an error.
        return call(read, message)
    except SystemError:
        # A header name that is not UTF-8. The client raises once, and keeps a pair with a NULL for the
        # name, which crashes the interpreter when read. The collector's view of a tuple skips a NULL.
        pairs = [(pair, gc.get_referents(pair)) for pair in read(message)]
        message.set_headers([pair if len(held) == 2 else ("\ufffd", held[0]) for pair, held in pairs])
        return read(message)
