"""The loop of one consumer, the same in both schemes. It joins the source, the executors and the sink."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from random import Random

from kafkasup.shared.clock import Clock
from kafkasup.shared.logs import logger_for
from kafkasup.worker.assignments import Assignments
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.instructions import Instructions
from kafkasup.worker.kafka.member import CLIENT_ERRORS, SHORT_WAIT_S, Member, MemberBroken
from kafkasup.worker.orders import Orders
from kafkasup.worker.roster import Roster
from kafkasup.worker.run.executor import Executor
from kafkasup.worker.run.renewal import Renewal
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.sink.commits import Commits
from kafkasup.worker.sink.rounds import Rounds
from kafkasup.worker.source.group_state import GroupState
from kafkasup.worker.source.journals import commit_journals
from kafkasup.worker.source.source import Source
from kafkasup.worker.stand_in import StandIn

_LEAVE_S = 5


@dataclass(eq=False, kw_only=True)
class Consumer:
    clock: Clock
    random: Random
    shutdown: Shutdown
    orders: Orders
    roster: Roster
    disk: Disk
    member: Member
    group: GroupState
    source: Source
    assignments: Assignments
    instructions: Instructions
    executors: list[Executor]
    commits: Commits
    rounds: Rounds | None
    _is_closing: bool = False

    def run(self, renewal: Renewal) -> bool:
        """Returns True if the renewal's thread is to go on with it.

        Otherwise it is closed, because the worker ends or because it takes a new consumer to go on.
        """
        shutdown, membership = self.shutdown, self.group.membership
        left = goes_on = False
        self.member.adopt()
        try:
            with shutdown.on_error(unless=CLIENT_ERRORS):  # Before the close, which waits for what is left unsettled.
                wait_s = 0.0
                while not (shutdown.requested or self.group.must_rejoin):
                    if goes_on := renewal.is_wanted:
                        return True
                    self.roster.turned(membership.id, self.clock.now())
                    wait_s = self._turn(wait_s)
                self.assignments.drain()
                if membership.is_static and (shutdown.leave_group or self.group.must_leave) and not shutdown.lingering:
                    left = self.member.leave(self.clock.now() + _LEAVE_S)
        finally:
            if not goes_on:
                self._close()
        if left:
            self.disk.forget_member(membership)
        return False

    def _turn(self, wait_s: float) -> float:
        """Returns how long the next may wait for records."""
        source, commits, assignments = self.source, self.commits, self.assignments
        # Fetching comes first: after a long handler it tells of a loss before anything is committed.
        # The news that another has taken our id comes behind all that is prefetched, but a commit fails at once.
        source.fetch(wait_s, catches_up=any(each.is_behind for each in self.executors), may_hold=not commits.is_failing)
        commits.keep_trust(now := self.clock.now())
        if commits.breakdown and not self.shutdown.requested:
            raise MemberBroken(commits.breakdown)
        assignments.follow(self.orders)
        if not self.group.may_work(now):
            return SHORT_WAIT_S
        self.instructions.follow(self.orders.instructed, now)
        assignments.tick(now)
        if source.claims.wanted:
            assignments.claim()
        else:
            self.group.settled(now)
        waits = [4 * SHORT_WAIT_S] if source.claims.wanted else []
        waits += [] if self.rounds is None else [self.rounds.advance(now)]
        waits += commits.tick(now), source.intake.resume_those_with_room(now)
        return min(*waits, *[each.work() for each in self.executors])

    def _close(self) -> None:
        self._is_closing = True
        self.commits.close()
        self.source.claims.stop_restoring()
        # There are none, unless we are here by an exception. Then the journals carry the progress over.
        self.assignments.let_go(self.assignments.partitions(), commit=False)
        self.roster.assigned(member_id := self.group.membership.id, None)
        try:
            self.member.close()
        finally:
            self.roster.turned(member_id, None)

    # The client calls these two from inside a fetch.

    def assigned(self, partitions: list[PartitionId]) -> None:
        self.source.rebalanced()
        self.group.assigned(now := self.clock.now())
        self.source.claims.want(partitions, now)

    def released(self, partitions: list[PartitionId], *, lost: bool) -> None:
        self.source.rebalanced()
        self.group.released(self.clock.now())
        unclaimed, feeds = self.source.claims.give_up(partitions), self.source.feeds
        if held := [feeds[which].partition for which in partitions if which in feeds]:
            self.assignments.close(held, abandons=lost)  # First, since writing to the log can block.
            if lost:
                logger_for("lost").warning(
                    "Lost {}: the group no longer counted this member in.", ", ".join(map(str, held))
                )
            else:
                logger_for("handing_over").info("Handing over {}.", ", ".join(map(str, held)))
        leaving = [] if self._is_closing else partitions  # The next consumer with this id gets them.
        if held or self.assignments.has_inherited(leaving):
            with closing(StandIn(self.member, self.source, self.commits, self.clock, held)) as stand_in:
                meanwhile = partial(self._keep_others_going, None if lost or self.rounds else stand_in, lost=lost)
                self.assignments.let_go(held, commit=not lost, meanwhile=meanwhile, leaving=leaving)
        if not lost:
            commit_journals(self.member, self.disk, self.random, unclaimed)

    def _keep_others_going(self, stand_in: StandIn | None, *, lost: bool) -> None:
        """The client delivers nothing just now. The partitions that stay have their backlog, and the stand-in."""
        self.assignments.follow(self.orders)
        if self.group.membership.transactional_id and not lost:  # Their outputs wait for that.
            self.commits.tick(self.clock.now())
        if stand_in is not None and not self.shutdown.requested:
            stand_in.turn()
        for executor in self.executors:
            if executor.queue.is_shared:  # Otherwise this thread would run the handlers.
                executor.work()
