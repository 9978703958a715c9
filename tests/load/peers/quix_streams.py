"""Quix Streams. Its default is at least once: a checkpoint commits what has been processed, here once a second.

Keys and values stay bytes, and the check for lost brokers, which runs for each record, is off.

A dataframe makes one call at a time. The way to have more is a sink, since a checkpoint flushes it before it commits.
This one hands each record to a pool as it arrives, so it keeps no order. A checkpoint waits for its slowest call, so it
covers as much as a second of work. A sink is outside the transaction, so exactly once it makes one call at a time.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from quixstreams import Application
from quixstreams.sinks import BaseSink

from tests.load.work import JOB, handle


class PoolSink(BaseSink):
    def __init__(self):
        super().__init__()
        self._pool, self._calls = ThreadPoolExecutor(JOB.concurrency), []

    def add(self, value, **_):
        self._calls.append(self._pool.submit(handle, value))

    def flush(self):
        while self._calls:
            self._calls.pop().result()


def count(value, state):
    handle(value)
    state.set("count", number := state.get("count", 0) + 1)
    return b"%b%9d" % (value, number)


is_pooled, is_exact = sys.argv[1] == "threads", sys.argv[1] in ("exact", "state")
app = Application(
    JOB.broker,
    consumer_group=JOB.group,
    auto_offset_reset="earliest",
    consumer_extra_config=JOB.client,
    commit_interval=1,
    processing_guarantee="exactly-once" if is_exact else "at-least-once",
    commit_every=100 * JOB.concurrency if is_pooled else 0,
    broker_availability_timeout=0,
    loglevel="WARNING",
)
frame = app.dataframe(app.topic(JOB.topic, key_deserializer="bytes", value_deserializer="bytes"))
if is_pooled:
    frame.sink(PoolSink())
elif is_exact:
    frame = frame.apply(count, stateful=True) if sys.argv[1] == "state" else frame.update(handle)
    frame.to_topic(app.topic(JOB.out, key_serializer="bytes", value_serializer="bytes"))
else:
    frame.update(handle)
app.run()
