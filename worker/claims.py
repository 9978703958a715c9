"""Turns an assignment into partitions that are ready for work: reads the commit, the journal and the log."""

import time
from datetime import timedelta

from loguru import logger

from kafkasup.shared.client_settings import reset_policy
from kafkasup.worker.case import Case
from kafkasup.worker.cluster import Topic
from kafkasup.worker.journal import Journal, recover
from kafkasup.worker.ledger import Ledger
from kafkasup.worker.member import Member, PartitionId, label
from kafkasup.worker.metadata import Commit, new_token
from kafkasup.worker.partition import Partition
from kafkasup.worker.progress import Progress
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.scheduler import Window
from kafkasup.worker.starting_point import Log, starting_point

_TIMEOUT_S = 2
_COMPLAIN_AFTER_S = 10


class Claims:
    def __init__(self, runtime: Runtime, member: Member) -> None:
        self._runtime = runtime
        self._member = member
        self._next_try = 0.0
        self.wanted: dict[PartitionId, float] = {}
        """Assigned and not claimed yet, with the time of the assignment."""

    def try_now(self) -> list[Partition]:
        """Claim what can be claimed. Blocks for some seconds if the broker does not answer."""
        started = time.monotonic()
        if started < self._next_try:
            return []
        claimed = self._claim()
        for partition in claimed:
            del self.wanted[partition.id]
        if claimed:
            starts = (f"{label(partition.id)}@{partition.position}" for partition in claimed)
            logger.info("Took over {}.", ", ".join(starts))
        now = time.monotonic()
        # As long a rest as the try took: the partitions that are at work share this thread.
        waited = now - min(self.wanted.values(), default=now)
        self._next_try = now + max(now - started, min(waited, 1), 0.02) if self.wanted else 0.0
        return claimed

    def _claim(self) -> list[Partition]:
        cluster = self._runtime.cluster
        stored = self._member.committed(self.wanted, _TIMEOUT_S)
        described = cluster.describe({topic for topic, _ in stored}) if stored else {}
        topics = {name: topic for name, topic in described.items() if isinstance(topic, Topic)}
        # Asking about a partition that has no leader would hold up the answer for all.
        led = [(name, number) for name, number in stored if name in topics and number in topics[name].led]
        logs = self._logs(led)
        overdue = [each for each, since in self.wanted.items() if time.monotonic() - since > _COMPLAIN_AFTER_S]
        if silent := [label(each) for each in overdue if each not in logs]:
            text = f"The broker has not yet said where to start {', '.join(silent)}. Still asking."
            self._runtime.problems.report(("claim", silent[0]), text, lasts_s=10)
        opened = (self._open(each, topics[each[0]].id, *stored[each], logs[each]) for each in sorted(logs))
        return [partition for partition in opened if partition is not None]

    def _logs(self, partitions: list[PartitionId]) -> dict[PartitionId, Log]:
        cluster, policy = self._runtime.cluster, reset_policy(self._runtime.settings)
        bounds = cluster.log_bounds(partitions)
        if isinstance(policy, timedelta):
            found = cluster.offsets_at(list(bounds), time.time() - policy.total_seconds())
            return {each: Log(*bounds[each], at if at >= 0 else bounds[each][1]) for each, at in found.items()}
        return {
            each: Log(first, end, {"earliest": first, "latest": end}.get(policy))
            for each, (first, end) in bounds.items()
        }

    def _open(
        self,
        which: PartitionId,
        topic_id: int,
        offset: int | None,
        commit: Commit | None,
        log: Log,
    ) -> Partition | None:
        runtime = self._runtime
        stored = None if offset is None else Progress(offset)
        if commit is not None and commit.topic_id >> 32 != topic_id >> 32:
            commit = None  # Copied from another cluster, as MirrorMaker does. Only the offset holds here.
        if commit is not None:
            commit = recover(runtime.run_dir, which, commit)
            stored = commit.progress
        remade = commit is not None and commit.topic_id != topic_id
        start = starting_point(stored, log, remade=remade)
        if start.progress is None:
            text = (
                f"{label(which)} is not read: {start.reset}, and auto.offset.reset is none. "
                "Set the group's offset, or change that setting."
            )
            runtime.problems.report(("reset", which), text, lasts_s=10)
            return None
        position = start.progress.commit_point
        if start.reset:
            logger.warning("Reset {} to offset {}: {}.", label(which), position, start.reset)
            runtime.count("resets")
        token = new_token()
        journal = Journal(runtime.run_dir, which, token)
        window = Window(Ledger(journal.grow, start.progress), runtime.program.routes[which[0]], token)
        if commit is not None and not start.reset:
            window.suspects = {each.offset: Case(runtime.settings.attempts, each) for each in commit.suspects}
        return Partition(which, topic_id, journal, window, position)
