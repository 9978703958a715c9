"""Fills and empties the partitions' outboxes, and holds handlers back while the broker is behind."""

from collections.abc import Iterable, Set
from itertools import islice

from kafkasup.shared.api.outputs import Output
from kafkasup.worker.core.events import LetterCommitted, OutputsWait
from kafkasup.worker.core.history import History
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.outbox import Returned
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.core.policy import Outside, Policy

Collected = dict[Partition, list[Returned]]

_OBJECT_BYTES = 300
"""For an output's objects, here and in the client. Its payload is in both too."""
_ENOUGH_FOR_A_COMMIT = 4000
"""Of one partition. Its ledger has room for about three times that many."""


class Sending:
    def __init__(self, policy: Policy, outside: Outside) -> None:
        self._policy = policy
        self._tell = outside.tell
        self._bytes = 0
        self._is_awaited = False
        self.outputs = 0
        self.partitions: dict[Partition, None] = {}
        """Those with something in their outbox."""
        self.held: dict[Partition, None] = {}
        """Those that start nothing until the broker has answered."""

    def keeps(self, partition: Partition, jobs: list[Job], now: float) -> bool:
        """For jobs that have succeeded. If not, they are finished."""
        outbox, owner = partition.outbox, partition.owner
        outputs = [output for job in jobs if job.outputs for output in job.outputs]
        if not (outputs or outbox.entries or outbox.has_dropped):
            return False
        if outbox.is_sealed:
            outbox.has_dropped = True
            return True
        size = 2 * sum([output.size for output in outputs]) + _OBJECT_BYTES * len(outputs)
        outbox.entries.append(entry := Returned(jobs, outputs, len(jobs) * jobs[0].records, size, now))
        self._count(partition, entry, 1)
        self.partitions[partition], partition.route_of(jobs[0]).has_sent = None, True
        if outbox.records > _ENOUGH_FOR_A_COMMIT or self._bytes > self._policy.output_bytes // 2:
            owner.wants_commit = True
        if self._is_awaited:
            self._is_awaited = False
            self._tell(OutputsWait())
        return True

    def holds(self, partition: Partition, now: float) -> bool:
        """Call before it gets a turn. The limit on age keeps down what runs again if an outage ends in a crash."""
        policy = self._policy
        is_held = self._bytes > policy.output_bytes or now > partition.outbox.since + policy.output_wait_s
        if is_held:
            self.hold(partition)
        return is_held

    def hold(self, partition: Partition) -> None:
        self.held[partition], partition.owner.wants_commit = None, True

    def collect(self, now: float) -> tuple[Collected, bool]:
        """All that may be written now with no transaction, and whether more has to wait.

        It stays in its outbox until it is `delivered`. If there is nothing at all, an event tells when there is.
        """
        self._is_awaited = not self.partitions
        # A process that was frozen may have been replaced. Its old outputs must not land behind the new owner's.
        collected = {
            each: list(each.outbox.entries)
            for each in self.partitions
            if each.committed is not None and now <= each.owner.trust.until
        }
        return collected, len(collected) < len(self.partitions)

    def collect_covered(self, partitions: Iterable[Partition]) -> Collected:
        """What has to be in one transaction with their last checkpoints."""
        return {each: list(islice(each.outbox.entries, each.outbox.covered)) for each in partitions}

    def delivered(self, collected: Collected) -> None:
        """The broker has all their outputs."""
        for partition, written in collected.items():
            entries = partition.outbox.entries
            for entry in written:
                if entries and entries[0] is entry:
                    self._finish_first(partition)
            while entries and not entries[0].outputs:
                self._finish_first(partition)
            self._emptied(partition)
        self._let_go()

    def drop_refused(self, partition: Partition, refused: Set[Output]) -> None:
        """The first job with such an output stays unfinished, and so do all after it."""
        entries = partition.outbox.entries
        found = [n for n, entry in enumerate(entries) if not refused.isdisjoint(entry.outputs)]
        for job in (job for n in found for job in entries[n].jobs if not refused.isdisjoint(job.outputs or ())):
            for message in job.batch or [job.message]:
                partition.histories.setdefault(message.offset(), History()).sends_alone = True
        self.drop(partition, found[0] if found else len(entries))

    def drop(self, partition: Partition, keeping: int = 0) -> None:
        outbox = partition.outbox
        outbox.is_sealed = True
        while len(outbox.entries) > keeping:
            self._count(partition, outbox.entries.pop(), -1)
            outbox.has_dropped = True
        self._emptied(partition)
        self._let_go()

    def _finish_first(self, partition: Partition) -> None:
        self._count(partition, entry := partition.outbox.entries.popleft(), -1)
        partition.finish(entry.jobs)
        if entry.outputs and (history := entry.jobs[0].history) and history.is_given_up and history.failure:
            self._tell(LetterCommitted(partition, entry.jobs[0], history.failure))

    def _count(self, partition: Partition, entry: Returned, sign: int) -> None:
        size, records = sign * entry.size, sign * entry.records
        self._bytes += size
        self.outputs += sign * len(entry.outputs)
        partition.bytes += size
        partition.outbox.records += records
        partition.owner.bytes += size
        partition.owner.returned += records

    def _emptied(self, partition: Partition) -> None:
        if not partition.outbox.entries:
            self.partitions.pop(partition, None)
        partition.offer()  # Its ledger has more room.

    def _let_go(self) -> None:
        held, self.held = self.held, {}
        for partition in held:
            partition.offer()
