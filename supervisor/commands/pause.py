"""`kafkasup pause` and `resume`. They change a file that the workers follow, and wait until those have."""

import os
import time

from kafkasup.shared.config.kinds import format_ranges
from kafkasup.shared.errors import Trouble, nearest
from kafkasup.shared.ipc.pauses import Pauses, read_pauses, write_pauses
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.supervisor.commands.places import parse_partitions
from kafkasup.supervisor.control import ask_for_overview
from kafkasup.supervisor.holders import owned_partitions
from kafkasup.supervisor.overview import Overview

_POLL_S = 0.1
_PATIENCE_S = 10
_FOLLOWS_WITHIN_S = 1
"""Of a worker's heartbeats. By then it has read the file, and its views have a partition that it has only just got."""


def set_paused(run_dir: RunDir, topics: list[str], partition_lists: list[str], *, is_paused: bool) -> None:
    """`topics` may name partitions too. If nothing names a topic, all are meant."""
    (named, of_each), overview = _named(topics, partition_lists), ask_for_overview(run_dir)
    while (lock := run_dir.try_lock("pauses")) is None:
        time.sleep(0.01)
    try:
        pauses = before = read_pauses(run_dir, overview.group)
        # A topic that is no longer read can still be resumed.
        known = overview.topics if is_paused else dict.fromkeys(pauses.topics, 0) | overview.topics
        if not known:
            raise Trouble("The workers have not reported their topics yet. Try again in a moment.")
        wanted = {topic: sorted({*named.get(topic, ()), *of_each}) for topic in named or sorted(known)}
        if not (is_paused or named):  # Bare numbers then stand for those of the topics that are paused.
            wanted = {topic: numbers for topic, numbers in wanted.items() if topic in pauses.topics}
        for topic, numbers in wanted.items():
            if topic not in known:
                raise Trouble(f"This host reads no topic {topic}.{nearest(topic, known)} Nothing was changed.")
            if numbers and numbers[-1] >= known[topic] and not pauses.covers((topic, numbers[-1])):
                raise Trouble(f"There is no partition {topic}[{numbers[-1]}]. Nothing was changed.")
            pauses = pauses.adding(topic, numbers) if is_paused else pauses.without(topic, numbers, known[topic])
        write_pauses(run_dir, pauses)
    except OSError as error:
        raise run_dir.unwritable(error) from None
    finally:
        os.close(lock)
    chosen = {(topic, number) for topic, numbers in wanted.items() for number in numbers or range(known[topic])}
    overview = _wait_for_workers(run_dir, pauses, chosen)
    if not is_paused:
        print(
            f"Resumed {resumed}." if (resumed := _resumed(before, pauses, wanted)) else "There was nothing to resume."
        )
    print(f"Paused on this host: {pauses}." if pauses.topics else "Nothing is paused on this host.")
    if is_paused and (elsewhere := _not_here(overview, chosen)):
        print(f"Not on this host just now: {elsewhere}. A pause works only here, so pause the other hosts too.")


def _resumed(before: Pauses, after: Pauses, wanted: dict[str, list[int]]) -> str:
    changed = [topic for topic in wanted if before.topics.get(topic, ()) != after.topics.get(topic, ())]
    numbers = {topic: frozenset(n for n in wanted[topic] if before.covers((topic, n))) for topic in changed}
    return str(Pauses(before.group, {topic: own or before.topics[topic] for topic, own in numbers.items()}))


def _named(topics: list[str], partition_lists: list[str]) -> tuple[dict[str, set[int]], set[int]]:
    """The topics, each with the partitions named for it, and the numbers that were given with no topic."""
    places = [each for each in topics if ":" in each or "[" in each]
    named: dict[str, set[int]] = {name: set() for each in topics if each not in places for name in each.split(",")}
    of_each: set[int] = set()
    for topic, numbers in map(parse_partitions, places + partition_lists):
        (of_each if topic is None else named.setdefault(topic, set())).update(numbers)
    return named, of_each


def _wait_for_workers(run_dir: RunDir, pauses: Pauses, chosen: set[tuple[str, int]]) -> Overview:
    """Until each has followed, and the calls that were running on a paused partition have ended."""
    written_at = time.monotonic()
    while True:
        owned = owned_partitions(overview := ask_for_overview(run_dir), run_dir)
        # One that has long been silent counts only by the partitions that it has.
        beats = (overview.at - each.silent_s for each in overview.workers if each.silent_s < 2 * _FOLLOWS_WITHIN_S)
        is_known = min(beats, default=overview.at) > written_at + _FOLLOWS_WITHIN_S
        late = [
            each
            for which, each in owned.items()
            if which in chosen
            and (
                each.view.is_paused != pauses.covers(which)
                or (each.view.is_paused and any(call.token == each.view.token for call in each.worker.running))
            )
        ]
        if not late and (is_known or not pauses.topics):
            return overview
        if late and time.monotonic() > written_at + _PATIENCE_S:
            names = ", ".join(each.label for each in late[:8])
            print(f"A handler is still running for {names}. The change takes effect there when that call ends.")
            return overview
        time.sleep(_POLL_S)


def _not_here(overview: Overview, chosen: set[tuple[str, int]]) -> str:
    here = {(topic, n) for each in overview.workers for topic, numbers in each.partitions.items() for n in numbers}
    by_topic: dict[str, list[int]] = {}
    for topic, number in sorted(chosen - here):
        by_topic.setdefault(topic, []).append(number)
    return ", ".join(f"{topic}[{format_ranges(numbers)}]" for topic, numbers in by_topic.items())
