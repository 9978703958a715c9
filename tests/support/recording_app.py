"""The app that tests run. It does what each record's value says, and writes down what it did.

A value is JSON: `sleep` for some seconds, `fail` the first N attempts, `wait` for a file to exist, or
`fail_until` it does. `poison` names a way in POISONS to go wrong each time, until the file `cured`
exists. The file `outage` fails every record. Those files and the history are in the folder that RECORDER names.
"""

import asyncio
import ctypes
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from kafkasup import App

app = App()
FOLDER = Path(os.environ["RECORDER"])
_history = os.open(FOLDER / "history", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


class Invalid(Exception):
    pass


class Odd(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


def _raise(error):
    raise error


def _spin_in_c():
    ctypes.PyDLL(None).sleep(600)  # PyDLL keeps the GIL.


POISONS = {
    "raise": lambda: _raise(ValueError("a bad record")),
    "invalid": lambda: _raise(Invalid("not worth a retry")),
    "odd": lambda: _raise(Odd()),
    "sys.exit": sys.exit,
    "segfault": lambda: ctypes.string_at(0),
    "oom": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "os._exit": lambda: os._exit(0),
    "hang": lambda: time.sleep(600),
    "gil": _spin_in_c,
}


def identify(record):
    """An app may replace this, to have the history name records by more than their offsets."""


def process_id():
    """An app may replace this, in a run so long that pids are used again."""
    return os.getpid()


def note(kind, record):
    write_note(kind, record, threading.get_ident(), time.monotonic())


def write_note(kind, record, thread, at):
    key = None if record.key is None else record.key.hex()
    event = kind, record.topic, record.partition, record.offset, key, record.attempt
    os.write(_history, json.dumps([*event, process_id(), thread, at, identify(record)]).encode() + b"\n")


def say(*words):
    with (FOLDER / "said").open("a") as file:
        file.write(json.dumps(words) + "\n")


def obey(record):
    orders = json.loads(record.value) if (record.value or b"").startswith(b"{") else {}
    if "sleep" in orders:
        time.sleep(orders["sleep"])
    while "wait" in orders and not (FOLDER / orders["wait"]).exists():
        (FOLDER / f"waits-for-{orders['wait']}").touch()
        time.sleep(0.01)
    if "poison" in orders and not (FOLDER / "cured").exists():
        POISONS[orders["poison"]]()
    if (FOLDER / "outage").exists():
        raise ConnectionError("the service is down")
    if record.attempt <= orders.get("fail", 0):
        raise ValueError("told to fail")
    if "fail_until" in orders and not (FOLDER / orders["fail_until"]).exists():
        raise ConnectionError("the service is down")


@app.handler(no_retry=Invalid)
def handle(record):
    note("start", record)
    try:
        obey(record)
    except BaseException:
        note("fail", record)
        raise
    note("end", record)


def handle_batch(records):
    """Like a bulk write, it takes all of them or none."""
    for record in records:
        obey(record)
    say("batch", records[0].partition, [record.offset for record in records])
    for record in records:
        note("start", record)
        note("end", record)


async def handle_async(record):
    """It also obeys `await`, for some seconds, and `until`, a file."""
    task, orders = id(asyncio.current_task()), json.loads(record.value)
    write_note("start", record, task, time.monotonic())
    try:
        await asyncio.sleep(orders.get("await", 0))
        while "until" in orders and not (FOLDER / orders["until"]).exists():
            await asyncio.sleep(0.2)
        obey(record)
    except BaseException:
        write_note("fail", record, task, time.monotonic())
        raise
    write_note("end", record, task, time.monotonic())
