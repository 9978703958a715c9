"""The recording app, with each record's id in the history, and a word from each new process and each new owner."""

import json
import os
import threading
import time
from functools import partial

import recording_app
import sending_app
from recording_app import say
from tally import add_tally

from kafkasup import App

HOST = os.environ["CHAOS_HOST"]
app = sending_app.app if "OUT" in os.environ else recording_app.app
if "TALLY" in os.environ:
    add_tally(app := App(), [], os.environ["TALLY"], forwards=int(os.environ["FORWARDS"]), obey=recording_app.handle)
if "DATABASE" in os.environ:
    import psycopg

    from kafkasup.stores import IdTable, OffsetTable, Outbox

    connect, app = partial(psycopg.connect, os.environ["DATABASE"]), App()
    by_id = IdTable(connect, id=lambda record: f"{record.partition}-{record.offset}")
    app.relay(Outbox(connect))

    @app.handler(store=by_id if os.environ["STORE"] == "ids" else OffsetTable(connect), no_retry=recording_app.Invalid)
    def write_and_send(record, context):
        context.connection.execute("INSERT INTO seen VALUES (%s, %s)", [record.partition, record.offset])
        sending_app.attempt([record], context, threading.get_ident())


recording_app.identify = lambda record: json.loads(record.value)["id"]


@app.on_process_start
def started(context):
    own = time.monotonic_ns() // 10**6 << 22 | os.getpid()
    recording_app.process_id = lambda: own
    say("process", own, os.getppid(), HOST, context.slot, time.monotonic())


@app.on_assign
def assigned(offsets):
    for _, partition in offsets:
        say("owner", recording_app.process_id(), partition, time.monotonic())
