"""A topic of which some partitions take no writes, for lack of a leader or of replicas in sync.

An output that waited for one would hold back all that is written with it. So `send` refuses it, and its record waits.
"""

import random

from kafkasup.shared.api.outputs import ANY_PARTITION, Destination, Output
from kafkasup.worker.app.errors import Unwritable

_MIX, _SEED, _WORD = 0x5BD1E995, 0x9747B28C, 0xFFFFFFFF


class Stalled(Destination, frozen=True, kw_only=True):
    stalled: frozenset[int]
    places_as_java: bool = True
    """With another partitioner, any key may lead to one of those."""

    def check(self, output: Output) -> None:
        super().check(output)
        if self.blocks(output):
            raise unwritable(output.topic)

    def blocks(self, output: Output) -> bool:
        """One that may go anywhere is given a partition that works."""
        if output.partition == ANY_PARTITION and output.key is None and len(self.stalled) < self.partitions:
            output.partition = random.choice([each for each in range(self.partitions) if each not in self.stalled])
        if output.partition != ANY_PARTITION:
            return output.partition in self.stalled
        return not self.places_as_java or partition_of(output.key or b"", self.partitions) in self.stalled


def unwritable(topic: str) -> Unwritable:
    return Unwritable(
        f"The partition of topic {topic} that an output goes to has no leader, or too few replicas in sync. "
        "The record waits until its brokers are back."
    )


def partition_of(key: bytes, partitions: int) -> int:
    """As Java's producer chooses it, by MurmurHash2. The client has no call that tells."""
    state, whole = _SEED ^ len(key), len(key) - len(key) % 4
    for at in range(0, whole, 4):
        word = int.from_bytes(key[at : at + 4], "little") * _MIX & _WORD
        state = (state * _MIX ^ (word ^ word >> 24) * _MIX) & _WORD
    if rest := key[whole:]:
        state = (state ^ int.from_bytes(rest, "little")) * _MIX & _WORD
    state = (state ^ state >> 13) * _MIX & _WORD
    return ((state ^ state >> 15) & _WORD >> 1) % partitions
