"""Settles where one partition starts. Each of these beats those before it:

the group's commit with its journal, the handler's store, an assign listener, and an instruction from `kafkasup seek`.
"""

from collections.abc import Iterable
from dataclasses import replace
from random import Random
from typing import NamedTuple

from kafkasup.shared import topic_ids
from kafkasup.shared.api.store import Assignment, Fenced
from kafkasup.shared.clock import Clock
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.ipc.misses import Miss
from kafkasup.shared.logs import logger, logger_for
from kafkasup.shared.timer_ids import is_timer
from kafkasup.worker.app.deadlines import deadline
from kafkasup.worker.app.errors import failure_of_death
from kafkasup.worker.app.layouts import FEEDS_A_STATE
from kafkasup.worker.app.routes import Routes
from kafkasup.worker.core.attempts import Attempts, AttemptsTable
from kafkasup.worker.core.failure import SKIPPED, Failure
from kafkasup.worker.core.history import History
from kafkasup.worker.core.ledger import Ledger
from kafkasup.worker.core.metadata import MOVED, moved_to, new_token
from kafkasup.worker.core.origin import Origin, PartitionId, label
from kafkasup.worker.core.partition import Start
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.timeline import Timeline
from kafkasup.worker.counts import Counts
from kafkasup.worker.host.disk import Disk, Journal
from kafkasup.worker.kafka.added_partitions import is_added
from kafkasup.worker.kafka.member import Member, Stored
from kafkasup.worker.problems import Problems
from kafkasup.worker.source.journals import recover
from kafkasup.worker.source.starting_point import Log, starting_point
from kafkasup.worker.state.shard import Shard
from kafkasup.worker.state.timers import timers_of


def epoch_to_check(stored: Stored, topic_id: int, epoch: int | None) -> int | None:
    """The leader epoch of the last commit, if it is of this very log and the partition has had a new leader since."""
    is_same_log = stored.commit is None or topic_ids.is_same_topic(stored.commit.topic_id, topic_id)
    return stored.epoch if is_same_log and stored.epoch is not None and stored.epoch < (epoch or 0) else None


class Claimant(NamedTuple):
    """What every claim of a worker uses."""

    settings: Settings
    routes: Routes
    disk: Disk
    problems: Problems
    counts: Counts
    clock: Clock
    random: Random


