"""The topics that producers write to, and the coordinator of their transactions."""

import zlib
from collections import defaultdict
from dataclasses import dataclass, field

from confluent_kafka import KafkaError

PARTITIONS = 2


@dataclass(eq=False)
class Transaction:
    entries: list = field(default_factory=list)
    offsets: dict = field(default_factory=dict)
    on_commit: object = None


@dataclass(eq=False, slots=True)
class Entry:
    place: tuple
    key: bytes
    value: bytes
    headers: list
    is_visible: bool = False
    """To a read_committed reader."""


class Coordinator:
    """Each method that takes an epoch returns an error code, or None."""

    def __init__(self, broker):
        self._broker = broker
        self.topics = defaultdict(list)
        """By topic and partition."""
        self._epochs, self._open = defaultdict(int), {}

    def place_of(self, topic, key, partition):
        random = self._broker.scheduler.random
        return topic, random.randrange(PARTITIONS) if key is None else zlib.crc32(key) % PARTITIONS

    def is_unstable(self, partitions):
        return any(which in each.offsets for each in self._open.values() for which in partitions)

    def fence(self, transactional_id):
        """Returns the new epoch."""
        self._ended(self._open.pop(transactional_id, None))
        self._epochs[transactional_id] += 1
        return self._epochs[transactional_id]

    def append(self, entries, transactional_id=None, epoch=None, timeout_s=None):
        if transactional_id is None:
            self._show(entries)
        elif (transaction := self._join(transactional_id, epoch, timeout_s)) is None:
            return KafkaError._FENCED
        else:
            transaction.entries += entries
        self.topics[entries[0].place] += entries
        return None

    def add_offsets(self, transactional_id, epoch, timeout_s, member, offsets, on_commit):
        if (transaction := self._join(transactional_id, epoch, timeout_s)) is None:
            return KafkaError._FENCED
        if code := self._broker.group.check(*member):
            return code
        transaction.offsets, transaction.on_commit = offsets, on_commit
        return None

    def end(self, transactional_id, epoch, *, commits):
        if epoch != self._epochs[transactional_id]:
            return KafkaError._FENCED
        if (transaction := self._open.pop(transactional_id, None)) and commits:
            self._show(transaction.entries)
            self._broker.group.offsets |= transaction.offsets
            if transaction.on_commit:
                transaction.on_commit()
        self._ended(transaction)
        return None

    def _ended(self, transaction):
        """It may be None."""

    def _show(self, entries):
        for each in entries:
            each.is_visible = True
        self._broker.observer.written(entries)

    def _join(self, transactional_id, epoch, timeout_s):
        if epoch != self._epochs[transactional_id]:
            return None
        if transactional_id not in self._open:
            own = self._open[transactional_id] = Transaction()
            late_s = timeout_s * (1 + self._broker.scheduler.random.random())
            self._broker.scheduler.after(late_s, lambda: self._expire(transactional_id, own))
        return self._open[transactional_id]

    def _expire(self, transactional_id, transaction):
        if self._open.get(transactional_id) is transaction:
            self.fence(transactional_id)
