"""The app that tests of state run, in the simulation too. Each call sends what it found, for the promises' checkers.

A record's value is JSON. `as` is its key in the state, `after` sets a timer, and `forget` deletes the key's value.
"""

import json
import time
import zlib

from kafkasup import State


def add_tally(app, topics, out, *, forwards=False, is_async=False, obey=None, obey_timer=None, wall=time.time):
    """`obey` gets each record once the state has been changed, and may raise. With `is_async` it is awaited."""
    state = State("tally", list)

    def apply(record, context):
        key, orders = record.data.get("as", "").encode() or record.key, record.data
        name = f"{record.topic}:{record.partition}:{record.offset}"
        found = note(context, key, name, forgets="forget" in orders)
        if "after" in orders:
            context.set_timer(name, after=orders["after"])
        shard = zlib.crc32(key) % forwards if forwards else record.partition
        sets = record.timestamp + round(orders["after"] * 1000) if "after" in orders else None
        step = {"name": name, "shard": shard, "found": found, "left": context.state, "time": record.timestamp}
        context.send(out, json.dumps(step | {"sets": sets}), key=key, partition=0)

    def fire(timer, context):
        found = note(context, timer.key, name := f"timer of {timer.name}", forgets=False)
        shard = zlib.crc32(timer.key) % forwards if forwards else int(timer.name.split(":")[1])
        step = {"name": name, "shard": shard, "found": found, "left": context.state, "time": timer.due}
        context.send(out, json.dumps(step | {"fired_at": wall() * 1000}), key=timer.key, partition=0)

    def note(context, key, name, *, forgets):
        found = context.state and [*context.state]
        if context.state is None or forgets:
            context.state = None if forgets else [1, name]
        else:
            context.state[:] = found[0] + 1, name  # In place.
        return found

    def count(record, context):
        apply(record, context)
        obey and obey(record)

    async def count_async(record, context):
        apply(record, context)
        obey and await obey(record)

    def ring(timer, context):
        fire(timer, context)
        obey_timer and obey_timer(timer)

    key = (lambda record: record.data.get("as") or record.key) if forwards else None
    app.handler(*topics, decode="json", state=state, key=key)(count_async if is_async else count)
    app.on_timer(state)(ring)
    return state
