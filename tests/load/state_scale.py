"""`make loadtest ARGS="--only state-scale"`: what the size of a state costs, and how late a timer is. It runs once."""

import json
import os
import signal
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tests.support.scene import Scene
from tests.support.supervisor import JSON, peak_memory
from tests.support.waiting import wait_until

_PARTITIONS, _KILLS, _TIMERS = 8, 5, 500
_APP = """
from kafkasup import State
app, counts = App(), State("counts", int)

@app.handler(state=counts{key})
def count(record, context):
    context.state = (context.state or 0) + 1
    context.set_timer("t", after=float(record.value))
    if record.headers:
        say(time.monotonic(), context.state)

@app.on_timer(counts)
def ring(timer, context):
    say(time.time() * 1000 - timer.due)
"""
_A_MONTH_S = b"2592000"


def measure(kafka, note, options):
    figures = {}
    with tempfile.TemporaryDirectory(prefix="kafkasup-load-") as folder:
        for step in (_timer_delay, _forwarded_timer_delay, _sizes):
            (own := Path(folder, step.__name__)).mkdir()
            scene = Scene(kafka, own)
            try:
                scene.topic(_PARTITIONS)
                scene.write_app(_APP.format(key=", key=lambda record: record.key" * (step is _forwarded_timer_delay)))
                for name, figure in step(scene, options.keys):
                    figures[name] = figure
                    note(f"{name}: {figure:,.2f}")
            finally:
                scene.end()
    return figures


def _timer_delay(scene, _, name="A timer's delay on a quiet topic, p99, ms"):
    scene.start().wait_running()
    scene.produce([{"key": f"k{n}", "value": f"{3 + n / 100}"} for n in range(_TIMERS)])
    wait_until(lambda: len(scene.said()) == _TIMERS, "all timers fire")
    delays = [each[0] for each in scene.said()]
    assert min(delays) >= 0
    yield name, np.percentile(delays, 99)


def _forwarded_timer_delay(scene, keys):
    return _timer_delay(scene, keys, "The same with key=")


def _sizes(scene, keys):
    """Each key has a value, and a timer that is a month away."""
    _add_keys(scene, range(keys))
    supervisor = scene.start(*JSON)
    scene.wait_no_lag(600)
    yield f"A worker's MB with {keys:,} keys and timers", (small := peak_memory(supervisor.pids()[0]) / 1e6)
    yield "From kill -9 to the next record, s", np.median([_restart_s(scene, supervisor, n) for n in range(_KILLS)])
    assert supervisor.stop() == 0

    bare_s, supervisor = _read_s(scene.kafka, f"{scene.group}-counts-changelog"), scene.start(*JSON, host="b")
    supervisor.wait_for(lambda: len(supervisor.events("restored")) == _PARTITIONS, "all is restored", 600)
    yield "A restore on a new host, s", (restore_s := max(each["took_s"] for each in supervisor.events("restored")))
    yield "Its share of a bare loop over the changelog", bare_s / restore_s

    _add_keys(scene, range(keys, 10 * keys))
    scene.wait_no_lag(3000)
    yield f"A worker's MB with {10 * keys:,}", (large := peak_memory(supervisor.pids()[0]) / 1e6)
    yield "Against a tenth of that", large / small

    def entries():
        return sum(each["entries"] for each in json.loads(scene.succeed("status", "--json", host="b"))["states"])

    wait_until(lambda: entries() == 10 * keys, "the state has every key")


def _add_keys(scene, numbers):
    producer = scene.kafka.producer(**{"linger.ms": 100})
    for n in numbers:
        producer.produce(scene.topics[0], _A_MONTH_S, _key(n))
        if n % 90_000 == 0:
            producer.flush()
    producer.flush()


def _key(number):
    """In no order, as ids and card numbers are."""
    return b"%012x" % (number * 0x9E3779B97F4B % 2**48)


def _restart_s(scene, supervisor, number):
    killed_at = time.monotonic()
    os.kill(supervisor.pids()[0], signal.SIGKILL)
    scene.produce([{"key": _key(number), "value": _A_MONTH_S, "headers": {"tell": ""}}])
    handled_at, count = wait_until(lambda: scene.said()[number:], "the next record")[0]
    assert count == 2
    scene.wait_no_lag()
    time.sleep(1)
    return handled_at - killed_at


def _read_s(kafka, topic):
    config = {"group.id": "unused", "enable.partition.eof": True, "fetch.queue.backoff.ms": 1}
    began, left = time.monotonic(), _PARTITIONS
    with closing(Consumer(kafka.config | config)) as consumer:
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(_PARTITIONS)])
        while left:
            for message in consumer.consume(1000, 0.01):
                if message.error():
                    left -= 1
                else:
                    message.key(), message.value()
        return time.monotonic() - began
