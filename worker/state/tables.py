"""Loads the app's lookup tables, and keeps them current. On each host one worker does that for all."""

import math
import sqlite3
from dataclasses import dataclass

from confluent_kafka import KafkaError

from kafkasup.shared.api.table import Table
from kafkasup.shared.clock import Clock
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import logger
from kafkasup.worker.core.origin import label
from kafkasup.worker.host.table_copy import Progress, TableCopy
from kafkasup.worker.kafka.cluster import Cluster, Topic
from kafkasup.worker.kafka.log_reader import LogReader
from kafkasup.worker.kafka.own_topics import settings_of
from kafkasup.worker.problems import Problems

_LOOK_EVERY_S, _SOON_S, _WAIT_S = 1.0, 0.05, 0.05
_TOMBSTONES_KEPT_S = 3600
"""If the broker does not tell. Its default is a day."""


@dataclass(eq=False)
class Followed:
    """One topic."""

    name: str
    tables: list[Table]
    copy: TableCopy
    progress: Progress
    is_loaded: bool = False
    lag: int | None = None
    """None until the broker has said where the topic ends."""
    first_ends: tuple[int, dict[int, int], float] | None = None
    """As this worker found the topic: its id, its ends and the time."""
    next_ends: tuple[dict[int, int], float] | None = None
    reading: int = 0
    """How many of its partitions this worker reads."""


class Tables:
    def __init__(self, tables: list[Table], run_dir: RunDir, cluster: Cluster, clock: Clock, problems: Problems):
        self._cluster, self._clock, self._problems = cluster, clock, problems
        self.followed = {
            name: Followed(name, [t for t in tables if t.topic == name], TableCopy(run_dir.tables, name), Progress())
            for name in dict.fromkeys(each.topic for each in tables)
        }
        self._reader: LogReader | None = None
        self._looked_at = -math.inf

    @property
    def are_loaded(self) -> bool:
        return all(each.is_loaded for each in self.followed.values())

    def serve(self) -> None:
        """For as long as the process lives."""
        self.close()  # After an error of the client's.
        while True:
            self.turn()

    def close(self) -> None:
        """Stop following. The tables stay as they are."""
        reader, self._reader = self._reader, None
        for each in self.followed.values():
            each.reading = 0
        if reader is not None:
            reader.close()

    def turn(self) -> None:
        is_due = self._clock.now() > self._looked_at + (_LOOK_EVERY_S if self.are_loaded else _SOON_S)
        for each in self.followed.values() if is_due else ():
            try:
                self._look(each)
            except (OSError, sqlite3.Error) as error:
                self._report(each, f"the run directory does not take its local copy: {error}")
            self._looked_at = self._clock.now()
        if self._reader is None:
            self._clock.sleep(_WAIT_S)
        else:
            self._read(self._reader)

    def _look(self, followed: Followed) -> None:
        cluster, name, now = self._cluster, followed.name, self._clock.wall()
        if not isinstance(topic := cluster.describe([name])[name], Topic):
            self._report(followed, cluster.explain(name, topic).rstrip(".").replace("Topic", "topic", 1))
            return
        bounds = cluster.logs.bounds([(name, number) for number in range(topic.partitions)])
        if len(bounds) < topic.partitions:
            self._report(followed, "a partition of its topic does not answer")
            return
        ends = {number: log.readable_end for (_, number), log in bounds.items() if log.first < log.readable_end}
        if followed.first_ends is None or followed.first_ends[0] != topic.id:
            followed.first_ends = topic.id, ends, now
        if not followed.reading:
            is_ours, followed.progress = followed.copy.try_to_take(), followed.copy.progress()
        if followed.reading or is_ours:
            self._keep_current(followed, topic, {number: log.end for (_, number), log in bounds.items()}, ends, now)
        progress, (topic_id, first_ends, since) = followed.progress, followed.first_ends
        followed.lag = sum(
            max(end - max(progress.positions.get(n, 0), bounds[name, n].first), 0) for n, end in ends.items()
        )
        is_current = progress.topic_id == topic_id and not progress.is_loading and _has_reached(progress, first_ends)
        if is_current and not followed.is_loaded and progress.whole_at > since - self._kept_s(name):
            followed.is_loaded = True
            for table in followed.tables:
                table._look = followed.copy.look

    def _keep_current(
        self, own: Followed, topic: Topic, highs: dict[int, int], ends: dict[int, int], now: float
    ) -> None:
        """A copy that has been away for too long may have missed a tombstone, and so is loaded again."""
        progress = own.progress
        is_stale = not (own.reading and progress.is_loading) and now > progress.whole_at + 2 * _LOOK_EVERY_S
        is_cut = any(at > highs.get(number, 0) for number, at in progress.positions.items())
        if progress.topic_id != topic.id or is_cut or (is_stale and now > progress.whole_at + self._kept_s(own.name)):
            logger.info("Loading table {}.", own.name)
            self._stop_reading(own)
            own.copy.start_afresh(progress := Progress(topic.id, whole_at=now))
            own.progress, own.next_ends = progress, None
        self._reader = self._reader or self._cluster.logs.reader()
        for number in range(own.reading, topic.partitions):
            self._reader.add((own.name, number), progress.positions.get(number, 0))
            own.reading += 1
        awaited, then = own.next_ends = own.next_ends or (ends, now)
        if _has_reached(progress, awaited):
            was_loading, progress.is_loading, own.next_ends = progress.is_loading, False, None
            progress.whole_at = now if _has_reached(progress, ends) else then
            try:
                own.copy.finish_loading(progress) if was_loading else own.copy.note_whole(progress)
            except sqlite3.Error:
                self._stop_reading(own)
                raise

    def _read(self, reader: LogReader) -> None:
        records, positions, errors = reader.read(_WAIT_S)
        for which, error in errors:
            if which[0] in self.followed and error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                self._report(self.followed[which[0]], f"{label(which)} cannot be read: {error.str()}")
                self._stop_reading(self.followed[which[0]])
        for own in (each for each in self.followed.values() if each.reading):
            if moved := {number: at for (name, number), at in positions.items() if name == own.name}:
                own.progress.positions |= moved
                try:
                    own.copy.write({n: each for (name, n), each in records.items() if name == own.name}, own.progress)
                except sqlite3.Error as error:
                    self._report(own, f"the run directory does not take its local copy: {error}")
                    self._stop_reading(own)

    def _stop_reading(self, own: Followed) -> None:
        """The next look starts from what the copy has."""
        for number in range(own.reading):
            assert self._reader is not None
            self._reader.remove((own.name, number))
        own.reading = 0

    def _kept_s(self, name: str) -> float:
        told = settings_of(self._cluster, name).get("delete.retention.ms")
        return max(_TOMBSTONES_KEPT_S if told is None else int(told) / 1000, 5 * _LOOK_EVERY_S)

    def _report(self, own: Followed, why: str) -> None:
        what = "is not kept current" if own.is_loaded else "cannot be loaded, so no handler starts"
        self._problems.report(("table", own.name), f"Table {own.name} {what}: {why}.", lasts_s=_LOOK_EVERY_S + 4)


def _has_reached(progress: Progress, ends: dict[int, int]) -> bool:
    return all(progress.positions.get(number, 0) >= end for number, end in ends.items())
