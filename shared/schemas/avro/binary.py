"""Avro's primitive types as bytes, and back.

A reader is given the `read` of a stream. It raises IndexError or EOFError if that ends too soon, and KeyError for a
byte that stands for nothing. Each tries a number of one byte first, which spares a call.
"""

from collections.abc import Callable
from struct import Struct
from typing import Any

Take = Callable[[int], bytes]
Reader = Callable[[Take], Any]
FLOAT, DOUBLE = Struct("<f"), Struct("<d")
LENGTHS = tuple(bytes([number * 2]) for number in range(64))
"""The numbers from 0 that take one byte."""
_BOOLEANS = {0: False, 1: True}
_SMALL = tuple(~(byte >> 1) if byte & 1 else byte >> 1 for byte in range(128))
"""The number that each byte stands for, if it is the only one."""
_WEIGHTS: tuple[int, ...] = tuple(64 * 128**place for place in range(9))
"""Of a number's bytes after the first. Python multiplies faster than it shifts."""


def long_bytes(number: int) -> bytes:
    if 0 <= number < 64:
        return LENGTHS[number]
    rest, groups = number * 2 if number > 0 else ~(number * 2), []
    while rest > 127:
        groups.append(rest & 127 | 128)
        rest >>= 7
    groups.append(rest)
    return bytes(groups)


def read_long(take: Take, first: int = 0) -> int:
    """`first` is its first byte, if that has been taken and others follow."""
    if not first and (first := take(1)[0]) < 128:
        return _SMALL[first]
    number = (first - 128) >> 1
    for weight in _WEIGHTS:
        if (byte := take(1)[0]) < 128:
            if (number := number + byte * weight) < 2**63:
                return ~number if first & 1 else number
            break
        number += (byte - 128) * weight
    raise EOFError  # It has more than 64 bits.


def one_of(readers: list[Reader]) -> Reader:
    """An index comes first, and picks the reader."""
    by_index = dict(enumerate(readers))  # In a list, a negative one would count from the end.
    return lambda take: by_index[_SMALL[first] if (first := take(1)[0]) < 128 else read_long(take, first)](take)


def read_fixed(size: int, take: Take) -> bytes:
    if len(data := take(size)) != size:
        raise EOFError
    return data


def _read_bytes(take: Take) -> bytes:
    size = _SMALL[first] if (first := take(1)[0]) < 128 else read_long(take, first)
    if len(data := take(size)) != size:
        raise EOFError
    return data


def read_string(take: Take) -> str:
    size = _SMALL[first] if (first := take(1)[0]) < 128 else read_long(take, first)
    if len(data := take(size)) != size:  # Also for a size below 0.
        raise EOFError
    return data.decode()


READERS: dict[str, Reader] = {
    "null": lambda _: None,
    "boolean": lambda take: _BOOLEANS[take(1)[0]],
    "int": read_long,
    "long": read_long,
    "float": lambda take: FLOAT.unpack(take(4))[0],
    "double": lambda take: DOUBLE.unpack(take(8))[0],
    "bytes": _read_bytes,
    "string": read_string,
}
"""Those of fractions raise struct.error if the stream ends."""
