"""FastStream. By default it acknowledges before handling, so the policy is changed.

Records are acknowledged by hand once a second, which commits all before them too. The automatic policies will not do.
On aiokafka they wait for a commit after each record. On confluent their commit is asynchronous and names no offsets, so
it can take in the next batch before that is handled.

Batches are faster on the confluent back end. Single records are faster on aiokafka, which needs no trip to a thread
for each. Logging, validation, dependency injection and decoding are off, and the loop is uvloop.

With commits after handling, `max_workers` is refused on confluent, and on aiokafka gives one call for each partition at
most. So many calls at once means many from one batch, in no order. A batch waits for its slowest call, so it is large.
"""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import uvloop
from faststream import AckPolicy, FastStream, confluent, kafka

from tests.load.work import JOB, handle

pool, commit_at = ThreadPoolExecutor(JOB.concurrency), 0


def is_due():
    global commit_at
    if due := time.monotonic() >= commit_at:
        commit_at = time.monotonic() + 1
    return due


async def single(message):
    try:
        handle(message.body)
    except Exception:
        await message.nack()
        raise
    if is_due():
        await message.ack()


async def batched(batch):
    try:
        await {"quick": in_turn, "threads": in_threads, "async": in_tasks}[mode](batch.body)
    except Exception:
        await batch.nack()
        raise
    if is_due():
        await batch.consumer.commit(asynchronous=False)


async def in_turn(values):
    for value in values:
        handle(value)


async def in_threads(values):
    await asyncio.to_thread(list, pool.map(handle, values))


async def in_tasks(values):
    async def take(rest):
        for value in rest:
            await handle(value)

    rest = iter(values)
    await asyncio.gather(*(take(rest) for _ in range(JOB.concurrency)))


async def undecoded(message):
    return message


mode = sys.argv[1]
if mode == "single":
    broker = kafka.KafkaBroker(JOB.broker, logger=None, apply_types=False)
    options = {
        "ack_policy": AckPolicy.MANUAL,
        "fetch_max_bytes": JOB.client["fetch.max.bytes"],
        "fetch_max_wait_ms": JOB.client["fetch.wait.max.ms"],
    }
else:
    broker = confluent.KafkaBroker(JOB.broker, config=JOB.client, logger=None, apply_types=False)
    size = JOB.batch if mode == "quick" else min(100 * JOB.concurrency, 10_000)
    options = {"ack_policy": AckPolicy.MANUAL, "batch": True, "max_records": size}
subscriber = broker.subscriber(
    JOB.topic, group_id=JOB.group, auto_offset_reset="earliest", decoder=undecoded, no_reply=True, **options
)
subscriber(single if mode == "single" else batched)
uvloop.run(FastStream(broker, logger=None).run())
