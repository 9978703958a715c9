"""Judges what one seed has written to Kafka."""

import math

from tests.support import promises


def judge_outputs(world, commits, out_of_the_way):
    """`out_of_the_way` has when each record was set aside, or left the log. Returns each check's violations."""
    history, orders, outputs, letters = world.history, {each.name: each.order for each in world.scenario.topics}, [], []
    for entry in (each for entries in world.broker.coordinator.topics.values() for each in entries if each.is_visible):
        if entry.headers:
            letters.append(record_of(history.letter_of(entry)))
            continue
        call, message, part = history.sent[entry.value]
        lane = {"key": message.key(), "partition": message.key() and "all", "none": None}[orders[message.topic()]]
        outputs.append(promises.Output(entry.place, record_of(message), lane, part, not call.has_returned))
    parts = {
        record_of(each): world.service.parts_of(each)
        for log in world.broker.logs.values()
        for each in log.records(log.first)
    }
    written_at = {}
    for record, count in parts.items():
        times = [history.written_at.get((record, part)) for part in range(count)]
        if count and None not in times:
            written_at[record] = max(times)
    for record, at in out_of_the_way.items():
        written_at[record] = min(at, written_at.get(record, at))
    expected = [(record, part) for record, count in parts.items() for part in range(count)]
    repeated = _sent_back(history)
    once = [each for each in outputs if each.record not in repeated], [each for each in letters if each not in repeated]
    return {
        "outputs lost, or sent by a failed attempt": promises.lost_outputs(expected, outputs, out_of_the_way),
        "committed ahead of its outputs": promises.lost(filter(parts.get, parts), [], commits, written_at),
        "outputs out of order": promises.outputs_out_of_order(
            [each for each in outputs if each.record not in out_of_the_way]
        ),
        "not exactly once": promises.not_once(*once) if world.scenario.modes == (True,) else [],
    }


def _sent_back(history):
    """The records that a seek has gone back to, after they had been run or set aside."""
    if not any(history.jumps.values()):
        return set()
    met = [*history.given_up_at.items(), *((each, call.start) for call in history.calls for each in call.messages)]
    return {record_of(message) for message, at in met if history.was_sent_back(message, at, math.inf)}


def record_of(message):
    return *message.which, message.serial
