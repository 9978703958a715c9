"""The model of a run directory, and of `worker/host/disk.py`. Each write is a step at which its process may end."""

import math
from collections import defaultdict

import msgspec

from kafkasup.shared.ipc.pauses import Pauses
from kafkasup.worker.core.breaker import draw_allowance
from kafkasup.worker.core.ledger import FIRST_CELL
from kafkasup.worker.host.disk import Leftovers
from kafkasup.worker.host.local_copy import LocalCopy, connect
from tests.simulation.process import Step

WHOLE = slice(None)
"""Of a memoryview, that is a view of the same words."""
_load, _store = list.__getitem__, list.__setitem__


class RunDir:
    """It outlives processes and their parent, but not a lost host."""

    def __init__(self, name, group):
        self.name = name
        self.journals = defaultdict(dict)
        """By partition, and then by token and kind."""
        self.deaths, self.members, self.allowances = {}, {}, {}
        self.copies = defaultdict(dict)
        """By changelog and partition: each database, with the process that has it."""
        self.pauses, self.instructions = Pauses(group), {}

    def member_prefix(self):
        return self.name

    def recorded(self, slot):
        return [each for each in self.members.values() if each.slot == slot]


class Words(list):
    """In place of a mapped file's memoryview."""

    __slots__ = ("_step",)
    tolist = list.copy

    def __init__(self, step, count=0):
        super().__init__([0] * count)
        self._step = step

    def __getitem__(self, at):
        return self if at == WHOLE else _load(self, at)

    def __setitem__(self, at, value):
        self._step(Step.JOURNAL)
        _store(self, at, value)

    def grow(self, count):
        self._step(Step.JOURNAL)
        self.extend([0] * (count - len(self)))
        return self


class SharedWords:
    """Another process's map of them."""

    def __init__(self, words, count, step):
        self._words, self._count, self._step = words, count, step

    def __len__(self):
        return self._count

    def __getitem__(self, at):
        assert at == WHOLE
        return self

    def __setitem__(self, at, value):
        assert at < self._count
        self._step(Step.JOURNAL)
        _store(self._words, at, value)


class Journal:
    def __init__(self, run_dir, partition, token, step):
        self._run_dir, self._files, self._token, self._step = run_dir, run_dir.journals[partition], token, step
        self._superseded = list(self._files)
        self._ledger, self._attempts = Words(step, FIRST_CELL), Words(step)
        step(Step.JOURNAL)
        self._files[token, "ledger"] = self._ledger

    def grow_ledger(self, count):
        return self._ledger.grow(count)

    def grow_attempts(self, count):
        if not self._attempts:
            self._step(Step.JOURNAL)
            self._files[self._token, "attempts"] = self._attempts
        return self._attempts.grow(count)

    def remove_superseded(self):
        for token, kind in self._superseded:
            self._discard(self._files, (token, kind))
            if kind == "ledger":
                self._discard(self._run_dir.deaths, token)
        self._superseded = []

    def remove(self, *, keeps_attempts):
        self._discard(self._files, (self._token, "ledger"))
        if not keeps_attempts:
            self._discard(self._files, (self._token, "attempts"))

    def _discard(self, files, name):
        self._step(Step.JOURNAL)
        files.pop(name, None)


class Copy(LocalCopy):
    def __init__(self, connection, on_close, step):
        super().__init__(connection, on_close)
        self._step = step

    def write(self, entries, place):
        self._step(Step.JOURNAL)
        super().write(entries, place)


class Disk:
    """One process's way to the run directory."""

    def __init__(self, process):
        self._run_dir, self._step, self._world = process.run_dir, process.step, process.world
        self._process, self.last_told = process, {}
        """By partition: what it found when it last looked for an instruction."""

    def new_journal(self, partition, token):
        if (told := self.last_told.get(partition)) is not None:
            told.tokens.add(token)
        return Journal(self._run_dir, partition, token, self._step)

    def open_ledger(self, partition, token, count):
        return SharedWords(self._run_dir.journals[partition].get((token, "ledger")) or [0] * count, count, self._step)

    def open_copy(self, changelog):
        def close(deletes):
            holders[connection] = None
            if deletes:
                del holders[connection]

        holders = self._run_dir.copies[changelog]
        free = [each for each, holder in holders.items() if holder is None or holder.code is not None]
        holders[connection := free[-1] if free else connect(":memory:")] = self._process
        return Copy(connection, close, self._step)

    def remove_unused_copies(self):
        pass

    def has_journal(self, partition):
        return bool(self._run_dir.journals[partition])

    def leftovers(self, partition, token):
        files = self._run_dir.journals[partition]
        ledger, attempts = files.get((token, "ledger")), files.get((token, "attempts"), ())
        return Leftovers(ledger and ledger.tolist(), list(attempts), self._run_dir.deaths.get(token))

    def instruction(self, partition):
        told = self.last_told[partition] = self._run_dir.instructions.get(partition)
        if told is not None and not told.is_taken_up:
            told.is_taken_up = True
            self._world.count(f"operator's {told.instruction.kind}", about=partition)
        return told and told.instruction

    def remove_instruction(self, partition, instruction):
        self._step(Step.JOURNAL)
        if (told := self._run_dir.instructions.get(partition)) is not None and told.instruction == instruction:
            told.ended_at, told.is_reported_done = self._world.scheduler.stamp(), True
            del self._run_dir.instructions[partition]

    def record_member(self, membership, topics):
        self._step(Step.JOURNAL)
        is_known = membership.id in self._run_dir.members
        self._run_dir.members[membership.id] = msgspec.structs.replace(membership, topics=topics)
        return is_known

    def forget_member(self, membership):
        self._step(Step.JOURNAL)
        self._run_dir.members.pop(membership.id, None)

    def take_allowance(self, route, now):
        if times := draw_allowance(*self._run_dir.allowances.get(route, (-math.inf, -math.inf)), now):
            self._step(Step.JOURNAL)
            self._run_dir.allowances[route] = times
        return times is not None
