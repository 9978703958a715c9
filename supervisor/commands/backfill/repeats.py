"""Finds the handlers whose writes and outputs a backfill would repeat."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

from kafkasup.shared.api.functions import Handler
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Trouble
from kafkasup.shared.sql.tables import IdTable
from kafkasup.supervisor.commands.backfill.plan import Plan, Span
from kafkasup.supervisor.commands.group import Group
from kafkasup.supervisor.commands.reach import bounds_of, offsets_of
from kafkasup.worker.app.choice import NO_HANDLER
from kafkasup.worker.app.loader import Program
from kafkasup.worker.kafka.cluster import Cluster

_EPOCH = datetime.fromtimestamp(0, UTC)


def repeats(live: Settings, program: Program, cluster: Cluster, plan: Plan) -> list[str]:
    """A sentence for each such handler. Raises Trouble."""
    spans = [each for each in plan.spans if each.start < each.end]
    has_run, sentences = bool(spans) and _has_run(live, cluster, spans), []
    for topic in sorted({each.topic for each in spans}):
        own = [each for each in spans if each.topic == topic]
        for handler in (program.handlers[route] for route in program.routes[topic]):
            if handler is not NO_HANDLER and (why := _why(handler, cluster, own, has_run=has_run)):
                name = handler.function.name
                sentences.append(f"{name} repeats the writes and outputs of group {live.group} for this range: {why}.")
    return list(dict.fromkeys(sentences))


def _why(handler: Handler, cluster: Cluster, spans: list[Span], *, has_run: bool) -> str:
    if not isinstance(handler.store, IdTable):
        return "it has no IdTable that would pass over them" if has_run or handler.keeps_offsets else ""
    # An id is kept from when its record was handled, which was after the record was written.
    now, keep = datetime.now(UTC), timedelta(seconds=handler.store._keep_s)
    kept_from = offsets_of(cluster, now - min(keep, now - _EPOCH), bounds_of(cluster, [each.id for each in spans]))
    is_older = any(each.start < kept_from[each.id] for each in spans)
    return "some records are older than the ids that its IdTable keeps" if is_older else ""


def _has_run(live: Settings, cluster: Cluster, spans: list[Span]) -> bool:
    try:
        with closing(Group(live, cluster)) as group:
            return any(at is not None for at in group.committed([each.id for each in spans]).values())
    except Trouble:  # This login may have no right to that group.
        return True
