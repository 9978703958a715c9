"""Makes jobs of fetched records, with what each takes in memory."""

import sys
from operator import call
from typing import Any

from kafkasup.worker.app import garbage
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.kafka.headers import mended_headers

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
        if headers := _headers_of(message, read_headers):
            size += sum([_HEADER_BYTES + len(name) + len(data or b"") for name, data in headers])
        jobs.append(Job.__new__(Job).fill(message, value, offset, offset if key is None else key, size))
        most_bytes -= size
        if (most_bytes < 0 or len(jobs) > most_records) and len(jobs) > 1:
            break
    return jobs


def _headers_of(message: Any, read: Any) -> Any:
    """As `kafka/headers.py` has it, but compiled. `read` is the method of its class."""
    try:
        return call(read, message)
    except SystemError:
        return mended_headers(message)
