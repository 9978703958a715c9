"""The coordinator of one classic group of static members. Eager members own nothing when they join."""

import itertools
from dataclasses import dataclass, field

from confluent_kafka import ConsumerGroupState, KafkaError

STABLE = ConsumerGroupState.STABLE
PREPARING = ConsumerGroupState.PREPARING_REBALANCING
COMPLETING = ConsumerGroupState.COMPLETING_REBALANCING


@dataclass
class Registration:
    """What the coordinator knows of one static id."""

    member_id: str
    client: object
    """Gets `joined(member_id, generation)`, `synced(assignment)`, `refused(code)` and `expired()`."""
    topics: list
    session_s: float
    heard_at: float
    owned: list
    """As it said when it joined."""
    assignment: list = field(default_factory=list)
    is_waiting: bool = True
    """For the answer to its join. Its session does not run out meanwhile."""
    is_syncing: bool = False
    """It has that answer, and waits for its assignment."""


class Group:
    def __init__(self, broker):
        self._broker, self._scheduler = broker, broker.scheduler
        self._numbers = itertools.count()
        self.members = {}
        """By static id."""
        self.state, self.generation = STABLE, 0
        self.offsets = {}
        """For each partition: the offset, the metadata and the leader epoch."""

    def join(self, static_id, member_id, client, topics, session_s, owned):
        """Returns an error code, or None if the client is going to be told."""
        before = self.members.get(static_id)
        if member_id and (code := self.check(static_id, member_id)):
            return code
        own = Registration(
            member_id or f"{static_id}-{next(self._numbers)}", client, topics, session_s, self._scheduler.now, owned
        )
        self.members[static_id] = own
        self._expire(static_id, own)
        if before is not None:
            own.assignment = before.assignment
            if before.client is not client and (before.is_waiting or before.is_syncing):
                before.client.refused(KafkaError.FENCED_INSTANCE_ID)
        if before is not None and not member_id and self.state == STABLE:
            own.is_waiting = False
            client.joined(own.member_id, self.generation)
            client.synced(own.assignment)
        else:
            self.rebalance()
        return None

    def heartbeat(self, static_id, member_id, generation):
        if code := self.check(static_id, member_id, generation):
            return code
        self.members[static_id].heard_at = self._scheduler.now
        return KafkaError.REBALANCE_IN_PROGRESS if self.state == PREPARING else None

    def leave(self, static_id, member_id):
        if not self.check(static_id, member_id):
            self._remove(static_id)

    def commit(self, static_id, member_id, generation, offsets):
        if code := self.check(static_id, member_id, generation):
            return code
        if self.state == COMPLETING:
            return KafkaError.REBALANCE_IN_PROGRESS
        self.members[static_id].heard_at = self._scheduler.now
        self.offsets |= offsets
        return None

    def evict(self, static_id):
        """As when its session runs out, or an administrator removes it."""
        self.members[static_id].client.expired()
        self._remove(static_id)

    def renew_sessions(self):
        for own in self.members.values():
            own.heard_at = self._scheduler.now

    def rebalance(self):
        for own in self.members.values():
            if own.is_syncing:
                own.is_syncing = False
                own.client.refused(KafkaError.REBALANCE_IN_PROGRESS)
        self.state = PREPARING
        if all(own.is_waiting for own in self.members.values()):
            self.state, self.generation = COMPLETING, self.generation + 1
            for own in self.members.values():
                own.is_waiting, own.is_syncing, own.heard_at = False, True, self._scheduler.now
                own.client.joined(own.member_id, self.generation)
            self._scheduler.after(4 * self._broker.latency_s(), lambda at=self.generation: self._complete(at))

    def _complete(self, generation):
        if (self.state, self.generation) == (COMPLETING, generation):
            self.state = STABLE
            members = list(self.members.values())
            for own, assignment in zip(
                members, _assign(members, self._broker.logs, self._scheduler.random), strict=True
            ):
                own.assignment, own.is_syncing = assignment, False
                own.client.synced(assignment)

    def check(self, static_id, member_id, generation=None):
        if static_id not in self.members:
            return KafkaError.UNKNOWN_MEMBER_ID
        if self.members[static_id].member_id != member_id:
            return KafkaError.FENCED_INSTANCE_ID
        return KafkaError.ILLEGAL_GENERATION if generation not in (None, self.generation) else None

    def _expire(self, static_id, own):
        if self.members.get(static_id) is own:
            if own.is_waiting or not self._broker.is_up:
                own.heard_at = self._scheduler.now
            if (left_s := own.heard_at + own.session_s - self._scheduler.now) > 1e-6:
                self._scheduler.after(left_s, lambda: self._expire(static_id, own))
            else:
                self.evict(static_id)

    def _remove(self, static_id):
        del self.members[static_id]
        self.rebalance()


def _assign(members, partitions, random):
    """Even shares that move little. A partition that has to move goes to nobody until its owner has let go of it."""
    owners = {which: number for number, own in enumerate(members) for which in own.owned}
    shares = [[] for _ in members]
    readers = {which: [n for n, own in enumerate(members) if which[0] in own.topics] for which in partitions}
    for which in sorted(partitions, key=lambda which: (which not in owners, random.random())):
        if owners.get(which) in readers[which]:
            shares[owners[which]].append(which)
        elif readers[which]:
            min((shares[n] for n in readers[which]), key=lambda share: (len(share), random.random())).append(which)
    for share in shares:
        for which in list(share):
            if len(smallest := min((shares[n] for n in readers[which]), key=len)) < len(share) - 1:
                share.remove(which)
                smallest.append(which)
    return [sorted(which for which in share if owners.get(which, n) == n) for n, share in enumerate(shares)]
