"""Lets go of partitions, so that nothing of ours overlaps their next owner."""

import math
from collections.abc import Callable, Iterable

from kafkasup.shared.config.client_settings import max_poll_interval_s
from kafkasup.shared.errors import EXIT_CRASHED, EXIT_DRAIN_MISSED
from kafkasup.shared.logs import logger
from kafkasup.worker.app.forks import end_if_forked
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.run.executor import Executors
from kafkasup.worker.runtime import SHORT_WAIT_S, Runtime
from kafkasup.worker.sink.commits import Commits
from kafkasup.worker.source.listeners import tell_of_release
from kafkasup.worker.source.source import Source

_CANCEL_S = 0.7
"""For cancelled calls to unwind. The last commit has to fit in the same grace past the deadline."""
_LOOK_EVERY_S = 0.002


class HandOver:
    def __init__(self, runtime: Runtime, source: Source, executors: Executors, commits: Commits) -> None:
        self._runtime = runtime
        self._clock, self._shutdown = runtime.clock, runtime.shutdown
        self._source = source
        self._executors = executors
        self._commits = commits
        # The group waits for a revoke no longer than max.poll.interval.ms.
        self._patience_s = min(runtime.settings.drain_timeout, 0.8 * max_poll_interval_s(runtime.settings))

    def close(self, partitions: list[Partition]) -> None:
        """Start no more records of these."""
        with self._runtime.core as core:
            core.close(partitions)

    def abandon(self, partitions: list[Partition]) -> None:
        """Start no more records of these, and write no more of their outputs."""
        with self._runtime.core as core:
            unsent = {str(each): each.outbox.records for each in partitions if each.outbox.entries}
            core.abandon(partitions)
        if unsent:
            text = "{} records of {} will run again, because the broker has not confirmed their outputs."
            logger.warning(text, sum(unsent.values()), ", ".join(unsent))

    def drain(self) -> None:
        """Finish and commit all that runs. Polling goes on meanwhile, so that a long drain keeps membership."""
        source, commits, clock = self._source, self._commits, self._clock.now
        self.close(source.partitions())
        source.intake.interrupt(source.feeds.values(), until=math.inf)
        deadline = clock() + self._runtime.settings.drain_timeout
        commits.hurry()
        while clock() < min(deadline, self._shutdown.deadline) and not commits.breakdown:
            if not (_under_way(source.partitions()) or commits.in_flight):
                if not commits.uncommitted(source.partitions()):
                    break
                commits.hurry(within_s=0.02)
            commits.keep_trust(clock(), source.partitions)
            commits.tick(clock(), source.partitions)
            source.fetch(SHORT_WAIT_S)
        self.release(source.partitions(), commit=True, deadline=deadline)

    def release(
        self,
        partitions: list[Partition],
        *,
        commit: bool,
        deadline: float = math.inf,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        """Drop what is queued, and wait for what runs and for its outputs. Even after a loss what runs is
        waited for, since they may come straight back, but nothing more of them is written.

        If time runs out, async calls are cancelled. If a call outlasts that, this never returns: the process ends.
        """
        end_if_forked()
        (self.close if commit else self.abandon)(partitions)
        deadline = min(deadline, self._clock.now() + self._patience_s)
        while _under_way(partitions) and self._clock.now() < min(deadline, self._shutdown.deadline):
            self._confirm(partitions, deadline)
            meanwhile()
            self._clock.sleep(_LOOK_EVERY_S)
        self._cut_short(partitions)
        if missed := _running(partitions):
            self.close(partitions := self._source.partitions())
            self._shutdown.request(0, exit_code=EXIT_DRAIN_MISSED)
            if self._shutdown.exit_code != EXIT_CRASHED:
                logger.error(
                    "Handlers on {} did not end within drain_timeout. A thread cannot be killed, so this process "
                    "ends, and their records will run again.",
                    ", ".join(map(str, missed)),
                )
        elif partitions:
            with self._runtime.core as core:
                offsets = {each.id: core.checkpoint(each).progress.commit_point for each in partitions}
            tell_of_release(self._runtime, offsets, lost=not commit)
        if commit:
            self._commits.settle(partitions, deadline)
            self.abandon(partitions)
        if missed:
            # Returning would hand the partitions over while their handlers still run.
            self._shutdown.park()
        for partition in partitions:
            self._source.let_go(partition)

    def _confirm(self, partitions: list[Partition], deadline: float) -> None:
        """After a freeze, outputs are written only once a commit has shown that their partition is still ours."""
        self._commits.keep_trust(self._clock.now(), self._source.partitions)
        if doubted := [each for each in _unanswered(partitions) if each.committed is None]:
            self._commits.settle(doubted, deadline)
            self.abandon([each for each in doubted if each.committed is None])

    def _cut_short(self, partitions: list[Partition]) -> None:
        """What is still under way gets a moment more, if that can end it."""
        cancelled = list(filter(self._cancel, _running(partitions)))
        if cancelled and self._shutdown.exit_code != EXIT_CRASHED:
            logger.warning(
                "Async calls on {} did not end within drain_timeout, and are cancelled. Their records will run again.",
                ", ".join(map(str, cancelled)),
            )
        until = self._clock.now() + _CANCEL_S
        while (_running(cancelled) or _unanswered(partitions)) and self._clock.now() < until:
            self._clock.sleep(_LOOK_EVERY_S)
        self.abandon(_unanswered(partitions))

    def _cancel(self, partition: Partition) -> bool:
        with self._runtime.core as core:
            core.lending.recall(partition, cancels=True)
        could = [self._executors[branch.route.number].cancel(partition) for branch in partition.branches]
        return any(could)


def _running(partitions: Iterable[Partition]) -> list[Partition]:
    return [partition for partition in partitions if partition.running]


def _unanswered(partitions: Iterable[Partition]) -> list[Partition]:
    return [partition for partition in partitions if partition.outbox.awaits_answer]


def _under_way(partitions: Iterable[Partition]) -> bool:
    return any(partition.is_under_way for partition in partitions)
