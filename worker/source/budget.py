"""How much each partition of one consumer may queue. Pure.

Half of the budget goes to whoever asks first, so a few busy partitions among a thousand still get room.
The other half is held in equal shares, so a partition that is stuck cannot crowd out another.
"""

from typing import NamedTuple

_BRISK_BACKLOG = 2000
"""Records that wait for longer have left the CPU's cache when their turn comes. That cost a handler of 12 µs 7%."""


class Load(NamedTuple):
    records: int
    bytes: int


def room(budget: Load, total: Load, own: Load, partitions: int, brisk_backlog: int | None = None) -> Load:
    """What a partition that holds `own` may add, while all of them together hold `total`.

    One whose handlers are quick gives its backlog, which is then kept short.
    """
    records, size = (
        min(limit - used, max(limit // 2 - used, limit // (2 * partitions) - held))
        for limit, used, held in zip(budget, total, own, strict=True)
    )
    return Load(records if brisk_backlog is None else min(records, _BRISK_BACKLOG - brisk_backlog), size)


def may_take_one(budget: Load, total: Load, own: Load) -> bool:
    """An empty partition takes one record even past its share, or a large one would never get in."""
    return not own.records and total.records < budget.records and total.bytes < budget.bytes


def may_resume(
    budget: Load,
    total: Load,
    own: Load,
    at_pause: Load | None,
    next_bytes: int,
    partitions: int,
    brisk_backlog: int | None = None,
) -> bool:
    """A pause throws away what the client had prefetched, so wait until a refill is worth that.

    `at_pause` is None if it was not paused for being full. Then it need not drain first.
    """
    if not own.records:
        return may_take_one(budget, total, own)
    if brisk_backlog is not None and brisk_backlog > _BRISK_BACKLOG // 4:
        return False
    is_low = at_pause is None or own.records <= at_pause.records // 4 or own.bytes <= at_pause.bytes // 4
    small = all(held <= limit // (8 * partitions) for limit, held in zip(budget, own, strict=True))
    free = room(budget, total, own, partitions)
    return (is_low or small) and free.records > 0 and free.bytes >= next_bytes
