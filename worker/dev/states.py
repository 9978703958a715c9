"""The narrator's lines about state. Both are for while the attempt has its key's lane."""

from collections.abc import Iterator
from datetime import datetime

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.state import Window
from kafkasup.shared.logs import text_of
from kafkasup.shared.timer_ids import is_timer
from kafkasup.worker.core.changes import Change
from kafkasup.worker.state.entries import owner_of, unpack, users_key
from kafkasup.worker.state.timers import timer_of

_MOST_BYTES = 300


def what_is_due(context: Context) -> str:
    job, shard = context._caller.job, context._caller.shard
    if isinstance(owner_of(job.value), Window):
        return f"closing {shard.layout.state.name}  {_whose(job.value)}"
    name = timer_of(job, unpack(shard.get(job.value).value))
    return f"timer {name} of {shard.layout.state.name}  {_whose(job.value)}  due at {_time(job.time)}"


def changes_in(change: Change, context: Context) -> Iterator[str]:
    job, shard = context._caller.job, context._caller.shard
    before, after = unpack(shard.get(change.key).value), unpack(change.value)
    if (after.data, after.expires) != (before.data, before.expires):
        value = f"{text_of(after.data[:_MOST_BYTES]) or '(deleted)'}{'...' * (len(after.data) > _MOST_BYTES)}"
        until = f"  until {_time(after.expires)}" if after.expires else ""
        yield f"  state   {shard.layout.state.name}  {_whose(change.key)}  {value}{until}"
    if not isinstance(owner_of(change.key), Window):
        fired = timer_of(job, before) if is_timer(job.offset) else None
        for name, due in after.timers.items():
            yield from [f"  timer   {name} is set for {_time(due)}"] * (due != before.timers.get(name))
        yield from (f"  timer   {name} is cancelled" for name in before.timers.keys() - after.timers.keys() - {fired})


def _whose(entry_key: bytes) -> str:
    owner, key = owner_of(entry_key), f"key={text_of(users_key(entry_key)[:_MOST_BYTES])}"
    return f"{key}  {_time(owner.start)} to {_time(owner.end)}" if isinstance(owner, Window) else key


def _time(milliseconds: int) -> str:
    at = datetime.fromtimestamp(milliseconds / 1000)
    return f"{at:%H:%M:%S}" if at.date() == datetime.now().date() else f"{at:%Y-%m-%d %H:%M:%S}"
