"""Looks at the states and the tables from the main thread, for operators."""

from kafkasup.shared.ipc.states import ShardView, StateViews, TableView
from kafkasup.worker.app.loader import Program
from kafkasup.worker.core.origin import label
from kafkasup.worker.core.partition import ACTIVE, Partition
from kafkasup.worker.relay.service import RelayService
from kafkasup.worker.state.restorer import Request, Restorer
from kafkasup.worker.state.shard import Shard
from kafkasup.worker.state.tables import Tables
from kafkasup.worker.state.timekeeper import Timekeeper


class StateViewer:
    def __init__(
        self,
        program: Program,
        restorer: Restorer,
        timekeeper: Timekeeper,
        tables: Tables | None,
        relays: list[RelayService],
    ) -> None:
        self._relays = relays
        self.forwarders = [route for route, each in enumerate(program.handlers) if each.role == "forwarder"]
        self._restorer, self._timekeeper = restorer, timekeeper
        self._tables = [] if tables is None else list(tables.followed.values())

    def look(self, partitions: list[Partition]) -> StateViews:
        """Call with the core's lock."""
        shards = [self._of_partition(each) for each in partitions if each.origin.shard is not None]
        tables = [TableView(each.name, each.is_loaded, each.lag) for each in self._tables]
        return StateViews(
            [*shards, *map(_of_request, self._restorer.requests)],
            tables,
            [*filter(None, (each.view() for each in self._relays))],
        )

    def _of_partition(self, partition: Partition) -> ShardView:
        shard: Shard = partition.origin.shard
        layout, head, timeline = shard.layout, shard.head, partition.timeline
        time, held_by = None if layout.timer_route is None else partition.time, f"{partition}, which has more to read"
        if partition.state is not ACTIVE:
            held_by = f"{partition}, which is {partition.state.name.lower()}"
        elif timeline is not None and timeline.first_unhandled is not None:
            held_by = f"{partition}@{timeline.first_unhandled}"
        elif layout in self._timekeeper.slowest:
            held_by = f"its input {label(self._timekeeper.slowest[layout])}"
        is_at_rest = not partition.records and shard.next_due > partition.time
        sizes = head.entries, head.bytes, head.timed
        return ShardView(layout.state.name, layout.topic, shard.number, *sizes, time, held_by, is_at_rest)


def _of_request(request: Request) -> ShardView:
    layout, restore = request.layout, request.restore
    done = (0, 0) if restore is None else (restore.position - restore.start, max(restore.end - restore.start, 0))
    return ShardView(layout.state.name, layout.topic, request.number, restore=done)
