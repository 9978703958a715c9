"""`kafkasup tail`."""

import contextlib
import heapq
import json
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from kafkasup.shared.api.record import Record, record_of
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.display import Display
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.ipc.lags import explain_open_transaction
from kafkasup.supervisor.commands.places import chosen_partitions, target_of
from kafkasup.supervisor.commands.reach import bounds_of, offsets_of, reach_topic
from kafkasup.supervisor.commands.reader import FOR_EVER, read
from kafkasup.supervisor.commands.records.lines import json_line
from kafkasup.worker.core.origin import PartitionId, label

_DEFAULT_LAST = 10
_MOST_SORTED = 1000
"""For each partition. More are not held in memory, and come as they are fetched."""
_WIDER, _WIDEST = 8, 200_000
_Spans = Mapping[PartitionId, range]


class Choice(NamedTuple):
    """Which records, as the flags say."""

    partitions: list[str]
    start: str | None
    last: int | None
    number: int | None
    """With a `start`, so many from there. Otherwise it is `last`."""
    key: str | None


def tail(settings: Settings, topic: str, choice: Choice, *, follow: bool, as_json: bool) -> None:
    if choice.last is not None and choice.number is not None:
        raise Misconfigured("Give --last or -n, not both.")
    target = None if choice.start is None else target_of("--from", choice.start)
    if (is_first := target is not None and choice.number is not None) and follow:
        raise Misconfigured("--from with -n ends after those records, so leave out --follow or -n.")
    most = choice.number if choice.last is None else choice.last
    if is_default := most is None and target is None:
        most = _DEFAULT_LAST
    cluster, display = reach_topic(settings, topic), Display(settings.registry)
    bounds = bounds_of(cluster, chosen_partitions(cluster.partitions(), choice.partitions))
    starts = offsets_of(cluster, "earliest" if target is None else target, bounds)
    whole = {each: range(max(starts[each], log.first), log.readable_end) for each, log in bounds.items()}

    def chosen(spans: _Spans) -> Iterable[Any]:
        return (each for each in read(settings, spans) if choice.key is None or _has_key(each, choice.key, display))

    def show(messages: Iterable[Any]) -> None:
        for message in messages:
            record = record_of(message, 1)
            print(json_line(record, display) if as_json else display.line(record, _head(record)), flush=follow)

    spans, has_more = dict(whole), False
    if most is not None:
        # With no more offsets than it needs records, there is nothing to count.
        long = {which: span for which, span in whole.items() if len(span) > most}
        for which, offsets in _first_offsets(long, most + 1, chosen, from_end=not is_first).items():
            shown, has_more = offsets[:most], has_more or len(offsets) > most
            spans[which] = range(min(shown), max(shown) + 1) if shown else range(0)
    if is_default and has_more and not sys.stdout.isatty():
        print(
            f"Showing only the last {most} records of each partition. For all, pass --from earliest.", file=sys.stderr
        )
    show(_by_time(chosen(spans)) if most is not None and most <= _MOST_SORTED else chosen(spans))
    if follow:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            show(chosen({each: range(span.stop, FOR_EVER) for each, span in whole.items()}))
        return
    for which, log in bounds.items():
        if log.readable_end < log.end:
            print(explain_open_transaction(label(which), log.readable_end, log.end), file=sys.stderr)


def _first_offsets(
    spans: _Spans, most: int, chosen: Callable[[_Spans], Iterable[Any]], *, from_end: bool
) -> dict[PartitionId, list[int]]:
    """Of up to `most` records in each span, counted from its start or its end.

    Compaction, transactions and other keys leave offsets with no record, so it looks further and further.
    """
    step, width = -1 if from_end else 1, most
    unread = {which: span[::step] for which, span in spans.items()}
    found: dict[PartitionId, list[int]] = {which: [] for which in spans}
    while unread := {which: rest for which, rest in unread.items() if rest and len(found[which]) < most}:
        for message in chosen({which: rest[:width][::step] for which, rest in unread.items()}):
            found[message.topic(), message.partition()].append(message.offset())
        for which, rest in unread.items():
            found[which], unread[which] = sorted(found[which], reverse=from_end)[:most], rest[width:]
        width = min(width * _WIDER, max(_WIDEST, most))
    return found


def _has_key(message: Any, key: str, display: Display) -> bool:
    """As its bytes, or as `tail` shows a key in a registry's format."""
    if message.key() == os.fsencode(key):
        return True
    decoded = display.decoded(record_of(message, 1), is_key=True)
    return bool(decoded) and key in (decoded[0], json.dumps(decoded[0], ensure_ascii=False))


def _by_time(messages: Iterable[Any]) -> Iterable[Any]:
    """Each partition keeps its own order."""
    by_partition = defaultdict(list)
    for message in messages:
        by_partition[message.partition()].append(message)
    return heapq.merge(*(by_partition[each] for each in sorted(by_partition)), key=lambda each: each.timestamp()[1])


def _head(record: Record) -> str:
    time = str(record.timestamp or "-")
    if record.timestamp:
        with contextlib.suppress(ValueError, OverflowError, OSError):  # A producer may write any number.
            time = datetime.fromtimestamp(record.timestamp / 1000).isoformat(" ", "seconds")
    return f"{time}  {record.topic}[{record.partition}]@{record.offset}"
