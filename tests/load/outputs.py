"""Reads what a contender has sent, as a read_committed reader does, and checks it."""

import time
from collections import Counter

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition


def output_faults(messages, data, committed, *, is_exact):
    """What is wrong, in words. Each output has its record's value. `committed` is as for `traces.faults`."""
    records = data.index_by_id[np.array([int(each.value()[7:17]) for each in messages], int)]
    counts, found = np.bincount(records, minlength=data.records), []
    if count := np.count_nonzero((data.offset_of < np.array(committed)[data.partition_of]) & (counts == 0)):
        found.append(f"{count} records committed with no output")
    if is_exact and len(records) and not any(committed):
        found.append("outputs with no commit")
    if count := np.count_nonzero(counts > 1):
        found.append(f"{count} outputs written twice")
    in_keys = records[np.argsort(data.key_of[records], kind="stable")]
    keys, places = data.key_of[in_keys], data.place_in_key[in_keys]
    expected = np.where(np.diff(keys, prepend=-1) == 0, np.roll(places, 1) + 1, 0)
    if count := np.count_nonzero(places != expected):
        found.append(f"{count} outputs out of key order, or after a gap")
    return found


def state_faults(messages, data, stored):
    """For a contender that counts. `stored` is what its changelog has, by key, or None if its format is its own."""
    records = data.index_by_id[np.array([int(each.value()[7:17]) for each in messages], int)]
    wrong = np.count_nonzero(np.array([int(each.value()[-9:]) for each in messages]) != data.place_in_key[records] + 1)
    found = [f"{wrong} outputs with a wrong count"] * bool(wrong)
    return found + ["the final state is wrong"] * (stored not in (None, Counter(each.key() for each in messages)))


def read_delays_ms(kafka, topic, data, timeout_s):
    """From when each record was produced until its output is read. Start it before the first."""
    consumer = Consumer(kafka.config | {"group.id": "unused", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(data.partitions)])
    delays, until = [], time.monotonic() + timeout_s
    while len(delays) < data.records and time.monotonic() < until:
        if (message := consumer.poll(0.1)) is not None and message.error() is None:
            delays.append(time.monotonic_ns() / 1e6 - int(message.value()[34:50]) / 1000)
    consumer.close()
    assert len(delays) == data.records, f"Only {len(delays)} outputs could be read."
    return delays
