"""Restores the state of each partition that this worker is given. It has a thread of its own, so others work on."""

import sqlite3
from collections import deque
from dataclasses import dataclass, field

from confluent_kafka import KafkaError

from kafkasup.shared.clock import Clock, ring
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.logs import logger, logger_for
from kafkasup.worker.app.layouts import Layout
from kafkasup.worker.core.origin import PartitionId, label
from kafkasup.worker.counts import Counts
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.kafka.cluster import Cluster, Topic
from kafkasup.worker.kafka.log_reader import LogReader
from kafkasup.worker.kafka.own_topics import create_changelog
from kafkasup.worker.problems import Problems
from kafkasup.worker.state.entries import VERSION, Head
from kafkasup.worker.state.restore import Restore
from kafkasup.worker.state.shard import Shard

_RETRY_S, _HELD_FOR_S, _IDLE_FOR_S, _TIDY_EVERY_S = 0.1, 2, 30, 3600
_PAGES_BYTES = 8 << 20


class _Obstacle(Exception):
    """Its text follows "because"."""


@dataclass(eq=False)
class Request:
    """A consumer makes it, and reads `shard`. All else is the restorer's."""

    layout: Layout
    number: int
    since: float
    shard: Shard | None = None
    is_cancelled: bool = False
    restore: Restore | None = None
    next_try: float = 0.0

    @property
    def changelog(self) -> PartitionId:
        return self.layout.changelog, self.number

    def __str__(self) -> str:
        return label((self.layout.topic, self.number))


