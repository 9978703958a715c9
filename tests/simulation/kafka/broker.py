"""The model of a Kafka cluster, and of the network between it and a process."""

from kafkasup.worker.core import metadata
from tests.simulation.kafka.coordinator import Coordinator
from tests.simulation.kafka.group import Group
from tests.simulation.kafka.log import Log

REFUSED_MARK = b"!"


class Observer:
    """Hears what only the model can know. A `member` is the model's own."""

    def assigned(self, member, partitions):
        """Just before its listener is told."""

    def lost(self, member, partitions):
        """Just before its listener is told that it has lost them."""

    def released(self, member, partitions):
        """Its listener has returned, or it was closed."""

    def expired(self, member):
        """Its session has run out at the broker, which it may not know yet."""

    def refused(self, member, partitions, code=None):
        """A commit of these has failed, or with no `code` a question about their last commits."""

    def committed(self, member, commits):
        """The broker has just stored these."""

    def written(self, entries):
        """A read_committed reader can now see these."""

    def write_in_trouble(self, process):
        """A producer of that process has met an error, or a long wait."""


class Mishaps:
    """Decides what goes wrong with single requests. Here nothing does."""

    def skips_check(self):
        """Whether a client fails to look for a cut, now that it has met a new leader."""

    def commit_fault(self):
        """What becomes of a commit that is being sent: None, or a `link.Trouble`."""

    def letter_fault(self):
        """None, or whether the broker stores a dead letter that it does not acknowledge."""

    def write_delay_s(self):
        """For a batch on its way to the broker, or for the answer."""
        return 0

    def refuses(self, entries):
        """Whether the broker refuses this batch for good."""
        return any(each.value.startswith(REFUSED_MARK) for each in entries)


class Broker:
    def __init__(self, scheduler, observer=None, mishaps=None, most_latency_s=0.002):
        self.scheduler = scheduler
        self.observer = observer or Observer()
        self.mishaps = mishaps or Mishaps()
        self.logs = {}
        self.group, self.coordinator = Group(self), Coordinator(self)
        self.is_up = True
        self._outages = 0
        self._most_latency_s = most_latency_s
        self._random = scheduler.random.random

    def latency_s(self):
        return self._most_latency_s * (0.1 + 0.9 * self._random())

    def add_partition(self, topic):
        which = topic, sum(name == topic for name, _ in self.logs)
        self.logs[which] = Log(which)
        if self.group.members:
            self.scheduler.after(self._random(), self.group.rebalance)

    def stop(self):
        self._outages += 1
        self.is_up = False

    def start(self):
        self._outages -= 1
        self.is_up = not self._outages
        self.group.renew_sessions()

    def last_commit(self, which):
        """Decoded, or None."""
        offset, text, _ = self.group.offsets.get(which, (0, "", None))
        return metadata.decode(offset, text)


class Network:
    """One process's way to the broker. `gate` is that of the client's own threads, which need no GIL."""

    def __init__(self, broker, gate, clock, process=None):
        self.broker, self.gate, self.clock, self.process = broker, gate, clock, process
        self.cuts = 0

    @property
    def is_up(self):
        return self.broker.is_up and not self.cuts
