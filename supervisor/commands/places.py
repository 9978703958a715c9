"""The two ways to write a record or a partition: `orders:3:1207` and `orders:3`, or `orders[3]@1207` and `orders[3]`.

Logs use the second. The first needs no quotes in a shell. Every command takes both. Pure.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from kafkasup.shared import timer_ids
from kafkasup.shared.api.targets import Target, parse_target
from kafkasup.shared.config.kinds import parse_ranges
from kafkasup.shared.errors import Misconfigured, Trouble


class Partitions(NamedTuple):
    topic: str | None
    """None stands for each topic that the command concerns."""
    numbers: tuple[int, ...]


def parse_record(text: str) -> tuple[str, int, int]:
    """Its topic, partition and offset. Raises Misconfigured."""
    if not (
        match := re.fullmatch(r"([\w.-]+)(?::(\d{1,9}):|\[(\d{1,9})\]@)(timer-(?=\d{1,15}$))?(\d{1,18})", text.strip())
    ):
        raise Misconfigured(
            f"{text!r} does not name a record. Give its topic, partition and offset, "
            "as orders:3:1207 or as orders[3]@1207."
        )
    return match[1], int(match[2] or match[3]), int(match[5]) + timer_ids.FIRST * bool(match[4])


def parse_partitions(text: str) -> Partitions:
    """Numbers such as `0-3,8`, with a topic or without. Raises Misconfigured."""
    match = re.fullmatch(r"([\w.-]+)(?::(.*)|\[(.*)\])", text.strip())
    try:
        return (
            Partitions(match[1], parse_ranges(match[2] or match[3])) if match else Partitions(None, parse_ranges(text))
        )
    except ValueError:
        raise Misconfigured(
            f"{text!r} does not name partitions. --partition takes numbers such as 0-3,8, "
            "and a topic's partition is orders:3 or orders[3]."
        ) from None


def target_of(flag: str, text: str) -> Target:
    """Raises Misconfigured."""
    try:
        return parse_target(text)
    except ValueError as error:
        raise Misconfigured(f"{flag} {error}.") from None


def chosen_partitions(existing: list[tuple[str, int]], texts: Iterable[str]) -> list[tuple[str, int]]:
    """All of them, unless `--partition` flags name some. Raises Misconfigured or Trouble."""
    chosen = named_partitions(texts, dict(existing)) or existing
    if missing := sorted(set(chosen) - set(existing)):
        raise Trouble("There is no partition {}[{}]. Nothing was changed.".format(*missing[0]))
    return chosen


def named_partitions(texts: Iterable[str], topics: Iterable[str]) -> list[tuple[str, int]]:
    """What the `--partition` flags name, where bare numbers stand for those of all `topics`. Raises Misconfigured."""
    topics = list(topics)
    named = {
        (topic, number)
        for own, numbers in map(parse_partitions, texts)
        for topic in (topics if own is None else [own])
        for number in numbers
    }
    return sorted(named)
