"""One checker for each promise. They judge from what handlers wrote down and what the broker holds.

Each returns its violations, so an empty list is a pass.
"""

import itertools
import json
import math
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

CLOCK_SLACK_S = 0.05


@dataclass
class Run:
    """One call of the handler. With no outcome it is still running, or its process died."""

    topic: str
    partition: int
    offset: int
    key: str | None
    attempt: int = 1
    pid: int = 0
    thread: int = 0
    start: float = 0
    end: float | None = None
    outcome: str | None = None
    id: int | None = None
    """What the app's `identify` said."""

    @property
    def record(self):
        return self.topic, self.partition, self.offset


class History:
    """Follows the file that the recording app appends to."""

    def __init__(self, path):
        self._path = path
        self._read = 0
        self._open = {}
        self._runs = []
        self._reading = threading.Lock()

    def runs(self):
        with self._reading:
            return self._read_on()

    def _read_on(self):
        if self._path.exists():
            with self._path.open("rb") as file:
                file.seek(self._read)
                lines = file.read().split(b"\n")[:-1]
            for line in lines:
                self._read += len(line) + 1
                kind, *fields, pid, thread, at, record_id = json.loads(line)
                if kind == "start":
                    self._open[pid, thread] = Run(*fields, pid, thread, at, id=record_id)
                    self._runs.append(self._open[pid, thread])
                else:
                    run = self._open.pop((pid, thread))
                    run.end, run.outcome = at, kind
        return self._runs

    def finished(self):
        return {run.record for run in self.runs() if run.outcome == "end"}


def written_at(letters):
    """When each dead letter was sent, on the clock of the history. This is the `dead` of the checkers."""
    return {record: stamped_at(message) - CLOCK_SLACK_S for record, message in letters.items()}


def stamped_at(message):
    """A message's timestamp on the clock of the history, to within CLOCK_SLACK_S."""
    return message.timestamp()[1] / 1000 - (time.time() - time.monotonic())


def lost(produced, runs, commits, dead=()):
    """No loss: the records that a commit passed before they were finished.

    `commits` holds (time, topic, partition, offset), where the time is no earlier than the commit.
    """
    finished_at = defaultdict(lambda: math.inf, dead)
    for run in runs:
        if run.outcome == "end":
            finished_at[run.record] = min(finished_at[run.record], run.end)
    rises = defaultdict(list)
    for at, topic, partition, offset in sorted(commits):
        if not rises[topic, partition] or offset > rises[topic, partition][-1][1]:
            rises[topic, partition].append((at, offset))
    return [
        record
        for record in produced
        if next((at for at, offset in rises[record[:2]] if offset > record[2]), math.inf) < finished_at[record]
    ]


def moved_back(commits):
    """Commits that were seen to go backwards."""
    last, found = {}, []
    for _, topic, partition, offset in sorted(commits):
        if offset < last.get((topic, partition), 0):
            found.append((topic, partition, last[topic, partition], offset))
        last[topic, partition] = offset
    return found


def out_of_order(runs, order="key", dead=(), may_rewind=lambda before, after: False):
    """Order: pairs of runs in one lane that overlap, go back, or pass a record that has not finished.

    `may_rewind` says of a pair whether a lost host or session lies between them.
    """
    lanes, finished_at = defaultdict(list), defaultdict(lambda: math.inf, dead)
    for run in sorted(runs, key=lambda run: run.start):
        if order == "partition" or (order == "key" and run.key is not None):
            lanes[run.topic, run.partition, run.key if order == "key" else None].append(run)
        if run.outcome == "end":
            finished_at[run.record] = min(finished_at[run.record], run.end)
    return [
        (before, after)
        for lane in lanes.values()
        for before, after in itertools.pairwise(lane)
        if (after.start < before.end if before.end is not None else after.pid == before.pid)
        or (after.offset < before.offset and not may_rewind(before, after))
        or (after.offset > before.offset and after.start < finished_at[before.record])
    ]


def wedged(produced, runs, dead=()):
    """No wedge: the records that were neither handled nor set aside, once all had time to be."""
    return sorted(set(produced) - {run.record for run in runs if run.outcome == "end"} - set(dead))


def dear_crashes(runs):
    """Cheap crash: each dead process whose work ran again by more than one record for each of its threads."""
    last, again = {}, defaultdict(Counter)
    for run in sorted(runs, key=lambda run: run.start):
        if (before := last.get(run.record)) and before.outcome != "fail":
            again[before.pid][before.thread] += 1
        last[run.record] = run
    return {pid: threads.total() for pid, threads in again.items() if max(threads.values()) > 1}


