"""Settles where one partition starts. Each of these beats those before it:

the group's commit with its journal, the handler's store, an assign listener, and an order from `kafkasup seek`.
"""

from loguru import logger

from kafkasup.shared.orders import read_order
from kafkasup.shared.store import Assignment, Fenced
from kafkasup.worker.commit.journal import Journal, recover
from kafkasup.worker.commit.ledger import Ledger
from kafkasup.worker.commit.metadata import MOVED, Commit, moved_to, new_token
from kafkasup.worker.commit.progress import Progress
from kafkasup.worker.failure.case import SKIPPED, Case, Failure
from kafkasup.worker.kafka.member import Member, PartitionId, label
from kafkasup.worker.ownership.starting_point import Log, starting_point
from kafkasup.worker.partition import Partition
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.schedule.scheduler import Window


class Claim:
    """Call its methods in the order in which they stand."""

    def __init__(
        self, runtime: Runtime, which: PartitionId, topic_id: int, offset: int | None, commit: Commit | None, log: Log
    ) -> None:
        self.which = which
        self._runtime = runtime
        self.log = log
        self._route = runtime.program.routes[which[0]]
        self._store = runtime.program.handlers[self._route].store
        self._token = new_token()
        self._assignment = Assignment(
            group=runtime.settings.group, topic=which[0], partition=which[1], topic_id=topic_id, token=self._token
        )
        if commit is not None and commit.topic_id >> 32 != topic_id >> 32:
            commit = None  # Copied from another cluster, as MirrorMaker does. Only the offset holds here.
        commit = commit and recover(runtime.run_dir, which, commit)
        self._stored = commit.progress if commit else None if offset is None else Progress(offset)
        self._is_remade = commit is not None and commit.topic_id != topic_id
        self._suspects = commit.suspects if commit and not self._is_remade else ()
        self._is_moved = commit is not None and commit.token == MOVED and not self._is_remade
        self._order = read_order(runtime.run_dir, runtime.settings.group, which)
        self._in_store: int | None = None
        self._chooser = self._reset = ""
        self._progress = Progress(0)

    @property
    def offset(self) -> int | None:
        return None if self._stored is None or self._is_remade else self._stored.commit_point

    def ask_store(self) -> None:
        """From here on the store refuses every earlier owner."""
        if self._store is not None and (stored := self._store.claim(self._assignment)) is not None:
            self._in_store = stored
            # A store is not told of transaction markers, and its offset may have aged out together with them.
            if not (self._is_moved or stored < self.log.first <= (self.offset or 0)):
                self.start_at(stored, "its store")

    def start_at(self, offset: int, chooser: str) -> None:
        """Suspects stay, or a killer would start clean with each process that is sent back to it."""
        if offset != self.offset:
            self._stored, self._is_remade, self._chooser = Progress(offset), False, chooser

    def follow_order(self) -> None:
        if self._order is not None and self._order.kind == "seek":
            self._stored, self._is_remade, self._chooser = Progress(self._order.offset), False, "kafkasup seek"
            self._suspects = ()

    def settle(self) -> bool:
        """False, with a report, if there is nowhere to start."""
        start = starting_point(self._stored, self.log, remade=self._is_remade)
        if start.progress is None:
            text = (
                f"{label(self.which)} is not read: {start.reset}, and auto.offset.reset is none. "
                "Use kafkasup seek, or change that setting."
            )
            self._runtime.problems.report(("reset", self.which), text, lasts_s=10)
            return False
        self._progress, self._reset = start.progress, start.reset
        return True

    def move_store(self, member: Member) -> None:
        position = self._progress.commit_point
        if self._store is None or not self._store.keeps_offsets or self._in_store == position:
            return
        # We may have been frozen and replaced since we chose. A commit proves otherwise, and outlives a crash.
        moved = {self.which: (position, moved_to(position, self._assignment.topic_id))}
        if self._in_store is not None and (errors := member.commit(moved)):
            raise Fenced(f"The group refused a commit: {errors[self.which].str()}")
        self._store.move(self._assignment, position)

    def open(self) -> Partition:
        runtime, position = self._runtime, self._progress.commit_point
        if self._reset:
            logger.warning("Reset {} to offset {}: {}.", label(self.which), position, self._reset)
            runtime.count("resets")
        elif self._chooser:
            logger.info("{} starts at offset {}, as {} says.", label(self.which), position, self._chooser)
        journal = Journal(runtime.run_dir, self.which, self._token)
        window = Window(Ledger(journal.grow, self._progress), self._route, self._token)
        window.assignment = None if self._store is None else self._assignment
        if not self._reset:
            window.suspects = {each.offset: Case(runtime.settings.attempts, each) for each in self._suspects}
        if (order := self._order) is not None and order.kind == "skip":
            window.suspects[order.offset] = Case(0, failure=Failure(SKIPPED, order.reason), given_up=True)
        return Partition(self.which, self._assignment.topic_id, journal, window, position, order=order)
