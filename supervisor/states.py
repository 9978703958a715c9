"""The states, tables and outboxes of this host, in words."""

import time
from collections import defaultdict
from datetime import timedelta
from typing import NamedTuple

from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.ipc.states import OutboxView, ShardView, StateViews, TableView, read_states
from kafkasup.supervisor.overview import Overview

_BEHIND_AFTER_S, _MANY_RECORDS = 5, 1000


class Remark(NamedTuple):
    text: str
    is_waiting: bool = False
    """Whether it says why something has to wait."""


def states_of(overview: Overview, run_dir: RunDir) -> StateViews:
    return read_states(run_dir, [each.pid for each in overview.workers if each.pid])


def behind_s(shard: ShardView) -> float:
    """How far its clock is behind the wall clock."""
    return 0.0 if shard.time is None else max(time.time() - shard.time / 1000, 0)


def remarks_on(views: StateViews) -> list[Remark]:
    by_state = defaultdict(list)
    for shard in views.shards:
        by_state[shard.state].append(shard)
    return [
        *(each for name, own in by_state.items() for each in _of_state(name, own)),
        *map(_of_table, views.tables),
        *map(_of_outbox, views.outboxes),
    ]


def _of_state(name: str, shards: list[ShardView]) -> list[Remark]:
    remarks, ready = [], [each for each in shards if each.restore is None]
    if ready:
        entries, size, timed = (sum(getattr(each, field) for each in ready) for field in ("entries", "bytes", "timed"))
        text = f"State {name} has {entries:,} entries here, of {size / 1e6:,.1f} MB"
        remarks.append(Remark(text + (f". {timed:,} of them wait for a time." if timed else ".")))
    if restores := [each.restore for each in shards if each.restore is not None]:
        done, total = map(sum, zip(*restores, strict=True))
        share = f": {min(done / total, 1):.0%} of {total:,} offsets" if total else ""
        remarks.append(Remark(f"State {name} is being restored for {_counted(len(restores))}{share}.", is_waiting=True))
    if ready and behind_s(last := max(ready, key=behind_s)) > _BEHIND_AFTER_S:
        how = f"is {timedelta(seconds=round(behind_s(last)))} behind" if last.time else "has not started"
        remarks.append(Remark(f"The clock of state {name} {how}. It waits for {last.held_by}.", is_waiting=True))
    return remarks


def _of_table(table: TableView) -> Remark:
    lag = "not known yet" if table.lag is None else f"{table.lag:,}"
    if table.is_loaded:
        return Remark(f"Table {table.topic} has a lag of {lag}.", is_waiting=(table.lag or 0) > _MANY_RECORDS)
    return Remark(
        f"Table {table.topic} is being loaded, and handlers wait for that. Its lag is {lag}.", is_waiting=True
    )


def age_s(outbox: OutboxView) -> float:
    """Of its oldest row."""
    return 0.0 if outbox.oldest is None else max(time.time() - outbox.oldest / 1000, 0)


def _of_outbox(outbox: OutboxView) -> Remark:
    if age_s(outbox) <= _BEHIND_AFTER_S:
        return Remark(f"This host publishes outbox {outbox.name}.")
    text = f"The oldest row of outbox {outbox.name} is {timedelta(seconds=round(age_s(outbox)))} old."
    return Remark(text + f" {outbox.held:,} rows are held." * bool(outbox.held), is_waiting=True)


def _counted(partitions: int) -> str:
    return "1 partition" if partitions == 1 else f"{partitions} partitions"
