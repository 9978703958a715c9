"""Finds those that carry far more than their like."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

_Key = TypeVar("_Key")


class Rule(NamedTuple):
    times: float
    """The mean of the others."""
    least: float
    """Below this a difference is chance, or does no harm."""


# Keys spread less evenly over partitions than partitions do over workers.
PARTITION_TRAFFIC = Rule(times=3, least=10)
PARTITION_LAG = Rule(times=3, least=1000)
WORKER_RATE = Rule(times=2.5, least=10)
WORKER_CPU = Rule(times=2.5, least=0.5)


class Excess(NamedTuple):
    value: float
    others: float
    """Their mean."""


def outliers(values: Mapping[_Key, float | None], rule: Rule) -> dict[_Key, Excess]:
    """Each is set against the others alone: with itself in the mean, one of two could never stand out."""
    known = {key: value for key, value in values.items() if value is not None}
    if len(known) < 2:
        return {}
    total = sum(known.values())
    compared = {key: Excess(value, max(total - value, 0) / (len(known) - 1)) for key, value in known.items()}
    return {key: each for key, each in compared.items() if each.value >= max(rule.least, each.others * rule.times)}
