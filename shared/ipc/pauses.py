"""What an operator has paused on this host. It is a file, so it outlives workers and the supervisor."""

from collections.abc import Collection, Mapping

import msgspec

from kafkasup.shared.config.kinds import format_ranges
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.ipc.rundir import RunDir, write_whole

ALL = "*"
"""As a topic: every one, later ones too."""


class Pauses(msgspec.Struct, frozen=True):
    group: str
    topics: dict[str, frozenset[int] | None] = {}
    """None stands for all partitions, later ones too."""
    version: int = 1

    def __str__(self) -> str:
        if ALL in self.topics:
            return "all topics"
        listed = sorted(self.topics.items())
        return ", ".join(name if own is None else f"{name}[{format_ranges(sorted(own))}]" for name, own in listed)

    def covers(self, partition: tuple[str, int]) -> bool:
        numbers = self.topics.get(partition[0], ())
        return numbers is None or partition[1] in numbers or ALL in self.topics

    def joined(self, other: "Pauses") -> "Pauses":
        both = self
        for topic, numbers in other.topics.items():
            both = both.adding(topic, numbers or ())
        return both

    def lifted_in(self, later: "Pauses", counts: Mapping[str, int]) -> "Pauses":
        """`counts` has each topic's number of partitions."""
        lifted: dict[str, frozenset[int] | None] = {}
        for topic, numbers in self.topics.items():
            if topic not in later.topics:
                lifted[topic] = numbers
            elif gone := {n for n in numbers or range(counts.get(topic, 0)) if not later.covers((topic, n))}:
                lifted[topic] = frozenset(gone)
        return Pauses(self.group, lifted)

    def adding(self, topic: str, numbers: Collection[int]) -> "Pauses":
        """No `numbers` means the whole topic."""
        before = self.topics.get(topic, frozenset())
        after = before.union(numbers) if numbers and before is not None else None
        return Pauses(self.group, self.topics | {topic: after})

    def without(self, topic: str, numbers: Collection[int], partitions: int) -> "Pauses":
        before = self.topics.get(topic, frozenset())
        left = frozenset(range(partitions) if before is None else before).difference(numbers) if numbers else None
        others = {name: own for name, own in self.topics.items() if name != topic}
        return Pauses(self.group, others | {topic: left} if left else others)


def read_pauses(run_dir: RunDir, group: str) -> Pauses:
    """Raises Misconfigured for a damaged file, since to go on would undo a pause."""
    try:
        pauses = msgspec.json.decode(run_dir.pauses.read_bytes(), type=Pauses)
    except FileNotFoundError:
        return Pauses(group)
    except msgspec.DecodeError as error:
        raise Misconfigured(f"{run_dir.pauses} is damaged ({error}). Deleting it resumes everything.") from None
    return pauses if pauses.group == group else Pauses(group)


def write_pauses(run_dir: RunDir, pauses: Pauses) -> None:
    write_whole(run_dir.pauses, msgspec.json.encode(pauses, order="deterministic"), durable=True)
