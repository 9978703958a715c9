"""All that the engine keeps in the run directory, and finds there. The simulation has a model of these classes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from kafkasup.shared.ipc.deaths import Death, death_path, read_death
from kafkasup.shared.ipc.instructions import Instruction, read_instruction, remove_instruction
from kafkasup.shared.ipc.mapped import FIRST_WORD, MappedWords, map_words, read_words
from kafkasup.shared.ipc.misses import Miss, note_miss
from kafkasup.shared.ipc.rundir import RunDir, discard, write_whole
from kafkasup.worker.core.ledger import FIRST_CELL
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.host.limits import Allowance
from kafkasup.worker.host.local_copy import LocalCopy, open_copy, remove_unused
from kafkasup.worker.kafka.membership import Membership

_LEDGER_STAMP = int.from_bytes(b"ksjourn1", "little")
_ATTEMPTS_STAMP, _ATTEMPTS_1_STAMP = (int.from_bytes(each, "little") for each in (b"ksattem2", b"ksattem1"))
"""A row of version 1 is a valid one of version 2."""


class Leftovers(NamedTuple):
    """Of an assignment that ran on this host."""

    ledger: Sequence[int] | None
    attempts: Sequence[int]
    death: Death | None


class Journal:
    """The files that hold one assignment's ledger and its attempts, named by that assignment's token."""

    def __init__(self, run_dir: RunDir, path: Path) -> None:
        self._superseded = [each for old in path.parent.glob("*") for each in (old, death_path(run_dir, old.name))]
        self._ledger = MappedWords(path, _LEDGER_STAMP, FIRST_CELL)
        self._attempts: MappedWords | None = None

    def grow_ledger(self, count: int) -> memoryview:
        return self._ledger.grow(count)

    def grow_attempts(self, count: int) -> memoryview:
        self._attempts = self._attempts or MappedWords(_attempts_path(self._ledger.path), _ATTEMPTS_STAMP, FIRST_WORD)
        return self._attempts.grow(count)

    def remove_superseded(self) -> None:
        """Call once the broker has this journal's token. Until then a crash falls back on the old one."""
        for path in self._superseded:
            discard(path)
        self._superseded = []

    def remove(self, *, keeps_attempts: bool) -> None:
        """Call once the broker has all that the ledger says. A commit may have had no room for all the attempts."""
        discard(self._ledger.path)
        if self._attempts is not None and not keeps_attempts:
            discard(self._attempts.path)


class Disk:
    """Only `open_copy` raises for a disk that is full or gone."""

    def __init__(self, run_dir: RunDir, group: str) -> None:
        self._run_dir = run_dir
        self._group = group
        self._allowances: dict[int, Allowance] = {}

    def new_journal(self, partition: PartitionId, token: int) -> Journal:
        return Journal(self._run_dir, self._journal_path(partition, token))

    def open_ledger(self, partition: PartitionId, token: int, count: int) -> memoryview:
        """The first words of another worker's. If that has none on disk, these are nobody's."""
        try:
            with self._journal_path(partition, token).open("r+b", buffering=0) as file:
                return map_words(file.fileno(), count)
        except OSError:
            return memoryview(bytearray(8 * count)).cast("q")

    def open_copy(self, changelog: PartitionId) -> LocalCopy:
        return open_copy(self._run_dir.states / f"{changelog[0]}-{changelog[1]}")

    def remove_unused_copies(self) -> None:
        remove_unused(self._run_dir.states)

    def has_journal(self, partition: PartitionId) -> bool:
        return any(self._run_dir.journals_of(partition).glob("*"))

    def leftovers(self, partition: PartitionId, token: int) -> Leftovers:
        path = self._journal_path(partition, token)
        read = partial(read_words, _attempts_path(path), header=FIRST_WORD)
        attempts = read(_ATTEMPTS_STAMP) or read(_ATTEMPTS_1_STAMP) or []
        return Leftovers(read_words(path, _LEDGER_STAMP, FIRST_CELL), attempts, read_death(self._run_dir, token))

    def instruction(self, partition: PartitionId) -> Instruction | None:
        return read_instruction(self._run_dir, self._group, partition)

    def remove_instruction(self, partition: PartitionId, instruction: Instruction) -> None:
        remove_instruction(self._run_dir, partition, instruction)

    def record_member(self, membership: Membership, topics: list[str]) -> bool:
        """Call before joining, with patterns resolved. Returns whether the id may be a member already."""
        try:
            known = (path := self._member_path(membership)).exists()
            if membership.is_static:
                write_whole(path, msgspec.json.encode(msgspec.structs.replace(membership, topics=topics)))
        except OSError:  # If this id is ever left behind, its session has to expire.
            return membership.is_static
        return known

    def forget_member(self, membership: Membership) -> None:
        discard(self._member_path(membership))

    def recorded_members(self, slot: int) -> list[Membership]:
        """Those that may still be in a group."""
        found = []
        for path in self._run_dir.members.glob(f"{slot}.*.json"):
            try:
                found.append(msgspec.json.decode(path.read_bytes(), type=Membership))
            except (OSError, msgspec.DecodeError):  # Deleted, or torn by a power cut. That id's session expires.
                discard(path)
        return found

    def note_miss(self, miss: Miss) -> None:
        note_miss(self._run_dir, miss)

    def take_allowance(self, route: int, now: float) -> bool:
        if route not in self._allowances:
            self._allowances[route] = Allowance(self._run_dir.boards / f"allowance-{route}")
        return self._allowances[route].take(now)

    def _member_path(self, membership: Membership) -> Path:
        return self._run_dir.members / f"{membership.slot}.{membership.id}.json"

    def _journal_path(self, partition: PartitionId, token: int) -> Path:
        return self._run_dir.journals_of(partition) / f"{token:016x}"


def _attempts_path(journal: Path) -> Path:
    return journal.with_suffix(".attempts")
