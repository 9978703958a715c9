"""Settles where one partition starts. Each of these beats those before it:

the group's commit with its journal, the handler's store, an assign listener, and an instruction from `kafkasup seek`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from kafkasup.shared import topic_ids
from kafkasup.shared.api.store import Assignment, Fenced
from kafkasup.shared.ipc.misses import Miss
from kafkasup.shared.logs import logger
from kafkasup.worker.app.choice import chooser
from kafkasup.worker.app.deadlines import deadline
from kafkasup.worker.app.errors import failure_of_death
from kafkasup.worker.core.attempts import Attempts, AttemptsTable
from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.history import SKIPPED, Failure, Fault, History
from kafkasup.worker.core.ledger import Ledger
from kafkasup.worker.core.metadata import MOVED, moved_to, new_token
from kafkasup.worker.core.partition import Owner, Partition, PartitionId, label
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.kafka.added_partitions import is_added
from kafkasup.worker.kafka.member import Member, Stored
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.source.feed import Feed
from kafkasup.worker.source.journals import recover
from kafkasup.worker.source.starting_point import Log, starting_point


def epoch_to_check(stored: Stored, topic_id: int, epoch: int | None) -> int | None:
    """The leader epoch of the last commit, if it is of this very log and the partition has had a new leader since."""
    is_same_log = stored.commit is None or topic_ids.is_same_topic(stored.commit.topic_id, topic_id)
    return stored.epoch if is_same_log and stored.epoch is not None and stored.epoch < (epoch or 0) else None


class Claim:
    """Call its methods in the order in which they stand."""

    def __init__(
        self, runtime: Runtime, which: PartitionId, topic_id: int, stored: Stored, log: Log, first_count: int = 0
    ) -> None:
        """`first_count` matters only if there is no commit. See `added_partitions`."""
        offset, _, commit = stored
        if commit is not None and not topic_ids.is_same_cluster(commit.topic_id, topic_id):
            commit = None  # Copied from another cluster, as MirrorMaker does. Only the offset holds here.
        topic_id = topic_ids.best_known(commit.topic_id if commit else 0, topic_id)
        self.which = which
        self._runtime = runtime
        self.log = log
        self._stores = runtime.program.routes.stores_of(which[0])
        self._token = new_token(runtime.random)
        self._assignment = Assignment(
            group=runtime.settings.group, topic=which[0], partition=which[1], topic_id=topic_id, token=self._token
        )
        if runtime.settings.backfill and not any(each.keeps_offsets for each in self._stores):
            # It shares the live group's ids, as a replay does, and must not take the partition from that group.
            self._assignment = replace(self._assignment, group=runtime.settings.live_group, token=None)
        commit = commit and recover(runtime.disk, which, commit)
        self._stored = commit.progress if commit else None if offset is None else Progress(offset)
        self._is_remade = commit is not None and not topic_ids.is_same_topic(commit.topic_id, topic_id)
        self._suspects = commit.suspects if commit and not self._is_remade else ()
        self._attempts = commit.attempts if commit and not self._is_remade else ()
        inherited_count = commit.first_count if commit and not self._is_remade else 0
        self._first_count = first_count if offset is None else inherited_count
        self._is_added = offset is None and is_added(which[1], first_count)
        self._is_moved = commit is not None and commit.token == MOVED and not self._is_remade
        told = runtime.disk.instruction(which)
        self._instruction = told if told is not None and told.takes_a_claim else None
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

    def follow_instruction(self) -> None:
        if self._instruction is not None and self._instruction.kind == "seek":
            self._stored, self._is_remade, self._chooser = Progress(self._instruction.offset), False, "kafkasup seek"
            self._suspects, self._attempts, self._cut = (), (), None

    def settle(self) -> bool:
        """False, with a report, if there is nowhere to start."""
        log = self.log._replace(cut=self._cut, fallback=self.log.first if self._is_added else self.log.fallback)
        start = starting_point(self._stored, log, remade=self._is_remade)
        if start.progress is None:
            text = (
                f"{label(self.which)} is not read: {start.reset}, and auto.offset.reset is none. "
                "Use kafkasup seek, or change that setting."
            )
            self._runtime.problems.report(("reset", self.which), text, lasts_s=10)
            return False
        is_as_told = self._stored is None and self._runtime.settings.start_alone is not None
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

    def open(self, queues: Mapping[int, Queue], owner: Owner, refused: Iterable[int] = ()) -> Feed:
        """`queues` is by route."""
        runtime, position = self._runtime, self._progress.commit_point
        if self._reset:
            logger.warning("Reset {} to offset {}: {}.", label(self.which), position, self._reset)
            runtime.count("resets")
        elif self._chooser:
            logger.info("{} starts at offset {}, as {} says.", label(self.which), position, self._chooser)
        # What is known of a record holds only while the log has that record.
        end = min(self.log.end, self.log.end if self.log.cut is None else self.log.cut)
        attempts = [each for each in self._attempts if position <= each.offset < end]
        journal = runtime.disk.new_journal(self.which, self._token)
        routes = runtime.program.routes[self.which[0]]
        with runtime.core as core:
            branches = [Branch(core.routes[route], queues[route]) for route in routes]
        partition = Partition(
            id=self.which,
            token=self._token,
            topic_id=self._assignment.topic_id,
            branches=branches,
            choose=chooser([runtime.program.handlers[route] for route in routes]) if routes[1:] else None,
            owner=owner,
            ledger=Ledger(journal.grow_ledger, self._progress),
            attempts=AttemptsTable(journal.grow_attempts, attempts),
            position=position,
            epoch=self.log.epoch,
            first_count=self._first_count,
            assignment=self._assignment if self._stores else None,
            histories=self._histories(attempts, end, refused),
        )
        feed = Feed(partition, journal, self._instruction)
        if backfill := runtime.settings.backfill:
            feed.stop_at = backfill.ends.get(self.which, 0)
            if self._reset and (self.offset or 0) < feed.stop_at:
                runtime.disk.note_miss(Miss(label(self.which), is_lost=True))
        return feed

    def _histories(self, attempts: list[Attempts], end: int, refused: Iterable[int]) -> dict[int, History]:
        clock = self._runtime.clock
        histories = {
            each.offset: History(each, failure_of_death(each.cause), is_inherited=True)
            for each in self._suspects
            if each.offset < end
        }
        for each in attempts:
            history = histories.setdefault(each.offset, History(is_inherited=True))
            history.raised, history.not_before = each.failed, clock.now() + each.next_at_ms / 1000 - clock.wall()
            history.excused, history.alone_s = each.excused, each.alone_s
            history.fault = Fault.NOBODY if each.was_asked_for else Fault.UNKNOWN
        if (told := self._instruction) is not None and told.kind == "skip" and told.offset < end:
            histories[told.offset] = History(failure=Failure(SKIPPED, told.reason), is_given_up=True)
        for offset in refused:
            histories.setdefault(offset, History()).sends_alone = True
        return histories
