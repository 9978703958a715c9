"""kafkasup's side of the benchmark."""

import inspect
import pkgutil

from kafkasup import App, State
from tests.load.work import IS_OWNER, JOB, handle, mark

one_by_one, batches, forwards, counts, counts_nothing, own = (App() for _ in range(6))

if inspect.iscoroutinefunction(handle):

    @one_by_one.handler(concurrency=JOB.concurrency)
    async def call_async(record):
        await handle(record.value)

else:

    @one_by_one.handler()
    def call(record):
        handle(record.value)


if JOB.work == "wait_if_lent":
    one_by_one.on_assign(lambda partitions: IS_OWNER.extend(partitions))


@batches.handler(batch_size=JOB.batch)
def call_for_each(records):
    for record in records:
        handle(record.value)


@forwards.handler()
def call_and_send(record, context):
    handle(record.value)
    context.send(JOB.out, record.value, key=record.key)


@counts.handler(state=State("counts", int))
def count_and_send(record, context):
    handle(record.value)
    context.state = count = (context.state or 0) + 1
    context.send(JOB.out, b"%b%9d" % (record.value, count), key=record.key)


@counts_nothing.handler()
def send_the_same(record, context):
    handle(record.value)
    context.send(JOB.out, b"%b%9d" % (record.value, 1), key=record.key)


if handle is None:
    function = pkgutil.resolve_name(JOB.work)

    def call_own(record):
        mark(b"0%09d" % (number := record.offset * JOB.partitions + record.partition))
        function(record)
        mark(b"1%09d" % number)

    async def call_own_async(record):
        mark(b"0%09d" % (number := record.offset * JOB.partitions + record.partition))
        await function(record)
        mark(b"1%09d" % number)

    if inspect.iscoroutinefunction(function):
        own.handler(concurrency=JOB.concurrency)(call_own_async)
    else:
        own.handler()(call_own)
