"""One consumer's state in its group: whether it is let in, what it subscribes to, and when it must join again."""

import math
from collections.abc import Callable

from confluent_kafka import KafkaError

from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.logs import logger_for
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.counts import Counts
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.member import Member
from kafkasup.worker.kafka.membership import Membership
from kafkasup.worker.kafka.owners import ANY_MEMBER

_REFUSAL_GRACE_S = 5
"""A refusal to join may be due to an old id of ours that is being retired just now."""
_ASK_AGAIN_S, _HOLD_S = 5, 0.5


class GroupState:
    def __init__(
        self, cluster: Cluster, disk: Disk, counts: Counts, member: Member, membership: Membership, *, takes_over: bool
    ) -> None:
        """A member that takes over a static id looks for partitions with no owner. See `kafka/owners.py`."""
        self.must_rejoin = self.must_leave = False
        """It takes a new consumer to go on. With the second, this one has to leave the group first."""
        self._cluster, self._disk, self._counts, self._member = cluster, disk, counts, member
        self.membership = membership
        self._refusal: tuple[str, float] | None = None
        self._answer: Callable[[], set[PartitionId] | KafkaError | None] | None = None
        self._asks_at = 0.0 if takes_over else math.inf
        self._first_asked = math.inf if takes_over else -math.inf
        self._is_takeover = takes_over
        """Then the first assignment is no rebalance."""
        self._rebalance_began: float | None = None
        self._is_assigned = False

    def may_work(self, now: float) -> bool:
        """Call on each turn. Raises Misconfigured if the group will not have this member."""
        member = self._member
        if self._refusal is not None and now > self._refusal[1]:
            raise Misconfigured(self._refusal[0])
        if member.joined and self._finds_unowned(now):
            logger_for("rejoining").info(
                "Some partitions have no owner. Leaving and joining again, to start a rebalance."
            )
            self.must_rejoin = self.must_leave = True
        if (wanted := self._cluster.wanted) and wanted != member.topics:
            self._disk.record_member(self.membership, wanted)
            member.subscribe(wanted)
        # The answer takes a few ms. Once records run, leaving would have to wait for them.
        return member.joined and not self.must_rejoin and now >= self._first_asked + _HOLD_S

    def rejoin(self) -> None:
        self.must_rejoin = True

    def refused(self, why: str, now: float) -> None:
        self._refusal = self._refusal or (why, now + _REFUSAL_GRACE_S)

    def released(self, now: float) -> None:
        self._rebalance_began, self._is_assigned = self._rebalance_began or now, False

    def assigned(self, now: float) -> None:
        if not self._is_takeover:
            self._rebalance_began, self._is_assigned = self._rebalance_began or now, True
        self._is_takeover, self._refusal = False, None

    def settled(self, now: float) -> None:
        """A rebalance is timed from its first callback until all its partitions are claimed."""
        if self._is_assigned and self._rebalance_began is not None:
            self._counts.add("rebalance_ms", max(round((now - self._rebalance_began) * 1000), 0))
            self._counts.add("rebalances")
            self._rebalance_began, self._is_assigned = None, False

    def _finds_unowned(self, now: float) -> bool:
        """Whether it falls to this member to mend that."""
        owners = self._cluster.owners
        if (mender := owners.mender) and (mender == ANY_MEMBER or self._member.is_called(mender)):
            owners.mender = ""
            return True
        if now >= self._asks_at:
            self._answer, self._asks_at = self._cluster.ask_for_unowned(), math.inf
            self._first_asked = min(self._first_asked, now)
        if self._answer is None or (unowned := self._answer()) is None:
            return False
        self._answer = None
        if isinstance(unowned, KafkaError):
            self._asks_at = now + _ASK_AGAIN_S
            return False
        self._first_asked = -math.inf
        return bool(unowned)
