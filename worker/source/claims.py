"""Turns an assignment into partitions that are ready for work: asks the broker, the stores and the listeners."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from kafkasup.shared.ipc.instructions import Instruction
from kafkasup.shared.logs import logger, logger_for
from kafkasup.worker.app.errors import failure_of
from kafkasup.worker.app.loader import Program
from kafkasup.worker.core.origin import PartitionId, label
from kafkasup.worker.core.partition import Start
from kafkasup.worker.host.disk import Journal
from kafkasup.worker.kafka.cluster import Cluster, Topic
from kafkasup.worker.kafka.log_bounds import Bounds
from kafkasup.worker.kafka.member import Member, Stored
from kafkasup.worker.source.claim import Claim, Claimant, epoch_to_check
from kafkasup.worker.source.listeners import Listeners
from kafkasup.worker.source.restores import Restores
from kafkasup.worker.source.starting_point import Log

_TIMEOUT_S = 2
_COMPLAIN_AFTER_S = 10


class Claimed(NamedTuple):
    start: Start
    journal: Journal
    instruction: Instruction | None


class Claims:
    def __init__(
        self,
        claimant: Claimant,
        cluster: Cluster,
        program: Program,
        listeners: Listeners,
        member: Member,
        restores: Restores,
    ) -> None:
        self._claimant, self._cluster, self._program, self._listeners = claimant, cluster, program, listeners
        self._member, self._restores, self._now = member, restores, claimant.clock.now
        self._next_try = 0.0
        self._restoring: list[PartitionId] = []
        self.wanted: dict[PartitionId, float] = {}
        """Assigned and not claimed yet, with the time of the assignment."""
        self._refused: dict[PartitionId, list[int]] = {}
        """For the next claim: the offsets of records that had an output among some that the broker refused."""

    def want(self, partitions: Iterable[PartitionId], now: float) -> None:
        self.wanted |= dict.fromkeys(partitions, now)

    def give_up(self, partitions: list[PartitionId]) -> list[PartitionId]:
        """Returns those of them that were still wanted."""
        self._restores.cancel(partitions)
        return [which for which in partitions if self.wanted.pop(which, None) is not None]

    def stop_restoring(self) -> None:
        self._restores.cancel(self.wanted)

    def remember_refused(self, which: PartitionId, offsets: list[int]) -> None:
        self._refused[which] = offsets

    def try_now(self) -> list[Claimed]:
        """Claim what can be claimed. Blocks for some seconds if the broker does not answer."""
        started = self._now()
        if started < self._next_try or not (asked := self._not_restoring()):
            return []
        claimed = self._claim(asked)
        for each in claimed:
            self._restores.hand_on(each.start.origin.partition)
            del self.wanted[each.start.origin.partition]
        if claimed:
            logger_for("took_over").info("Took over {}.", _starts(claimed))
        now = self._now()
        # As long a rest as the try took: the partitions that are at work share this thread.
        left = [self.wanted[each] for each in asked if each in self.wanted and each not in self._restoring]
        self._next_try = now + max(now - started, min(now - min(left), 1), 0.02) if left else 0.0
        return claimed

    def _not_restoring(self) -> list[PartitionId]:
        """The time of a restore does not count as a wait for the broker."""
        for which in [each for each in self._restoring if not self._restores.is_running(each)]:
            self._restoring.remove(which)
            self.wanted |= {which: self._now()} if which in self.wanted else {}
        return [each for each in self.wanted if each not in self._restoring]

    def _claim(self, asked: list[PartitionId]) -> list[Claimed]:
        claimant, cluster = self._claimant, self._cluster
        stored = self._member.committed(asked, _TIMEOUT_S)
        self._restoring += filter(self._restores.begin, stored)
        stored = {which: each for which, each in stored.items() if which not in self._restoring}
        described = cluster.describe({topic for topic, _ in stored})
        topics = {name: topic for name, topic in described.items() if isinstance(topic, Topic)}
        # Asking about a partition that has no leader would hold up the answer for all.
        bounds = cluster.logs.bounds([(name, n) for name, n in stored if name in topics and n in topics[name].led])
        logs = self._logs(bounds)
        epochs = {each: epoch_to_check(stored[each], topics[each[0]].id, log.epoch) for each, log in logs.items()}
        cuts = cluster.logs.epoch_ends({each: epoch for each, epoch in epochs.items() if epoch is not None})
        logs = {
            each: log._replace(cut=cuts.get(each)) for each, log in logs.items() if epochs[each] is None or each in cuts
        }
        uncommitted = sorted({topic for topic, number in logs if stored[topic, number].offset is None})
        counts = cluster.logs.first_counts({topic: topics[topic].partitions for topic in uncommitted})
        logs = {each: log for each, log in logs.items() if stored[each].offset is not None or each[0] in counts}
        overdue = [e for e in asked if e not in self._restoring and self._now() - self.wanted[e] > _COMPLAIN_AFTER_S]
        if silent := [label(each) for each in overdue if each not in logs]:
            text = f"The broker has not yet said where to start {', '.join(silent)}. Still asking."
            claimant.problems.report(("claim", silent[0]), text, lasts_s=10)
        claims: list[Claim] = []
        try:
            # A store that does not answer costs a timeout for each. Those that have been tried go to the back.
            until = self._now() + _TIMEOUT_S
            for which in [each for each in self.wanted if each in logs]:
                known = topics[which[0]].id, stored[which], logs[which], counts.get(which[0], 0)
                claim = Claim(claimant, which, *known, self._restores.shard_of(which))
                claims += [claim] if self._attempt([claim], "its store", claim.ask_store) else []
                self.wanted[which] = self.wanted.pop(which)
                if self._now() > until:
                    break
            if claims and not self._attempt(claims, "an assign listener", lambda: self._ask_listeners(claims, bounds)):
                return []
            for claim in claims:
                claim.follow_instruction()
            claimed = [
                Claimed(*claim.start(self._refused.pop(claim.which, [])), claim.instruction)
                for claim in self._with_fresh_logs(claims)
                if claim.settle() and self._attempt([claim], "its store", partial(claim.move_store, self._member))
            ]
        finally:
            self._program.close_stores()
        self._tell_of_missing_commits(claimed, stored)
        return claimed

    def _tell_of_missing_commits(self, claimed: list[Claimed], stored: Mapping[PartitionId, Stored]) -> None:
        settings = self._claimant.settings
        new = [each for each in claimed if stored[each.start.origin.partition].offset is None]
        starts = _starts([each for each in new if each.start.origin.partition[0] not in self._claimant.routes.internal])
        if starts and settings.start_alone is None:
            logger.info(
                "Group {} has no commit for these partitions, and starts at {}. They are new to it, or its offsets "
                "have expired.",
                settings.group,
                starts,
            )

    def _with_fresh_logs(self, claims: list[Claim]) -> list[Claim]:
        """A start past the log's end may only be newer than our look at the log. That must not pass for a reset."""
        doubtful = [claim for claim in claims if (claim.offset or 0) > claim.log.end]
        logs = self._logs(self._cluster.logs.bounds([claim.which for claim in doubtful]))
        # With yet another leader, the log may have been cut again.
        fresh = [claim for claim in doubtful if claim.which in logs and logs[claim.which].epoch == claim.log.epoch]
        for claim in fresh:
            claim.log = logs[claim.which]._replace(cut=claim.log.cut)
        return [claim for claim in claims if claim not in doubtful or claim in fresh]

    def _logs(self, bounds: dict[PartitionId, Bounds]) -> dict[PartitionId, Log]:
        fallbacks = self._cluster.logs.fallbacks(bounds)
        return {
            each: Log(bounds[each].first, bounds[each].end, at, bounds[each].epoch) for each, at in fallbacks.items()
        }

    def _ask_listeners(self, claims: list[Claim], bounds: dict[PartitionId, Bounds]) -> None:
        targets = self._listeners.ask_where_to_start({claim.which: claim.offset for claim in claims})
        if self._claimant.settings.backfill:  # Its range stands.
            return
        offsets = self._cluster.logs.offsets_of(targets, bounds)
        if len(offsets) < len(targets):
            raise TimeoutError("The broker did not say which offsets the chosen times stand for.")
        for claim in claims:
            if claim.which in offsets:
                claim.start_at(offsets[claim.which], "an assign listener")

    def _attempt(self, claims: list[Claim], who: str, step: Callable[[], None]) -> bool:
        """For a step that runs the user's code. If it fails the partitions wait, and it is tried again."""
        try:
            step()
        except BaseException as error:
            names, failure = ", ".join(label(claim.which) for claim in claims), failure_of(error)
            text = f"{names} cannot start, because {who} raised {type(error).__name__}: {failure.message}"
            self._claimant.problems.report(("claim", who), text, lasts_s=10, detail=failure.trace)
            return False
        return True


def _starts(claimed: list[Claimed]) -> str:
    starts = sorted((each.start.origin.partition, each.start.progress.commit_point) for each in claimed)
    return ", ".join(f"{label(which)}@{position}" for which, position in starts)
