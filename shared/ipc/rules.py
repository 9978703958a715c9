"""What should hold for the whole group, as far as this host knows. The monitor writes it, and the workers follow."""

import contextlib
from collections.abc import Iterable
from functools import cache, lru_cache

import msgspec

from kafkasup.shared.ipc.mapped import Note
from kafkasup.shared.ipc.pauses import ALL, Pauses, read_pauses
from kafkasup.shared.ipc.rundir import RunDir, write_whole


class Rule(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A pause or a limit. It is lifted by one of the same key that is not `is_on`."""

    kind: str
    topic: str = ALL
    partition: int | None = None
    rate: float = 0.0
    is_on: bool = True
    by: str = ""
    why: str = ""
    at: float = 0.0

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.topic}/{ALL if self.partition is None else self.partition}"


class InForce(msgspec.Struct, frozen=True):
    group: str = ""
    rules: list[Rule] = []
    shares: dict[str, float] = {}
    """This host's part of each limit, by its topic."""
    slots: dict[str, dict[int, float]] = {}
    """The same for each worker."""
    is_known: bool = True
    """False until the control topic has been read, or found to be of no use. No worker joins the group before."""
    unbound: str = ""
    """Why the group's commands do not reach this host."""

    @property
    def pauses(self) -> Pauses:
        return pauses_of(self.group, self.rules)


def pauses_of(group: str, rules: Iterable[Rule]) -> Pauses:
    numbers: dict[str, set[int | None]] = {}
    for rule in rules:
        if rule.kind == "pause":
            numbers.setdefault(rule.topic, set()).add(rule.partition)
    own = {topic: frozenset(n for n in found if n is not None) for topic, found in numbers.items()}
    return Pauses(group, {topic: None if None in numbers[topic] else own[topic] for topic in numbers})


def limits_of(rules: Iterable[Rule]) -> dict[str, float]:
    return {each.topic: each.rate for each in rules if each.kind == "limit"}


def publish(run_dir: RunDir, in_force: InForce) -> None:
    _note(run_dir).write(msgspec.json.encode(in_force))


def read_in_force(run_dir: RunDir) -> InForce:
    """For the processes of one supervisor."""
    return _decoded(_note(run_dir).read() or b"{}")


def remember(run_dir: RunDir, in_force: InForce) -> None:
    """For a later start that cannot read the control topic."""
    with contextlib.suppress(OSError):  # The parent reports the disk.
        kept = InForce(in_force.group, in_force.rules, in_force.shares)
        write_whole(run_dir.rules, msgspec.json.encode(kept), durable=True)


def last_known(run_dir: RunDir, group: str) -> InForce:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        if (found := msgspec.json.decode(run_dir.rules.read_bytes(), type=InForce)).group == group:
            return found
    return InForce(group)


def all_pauses(run_dir: RunDir, in_force: InForce) -> Pauses:
    """This host's own and the group's. Raises Misconfigured for a damaged file."""
    return read_pauses(run_dir, in_force.group).joined(in_force.pauses)


@lru_cache(1)
def _decoded(data: bytes) -> InForce:
    return msgspec.json.decode(data, type=InForce)


@cache
def _note(run_dir: RunDir) -> Note:
    """Children inherit it with the fork. It is no file, because a pause must hold when the disk fails too."""
    return Note(16 << 20)