@dataclass(eq=False, kw_only=True)
class Restorer:
    settings: Settings
    cluster: Cluster
    disk: Disk
    clock: Clock
    problems: Problems
    counts: Counts
    requests: list[Request] = field(default_factory=list)
    """Those under way. It is replaced, never changed."""

    def __post_init__(self) -> None:
        self._inbox: deque[Request] = deque()
        self._bell = self.clock.bell()
        self._reader: LogReader | None = None
        self._reading: dict[PartitionId, Request] = {}
        self._read_at, self._tidied_at = 0.0, self.clock.now()

    def ask(self, layout: Layout, number: int) -> Request:
        """Call once the group has said what is committed. No earlier owner's transaction can commit after that."""
        self._inbox.append(request := Request(layout, number, self.clock.now()))
        ring(self._bell)
        return request

    def cancel(self, request: Request) -> None:
        request.is_cancelled = True
        self._inbox.append(request)
        ring(self._bell)

    def serve(self) -> None:
        """For as long as the process lives."""
        self._close_reader()  # After an error of the client's.
        for request in self.requests:
            self._stop(request)
        while True:
            while self._inbox:
                self._take_up(self._inbox.popleft())
            now = self.clock.now()
            if due := [each for each in self.requests if each.restore is None and now >= each.next_try]:
                self._begin(due)
            if self._reading:
                self._read()
            else:
                self._rest(now)

    def _take_up(self, request: Request) -> None:
        self.requests = [each for each in self.requests if each is not request] + [request] * (not request.is_cancelled)
        if request.is_cancelled:
            self._stop(request)
            if request.shard is not None:
                request.shard.close()

    def _rest(self, now: float) -> None:
        if now > self._read_at + _IDLE_FOR_S:
            self._close_reader()
        if now > self._tidied_at + _TIDY_EVERY_S:
            self._tidied_at = now
            self.disk.remove_unused_copies()
        self._bell.acquire(timeout=_RETRY_S if self.requests else _IDLE_FOR_S)

    def _begin(self, due: list[Request]) -> None:
        layouts, is_local = dict.fromkeys(each.layout for each in due), not self.settings.keeps_changelogs
        topics = self.cluster.describe(
            {name for each in layouts for name in (each.topic, each.changelog)[: 2 - is_local]}
        )
        refusals = {} if is_local else {each: self._create(each, topics) for each in layouts}
        known = {name: topic for name, topic in topics.items() if isinstance(topic, Topic)}
        led = [each.changelog for each in due if each.layout.changelog in known]
        bounds = self.cluster.logs.bounds([which for which in led if which[1] in known[which[0]].led])
        for request in due:
            layout, request.next_try = request.layout, self.clock.now() + _RETRY_S
            if (
                request.changelog in self._reading
            ):  # For another consumer of this worker, which has yet to hear of its loss.
                continue
            try:
                if why := refusals.get(layout):
                    raise _Obstacle(why)
                if is_local and layout.topic in known:
                    self._start_alone(request)
                elif layout.topic in known and layout.changelog in known:
                    _check_counts(layout, known[layout.topic].partitions, known[layout.changelog].partitions)
                    if (log := bounds.get(request.changelog)) is not None:
                        self._start(request, known[layout.changelog].id, log.first, log.end)
            except (_Obstacle, OSError, sqlite3.Error, ValueError) as error:
                self._hold(request, error)

    def _create(self, layout: Layout, topics: dict[str, Topic | KafkaError]) -> str:
        """Returns what stands in the way, if that is known."""
        if isinstance(error := topics[layout.changelog], Topic) or not isinstance(topics[layout.topic], Topic):
            return ""
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return f"this login may not use topic {layout.changelog}. Give it Create, Read and Write on that topic"
        is_missing = error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
        if is_missing and (why := create_changelog(self.cluster, layout.changelog, layout.topic).refusal):
            return f"topic {layout.changelog} cannot be created ({why}). kafkasup check says what it has to be like"
        return ""

    def _start_alone(self, request: Request) -> None:
        """For `dev`, which has only the local copy. A save may have changed where the keys are."""
        copy = self.disk.open_copy(request.changelog)
        restore = request.restore = Restore(request.layout, copy, 0, 0, copy.place.offset)
        if restore.head is not None and restore.head.topic != request.layout.topic:
            restore.start_afresh()
        self._open_shard(request, restore)

    def _start(self, request: Request, topic_id: int, first: int, end: int) -> None:
        copy = self.disk.open_copy(request.changelog)
        try:
            copy.keep_in_memory(_PAGES_BYTES // len(self.requests))
            request.restore = Restore(request.layout, copy, topic_id, first, end)
        except BaseException:
            copy.close(deletes=True)
            raise
        self._go_on(request, request.restore)

    def _go_on(self, request: Request, restore: Restore) -> None:
        if not restore.is_read:
            self._reader = self._reader or self.cluster.logs.reader()
            self._reader.add(request.changelog, restore.position)
            self._reading[request.changelog] = request
        elif restore.check():
            self._open_shard(request, restore)
        elif restore.is_afresh:
            restore.start_afresh()
            raise _Obstacle(
                f"{label(request.changelog)} has lost records, or was compacted faster than it could be read. Its "
                "cleanup.policy must be compact, and its delete.retention.ms longer than a restore takes"
            )
        else:
            logger.warning("The local state of {} is too old, so it is restored afresh.", request)
            restore.start_afresh()
            self._go_on(request, restore)

    def _read(self) -> None:
        assert self._reader is not None
        (records, positions, errors), self._read_at = self._reader.read(_RETRY_S / 2), self.clock.now()
        for which, error in errors:  # The client goes on past a batch that it cannot read. We must not.
            if (request := self._reading.get(which)) is not None:
                self._hold(request, _Obstacle(f"{label(which)} cannot be read: {error.str()}"))
        for which, position in positions.items():
            if (request := self._reading.get(which)) is None or (restore := request.restore) is None:
                continue
            try:
                restore.take(records.get(which, []), position)
                if restore.is_read:
                    self._reader.remove(self._reading.pop(which).changelog)
                    self._go_on(request, restore)
            except (_Obstacle, sqlite3.Error, ValueError) as error:
                self._hold(request, error)

    def _open_shard(self, request: Request, restore: Restore) -> None:
        layout, head = request.layout, restore.head
        count = self.cluster.topics[layout.topic].partitions
        if head is not None and head.topic != layout.topic:
            raise _Obstacle(
                f"that was made for the keys of topic {head.topic}, and the app now uses those of {layout.topic}. "
                f"Undo the change to its topics or its key=. {_remedy(layout)}"
            )
        if head is not None:
            _check_counts(layout, count, head.partitions)
        shard = Shard(layout, request.number, restore.copy, head or Head(VERSION, layout.topic, count), is_new=not head)
        self.counts.add("restored", restore.records)
        self.problems.clear(("restore", request.changelog))
        if head is not None and self.settings.keeps_changelogs:
            took_s = round(self.clock.now() - request.since, 3)
            logger_for("restored", records=restore.records, afresh=restore.is_afresh, took_s=took_s).info(
                "Restored state {} of {} in {:.1f} s, from {:,} records of its changelog.",
                *(layout.state.name, request, took_s, restore.records),
            )
        self.requests = [each for each in self.requests if each is not request]
        request.restore, request.shard = None, shard

    def _hold(self, request: Request, error: Exception) -> None:
        why = str(error)
        if isinstance(error, ValueError):
            why = f"{label(request.changelog)} cannot be read: {error}"
        elif not isinstance(error, _Obstacle):
            why = f"the run directory does not take its local copy: {error}"
        text = f"{request} waits for state {request.layout.state.name}, because {why}."
        self.problems.report(("restore", request.changelog), text, lasts_s=_HELD_FOR_S + 5, event="state_held")
        self._stop(request, deletes=type(error) is sqlite3.DatabaseError)
        request.next_try = self.clock.now() + _HELD_FOR_S

    def _stop(self, request: Request, *, deletes: bool = False) -> None:
        if self._reading.get(request.changelog) is request and self._reader is not None:
            self._reader.remove(self._reading.pop(request.changelog).changelog)
        if request.restore is not None:
            request.restore.copy.close(deletes=deletes)
            request.restore = None

    def _close_reader(self) -> None:
        reader, self._reader, self._reading = self._reader, None, {}
        if reader is not None:
            reader.close()


def count_has_changed(layout: Layout, now: int, before: int) -> str:
    return f"topic {layout.topic} has {now} partitions, and its keys were placed in {before}. {_remedy(layout)}"


def _check_counts(layout: Layout, now: int, before: int) -> None:
    if now != before:
        raise _Obstacle(count_has_changed(layout, now, before))


def _remedy(layout: Layout) -> str:
    return f"To start with no state, stop the group and run kafkasup state reset {layout.state.name}"
