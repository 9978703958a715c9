"""Which offsets a backfill covers. That is settled once and kept, so a run that resumes covers the same ones."""

import hashlib
import secrets
import time
from datetime import datetime
from typing import NamedTuple

import msgspec

from kafkasup.shared.api.targets import Target
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.ipc.rundir import RunDir, write_whole
from kafkasup.supervisor.commands.places import chosen_partitions, target_of
from kafkasup.supervisor.commands.reach import bounds_of, offsets_of
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.kafka.cluster import Cluster

_VERSION = 2
_FOR_TRANSACTIONS_S = 2
"""A healthy producer's transaction ends within this."""


class Wish(NamedTuple):
    """The range as it was typed."""

    start: str
    until: str | None
    partitions: list[str]

    def targets(self) -> tuple[Target, Target]:
        """Raises Misconfigured."""
        start, until = target_of("--from", self.start), target_of("--until", self.until or "latest")
        is_backwards = type(start) is type(until) is not str and start >= until  # type: ignore[operator]
        if is_backwards or start == "latest" or until == "earliest":
            raise Misconfigured(f"--from {self.start} is not before --until {self.until or 'latest'}.")
        return start, until

    def has_moved_on(self, age_s: float) -> bool:
        """Whether a range such as -1d now means mostly other records than it did so long ago, as in a daily job."""
        start, until = self.targets()
        if not (isinstance(start, datetime) and self.start.lstrip().startswith("-")):
            return False
        return age_s > ((until.timestamp() if isinstance(until, datetime) else time.time()) - start.timestamp()) / 2


class Span(msgspec.Struct):
    topic: str
    partition: int
    start: int
    end: int
    withheld: int
    """How many more offsets belong to the range, but lay behind an open transaction."""

    @property
    def id(self) -> PartitionId:
        return self.topic, self.partition


class Plan(msgspec.Struct):
    version: int
    group: str
    """It holds the progress, as committed offsets."""
    words: str
    """The range, with times such as -2h spelled out."""
    spans: list[Span]
    until_ms: int = 0
    """See `Backfill`. It is new in version 2."""

    @property
    def offsets(self) -> int:
        return sum(each.end - each.start for each in self.spans)


def directory_for(settings: Settings, wish: Wish) -> RunDir:
    """The same for the same command, also if it now has more workers or a mended app."""
    terms = settings.group, sorted(settings.brokers), settings.app, sorted(settings.of_all_sets().topics), wish
    return RunDir(settings.run_dir).inner(f"backfill-{hashlib.sha256(msgspec.json.encode(terms)).hexdigest()[:8]}")


def make_plan(settings: Settings, cluster: Cluster, wish: Wish) -> Plan:
    """Raises Misconfigured or Trouble."""
    (start, until), now = wish.targets(), datetime.now().astimezone()
    existing = [(name, number) for name, topic in cluster.apps_topics().items() for number in range(topic.partitions)]
    bounds = bounds_of(cluster, chosen_partitions(existing, wish.partitions))
    starts, ends = (offsets_of(cluster, each, bounds, sees_all=True) for each in (start, until))
    ends = {which: min(end, bounds[which].end) for which, end in ends.items()}
    deadline = time.monotonic() + _FOR_TRANSACTIONS_S
    while (hidden := [it for it in ends if bounds[it].readable_end < ends[it]]) and time.monotonic() < deadline:
        time.sleep(0.1)
        bounds |= bounds_of(cluster, hidden)
    spans = []
    for which, log in bounds.items():
        first = min(max(starts[which], log.first), log.end)
        end = max(min(ends[which], log.readable_end), first)
        spans.append(Span(*which, first, end, max(ends[which] - end, 0)))
    words = f"from {_spelled(start)} until {_spelled(until := now if until == 'latest' else until)}"
    is_whole = not any(each.withheld for each in spans)
    until_ms = int(min(until, now).timestamp() * 1000) if isinstance(until, datetime) and is_whole else 0
    return Plan(_VERSION, f"{settings.group[:200]}-backfill-{secrets.token_hex(4)}", words, spans, until_ms)


def write_plan(directory: RunDir, plan: Plan) -> None:
    try:
        write_whole(directory.path / "plan.json", msgspec.json.encode(plan), durable=True)
    except OSError as error:
        raise directory.refusal(error) from None


def read_plan(directory: RunDir) -> Plan | None:
    """Of an interrupted run. Raises Misconfigured."""
    if not (path := directory.path / "plan.json").exists():
        return None
    try:
        plan = msgspec.json.decode(path.read_bytes(), type=Plan)
    except (OSError, msgspec.DecodeError) as error:
        raise Misconfigured(f"Cannot read {path}: {error}. Pass --afresh to start the backfill over.") from None
    if plan.version > _VERSION:
        raise Misconfigured(f"{path} was written by a later kafkasup. Use that one, or pass --afresh.")
    return plan


def age_of_plan_s(directory: RunDir) -> float:
    return time.time() - (directory.path / "plan.json").stat().st_mtime


def _spelled(target: Target) -> str:
    if isinstance(target, datetime):
        return target.isoformat(timespec="seconds")
    return f"offset {target}" if isinstance(target, int) else "the first record"
