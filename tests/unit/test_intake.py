"""The intake of a quick handler, before a client that always has more."""

from collections import deque
from types import SimpleNamespace

from confluent_kafka import Message

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.settings import Settings
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.source.feed import Feed, Flow
from kafkasup.worker.source.intake import Intake
from tests.support.bare_core import BareCore


class Fetching:
    def __init__(self):
        self.bare, self.position, self.pauses = BareCore(), 0, []
        self.bare.handler.run_length = 64
        member = SimpleNamespace(topics=["orders"], pause=self.pauses.append, fetch_from=self._seek)
        lock, queues = CoreLock(self.bare.core, deque(), Clock()), {0: self.bare.queue}
        self.intake = Intake(Settings(group="g"), lock, Clock(), member, ["orders"], queues)
        self.bare.totals = self.intake.totals
        self.feed = Feed(self.bare.open(), None, None)
        self.intake.add(self.feed)

    def turn(self):
        intake = self.intake
        intake.admit_held()
        if self.feed.flow is Flow.FLOWING:
            offsets = range(self.position, self.position + (1 if intake.holding else intake.at_once))
            intake.accept([Message(partition=0, offset=each, key=b"%d" % each) for each in offsets])
            self.position = offsets.stop
            if intake.holding:
                intake.make_way(at_once=False)
        intake.resume_those_with_room(self.bare.now)

    def _seek(self, partition, position, epoch):
        self.position = position
        return True


def test_its_backlog_stays_short_and_once_paused_is_fetched_again_only_when_it_has_run_low():
    fetching = Fetching()
    for _ in range(3000):
        fetching.turn()
    assert (fetching.feed.partition.records, len(fetching.pauses), fetching.feed.flow) == (2000, 1, Flow.STOPPED)
    while fetching.feed.partition.backlog > 400:
        fetching.bare.run_whole(fetching.bare.take(), each_s=1e-5)
    fetching.turn()
    assert fetching.feed.flow is Flow.FLOWING


def test_one_large_batch_does_not_lengthen_an_empty_backlog_either():
    fetching = Fetching()
    fetching.turn()
    fetching.intake.accept([Message(partition=0, offset=each, key=b"%d" % each) for each in range(5000)])
    assert fetching.feed.partition.records == 2000
