"""The loop of one consumer, the same in both schemes. It joins the source, the executors and the sink."""

from functools import partial

from kafkasup.shared.logs import logger
from kafkasup.worker.core.partition import PartitionId
from kafkasup.worker.hand_over import HandOver
from kafkasup.worker.kafka.member import CLIENT_ERRORS, MemberBroken
from kafkasup.worker.kafka.membership import Membership
from kafkasup.worker.reclaims import Reclaims
from kafkasup.worker.run.executor import Executors
from kafkasup.worker.run.relay import Relay
from kafkasup.worker.runtime import SHORT_WAIT_S, Runtime
from kafkasup.worker.sink.channels import Channel, PlainChannel
from kafkasup.worker.sink.commits import Commits
from kafkasup.worker.sink.rounds import Rounds
from kafkasup.worker.sink.transactions import Transactions
from kafkasup.worker.source.fetch_size import FetchSize, fetch_config
from kafkasup.worker.source.journals import commit_journals
from kafkasup.worker.source.source import Source
from kafkasup.worker.source.standing import Standing

_LEAVE_S = 5


class Engine:
    """Lives as long as its consumer."""

    def __init__(self, runtime: Runtime, executors: Executors, membership: Membership, fetch_size: FetchSize) -> None:
        settings, topics = runtime.settings, runtime.cluster.wanted
        self._runtime = runtime
        self._now = runtime.clock.now
        self._membership = membership
        self._executors = list(dict.fromkeys(executors.values()))
        takes_over = runtime.disk.record_member(membership, topics)
        config = membership.config(settings) | fetch_config(runtime, fetch_size)
        self._member = runtime.cluster.member(config, topics, self)
        self._standing = Standing(runtime, self._member, membership, takes_over=takes_over)
        queues = {route: each.queue for route, each in executors.items()}
        self._source = Source(runtime, self._member, self._standing, fetch_size, queues)
        self._channel: Channel = PlainChannel(self._member, runtime.clock)
        if membership.transactional_id:
            self._channel = Transactions(runtime, self._member, membership.transactional_id)
        self._commits = Commits(runtime, self._channel, self._source.intake.owner, self._source.committed)
        self._rounds = None if settings.commit_mode == "interval" else Rounds(runtime, self._commits)
        self._hand_over = HandOver(runtime, self._source, executors, self._commits)
        self._reclaims = Reclaims(runtime, self._source, self._commits, self._hand_over)

    def run(self, relay: Relay) -> bool:
        """Returns True if the relay's next thread is to go on with it.

        Otherwise it is closed, because the worker ends or because it takes a new consumer to go on.
        """
        runtime, shutdown = self._runtime, self._runtime.shutdown
        left = goes_on = False
        self._member.adopt()
        try:
            with shutdown.on_error(unless=CLIENT_ERRORS):  # Before the close, which waits for what is left unsettled.
                wait_s = 0.0
                while not (shutdown.requested or self._standing.must_rejoin):
                    if goes_on := relay.is_wanted:
                        return True
                    runtime.turns[self._membership.id] = self._now()
                    wait_s = self._turn(wait_s)
                self._hand_over.drain()
                if self._membership.is_static and (shutdown.leave_group or self._standing.must_leave):
                    left = self._member.leave(self._now() + _LEAVE_S)
        finally:
            if not goes_on:
                self._close()
        if left:
            runtime.disk.forget_member(self._membership)
        return False

    def _turn(self, wait_s: float) -> float:
        """Returns how long the next may wait for records."""
        source, commits = self._source, self._commits
        # Fetching comes first: after a long handler it tells of a loss before anything is committed.
        # The news that another has taken our id comes behind all that is prefetched, but a commit fails at once.
        source.fetch(
            wait_s, catches_up=any(each.is_behind for each in self._executors), may_hold=not commits.is_failing
        )
        commits.keep_trust(now := self._now(), source.partitions)
        if commits.breakdown and not self._runtime.shutdown.requested:
            raise MemberBroken(commits.breakdown)
        source.follow_pauses()
        if not self._standing.may_work(now):
            return SHORT_WAIT_S
        self._reclaims.tick(now)
        if not source.claims.wanted:
            self._standing.settled(now)
        elif commits.is_at_rest:  # One on its way may be for an earlier assignment of a partition that is wanted.
            source.claim()
        waits = [4 * SHORT_WAIT_S] if source.claims.wanted else []
        waits += [] if self._rounds is None else [self._rounds.advance(list(source.intake.owner.live), now)]
        waits += commits.tick(now, source.partitions), source.intake.resume_those_with_room(now)
        return min(*waits, *[each.work() for each in self._executors])

    def _close(self) -> None:
        self._channel.close()
        # There are none, unless we are here by an exception. Then the journals carry the progress over.
        self._hand_over.release(self._source.partitions(), commit=False)
        self._runtime.assignments.pop(self._membership.id, None)
        try:
            self._member.close()
        finally:
            self._runtime.turns.pop(self._membership.id, None)

    # The client calls these two from inside a fetch.

    def assigned(self, partitions: list[PartitionId]) -> None:
        self._source.assigned(partitions)

    def released(self, partitions: list[PartitionId], *, lost: bool) -> None:
        unclaimed, feeds = self._source.released(partitions), self._source.feeds
        if held := [feeds[which].partition for which in partitions if which in feeds]:
            # The core first, since writing to the log can block.
            if lost:
                self._hand_over.abandon(held)
                logger.warning("Lost {}: the group no longer counted this member in.", ", ".join(map(str, held)))
            else:
                self._hand_over.close(held)
                logger.info("Handing over {}.", ", ".join(map(str, held)))
            self._hand_over.release(held, commit=not lost, meanwhile=partial(self._keep_others_going, lost=lost))
        if not lost:
            commit_journals(self._member, self._runtime.disk, self._runtime.random, unclaimed)

    def _keep_others_going(self, *, lost: bool) -> None:
        """The client delivers nothing just now, but the partitions that stay may have a backlog."""
        self._source.follow_pauses()
        if self._membership.transactional_id and not lost:  # Their outputs wait for that.
            self._commits.tick(self._now(), self._source.partitions)
        for executor in self._executors:
            if executor.queue.is_shared:  # Otherwise this thread would run the handlers.
                executor.work()
