"""The handlers, the same for every contender. It needs only the standard library, so that peers can import it.

Each takes a record's value, and writes marks to its process's trace: a mapped file that the benchmark reads from
outside, both for the rate and for the check. A mark is ten digits: its kind, and then the record's id.
"""

import asyncio
import json
import mmap
import os
import time
from pathlib import Path
from types import SimpleNamespace

JOB = SimpleNamespace(**json.loads(os.environ["LOADTEST_JOB"]))
"""broker, group, topic, out, partitions, records, work, steps, concurrency, batch, client (librdkafka's), folder,
began (by the monotonic clock, in µs), load_mb."""

_SERVICE_WORKERS = 24
_callers = []
IS_OWNER = []


def _open_trace():
    path = Path(JOB.folder, f"{os.getpid()}.partial")
    with path.open("w+b") as file:
        file.truncate(JOB.records * 50)
        trace = mmap.mmap(file.fileno(), 0)
    path.rename(path.with_suffix(".trace"))
    return trace


mark = _open_trace().write
"""A value starts with {"id":"0000000042","slow":0,"at":"... Its id is offset * partitions + partition."""


def _trace_own_process():
    global mark
    mark = _open_trace().write


os.register_at_fork(after_in_child=_trace_own_process)
MODEL = b"x" * (JOB.load_mb << 20)
time.sleep(3 * bool(MODEL))


def no_op(value):
    mark(value[7:17])


def decode(value):
    json.loads(value)
    mark(value[7:17])


def compute(value, steps=20_000):
    mark(value[7:17])
    total = 0
    for n in range(steps):
        total += n * n
    mark(b"1" + value[8:17])


def compute_anywhere(value):
    """With the times, by which the traces of several processes are put in one order."""
    mark(b"%b3%09d" % (value[7:17], time.monotonic_ns() // 1000 - JOB.began))
    total = 0
    for n in range(JOB.steps):
        total += n * n
    mark(b"1%b3%09d" % (value[8:17], time.monotonic_ns() // 1000 - JOB.began))


def wait_if_lent(value):
    """Four threads then get through as many as one core would with 1 ms of CPU, so two cores can stand in for many.

    In the owner a call hardly ever ends. The app's assign listener says which process that is.
    """
    wait(value, 1 if IS_OWNER else 0.004)


def brief(value):
    compute(value, JOB.steps)


def wait(value, seconds=0.01):
    mark(value[7:17])
    time.sleep(seconds)
    mark(b"1" + value[8:17])


def wait_briefly(value):
    wait(value, 0.001)


async def wait_async(value):
    mark(value[7:17])
    await asyncio.sleep(0.01)
    mark(b"1" + value[8:17])


def slow_tail(value):
    wait(value, 0.5 if value[26:27] == b"1" else 0.005)


def long_tail(value):
    wait(value, 0.5 if value[26:27] == b"1" else 0.01)


async def long_tail_async(value):
    mark(value[7:17])
    await asyncio.sleep(0.5 if value[26:27] == b"1" else 0.01)
    mark(b"1" + value[8:17])


def saturate(value):
    """A service that takes 10 ms, and does less in all for each caller beyond its workers."""
    _callers.append(None)
    wait(value, 0.01 * max(len(_callers) / _SERVICE_WORKERS, 1) ** 1.5)
    _callers.pop()


def note_delay(value):
    delay_us = time.monotonic_ns() // 1000 - int(value[34:50])
    mark(b"%b2%09d" % (value[7:17], delay_us))


handle = globals().get(JOB.work)
