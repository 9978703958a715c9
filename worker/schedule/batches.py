"""Cuts a partition's backlog into batches. Pure."""

from bisect import bisect_left
from itertools import pairwise
from typing import Any, NamedTuple

from kafkasup.worker.failure.case import Case
from kafkasup.worker.fetch.backlog import bytes_of
from kafkasup.worker.partition import Partition

_PIECES = 8
"""For a batch that was running at a death. Each round of the search costs a process, so halves would be too slow."""


class Piece(NamedTuple):
    messages: list[Any]
    bytes: int
    case: Case | None = None


def cut_batch(partition: Partition, size: int, wait_s: float, now: float) -> list[Piece]:
    """The next batch, in several pieces if it holds suspects. Empty while it should go on filling."""
    backlog, window = partition.backlog, partition.window
    if partition.gathering_since is None:
        partition.gathering_since = now
    # A paused partition has all that the budget allows.
    is_due = now >= partition.gathering_since + wait_s or not partition.flowing
    if backlog.records < size and (window.batched or not is_due):
        return []
    batch, size_bytes = backlog.take(size)
    partition.gathering_since = None
    if not window.suspects:
        return [Piece(batch, size_bytes)]
    offsets = [message.offset() for message in batch]
    cuts = {0, len(batch)}
    cases: dict[int, Case] = {}
    for offset, case in window.suspects.items():
        span = case.suspect.span if case.suspect else 1
        first, end = bisect_left(offsets, offset), bisect_left(offsets, offset + span)
        starts = range(first, end, -(-(end - first) // _PIECES) or 1)
        cuts.update(starts, [end])
        if span == 1:
            cases |= dict.fromkeys(starts, case)
        else:
            cases = {start: Case(case.last_attempt, case.suspect) for start in starts} | cases
    return [Piece(batch[a:b], bytes_of(batch[a:b]), cases.get(a)) for a, b in pairwise(sorted(cuts))]
