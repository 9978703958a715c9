"""The core with nothing around it. A test plays the source, the executors and the sink, and moves the time."""

import itertools
import math
from random import Random

from confluent_kafka import Message

from kafkasup.worker.core.attempts import AttemptsTable
from kafkasup.worker.core.breaker import draw_allowance
from kafkasup.worker.core.core import Core
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.ledger import Ledger, read_progress
from kafkasup.worker.core.origin import Origin
from kafkasup.worker.core.partition import Start
from kafkasup.worker.core.policy import HandlerRules, Outside, Policy
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.runs import Result
from kafkasup.worker.core.totals import ConsumerTotals
from tests.support.memory import Memory

RECORD_BYTES = 10


class BareCore:
    def __init__(self, order="key", batch_size=None, *, handlers=1, is_shared=True, take_rate=None, **policy):
        """`policy` may also have a handler's rules."""
        self.now, self.events = 100.0, []
        self.queue, self.totals = Queue(is_shared=is_shared), ConsumerTotals()
        self.journals, self.attempts_files, self._tokens = {}, {}, itertools.count(1)
        self._allowance = -math.inf, -math.inf
        own = {"attempts": 3, "retry_backoff": 1, "retry_backoff_max": 1}
        own |= {name: policy.pop(name) for name in list(policy) if name in HandlerRules.__slots__}
        rules = HandlerRules(order=order, batch_size=batch_size, batch_wait=1.0, **own)
        outside = Outside(
            tell=self.events.append,
            random=Random(0),
            to_wall=float,
            take_allowance=lambda route, now: self.allows(now),
            take_rate=take_rate,
        )
        self.core = Core(Policy(**policy), [rules] * handlers, outside)
        self.handler = self.core.handlers[0]

    def allows(self, now):
        """The host's allowance."""
        times = draw_allowance(*self._allowance, now)
        self._allowance = times or self._allowance
        return times is not None

    def choose(self, message):
        """Handlers take two offsets each, in turn."""
        return message.offset() // 2 % len(self.core.handlers)

    def open(self, position=0, *, confirms=True, attempts=(), **fields):
        routes, token, journal, file = range(len(self.core.handlers)), next(self._tokens), Memory(), Memory()
        origin, choose = Origin(("orders", token - 1), token), self.choose if routes[1:] else None
        ledger, table = Ledger(journal.grow, Progress(position)), AttemptsTable(file.grow, attempts)
        start = Start(origin, Progress(position), routes, ledger, table, choose, **fields)
        partition = self.core.open(start, dict.fromkeys(routes, self.queue), self.totals, is_paused=False)
        self.journals[partition], self.attempts_files[partition] = journal, file
        if confirms:
            self.commit(partition)
        return partition

    def fetch(self, partition, keys, is_full=False):
        """Returns their offsets."""
        offsets = range(partition.position, partition.position + len(keys))
        self.core.admit(partition, list(map(job_at, offsets, keys)), offsets.stop, self.now, is_full=is_full)
        return offsets

    def take(self):
        """A moment later, so that what was turned away has asked again."""
        if self.queue.rests_until < math.inf:
            self.now = max(self.now, min(self.queue.rests_until, self.now + 0.01))
        self.core.tick(self.queue, self.now)
        return self.core.take(self.queue, 0, self.now)

    def run_whole(self, run, each_s=1.0, outputs=()):
        """Returns the offsets that it ran. The first job sends the `outputs`."""
        jobs = list(iter(run.pop, None))
        for job in jobs:
            run.succeeded(job, list(outputs) if outputs and job is jobs[0] else None)
        self.core.settle(run, Result(calls=len(jobs), took_s=each_s * len(jobs)), self.now)
        return [job.offset for job in jobs]

    def fail_first(self, run, failure):
        """Returns its offset."""
        job = run.pop()
        self.core.settle(run, Result(failure), self.now)
        return job.offset

    def commit(self, partition):
        self.core.confirm(partition, self.core.checkpoint(partition).commit)

    def progress(self, partition):
        return self.core.checkpoint(partition).commit.progress

    def journalled(self, partition):
        return read_progress(self.journals[partition].words.tolist()).trimmed()

    def snapshot(self, partition):
        return self.core.snapshot(partition, [], goes_on_sampling=False)


def job_at(offset, key=None):
    return Job().fill(Message(offset=offset, key=key), None, offset, offset if key is None else key, RECORD_BYTES)


def offsets_of(run):
    return [job.offset for job in run.jobs]
