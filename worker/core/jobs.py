"""A record, or a batch, once it has been let in."""

from bisect import bisect_left
from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import Any

import msgspec

from kafkasup.worker.core.backlog import Chunk
from kafkasup.worker.core.history import History

ONE_LANE = -1
"""That of a partition whose records all keep their order, as batches do."""
_PIECES = 8
"""For a batch that was running at a death. Each round of the search costs a process, so halves would be too slow."""


class Job(msgspec.Struct, frozen=True, eq=False, gc=False):
    """One call of a handler that has yet to succeed. A further attempt is a new Job."""

    message: Any
    offset: int
    lane: Hashable
    size: int
    cell: int
    """In the ledger. A batch has none, since batches finish in offset order."""
    route: int
    history: History | None = None
    """A job that has one always runs by itself."""
    batch: list[Any] | None = None
    """`message` is then the first of these."""
    attempt: int = 1

    @property
    def records(self) -> int:
        return 1 if self.batch is None else len(self.batch)

    @property
    def last_offset(self) -> int:
        return self.offset if self.batch is None else int(self.batch[-1].offset())

    def again(self) -> "Job":
        return msgspec.structs.replace(self, attempt=self.attempt + 1)

    def halves(self) -> "tuple[Job, Job]":
        """Of a batch. The right one has all the bytes, since it finishes last."""
        messages, middle = self.batch or [], self.records // 2
        return _batch(messages[:middle], 0, self.route), _batch(messages[middle:], self.size, self.route)


def batches_of(chunk: Chunk, histories: Mapping[int, History], route: int) -> list[Job]:
    """One, or several if the chunk holds records with a history."""
    messages, _, sizes = chunk
    if not histories:
        return [_batch(messages, sum(sizes), route)]
    offsets = [message.offset() for message in messages]
    cuts = {0, len(messages)}
    known: dict[int, History] = {}
    for offset, history in histories.items():
        span = history.suspect.span if history.suspect else 1
        first, end = bisect_left(offsets, offset), bisect_left(offsets, offset + span)
        starts = range(first, end, -(-(end - first) // _PIECES) or 1)
        cuts.update(starts, [end])
        if span == 1:
            known |= dict.fromkeys(starts, history)
        else:
            known = {start: history.for_a_piece() for start in starts} | known
    return [_batch(messages[a:b], sum(sizes[a:b]), route, known.get(a)) for a, b in pairwise(sorted(cuts))]


def _batch(messages: list[Any], size: int, route: int, history: History | None = None) -> Job:
    return Job(messages[0], messages[0].offset(), ONE_LANE, size, 0, route, history, messages)
