"""What the model broker needs for state: a changelog that is compacted, a repartition topic, and real timestamps."""

import math
from dataclasses import dataclass

from confluent_kafka import TIMESTAMP_CREATE_TIME, KafkaError

from kafkasup.worker.kafka.cluster import Topic
from kafkasup.worker.kafka.log_bounds import Bounds
from kafkasup.worker.kafka.log_reader import sorted_out
from kafkasup.worker.kafka.member import Stored
from tests.simulation.kafka import cluster, coordinator
from tests.simulation.kafka.log import Message
from tests.simulation.kafka.member import stored_of

_EOF = KafkaError(KafkaError._PARTITION_EOF)


class Stamped(Message):
    __slots__ = ("_headers", "_stamp")

    def headers(self):
        return self._headers

    def timestamp(self):
        return TIMESTAMP_CREATE_TIME, self._stamp


def append(log, key, value, stamp, headers=None):
    message = Stamped(log.which, log.end, log.epoch, key, value, serial=log.produced)
    message._stamp, message._headers = stamp, headers
    return log.add(message)


@dataclass(eq=False, slots=True)
class _Slot:
    entry: object
    """None for a marker, and once it has been compacted away."""
    transaction: object
    dropped_at: float = math.inf
    """For a tombstone that the cleaner has met."""


class Changelog:
    def __init__(self):
        self.slots, self._open = [], {}
        """The second has each open transaction's first offset."""

    @property
    def stable_end(self):
        return min(self._open.values(), default=len(self.slots))

    def append(self, entries, transaction):
        self._open.setdefault(transaction, len(self.slots))
        self.slots += [_Slot(each, transaction) for each in entries]

    def end(self, transaction):
        if self._open.pop(transaction, None) is not None:
            self.slots.append(_Slot(None, transaction))

    def visible(self, start, stop):
        return [
            (n, each.entry)
            for n, each in enumerate(self.slots[start:stop], start)
            if each.entry and each.entry.is_visible
        ]

    def compact(self, end, now, tombstones_s):
        """Returns how many tombstones have gone."""
        visible, gone = self.visible(0, min(end, self.stable_end)), 0
        last = {entry.key: offset for offset, entry in visible}
        for offset, entry in visible:
            slot = self.slots[offset]
            if entry.value is None:
                slot.dropped_at = min(slot.dropped_at, now + tombstones_s)
            if offset < last[entry.key] or now > slot.dropped_at:
                slot.entry, gone = None, gone + (offset == last[entry.key])
        return gone


class Coordinator(coordinator.Coordinator):
    """A marker comes a moment after its transaction has ended, but before the next of its id.

    A forwarded record appears only with its commit.
    """

    def __init__(self, broker, changelog, partitions):
        super().__init__(broker)
        self.changelogs = {(changelog, number): Changelog() for number in range(partitions)}
        self._last = {}

    def place_of(self, topic, key, partition):
        return (topic, partition) if partition >= 0 else super().place_of(topic, key, partition)

    def append(self, entries, transactional_id=None, *terms):
        code = super().append(entries, transactional_id, *terms)
        if code is None and entries[0].place in self.changelogs:
            log, transaction = self.changelogs[entries[0].place], self._open[transactional_id]
            if (last := self._last.get((log, transactional_id))) is not transaction:
                log.end(last)
            self._last[log, transactional_id] = transaction
            log.append(entries, transaction)
        return code

    def _ended(self, transaction):
        for log in self.changelogs.values():
            self._broker.scheduler.after(3 * self._broker.latency_s(), lambda log=log: log.end(transaction))

    def _show(self, entries):
        super()._show(entries)
        logs = self._broker.logs
        for entry in (each for each in entries if each.place in logs):
            append(logs[entry.place], entry.key, entry.value, 1, entry.headers)
        for place in dict.fromkeys(each.place for each in entries if each.place in logs):
            logs[place].add_gap()


class Reader:
    def __init__(self, network):
        self._network, self._broker, self._offsets = network, network.broker, {}

    def add(self, which, offset):
        assert which not in self._offsets
        self._offsets[which] = offset

    def remove(self, which):
        del self._offsets[which]

    def read(self, wait_s):
        messages, scheduler = [], self._broker.scheduler
        for which, start in self._offsets.items() if self._network.is_up else ():
            log = self._broker.coordinator.changelogs[which]
            stop = self._offsets[which] = max(min(start + scheduler.random.choice((5, 50, 500)), log.stable_end), start)
            messages += [Message(which, at, key=each.key, value=each.value) for at, each in log.visible(start, stop)]
            messages += [Message(which, stop, error=_EOF)] * (stop == log.stable_end)
        scheduler.wait(self._broker.latency_s() if any(not each.error() for each in messages) else wait_s)
        return sorted_out(messages)

    def close(self):
        pass


class Logs(cluster.Logs):
    def bounds(self, partitions):
        changelogs = self._network.broker.coordinator.changelogs
        if not (partitions and partitions[0] in changelogs):
            return super().bounds(partitions)

        def serve():
            return {each: Bounds(0, len(changelogs[each].slots), changelogs[each].stable_end, 0) for each in partitions}

        return cluster.ask(self._network, serve, {})

    def ends(self, partitions):
        return {which: each.end for which, each in super().bounds(partitions).items()}

    def commits(self, partitions):
        offsets = self._network.broker.group.offsets

        def serve():
            return {which: stored_of(*offsets[which]) if which in offsets else Stored() for which in partitions}

        return cluster.ask(self._network, serve, {})

    def reader(self):
        return Reader(self._network)


class Cluster(cluster.Cluster):
    def __init__(self, network, wanted, hand_over_s):
        super().__init__(network, wanted, hand_over_s)
        self.logs = Logs(network)

    def partitions_of(self, terms, is_meant):
        return [which for which in self._broker.logs if is_meant(which[0])]

    def delete_records(self, before):
        for which, offset in before.items() if self._network.is_up else ():
            self._broker.logs[which].age_out(max(offset, self._broker.logs[which].first))
        return {}

    def _topic(self, name):
        count = sum(topic == name for topic, _ in self._broker.coordinator.changelogs)
        return Topic(1, count, frozenset(range(count)), 1) if count else super()._topic(name)
