"""Takes static ids that nobody will use again out of their group.

Such an id keeps its partitions until its session expires, and there is no admin call to remove it. So
we end its open transaction, join with it, commit what its journals know, and leave.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from types import SimpleNamespace
from typing import Any

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.client_settings import session_timeout_s
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.logs import logger
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.kafka.member import Listener, Member
from kafkasup.worker.kafka.membership import Membership
from kafkasup.worker.kafka.transactor import fence
from kafkasup.worker.source.journals import commit_journals

_WAIT_FOR_OTHERS_S = 1.2


@dataclass
class Retirement:
    settings: Settings
    disk: Disk
    stranded: list[Membership]
    clock: Clock = field(default_factory=Clock)
    random: Random = field(default_factory=Random)
    new_member: Callable[[dict[str, Any], list[str], Listener], Member] = Member
    new_producer: Callable[[dict[str, Any]], Any] | None = None

    def __post_init__(self) -> None:
        self._joining = {each.id for each in self.stranded}

    def start(self) -> list[threading.Thread]:
        """All at once, because the rebalance that the first leave starts waits for the other ids to show up."""
        threads = [
            threading.Thread(target=self.retire, args=[each], name="retire", daemon=True) for each in self.stranded
        ]
        for thread in threads:
            thread.start()
        return threads

    def retire(self, membership: Membership) -> None:
        if membership.transactional_id:
            fence(self.settings, membership.transactional_id, self.clock, self.new_producer)
        began = self.clock.now()

        def released(partitions: list[PartitionId], *, lost: bool) -> None:
            if not lost:  # In the revoke that the leave brings, no rebalance can come before the commit.
                commit_journals(member, self.disk, self.random, partitions)

        listener = SimpleNamespace(assigned=lambda _: None, released=released)
        member = self.new_member(membership.config(self.settings), membership.topics, listener)
        # A leave voids the joins that are under way, and the client makes only one a second.
        while self._joining and self.clock.now() < began + _WAIT_FOR_OTHERS_S:
            member.fetch(1, 0.02)
            if member.joined:
                self._joining.discard(membership.id)
        if member.leave(began + session_timeout_s(self.settings)):
            logger.info("Retired member {}, which is no longer used.", membership.id)
        member.close()
        # If we could not get in, its session has run out meanwhile.
        self.disk.forget_member(membership)
