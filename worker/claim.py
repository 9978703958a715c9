"""Settles where one partition starts. Each of these beats those before it:

the group's commit with its journal, the handler's store, an assign listener, and an order from `kafkasup seek`.
"""

from loguru import logger

from kafkasup.shared.seeks import read_seek
from kafkasup.shared.store import Assignment
from kafkasup.worker.case import Case
from kafkasup.worker.journal import Journal, recover
from kafkasup.worker.ledger import Ledger
from kafkasup.worker.member import PartitionId, label
from kafkasup.worker.metadata import MOVED, Commit, new_token
from kafkasup.worker.partition import Partition
from kafkasup.worker.progress import Progress
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.scheduler import Window
from kafkasup.worker.starting_point import Log, starting_point


class Claim:
    """Call its methods in the order in which they stand."""

    def __init__(
        self, runtime: Runtime, which: PartitionId, topic_id: int, offset: int | None, commit: Commit | None, log: Log
    ) -> None:
        self.which = which
        self._runtime = runtime
        self._log = log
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
        self._moved_to = offset if commit and commit.token == MOVED and not self._is_remade else None
        self._in_store: int | None = None
        self._chooser = self._reset = ""
        self._is_ordered = False
        self._progress = Progress(0)

    @property
    def offset(self) -> int | None:
        return None if self._stored is None or self._is_remade else self._stored.commit_point

    def ask_store(self) -> None:
        """From here on the store refuses every earlier owner."""
        if self._store is not None:
            self._in_store = self._store.claim(self._assignment, self._moved_to)
            if self._in_store is not None and self._in_store != self.offset:
                self.start_at(self._in_store, "its store")

    def start_at(self, offset: int, chooser: str) -> None:
        """Suspects stay, or a killer would start clean with each process that is sent back to it."""
        self._stored, self._is_remade, self._chooser = Progress(offset), False, chooser

    def settle(self) -> bool:
        """False, with a report, if there is nowhere to start."""
        runtime = self._runtime
        if (ordered := read_seek(runtime.run_dir, runtime.settings.group, self.which)) is not None:
            self.start_at(ordered, "kafkasup seek")
            self._is_ordered, self._suspects = True, ()
        start = starting_point(self._stored, self._log, remade=self._is_remade)
        if start.progress is None:
            text = (
                f"{label(self.which)} is not read: {start.reset}, and auto.offset.reset is none. "
                "Use kafkasup seek, or change that setting."
            )
            runtime.problems.report(("reset", self.which), text, lasts_s=10)
            return False
        self._progress, self._reset = start.progress, start.reset
        return True

    def move_store(self) -> None:
        if self._store is not None and self._store.keeps_offsets and self._in_store != self._progress.commit_point:
            self._store.claim(self._assignment, self._progress.commit_point)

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
        return Partition(self.which, self._assignment.topic_id, journal, window, position, is_moved=self._is_ordered)
