"""Records that have been fetched and wait for their turn to be let in. They stay in columns until then."""

from collections import deque
from typing import Any, NamedTuple

Key = bytes | None


class Chunk(NamedTuple):
    """Records of one partition, in offset order. Of a message the core calls only `offset` and `key`."""

    messages: list[Any]
    keys: list[Key]
    sizes: list[int]

    def part(self, start: int | None, stop: int | None) -> "Chunk":
        return Chunk(self.messages[start:stop], self.keys[start:stop], self.sizes[start:stop])

    def extend(self, more: "Chunk") -> None:
        self.messages.extend(more.messages)
        self.keys.extend(more.keys)
        self.sizes.extend(more.sizes)

    def cut_off(self, count: int) -> "Chunk":
        """Takes its first records away, which is far quicker than copying the rest."""
        taken = self.part(0, count)
        del self.messages[:count], self.keys[:count], self.sizes[:count]
        return taken


class Backlog:
    def __init__(self) -> None:
        self._chunks: deque[Chunk] = deque()
        self.records = 0

    @property
    def first(self) -> Any:
        return self._chunks[0].messages[0]

    def add(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        self.records += len(chunk.messages)

    def put_back(self, chunk: Chunk) -> None:
        self._chunks.appendleft(chunk)
        self.records += len(chunk.messages)

    def take(self, count: int) -> Chunk:
        """Up to `count` records from the front. There must be one."""
        first = self._chunks.popleft()
        while self._chunks and len(first.messages) < count:
            first.extend(self._chunks.popleft())
        self.records -= len(first.messages)
        if len(first.messages) <= count:
            return first
        taken = first.cut_off(count)
        self.put_back(first)
        return taken
