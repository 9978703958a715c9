"""What the two schemes share: letting records into the scheduler, and what happens when one fails."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

from confluent_kafka import Message

from kafkasup.worker.backlog import sizes_of
from kafkasup.worker.failures import Failures
from kafkasup.worker.partition import Partition
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.scheduler import Job, Scheduler

IDLE_WAIT_S = 0.1
"""The longest that a consumer waits for records, and so the longest it takes to notice a stop."""
_READY_ENOUGH = 1024
"""More than this many ready jobs in a partition would only grow its ledger."""


class Dispatcher(ABC):
    """Gets records from the backlogs to handlers. Consumers' threads call the public methods."""

    is_behind = False
    """Whether the last `work` kept the consumer from fetching while it still had records to run."""

    def __init__(self, runtime: Runtime, failures: Failures) -> None:
        self._runtime = runtime
        self._failures = failures
        self._order = runtime.settings.order
        self._scheduler = Scheduler()
        self._lock = threading.Lock()

    @abstractmethod
    def work(self, partitions: list[Partition]) -> float:
        """Move the work of these partitions along. Returns how long the caller may wait for records."""

    def close(self, partitions: list[Partition]) -> None:
        """No record of these starts once this has returned."""
        with self._lock:
            self._scheduler.close([partition.window for partition in partitions])

    def _admit(self, partition: Partition) -> bool:
        """Move records from the backlog into the scheduler. Returns whether any went."""
        backlog, window = partition.backlog, partition.window
        before = backlog.records
        while backlog.records and len(window.ready) < _READY_ENOUGH:
            messages = backlog.first_chunk()
            with self._lock:
                if not window.ledger.has_room(messages[0].offset()):
                    break
            offsets: list[int] = list(map(Message.offset, messages))  # type: ignore[arg-type]
            lanes, sizes = self._lanes(messages), sizes_of(messages)
            with self._lock:
                count = self._scheduler.admit(window, messages, offsets, lanes, sizes)
            backlog.drop(count)
        return backlog.records < before

    def _lanes(self, messages: list[Any]) -> Sequence[Hashable]:
        if self._order == "key":
            return list(map(Message.key, messages))
        return [0 if self._order == "partition" else None] * len(messages)

    def _fail(self, job: Job, error: BaseException) -> None:
        due = self._failures.note(job, error)
        with self._lock:
            self._scheduler.retry(job, due)
