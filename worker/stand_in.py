"""Keeps a consumer's other partitions flowing while a revoke waits for a long call.

Until the revoke returns, the client fetches nothing and answers no commit. So a second client, which joins no group,
fetches in its place, and commits wait for their answers.
"""

import math

from kafkasup.shared.clock import Clock
from kafkasup.shared.logs import logger
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.kafka.member import CLIENT_ERRORS, Member
from kafkasup.worker.sink.commits import Commits
from kafkasup.worker.source.source import Source

_NEEDED_AFTER_S = 0.5


class StandIn:
    """For one revoke. Close it before that returns."""

    def __init__(
        self, member: Member, source: Source, commits: Commits, clock: Clock, leaving: list[Partition]
    ) -> None:
        self._member, self._source, self._commits, self._now = member, source, commits, clock.now
        self._leaving = [source.feeds[each.id] for each in leaving]
        self._staying = [feed.partition for feed in source.feeds.values() if feed.partition not in leaving]
        self._needed_at, self._is_at_work = clock.now() + _NEEDED_AFTER_S if self._staying else math.inf, False

    def turn(self) -> None:
        if (now := self._now()) < self._needed_at:
            return
        try:
            if not self._is_at_work:
                self._is_at_work = True
                self._member.begin_stand_in([each.id for each in self._staying])
                self._source.intake.interrupt(self._leaving, until=math.inf)
                self._source.rebalanced()
            self._source.fetch(0)
            self._source.intake.resume_those_with_room(now)
            self._commits.tick_in_a_revoke(self._staying, now)
        except CLIENT_ERRORS as error:  # To let it out would end the revoke, with calls still running.
            logger.warning("The other partitions have to wait for this hand-over: {}", error)
            self._needed_at = math.inf

    def close(self) -> None:
        if self._is_at_work:
            self._member.end_stand_in()
            self._source.rebalanced()
