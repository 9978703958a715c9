"""How a commit gets to the broker: by itself, or in a transaction with the outputs of what it calls finished."""

import math
from collections.abc import Callable
from typing import Protocol

from kafkasup.shared.clock import Clock
from kafkasup.worker.core.partition import Checkpoint, Partition
from kafkasup.worker.kafka.member import CommitErrors, Member, Offsets, Stored

Checkpoints = dict[Partition, Checkpoint]
OnAnswer = Callable[[CommitErrors], None]

_IN_FLIGHT_PATIENCE_S = 3
_LOOK_EVERY_S = 0.05
_RESEND_S = 0.25
"""A commit that has landed is sent again if its answer was lost. The client waits 0.1 s before that, by default."""


class Channel(Protocol):
    """For the consumer's thread."""

    breakdown: str
    """Why it can commit nothing more, if so. It takes a new consumer to go on."""

    @property
    def room_bytes(self) -> float:
        """For the outputs of its next commit."""

    def poll(self) -> bool:
        """Passes on an answer that has come. Returns whether a commit may start, or a commit be read."""

    def start(self, checkpoints: Checkpoints, on_answer: OnAnswer) -> None:
        """`on_answer` runs inside a later `poll`, or a later fetch."""

    def wait_for(self, in_flight: Checkpoints, due: Checkpoints, until: float) -> None:
        """For a revoke, where there is no fetching: until `due` can be committed, and nothing overtake it."""

    def commit(self, checkpoints: Checkpoints, until: float) -> CommitErrors:
        """Blocks."""

    def close(self) -> None: ...


class PlainChannel:
    breakdown, room_bytes = "", math.inf

    def __init__(self, member: Member, clock: Clock) -> None:
        self._member, self._clock = member, clock

    def poll(self) -> bool:
        return True

    def start(self, checkpoints: Checkpoints, on_answer: OnAnswer) -> None:
        self._member.start_commit(offsets_of(checkpoints), on_answer)

    def wait_for(self, in_flight: Checkpoints, due: Checkpoints, until: float) -> None:
        if due.keys().isdisjoint(in_flight):
            return
        # The client may yet retry that request, after ours, and its answer cannot reach us inside a
        # callback. So look at the broker until it has landed, or for longer than the retries can take.
        partition, sent = next(iter(in_flight.items()))
        until, was_seen = self._clock.now() + _IN_FLIGHT_PATIENCE_S, False
        while (left := until - self._clock.now()) > 0:
            has_landed = self._member.committed([partition.id], left).get(partition.id, Stored()).commit == sent.commit
            if has_landed and was_seen:
                return
            self._clock.sleep(_RESEND_S if has_landed else _LOOK_EVERY_S)
            was_seen = has_landed

    def commit(self, checkpoints: Checkpoints, until: float) -> CommitErrors:
        return self._member.commit(offsets_of(checkpoints))

    def close(self) -> None:
        pass


def offsets_of(checkpoints: Checkpoints) -> Offsets:
    return {partition.id: each.commit for partition, each in checkpoints.items()}
