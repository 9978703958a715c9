"""What may keep a ready job from starting: rate limits, an outage's permits, and the quarantine of suspects.

They apply as a job is taken, so that one which has waited for its key or a thread starts no burst.
"""

import enum

from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.group_limits import GroupLimits
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.core.policy import Outside, Policy
from kafkasup.worker.core.suspects import Quarantine

LATE_S = 0.05
"""How much unused time a rate limit makes up for. Threads are woken only every few milliseconds."""


class Refusal(enum.Enum):
    THIS_BRANCH = enum.auto()
    ALL = enum.auto()


class Throttle:
    def __init__(self, policy: Policy, outside: Outside) -> None:
        self.has_limits = bool(policy.partition_gap_s or outside.take_rate)
        self.quarantine, self.group_limits = Quarantine(), GroupLimits()
        self._gap_s, self._take_rate = policy.partition_gap_s, outside.take_rate
        self._next_start: dict[int, float] = {}
        """By token."""

    def is_calm(self, now: float) -> bool:
        """Whether records may start with no look at each."""
        self.quarantine.prune(now)
        return not (self.has_limits or self.group_limits.shares or self.quarantine.is_active)

    def refuses(self, partition: Partition, branch: Branch, job: Job, now: float, *, is_busy: bool) -> Refusal | None:
        """With None the job has paid for its start. `is_busy` says whether anything runs that a crash would repeat."""
        history, who, breaker = job.history, (partition.token, job.offset), branch.handler.breaker
        needs_permit = partition.is_slowed(branch) and not (history and history.has_permit)
        next_start, is_limited = self._next_start.get(partition.token, 0.0), branch.handler.rules.is_limited
        if (is_limited and now < next_start) or (needs_permit and now < breaker.next_permit):
            return Refusal.THIS_BRANCH
        shares = self.group_limits.of(partition.id[0], branch.handler.rules)
        if not all(each.has_room(now) for each in shares):
            return Refusal.THIS_BRANCH
        if not self.quarantine.may_start(who, history.suspect if history else None, others_busy=is_busy, now=now):
            return Refusal.THIS_BRANCH
        if is_limited and self._take_rate is not None and not self._take_rate(job.records, now):
            self.quarantine.ended(who)
            return Refusal.ALL
        for share in shares:
            share.pay(job.records)
        if needs_permit:
            breaker.take_permit(now)
        if history is not None:
            history.started()
        if is_limited:
            self._next_start[partition.token] = max(next_start, now - LATE_S) + job.records * self._gap_s
        return None

    def forget(self, partition: Partition) -> None:
        self._next_start.pop(partition.token, None)
