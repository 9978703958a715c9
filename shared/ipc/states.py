"""What a worker tells operators about its states, lookup tables and outboxes."""

import msgspec

from kafkasup.shared.ipc.rundir import RunDir, write_whole


class ShardView(msgspec.Struct, frozen=True):
    """One partition of a state."""

    state: str
    topic: str
    number: int
    entries: int = 0
    bytes: int = 0
    timed: int = 0
    """Entries with a timer, an end or an expiry."""
    time: int | None = None
    """Its clock, if it has one, in milliseconds since the epoch."""
    held_by: str = ""
    """The record or the input that keeps the clock from moving, if it is behind."""
    is_at_rest: bool = False
    """It has no unfinished record, and no timer that is due."""
    restore: tuple[int, int] | None = None
    """While it is being restored: how many offsets are read, and how many there are to read."""


class TableView(msgspec.Struct, frozen=True):
    topic: str
    is_loaded: bool
    lag: int | None


class OutboxView(msgspec.Struct, frozen=True):
    """Of one that this worker is publishing."""

    name: str
    oldest: int | None
    """When its oldest row was added, in milliseconds since the epoch."""
    held: int


class StateViews(msgspec.Struct, frozen=True):
    shards: list[ShardView] = []
    tables: list[TableView] = []
    outboxes: list[OutboxView] = []


def write_states(run_dir: RunDir, pid: int, views: StateViews) -> None:
    write_whole(run_dir.boards / f"{pid}.states", msgspec.json.encode(views))


def read_states(run_dir: RunDir, pids: list[int]) -> StateViews:
    """Of all these workers. They share each table, so it is listed once."""
    shards, tables, outboxes = [], dict[str, TableView](), []
    for pid in pids:
        try:
            own = msgspec.json.decode((run_dir.boards / f"{pid}.states").read_bytes(), type=StateViews)
        except FileNotFoundError:
            continue
        shards += own.shards
        outboxes += own.outboxes
        tables |= {each.topic: each for each in own.tables}
    return StateViews(sorted(shards, key=lambda each: (each.state, each.number)), [*tables.values()], outboxes)
