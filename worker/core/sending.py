"""The outboxes of all partitions together. Handlers that send are held back while the broker is behind."""

from kafkasup.worker.core.events import OutputsWait
from kafkasup.worker.core.outbox import Returned
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.core.policy import Outside, Policy

Collected = dict[Partition, tuple[Returned, ...]]

_ENOUGH_FOR_A_COMMIT = 4000
"""Of one partition. Its ledger has room for about three times that many."""


class Sending:
    def __init__(self, policy: Policy, outside: Outside) -> None:
        self._policy, self._tell = policy, outside.tell
        self.outputs = self._bytes = 0
        self.routes: set[int] = set()
        """Of the handlers that have ever sent."""
        self.held: dict[Partition, None] = {}
        """Those that start nothing until the broker has answered."""
        self._counted: dict[Partition, tuple[int, int]] = {}
        """For each with something in its outbox: the outputs and their bytes."""
        self._is_awaited = False

    @property
    def is_on_its_way(self) -> bool:
        """Whether any output is being written with no transaction."""
        return bool(self._counted) and not self._policy.is_transactional

    def added(self, partition: Partition, route: int) -> None:
        """For one whose outbox may have grown."""
        if records := self._recount(partition):
            self.routes.add(route)
            if records > _ENOUGH_FOR_A_COMMIT or self._bytes > self._policy.output_bytes // 2:
                partition.totals.want_commit(True)
            if self._is_awaited:
                self._is_awaited = False
                self._tell(OutputsWait())

    def removed(self, partition: Partition) -> list[Partition]:
        """For one whose outbox may have shrunk. Returns those that may have a turn again."""
        self._recount(partition)
        held, self.held = self.held, {}
        return [partition, *held]

    def holds(self, partition: Partition, now: float) -> bool:
        """The limit on age keeps down what runs again if an outage ends in a crash."""
        policy = self._policy
        is_held = self._bytes > policy.output_bytes or (
            partition in self._counted
            and (now > partition.unsent.since + policy.output_wait_s or partition.is_stopped_by_outbox)
        )
        if is_held:
            self.held[partition] = None
            partition.totals.want_commit(True)
        return is_held

    def collect(self, now: float) -> tuple[Collected, bool]:
        """All that may be written now with no transaction, and whether more has to wait.

        It stays in its outbox until it is delivered. If there is nothing at all, an event tells when there is.
        """
        self._is_awaited = not self._counted
        collected = {each: entries for each in self._counted if (entries := each.writable(now))}
        return collected, len(collected) < len(self._counted)

    def _recount(self, partition: Partition) -> int:
        (records, outputs, size, _), (outputs_before, size_before) = (
            partition.unsent,
            self._counted.get(partition, (0, 0)),
        )
        self.outputs, self._bytes = self.outputs + outputs - outputs_before, self._bytes + size - size_before
        if records:
            self._counted[partition] = outputs, size
        else:
            self._counted.pop(partition, None)
        return records
