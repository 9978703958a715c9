"""Flechtwerk, which is always exactly once. It runs the keys of a batch side by side, and commits once all are done.

So large batches suit it best, as they spread the wait for the slowest key. A semaphore keeps to the workload's limit.
It decodes each value as JSON, whether or not the handler needs that.
"""

import asyncio
import inspect

import uvloop
from flechtwerk import Flechtwerk, Message, State, transformer
from flechtwerk.attribute import INT, Attribute

from tests.load import work
from tests.load.work import JOB

COUNT, limit = Attribute("count", INT), asyncio.Semaphore(JOB.concurrency)
handle = getattr(work, f"{JOB.work}_async", work.handle)
is_async = inspect.iscoroutinefunction(handle)


@transformer(input_topics=[JOB.topic])
async def stage(message, state):
    value = b'{"id":"%b","slow":%d' % (message.value.raw["id"].encode(), message.value.raw["slow"])
    if is_async:
        async with limit:
            await handle(value)
    else:
        handle(value)
    count = (state.get(COUNT) or 0) + 1
    yield Message(key=message.key, topic=JOB.out, value=b"%b%9d" % (value, count))
    yield State({COUNT: count})


options = {"bootstrap_servers": JOB.broker, "compression_type": None, "max_poll_records": 5000}
uvloop.run(Flechtwerk.of(application_id=JOB.group, client_id="load", stage=stage, **options).run())
