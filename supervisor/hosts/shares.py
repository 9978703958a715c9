"""Divides a rate by need: among the hosts of a group, and then among the workers of a host. Pure."""

import math
from collections.abc import Collection, Mapping
from typing import TypeVar

from kafkasup.supervisor.hosts.records import Presence

K = TypeVar("K")
_LEAST = 0.02
"""Of an equal share. One that is idle keeps this, so that its next record need not wait for a new division."""


def divide(rate: float, needs: Mapping[K, float | None]) -> dict[K, float]:
    """Each gets what it needs, as far as an equal share of what is left goes. None needs all that it can get."""
    wanted = {who: math.inf if need is None else max(need, _LEAST * rate / len(needs)) for who, need in needs.items()}
    shares, left = {}, rate
    for rank, who in enumerate(sorted(wanted, key=wanted.__getitem__)):
        shares[who] = min(wanted[who], left / (len(wanted) - rank))
        left -= shares[who]
    return {who: share + left / len(shares) for who, share in shares.items()}


def own_share(topic: str, rate: float, need: float | None, others: Collection[Presence]) -> float:
    """A host takes more only once the others have said that they take less. So the sum stays within the rate."""
    fair = divide(rate, {"": need} | {each.host: each.needs.get(topic) for each in others})
    taken = sum(each.shares.get(topic, fair[each.host]) for each in others)
    return max(min(fair[""], rate - taken), 0.0)


def total_need(needs: Collection[float | None]) -> float | None:
    return None if None in needs else sum(filter(None, needs))