def run_again(runs):
    """Clean hand-over: how often each record was started again, other than after a failure."""
    starts = Counter(run.record for run in runs if run.outcome != "fail")
    return {record: count - 1 for record, count in starts.items() if count > 1}


def over_budget(peak_bytes, limit_bytes):
    """Bounded: the workers, by pid, whose peak resident memory went past the limit."""
    return {pid: peak for pid, peak in peak_bytes.items() if peak > limit_bytes}


class Output(NamedTuple):
    """As a reader found it. Lists of these are in each partition's order."""

    place: tuple
    """The topic and partition that it is in."""
    record: tuple
    """The one whose handler sent it."""
    key: object
    part: int = 0
    """Its number among the outputs of its attempt."""
    is_of_failure: bool = False


def lost_outputs(expected, outputs, dead=()):
    """No lost output: the (record, part) that are in no topic, and those that a failed attempt sent."""
    found = {(each.record, each.part) for each in outputs if not each.is_of_failure}
    missing = [(record, part) for record, part in expected if (record, part) not in found and record not in dead]
    return missing + [each for each in outputs if each.is_of_failure]


def outputs_out_of_order(outputs):
    """No lost output: those whose first copy is behind that of a later output of the same key."""
    seen, last, found = set(), {}, []
    for each in outputs:
        if each.key is not None and (own := (each.place, each.record, each.part)) not in seen:
            seen.add(own)
            lane, rank = (each.place, each.record[:2], each.key), (each.record[2], each.part)
            found += [each] if rank < last.get(lane, rank) else []
            last[lane] = max(rank, last.get(lane, rank))
    return found


def not_once(outputs, letters):
    """Exactly once: what a read_committed reader saw twice, and the records with both outputs and a dead letter.

    `letters` has the record of each dead letter.
    """
    counts = Counter((each.record, each.part) for each in outputs) + Counter((each, "letter") for each in letters)
    both = {each.record for each in outputs}.intersection(letters)
    return [own for own, count in counts.items() if count > 1] + sorted(both)


class Step(NamedTuple):
    """One committed call of `tally.py`, for a record or a timer."""

    key: bytes
    name: str
    shard: int
    found: list | None
    left: list | None
    time: int
    sets: int | None = None
    fired_at: float | None = None


def step_of(key, value):
    return Step(key, **json.loads(value))


def inexact_state(records, steps, stored):
    """Exact state. `records` are those that have to count, `steps` are in their order, and `stored` is by key."""
    wrong, values, offsets = [], {}, {}
    for step in steps:
        if step.found != values.get(step.key):
            wrong.append(f"{step.name} found {step.found} for {step.key}, and not {values.get(step.key)}")
        values[step.key] = step.left
        if step.fired_at is None:
            place, _, offset = step.name.rpartition(":")
            if offsets.get((step.key, place), -1) > int(offset):
                wrong.append(f"{step.name} was applied out of order")
            offsets[step.key, place] = int(offset)
    counts = Counter(step.name for step in steps if step.fired_at is None)
    counts.subtract("{}:{}:{}".format(*record) for record in records)
    wrong += [f"{name} was applied {more:+} times" for name, more in counts.items() if more]
    keys = sorted(values.keys() | stored.keys())
    return wrong + [
        f"{k} is stored as {stored.get(k)}, not {values.get(k)}" for k in keys if stored.get(k) != values.get(k)
    ]


def fired_early(steps, given_up=()):
    """Never early. Every timer is due by now, and fired once unless `given_up` has its record's name."""
    wrong, latest = [], {}
    for step in steps:
        if step.fired_at is None and step.time < latest.get(step.shard, (0, ""))[0]:
            wrong.append(f"the {latest[step.shard][1]} fired before {step.name}, which was written earlier")
        elif step.fired_at is not None:
            latest[step.shard] = max(latest.get(step.shard, (0, "")), (step.time, step.name))
            wrong += [f"the {step.name} fired ahead of the wall clock"] * (step.fired_at < step.time)
    counts = Counter((step.name.removeprefix("timer of "), step.time) for step in steps if step.fired_at is not None)
    counts.subtract((step.name, step.sets) for step in steps if step.sets is not None and step.name not in given_up)
    return wrong + [f"the timer of {name} fired {more:+} times" for (name, _), more in counts.items() if more]
