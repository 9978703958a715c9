"""The life of each partition that one consumer is assigned:

    wanted -> claimed -> closed -> let go
       ^                             |
       `------ claimed again --------'

A partition is let go in one way, whether the worker stops, or it is revoked or lost. So nothing of ours overlaps its
next owner. It is claimed again, with no rebalance, for a seek or a skip, a refused output, or a fenced store.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.client_settings import max_poll_interval_s
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import EXIT_CRASHED, EXIT_DRAIN_MISSED
from kafkasup.shared.ipc.instructions import Instruction
from kafkasup.shared.ipc.pauses import Pauses
from kafkasup.shared.logs import logger, logger_for
from kafkasup.worker.app.forks import end_if_forked
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.core.partition import Partition, Start, State
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.kafka.member import SHORT_WAIT_S
from kafkasup.worker.lingering import Lingering
from kafkasup.worker.orders import Orders
from kafkasup.worker.run.executor import Executors
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.sink.commits import Commits
from kafkasup.worker.source.feed import Feed
from kafkasup.worker.source.listeners import Listeners
from kafkasup.worker.source.source import Source

_CANCEL_S = 0.7
"""For cancelled calls to unwind. The last commit has to fit in the same grace past the deadline."""
_LOOK_EVERY_S, _LEAST_WAIT_S = 0.002, 2
_LONG_CALL_S = 1
"""A successor waits this long for the calls that are running. Any that take longer are finished beside it."""


@dataclass(eq=False, kw_only=True)
class Assignments:
    settings: Settings
    core: CoreLock
    clock: Clock
    shutdown: Shutdown
    listeners: Listeners
    source: Source
    executors: Executors
    commits: Commits
    lingering: Lingering | None

    def __post_init__(self) -> None:
        self.partitions = self.source.intake.partitions
        self._pauses = Pauses("")
        self._ending: dict[Feed, float] = {}
        """Those to be claimed again, with the time until which their outputs are waited for."""
        # The group waits for a revoke no longer than max.poll.interval.ms.
        self._patience_s = min(self.settings.drain_timeout, 0.8 * max_poll_interval_s(self.settings))

    def claim(self) -> None:
        """What is wanted, as far as that can be done now."""
        if not self.commits.is_at_rest:  # One on its way may be for an earlier assignment of the same partition.
            return
        queues, backfill = {route: each.queue for route, each in self.executors.items()}, self.settings.backfill
        for start, journal, instruction in self.source.claims.try_now():
            which = start.origin.partition
            self._forget_needless_calls(start, instruction)
            with self.core as core:
                partition = core.open(start, queues, self.source.intake.totals, is_paused=self._pauses.covers(which))
            is_bounded = backfill and not (start.origin.shard and start.origin.shard.layout.inputs)
            stop_at = backfill.ends.get(which, 0) if backfill and is_bounded else 2**63
            self.source.add(Feed(partition, journal, instruction, stop_at))

    def follow(self, orders: Orders) -> None:
        if orders.pauses == self._pauses:
            return
        with self.core as core:
            # Read under the lock. A resume that is stale by now would undo a pause that operators have been shown.
            self._pauses, feeds = (pauses := orders.pauses), self.source.feeds.items()
            changed = [feed for which, feed in feeds if pauses.covers(which) != (feed.partition.state is State.PAUSED)]
            for feed in changed:
                core.pause(feed.partition, pauses.covers(feed.partition.id))
        if changed:
            self.source.intake.interrupt(changed)

    def claim_again(self, feed: Feed, why: str) -> None:
        """`tick` does so once it has drained. The consumer's other partitions work on meanwhile."""
        if feed.partition.state is not State.CLOSED:
            log = logger_for("reclaiming", fenced=feed.partition.state is State.FENCED)
            self.close([feed.partition])
            log.warning("Stopping {}, to claim it again: {}.", feed.partition, why)
            self.source.intake.interrupt([feed], until=math.inf)
            # A stale owner gets no commit through, and so cannot fence the true one in return.
            self.commits.doubt([feed.partition])
            self._ending[feed] = self.clock.now() + max(self.settings.drain_timeout, _LEAST_WAIT_S)

    def tick(self, now: float) -> None:
        for feed, why in self.source.review(now):
            self.claim_again(feed, why)
        if not (self._ending and self.commits.is_at_rest):
            return
        feeds = self.source.feeds
        self._ending = {feed: until for feed, until in self._ending.items() if feeds.get(feed.partition.id) is feed}
        self.close([feed.partition for feed, until in self._ending.items() if now > until], abandons=True)
        under_way = self._under_way([feed.partition for feed in self._ending])
        drained = [feed.partition for feed in self._ending if feed.partition not in under_way]
        if self.commits.uncommitted(drained):
            self.commits.hurry()
        elif drained:
            self.let_go(drained, commit=True)
            self.source.claims.want((each.id for each in drained), now)

    def close(self, partitions: list[Partition], *, abandons: bool = False) -> None:
        """Start no more records of these. If it `abandons` them, write no more of their outputs either."""
        with self.core as core:
            unsent = {str(each): count for each in partitions if abandons and (count := each.unsent.records)}
            core.close(partitions, abandons=abandons)
        if unsent:
            text = "{} records of {} will run again, because the broker has not confirmed their outputs."
            logger.warning(text, sum(unsent.values()), ", ".join(unsent))

    def drain(self) -> None:
        """Finish and commit all that runs. Polling goes on meanwhile, so that a long drain keeps membership."""
        source, commits, clock = self.source, self.commits, self.clock.now
        self.close(self.partitions())
        source.intake.interrupt(source.feeds.values(), until=math.inf)
        began, shutdown = clock(), self.shutdown
        deadline = math.inf if shutdown.is_making_way else began + self.settings.drain_timeout
        lingering = self.lingering if shutdown.is_making_way and self.lingering and self.lingering.is_possible else None
        commits.hurry()
        while clock() < min(deadline, shutdown.deadline) and not commits.breakdown:
            may_linger = lingering is not None and clock() > began + _LONG_CALL_S and not shutdown.leave_group
            if (may_linger or not self._under_way(self.partitions())) and not commits.in_flight:
                if commits.uncommitted(self.partitions()):
                    commits.hurry(within_s=0.02)
                elif not self._under_way(self.partitions()) or (lingering and self._leave_calls_behind(lingering)):
                    break
            commits.keep_trust(clock())
            commits.tick(clock())
            source.fetch(SHORT_WAIT_S)
        self.let_go(self.partitions(), commit=True, deadline=min(deadline, shutdown.deadline))

    def has_inherited(self, partitions: list[PartitionId]) -> bool:
        return bool(self.lingering and self.lingering.calls.inherited_of(partitions))

    def let_go(
        self,
        partitions: list[Partition],
        *,
        commit: bool,
        deadline: float = math.inf,
        meanwhile: Callable[[], None] = lambda: None,
        leaving: Sequence[PartitionId] = (),
    ) -> None:
        """Drop what is queued, and wait for what runs and for its outputs. Even after a loss what runs is
        waited for, since they may come straight back, but nothing more of them is written.

        If time runs out, async calls are cancelled. If a call outlasts that, this never returns: the process ends.
        `leaving` go to another owner, so calls that the slot's last worker still has of theirs must end too.
        """
        end_if_forked()
        self.close(partitions, abandons=not commit)
        deadline = min(deadline, self.clock.now() + self._patience_s)
        calls = self.lingering.calls if self.lingering else None
        inherited = calls.inherited_of(leaving) if calls else []
        while self.clock.now() < min(deadline, self.shutdown.deadline) and (
            self._under_way(partitions) or (calls and any(map(calls.is_running, inherited)))
        ):
            self._confirm(partitions, deadline)
            meanwhile()
            self.clock.sleep(_LOOK_EVERY_S)
        if is_cut := bool(calls and calls.cut_off(inherited)):
            logger_for("cut_off").error("A call of the last worker did not end within drain_timeout, and runs again.")
        self._cut_short(partitions, partitions if is_cut else [])
        if calls:
            calls.forget(inherited)
        if missed := self._running(partitions):
            self.close(partitions := self.partitions())
            self.shutdown.request(0, exit_code=EXIT_DRAIN_MISSED)
            if self.shutdown.exit_code != EXIT_CRASHED:
                logger_for("cut_off").error(
                    "Handlers on {} did not end within drain_timeout. A thread cannot be killed, so this process "
                    "ends, and their records will run again.",
                    ", ".join(map(str, missed)),
                )
        elif partitions:
            with self.core as core:
                offsets = {each.id: core.checkpoint(each).commit.progress.commit_point for each in partitions}
            self.listeners.tell_of_release(offsets, lost=not commit)
        if commit:
            self.commits.settle(partitions, deadline)
            self.close(partitions, abandons=True)
        if missed:
            # Returning would hand the partitions over while their handlers still run.
            self.shutdown.park()
        for partition in partitions:
            self._forget(partition)

    def _leave_calls_behind(self, lingering: Lingering) -> bool:
        for partition in (left := lingering.begin(self.partitions())):
            self.source.intake.remove(self.source.feeds[partition.id])
            if partition.origin.shard is not None:
                partition.origin.shard.close()
        return bool(left)

    def _forget_needless_calls(self, start: Start, told: Instruction | None) -> None:
        """Those of the slot's last worker: its journal may have shown their end, or an operator have overruled them."""
        if self.lingering is not None and (own := self.lingering.calls.inherited_of([start.origin.partition])):
            calls, is_finished = self.lingering.calls, start.progress.is_finished
            calls.forget(
                [e for e in own if told and told.takes_a_claim and (told.kind == "seek" or told.offset == e[1])]
            )
            until = self.clock.now() + _LEAST_WAIT_S  # It clears a record's cell just before it ends the call.
            calls.forget([each for each in own if is_finished(each[1])], lambda: self.clock.now() < until)

    def _confirm(self, partitions: list[Partition], deadline: float) -> None:
        """After a freeze, outputs are written only once a commit has shown that their partition is still ours."""
        self.commits.keep_trust(self.clock.now())
        if doubted := [each for each in self._unanswered(partitions) if each.committed is None]:
            self.commits.settle(doubted, deadline)
            self.close([each for each in doubted if each.committed is None], abandons=True)

    def _cut_short(self, partitions: list[Partition], ending: list[Partition]) -> None:
        """What is still under way gets a moment more, if that can end it, or it is `ending` already."""
        cancelled = list(filter(self._cancel, self._running(partitions)))
        if cancelled and self.shutdown.exit_code != EXIT_CRASHED:
            logger_for("cut_off").warning(
                "Async calls on {} did not end within drain_timeout, and are cancelled. Their records will run again.",
                ", ".join(map(str, cancelled)),
            )
        until = self.clock.now() + _CANCEL_S
        while (self._running(cancelled + ending) or self._unanswered(partitions)) and self.clock.now() < until:
            self.clock.sleep(_LOOK_EVERY_S)
        self.close(self._unanswered(partitions), abandons=True)

    def _cancel(self, partition: Partition) -> bool:
        with self.core as core:
            core.lending.recall(partition, cancels=True)
        could = [self.executors[route].cancel(partition.token) for route in partition.routes]
        return any(could)

    def _forget(self, partition: Partition) -> None:
        self.source.intake.remove(feed := self.source.feeds[partition.id])
        with self.core as core:
            is_committed, refused = partition.committed == core.checkpoint(partition).commit, partition.refused_offsets
            core.release(partition)
        if partition.origin.shard is not None:
            partition.origin.shard.close()
        if refused:
            self.source.claims.remember_refused(partition.id, refused)
        if is_committed:
            feed.journal.remove(keeps_attempts=partition.has_attempts)

    # A job that moves on is briefly counted nowhere. Only the lock keeps these from seeing that.

    def _running(self, partitions: list[Partition]) -> list[Partition]:
        with self.core:
            return [each for each in partitions if each.running]

    def _unanswered(self, partitions: list[Partition]) -> list[Partition]:
        with self.core:
            return [each for each in partitions if each.awaits_answer]

    def _under_way(self, partitions: list[Partition]) -> list[Partition]:
        with self.core:
            return [each for each in partitions if each.is_under_way]
