"""The model of `worker/kafka/member.py`, which says what each method does."""

import math
from collections import deque
from dataclasses import replace
from functools import partial

from confluent_kafka import KafkaError
from greenlet import getcurrent

from kafkasup.worker.core import metadata
from kafkasup.worker.kafka.member import MemberBroken, Stored, label
from tests.simulation.kafka.fetcher import Fetcher
from tests.simulation.kafka.link import UNREACHABLE
from tests.simulation.kafka.log import Message
from tests.simulation.kafka.session import Change, Session
from tests.simulation.scheduler import Killed

_SEEK_PATIENCE_S = 10
_MOST_METADATA = 4095
_CALL_S = 2e-5
_UNSTABLE = object()
_FENCED = Message((None, None), -1, error=KafkaError(KafkaError._FATAL, "Static consumer fenced by other consumer"))


class Member:
    def __init__(self, network, config, topics, listener):
        self.network, self._listener, self.topics = network, listener, topics
        self._scheduler, self._observer = network.broker.scheduler, network.broker.observer
        self.joined = False
        self._thread = getcurrent()
        self._is_waiting = self._has_ever_expired = False
        self._answers = deque()
        self._commits_under_way = 0
        self._seek_failing_since = {}
        self._fetcher = self._own_fetcher = Fetcher(network, self._wake)
        self._session = Session(network, config, topics, self._wake, self._on_expiry)

    @property
    def has_expired(self):
        """Only the model knows: the broker has ended the session that the client is still in."""
        own = self.network.broker.group.members.get(self._session.static_id)
        return self._has_ever_expired and (own is None or own.member_id != self._session.member_id)

    @property
    def thread(self):
        return self._thread

    def adopt(self):
        self._thread = getcurrent()

    def begin_stand_in(self, partitions):
        self._fetcher = Fetcher(self.network, self._wake)
        self._fetcher.assign(partitions)

    def end_stand_in(self):
        stand_in, self._fetcher = self._fetcher, self._own_fetcher
        self._seek_failing_since.clear()
        stand_in.unassign(list(stand_in.cursors))

    def subscribe(self, topics):
        self._enter()
        self.topics = topics
        self._session.subscribe(topics)

    def fetch(self, limit, wait_s):
        self._enter()
        scheduler, session, fetcher = self._scheduler, self._session, self._fetcher
        scheduler.wait(_CALL_S)
        until, taken = scheduler.now + wait_s, []
        while True:
            while session.changes and fetcher is self._own_fetcher:
                taken += self._serve_change()
            while self._answers and fetcher is self._own_fetcher:
                self._answers.popleft()()
            if fetcher.queue:
                taken += fetcher.take(limit - len(taken))
            if len(taken) >= limit or scheduler.now >= until:
                return taken
            self._is_waiting = True
            self.network.clock.sleep(until - scheduler.now)
            self._is_waiting = False

    def pause(self, partitions):
        self._enter()
        self._fetcher.pause(partitions)

    def fetch_from(self, partition, offset, epoch):
        self._enter()
        if self._fetcher.seek(partition, offset, epoch):
            self._seek_failing_since.pop(partition, None)
            return True
        now = self._scheduler.now
        if now - self._seek_failing_since.setdefault(partition, now) > _SEEK_PATIENCE_S:
            raise MemberBroken(f"It cannot fetch {label(partition)}: Local: Erroneous state")
        return False

    def last_epoch(self, partition):
        return self._fetcher.cursors[partition].delivered[1]

    def log_end(self, partition):
        return self._fetcher.cursors[partition].log_end

    def is_called(self, member_id):
        return self._session.member_id == member_id

    def committed(self, partitions, timeout_s):
        self._enter()
        asked, broker, until = list(partitions), self.network.broker, self._scheduler.now + timeout_s

        def serve():
            is_unstable = broker.coordinator.is_unstable(asked)
            return _UNSTABLE if is_unstable else {which: broker.group.offsets.get(which) for which in asked}

        answers = []
        while self._scheduler.now < until:
            self._session.link.send(serve, self._noting_in(answers))
            self._wait_until(lambda: answers, until - self._scheduler.now)
            if answers != [_UNSTABLE]:
                break
            answers.clear()
            self._scheduler.wait(0.1)
        if not answers or answers[0] is UNREACHABLE:
            self._observer.refused(self, asked)
            return {}
        return {which: stored_of(*last) if last else Stored() for which, last in answers[0].items()}

    def commit(self, offsets):
        answers = []
        self._send_commit(offsets, self._noting_in(answers))
        self._wait_until(lambda: answers)
        return answers[0]

    def start_commit(self, offsets, on_answer):
        self._send_commit(offsets, lambda errors: self._answers.append(lambda: on_answer(errors)))

    def group_metadata(self):
        self._enter()
        session = self._session
        return (self, (session.static_id, session.member_id, session.generation)) if session.member_id else None

    def note_commit(self, commits, offsets):
        """For the model's producer."""
        self._observer.committed(
            self, {which: replace(each, epoch=offsets[which][2]) for which, each in commits.items()}
        )

    def leave(self, deadline):
        while not self.joined and self._scheduler.now < deadline:
            self.fetch(1, 0.02)
        if not self.joined:
            return False
        self._session.subscribe([])
        while self._session.member_id and self._scheduler.now < deadline:
            self.fetch(1, 0.02)
        return not self._session.member_id

    def close(self):
        self._enter()
        session = self._session
        while session.changes and not session.is_fenced:
            self._serve_change()
        if (owned := session.owned) and not session.is_fenced:
            self._release(owned, lost=session.is_lost)
        self._wait_until(lambda: not self._commits_under_way)
        session.link.is_closed = True
        self._observer.lost(self, fenced := list(self._fetcher.cursors))
        self._observer.released(self, fenced)
        self._fetcher.unassign(fenced)

    def _enter(self):
        if self.network.gate.is_dead:
            raise Killed
        if getcurrent() is not self._thread:
            raise RuntimeError("A consumer was called from a thread other than its own.")

    def _on_expiry(self):
        self._has_ever_expired = True
        self._observer.expired(self)

    def _wake(self):
        if self._is_waiting:
            self._scheduler.wake(self._thread)

    def _noting_in(self, answers):
        def note(answer):
            answers.append(answer)
            self._wake()

        return note

    def _wait_until(self, condition, timeout_s=math.inf):
        until = self._scheduler.now + timeout_s
        while not condition() and self._scheduler.now < until:
            self._is_waiting = True
            self._scheduler.wait(until - self._scheduler.now)
            self._is_waiting = False

    def _send_commit(self, offsets, on_answer):
        self._enter()
        texts = {which: (c.progress.commit_point, metadata.encode(c), c.epoch) for which, c in offsets.items()}
        assert all(len(text) <= _MOST_METADATA for _, text, _ in texts.values()), "A commit's metadata is too long."

        def answered(code):
            self._commits_under_way -= 1
            if code is not None:
                self._observer.refused(self, offsets, code)
            on_answer({} if code is None else dict.fromkeys(offsets, KafkaError(code)))
            self._wake()

        self._commits_under_way += 1
        stored = partial(self._observer.committed, self, offsets)
        self._session.commit(texts, stored, answered, self.network.broker.mishaps.commit_fault)

    def _serve_change(self):
        """Returns the events that it makes."""
        change, partitions = self._session.changes[0]
        self._fetcher.restart()
        if change is Change.ASSIGN:
            self._fetcher.assign(partitions)
            self.joined = True
            self._seek_failing_since.clear()
            self._observer.assigned(self, partitions)
            self._listener.assigned(list(partitions))
        elif change is not Change.FENCE:
            self._release(partitions, lost=change is Change.LOSE)
        self._session.served()
        return [_FENCED] if change is Change.FENCE else []

    def _release(self, partitions, *, lost):
        if lost:
            self.joined = False
            self._observer.lost(self, partitions)
        self._listener.released(list(partitions), lost=lost)
        self._observer.released(self, partitions)
        self._fetcher.unassign(partitions)


def stored_of(offset, text, epoch):
    commit = metadata.decode(offset, text)
    return Stored(offset, epoch, commit and replace(commit, epoch=epoch))
