"""Records that have been fetched and wait for their turn to be let in."""

import contextlib
import gc
from collections import deque
from typing import Any

from confluent_kafka import Message


def sizes_of(messages: list[Any]) -> list[int]:
    """The bytes of each record's value, key and headers."""
    sizes = [len(message) + len(message.key() or b"") for message in messages]
    if any_headers(messages):
        for index, message in enumerate(messages):
            sizes[index] += sum(len(name) + len(value or b"") for name, value in message.headers() or ())
    return sizes


def bytes_of(messages: list[Any]) -> int:
    """`sum(sizes_of(messages))`, with the loops left to C where there are no headers."""
    if any_headers(messages):
        return sum(sizes_of(messages))
    return sum(map(len, messages)) + sum(map(len, filter(None, map(Message.key, messages))))


def any_headers(messages: list[Any]) -> bool:
    """Every record comes through here before anything else reads its headers."""
    try:
        return any(list(map(Message.headers, messages)))
    except SystemError:
        # A header name that is not UTF-8. The client raises once, and keeps a pair with a NULL for the
        # name, which crashes the interpreter when read. The collector's view of a tuple skips a NULL.
        for message in messages:
            with contextlib.suppress(SystemError):
                message.headers()
            pairs = [(pair, gc.get_referents(pair)) for pair in message.headers() or ()]
            message.set_headers([pair if len(held) == 2 else ("\ufffd", held[0]) for pair, held in pairs])
        return True


class Backlog:
    """One partition's, in the chunks they came in. Only the consumer's thread touches it."""

    def __init__(self) -> None:
        self._chunks: deque[tuple[list[Any], int]] = deque()
        self.records = 0
        self.bytes = 0

    def append(self, messages: list[Any], size: int) -> None:
        self._chunks.append((messages, size))
        self.records += len(messages)
        self.bytes += size

    def first_chunk(self, merge_up_to: int = 0) -> list[Any]:
        while len(self._chunks) > 1 and len(self._chunks[0][0]) + len(self._chunks[1][0]) <= merge_up_to:
            (first, size), (second, more) = self._chunks.popleft(), self._chunks.popleft()
            self._chunks.appendleft((first + second, size + more))
        return self._chunks[0][0]

    def drop(self, count: int) -> None:
        """Remove the first `count` records of the first chunk."""
        if not count:
            return
        messages, size = self._chunks.popleft()
        rest = messages[count:]
        # Counting costs 60 ns a record, so count the smaller part.
        taken = size - bytes_of(rest) if len(rest) < count else bytes_of(messages[:count])
        if rest:
            self._chunks.appendleft((rest, size - taken))
        self.records -= count
        self.bytes -= taken

    def take(self, count: int) -> tuple[list[Any], int]:
        """Remove up to `count` records from the front. Returns them, and their bytes."""
        taken: list[Any] = []
        before = self.bytes
        while self._chunks and len(taken) < count:
            chunk, wanted = self._chunks[0][0], count - len(taken)
            part = chunk if len(chunk) <= wanted else chunk[:wanted]
            taken = taken + part if taken else part
            self.drop(len(part))
        return taken, before - self.bytes
