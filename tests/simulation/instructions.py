"""The model of `kafkasup seek`, `skip` and `skip --all-failing`, and the checks that workers do as they are told."""

import math
from dataclasses import dataclass, field

from kafkasup.shared.ipc.instructions import Instruction
from tests.simulation.outputs import record_of

_PATIENCE_S = 15
_ALL_FAILING_LASTS_S = 3, 10
"""The real hour would keep every other instruction from its partition."""


@dataclass(eq=False)
class Told:
    """An instruction that was left for one partition on one host."""

    which: tuple
    instruction: Instruction
    left_at: float
    epoch: int
    """The log's, at that time."""
    ended_at: float = math.inf
    is_reported_done: bool = False
    """A worker has removed it, so the command says that it is done."""
    is_taken_up: bool = False
    tokens: set = field(default_factory=set, repr=False)
    """Of the assignments whose claims have read it."""

    def is_for(self, message):
        """Not for one that has taken its offset after a cut."""
        return message.offset() == self.instruction.offset and message.leader_epoch() <= self.epoch


class Operator:
    """Each command is for a partition whose last owner is on a running host, and goes to that host."""

    def __init__(self, world):
        self._world, self._scheduler, self._random = world, world.scheduler, world.scheduler.random

    def seek(self, log, offset=None):
        if (commit := self._world.broker.last_commit(log.which)) is not None:
            if offset is None:
                offset = commit.progress.commit_point + self._random.choice((-30, -5, -1, 0, 1, 5, 30))
            self._leave(log.which, "seek", min(max(offset, log.first), log.end))

    def skip(self, log):
        commit = self._world.broker.last_commit(log.which)
        # The command takes only a record that its owner has come to, which is after a commit in the log's epoch.
        if commit is None or self._world.broker.group.offsets[log.which][2] != log.epoch:
            return
        if log.first <= (offset := commit.progress.commit_point) < log.end:
            self._leave(log.which, "skip", offset)

    def skip_all_failing(self, log):
        errors, lasts_s = self._random.choice(([], ["ConnectionError"])), self._random.choice(_ALL_FAILING_LASTS_S)
        self._leave(log.which, "skip-failing", 0, lasts_s, version=2, errors=errors)

    def _leave(self, which, kind, offset, lasts_s=None, **more):
        world = self._world
        if not (tenures := world.history.tenures[which]) or not (host := tenures[-1].process.host).is_running:
            return
        if which in (standing := host.run_dir.instructions):
            return
        lasts_s = lasts_s or world.scenario.shared.get("drain_timeout", 30) + _PATIENCE_S
        instruction = Instruction(kind, world.scenario.group, offset, host.clock.wall() + lasts_s, **more)
        standing[which] = told = Told(which, instruction, self._scheduler.stamp(), world.broker.logs[which].epoch)
        world.history.told.append(told)
        world.note("An operator leaves {} on {}", told, host.name)

        def withdraw():
            if standing.get(which) is told:
                told.ended_at = self._scheduler.stamp()
                del standing[which]

        self._scheduler.after(lasts_s, withdraw)


def may_be_set_aside(history, message, calls):
    """Whether an operator has asked for that. `calls` are those of the message, until it was."""
    for told in history.told:
        if told.which != message.which or told.left_at > history.given_up_at[message]:
            continue
        kind, errors = told.instruction.kind, told.instruction.errors
        if kind == "skip" and told.instruction.offset == message.offset():
            return True
        # A worker looks for instructions a few times a second.
        if kind == "skip-failing" and any(_is_covered(c, errors) for c in calls if c.start < told.ended_at + 1):
            return True
    return False


def _is_covered(call, errors):
    if call.error is ConnectionError or call.was_in_doubt:
        return "ConnectionError" in errors
    return call.is_charged or call.left_at == math.inf


def judge_instructions(world):
    """Returns each check's violations."""
    history, jumps = world.history, [jump for own in world.history.jumps.values() for jump in own]
    skips = {token: told for told in history.told if told.instruction.kind == "skip" for token in told.tokens}
    done = [told for told in history.told if told.instruction.kind == "seek" and told.is_reported_done]
    return {
        "a seek was reported, and not made": [told for told in done if not any(each.told is told for each in jumps)],
        "a seek went elsewhere": [each for each in jumps if not each.is_as_told],
        "not run after a seek": _not_run_after_a_seek(world),
        "run though it was skipped": [
            call for call in history.calls if (told := skips.get(call.token)) and any(map(told.is_for, call.messages))
        ],
    }


def _not_run_after_a_seek(world):
    """A store of ids rightly passes over what it has seen."""
    history, with_ids = world.history, {each.name for each in world.scenario.topics if each.store == "ids"}
    return [
        record_of(message)
        for which, jumps in history.jumps.items()
        if jumps and which[0] not in with_ids
        for message in world.broker.logs[which].by_serial[jumps[-1].serial :]
        if message not in history.done and message not in history.removed
    ]