class Claim:
    """Call its methods in the order in which they stand."""

    def __init__(
        self,
        claimant: Claimant,
        which: PartitionId,
        topic_id: int,
        stored: Stored,
        log: Log,
        first_count: int = 0,
        shard: Shard | None = None,
    ) -> None:
        """`first_count` matters only if there is no commit. See `added_partitions`."""
        offset, _, commit = stored
        if commit is not None and not topic_ids.is_same_cluster(commit.topic_id, topic_id):
            commit = None  # Copied from another cluster, as MirrorMaker does. Only the offset holds here.
        topic_id = topic_ids.best_known(commit.topic_id if commit else 0, topic_id)
        self.which = which
        self._claimant = claimant
        self.log = log
        self._stores = claimant.routes.stores_of(which[0])
        self._token = new_token(claimant.random)
        self._assignment = Assignment(
            group=claimant.settings.group, topic=which[0], partition=which[1], topic_id=topic_id, token=self._token
        )
        if claimant.settings.backfill and not any(each.keeps_offsets for each in self._stores):
            # It shares the live group's ids, as a replay does, and must not take the partition from that group.
            self._assignment = replace(self._assignment, group=claimant.settings.live_group, token=None)
        commit = commit and recover(claimant.disk, which, commit)
        self._stored = commit.progress if commit else None if offset is None else Progress(offset)
        self._is_remade = commit is not None and not topic_ids.is_same_topic(commit.topic_id, topic_id)
        self._suspects = commit.suspects if commit and not self._is_remade else ()
        self._attempts = commit.attempts if commit and not self._is_remade else ()
        inherited_count = commit.first_count if commit and not self._is_remade else 0
        self._first_count = first_count if offset is None else inherited_count
        self._skips_nothing = which[0] in claimant.routes.internal or (
            offset is None and is_added(which[1], first_count)
        )
        self._shard, self._has_offset = shard, offset is not None
        self._mark, self._time = (commit.mark, commit.time) if commit and not self._is_remade else (0, 0)
        self._is_moved = commit is not None and commit.token == MOVED and not self._is_remade
        told = claimant.disk.instruction(which)
        self.instruction = told if told is not None and told.takes_a_claim else None
        self._in_store: int | None = None
        self._chooser = self._reset = ""
        self._progress = Progress(0)
        self._cut = log.cut
        """None once the app or an operator has chosen the start, which they did in today's log."""

    @property
    def offset(self) -> int | None:
        """Where work would start, if the group or the store has an offset."""
        if self._stored is None or self._is_remade:
            return None
        return (self._stored if self._cut is None else self._stored.cut(self._cut)).commit_point

    def ask_store(self) -> None:
        """From here on the stores refuse every earlier owner. One that keeps offsets is the only one."""
        if self._assignment.token is None:
            return
        stored = None
        for store in self._stores:
            with deadline("a store's claim"):
                stored = store.claim(self._assignment)
        if stored is not None:
            self._in_store = stored
            # A store is not told of transaction markers, and its offset may have aged out together with them.
            if self._is_moved or stored < self.log.first <= (self.offset or 0):
                return
            if self._stored is None or self._is_remade or stored != self._stored.commit_point:
                self._stored, self._is_remade, self._chooser = Progress(stored), False, "its store"

    def start_at(self, offset: int, chooser: str) -> None:
        """Suspects stay, or a killer would start clean with each process that is sent back to it."""
        if offset != self.offset:
            self._stored, self._is_remade, self._chooser, self._cut = Progress(offset), False, chooser, None
            self._time = 0

    def follow_instruction(self) -> None:
        if self.instruction is not None and self.instruction.kind == "seek":
            self._stored, self._is_remade, self._chooser = Progress(self.instruction.offset), False, "kafkasup seek"
            self._suspects, self._attempts, self._cut, self._time, self._is_moved = (), (), None, 0, True

    def settle(self) -> bool:
        """False, with a report, if there is nowhere to start."""
        if self._shard is not None and (why := self._disagreement(self._shard)):
            text = f"{label(self.which)} waits for state {self._shard.layout.state.name}, because {why}."
            self._claimant.problems.report(("state", self.which), text, lasts_s=5, event="state_held")
            return False
        log = self.log._replace(cut=self._cut, fallback=self.log.first if self._skips_nothing else self.log.fallback)
        start = starting_point(self._stored, log, remade=self._is_remade)
        if start.progress is None:
            text = (
                f"{label(self.which)} is not read: {start.reset}, and auto.offset.reset is none. "
                "Use kafkasup seek, or change that setting."
            )
            self._claimant.problems.report(("reset", self.which), text, lasts_s=10)
            return False
        is_as_told = self._stored is None and self._claimant.settings.start_alone is not None
        self._progress, self._reset = start.progress, "" if is_as_told else start.reset
        return True

    def move_store(self, member: Member) -> None:
        position = self._progress.commit_point
        if not (self._stores and self._stores[0].keeps_offsets) or self._in_store == position:
            return
        # We may have been frozen and replaced since we chose. A commit proves otherwise, and outlives a crash.
        moved = replace(moved_to(position, self._assignment.topic_id, self.log.epoch), first_count=self._first_count)
        if self._in_store is not None and (errors := member.commit({self.which: moved})):
            raise Fenced(f"The group refused a commit: {errors[self.which].str()}")
        with deadline("a store's move"):
            self._stores[0].move(self._assignment, position)

    def start(self, refused: Iterable[int] = ()) -> tuple[Start, Journal]:
        """`refused` are the offsets of records that had an output among some that the broker refused."""
        claimant, position, topic = self._claimant, self._progress.commit_point, self.which[0]
        if self._reset:
            logger_for("reset").warning("Reset {} to offset {}: {}.", label(self.which), position, self._reset)
            claimant.counts.add("resets")
            if (backfill := claimant.settings.backfill) and (self.offset or 0) < backfill.ends.get(self.which, 0):
                claimant.disk.note_miss(Miss(label(self.which), is_lost=True))
        elif self._chooser:
            logger.info("{} starts at offset {}, as {} says.", label(self.which), position, self._chooser)
        # What is known of a record holds only while the log has that record.
        end = min(self.log.end, self.log.end if self.log.cut is None else self.log.cut)
        attempts = [each for each in self._attempts if position <= each.offset < end or is_timer(each.offset)]
        fed = [
            each for each in claimant.routes.layouts.values() if each.inputs and claimant.routes.leads_to(each, topic)
        ]
        journal = claimant.disk.new_journal(self.which, self._token)
        start = Start(
            origin=Origin(self.which, self._token, self._assignment if self._stores else None, self._shard),
            progress=self._progress,
            routes=claimant.routes.branches_of(topic),
            ledger=Ledger(journal.grow_ledger, self._progress),
            attempts=AttemptsTable(journal.grow_attempts, attempts),
            choose=claimant.routes.chooser_of(topic) if claimant.routes[topic][1:] else None,
            topic_id=self._assignment.topic_id,
            epoch=self.log.epoch,
            first_count=self._first_count,
            mark=self._shard.layout.mark if self._shard else FEEDS_A_STATE * bool(fed),
            histories=self._histories(attempts, end, refused),
            timeline=self._timeline(any(each.timer_route is not None for each in fed)),
        )
        if self._shard is not None:
            self._shard.start_at(self._time)
        return start, journal

    def _disagreement(self, shard: Shard) -> str:
        """Empty if the commit and the state belong together, or an operator has moved the one and kept the other."""
        layout, name = shard.layout, shard.layout.state.name
        if not self._claimant.settings.keeps_changelogs:
            return ""
        if shard.is_new and self._mark == layout.mark:
            return (
                f"topic {layout.changelog} no longer has what was committed there. To go on with no state, stop the "
                f"group and run kafkasup state reset {name}"
            )
        if shard.is_new or self._mark == layout.mark or self._is_moved:
            return ""
        what = "was moved or committed without it" if self._has_offset else "has expired or been deleted"
        seek = f"kafkasup seek -p {self.which[0]}:{self.which[1]} --to {shard.head.offset} --state keep"
        return (
            f"the group's offset {what}, so records could count twice or never. The state was last changed at offset "
            f"{shard.head.offset}. To go on from there, run {seek}. To start with none, run kafkasup state reset {name}"
        )

    def _timeline(self, feeds_a_clock: bool) -> Timeline | None:
        timers = None if self._shard is None else timers_of(self._shard.layout, self.which[1])
        follows_records = self.which[0] not in self._claimant.routes.internal
        return Timeline(self._time, timers, follows_records=follows_records) if timers or feeds_a_clock else None

    def _histories(self, attempts: list[Attempts], end: int, refused: Iterable[int]) -> dict[int, History]:
        suspects = {each.offset: each for each in self._suspects if each.offset < end or is_timer(each.offset)}
        stored, clock, histories = {each.offset: each for each in attempts}, self._claimant.clock, {}
        for offset in {**suspects, **stored}:
            suspect, own = suspects.get(offset), stored.get(offset)
            not_before = 0.0 if own is None else clock.now() + own.next_at_ms / 1000 - clock.wall()
            histories[offset] = History(suspect, suspect and failure_of_death(suspect.cause), own, not_before)
        if (
            (told := self.instruction) is not None
            and told.kind == "skip"
            and (told.offset < end or is_timer(told.offset))
        ):
            histories[told.offset] = History().give_up(Failure(SKIPPED, told.reason))
        for offset in refused:
            histories.setdefault(offset, History()).send_alone()
        return histories
