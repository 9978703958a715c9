"""Carries out what `kafkasup seek` and `kafkasup skip` have left for one consumer's partitions."""

from collections.abc import Set

from kafkasup.shared.logs import logger
from kafkasup.worker.assignments import Assignments
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.problems import Problems

_LOOK_EVERY_S = 0.1
_SKIPPING = "Every record that fails is dead-lettered at once, as an operator asked, until records succeed again."


class Instructions:
    def __init__(self, core: CoreLock, disk: Disk, problems: Problems, assignments: Assignments) -> None:
        self._core, self._disk, self._problems, self._assignments = core, disk, problems, assignments
        self._skipping: list[Partition] = []
        self._next_look = 0.0

    def follow(self, instructed: Set[PartitionId], now: float) -> None:
        if not (instructed or self._skipping) or now < self._next_look:
            return
        self._next_look, assignments, skipping = now + _LOOK_EVERY_S, self._assignments, []
        for feed in filter(None, map(assignments.source.feeds.get, sorted(instructed))):
            if (told := self._disk.instruction((partition := feed.partition).id)) is None:
                continue
            if told.takes_a_claim:
                if told != feed.instruction:
                    assignments.claim_again(feed, f"kafkasup {told.kind} has an instruction for it")
                assignments.commits.hurry(within_s=0.2)
                continue
            with self._core as core:
                goes_on = core.skip_failing(partition, told.errors, now)
            if goes_on:
                skipping.append(partition)
            else:
                self._disk.remove_instruction(partition.id, told)
        if began := sorted(map(str, set(skipping) - set(self._skipping))):
            logger.warning("An operator has asked to dead-letter every record of {} that fails.", ", ".join(began))
        for partition in [each for each in self._skipping if each not in skipping]:
            with self._core as core:
                core.skip_failing(partition, None, now)
            logger.info("Records of {} that fail get their usual attempts again.", partition)
        if skipping:
            self._problems.report("skipping", _SKIPPING, lasts_s=1)
        self._skipping = skipping
