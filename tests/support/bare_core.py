"""The core with nothing around it. A test plays the source, the executors and the sink, and moves the time."""

import math
from random import Random

from confluent_kafka import Message

from kafkasup.worker.core.attempts import AttemptsTable
from kafkasup.worker.core.backlog import Chunk
from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.breaker import draw_allowance
from kafkasup.worker.core.core import Core
from kafkasup.worker.core.ledger import Ledger
from kafkasup.worker.core.partition import Owner, Partition
from kafkasup.worker.core.policy import Outside, Policy, Route
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.queue import Queue
from tests.support.memory import Memory

RECORD_BYTES = 10


class BareCore:
    def __init__(self, order="key", batch_size=None, *, handlers=1, is_shared=True, take_rate=None, **policy):
        self.now, self.events = 100.0, []
        self._allowance = -math.inf, -math.inf
        self.queue, self.owner = Queue(is_shared=is_shared), Owner()
        options = {"attempts": 3, "retry_backoff": 1, "retry_backoff_max": 1, "may_give_up": True}
        options |= {"free_retries": math.inf}
        options = {name: policy.pop(name, value) for name, value in options.items()}
        routes = [
            Route(number=n, order=order, batch_size=batch_size, batch_wait=1.0, **options) for n in range(handlers)
        ]
        self.route = routes[0]
        outside = Outside(
            tell=self.events.append,
            random=Random(0),
            to_wall=float,
            take_allowance=lambda route, now: self.allows(now),
            take_rate=take_rate,
        )
        self.core = Core(Policy(**policy), routes, outside)

    def allows(self, now):
        """The host's allowance."""
        times = draw_allowance(*self._allowance, now)
        self._allowance = times or self._allowance
        return times is not None

    def choose(self, message):
        """Handlers take two offsets each, in turn."""
        return message.offset() // 2 % len(self.core.routes)

    def open(self, position=0, *, confirms=True, **fields):
        partition = Partition(
            id=("orders", len(self.core.partitions)),
            token=len(self.core.partitions) + 1,
            topic_id=0,
            owner=self.owner,
            ledger=Ledger(Memory().grow, Progress(position)),
            attempts=AttemptsTable(Memory().grow),
            position=position,
            branches=[Branch(route, self.queue) for route in self.core.routes],
            choose=self.choose if self.core.routes[1:] else None,
            **fields,
        )
        self.core.open(partition)
        if confirms:
            self.core.committed(partition, self.core.checkpoint(partition))
        return partition

    def fetch(self, partition, keys):
        """Returns their offsets."""
        offsets = range(partition.position, partition.position + len(keys))
        messages = [Message(offset=offset, key=key) for offset, key in zip(offsets, keys, strict=True)]
        self.core.admit(partition, Chunk(messages, list(keys), [RECORD_BYTES] * len(keys)), offsets.stop, self.now)
        return offsets

    def take(self):
        """A moment later, so that what was turned away has asked again."""
        if self.queue.resting:
            self.now = max(self.now, min(self.queue.rests_until, self.now + 0.01))
        self.core.tick(self.queue, self.now)
        return self.core.take(self.queue, 0, self.now)

    def run_whole(self, run, each_s=1.0, outputs=()):
        """Returns the offsets that it ran. The first job sends the `outputs`."""
        jobs = [run.unstarted.pop() for _ in range(len(run.unstarted))]
        run.calls, run.took_s = len(jobs), each_s * len(jobs)
        if outputs:
            jobs[0].outputs, run.is_sending = list(outputs), True
        for job in jobs:
            if job.batch is None and not run.is_sending:
                run.words[job.cell] = 0
        self.core.returned(run, self.now)
        return [job.offset for job in jobs]

    def progress(self, partition):
        return self.core.checkpoint(partition).progress


def offsets_of(run):
    return [job.offset for job in run.jobs]
