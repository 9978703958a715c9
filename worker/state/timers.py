"""A timer as a job, and as a dead letter."""

from functools import partial
from typing import Any

from confluent_kafka import TIMESTAMP_CREATE_TIME, Message

from kafkasup.shared.api.state import Window
from kafkasup.shared.timer_ids import timer_id
from kafkasup.worker.app.layouts import Layout
from kafkasup.worker.core.jobs import Effects, Job
from kafkasup.worker.core.timeline import Timers
from kafkasup.worker.state.entries import OF_KEY, Entry, changed, owner_of, pack, unpack, users_key
from kafkasup.worker.state.shard import Shard

_JOB_BYTES = 300


def timers_of(layout: Layout, number: int) -> Timers | None:
    job_for = partial(timer_job, layout, number)
    return (
        None if layout.timer_route is None else Timers(layout.timer_route, lambda key, due: job_for(OF_KEY + key, due))
    )


def timer_job(layout: Layout, number: int, entry_key: bytes, due: int) -> Job:
    """It stands for whatever that entry has at that time. Its value is the entry's key."""
    key, offset, stamp = users_key(entry_key), timer_id(entry_key, due), (TIMESTAMP_CREATE_TIME, due)
    message = Message(topic=layout.home, partition=number, offset=offset, key=key, timestamp=stamp)
    return Job().fill(message, entry_key, offset, key, _JOB_BYTES + 2 * len(key)).at(due)


def timer_of(job: Job, entry: Entry) -> str | None:
    """The name of the timer that the job is to fire. None if that has been moved, cancelled or fired meanwhile."""
    first = entry.first_timer
    return first[1] if first is not None and first[0] == job.time else None


def after_firing(entry_key: bytes, entry: Entry, name: str) -> Entry:
    """A window has one timer, and goes with it."""
    return Entry(b"", {}) if isinstance(owner_of(entry_key), Window) else entry.without(name)


def letter_message(job: Job, shard: Shard) -> Any:
    """What its dead letter is made of, or None if there is no such timer any more.

    The value is the key's state, since that of a window would be lost otherwise.
    """
    if (name := timer_of(job, entry := unpack(shard.get(job.value or b"").value))) is None:
        return None
    owner, message = owner_of(job.value or b""), job.message
    header = ("window", f"{owner.start}-{owner.end}") if isinstance(owner, Window) else ("timer", name)
    return Message(
        topic=message.topic(),
        partition=message.partition(),
        offset=job.offset,
        key=message.key(),
        value=entry.data or None,
        headers=[(f"kafkasup_{header[0]}", header[1].encode())],
        timestamp=message.timestamp(),
    )


def removal_of(job: Job, shard: Shard) -> Effects:
    """Removes a timer that is given up. The result has to be committed with its dead letter."""
    before = shard.get(job.value or b"")
    if (name := timer_of(job, entry := unpack(before.value))) is None:
        return []
    shard.finish(effects := [changed(before, pack(*after_firing(before.key, entry, name)))])
    return [*effects]
