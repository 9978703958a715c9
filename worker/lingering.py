"""Lets a worker that is being replaced give its partitions to its successor while its long calls run on.

Each such record stays unfinished, so the successor fetches it too. There it takes its key's lane as usual, but its
call only waits for the result of ours (`run/inherited.py`). All else of the partition is committed by then.
"""

from collections import defaultdict
from dataclasses import dataclass

from kafkasup.shared.config.client_settings import has_static_members
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.ipc.board import RUNNING, TOKEN
from kafkasup.shared.logs import logger_for
from kafkasup.shared.timer_ids import is_timer
from kafkasup.worker.app.loader import Program
from kafkasup.worker.core.events import Outlived
from kafkasup.worker.core.failure import Failure
from kafkasup.worker.core.origin import label
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.host.long_calls import Ending, LongCalls
from kafkasup.worker.shutdown import Shutdown


@dataclass(eq=False)
class Lingering:
    settings: Settings
    program: Program
    core: CoreLock
    rows: list[memoryview]
    shutdown: Shutdown
    calls: LongCalls

    def __post_init__(self) -> None:
        self.core.listen(self._on_event)

    @property
    def is_possible(self) -> bool:
        """With a second consumer, one could be waited for until the other's session had run out."""
        own = self.settings
        is_simple = own.has_pool and own.consumers == 1 and not own.share_work and has_static_members(own)
        return is_simple and not self.program.app._on_revoke and self.calls.has_heir()

    def begin(self, partitions: list[Partition]) -> list[Partition]:
        """They are closed. Returns those that have calls, or none if the worker cannot let go of them all yet."""
        with self.core:
            running = self._running()
        records = [(each.id, offset) for each in partitions for offset in running.get(each.token, ())]
        if not (records and all(self._may_linger(which[0], offset) for which, offset in records)):
            return []
        if self.calls.leave(records):
            with self.core as core:
                is_detached = self._running() == running and core.detach(partitions, running)
            if is_detached:
                self.shutdown.linger(sorted({which for which, _ in records}))
                names = ", ".join(f"{label(which)}@{offset}" for which, offset in records[:8])
                logger_for("lingering", calls=len(records)).info(
                    "Finishing {} here, while the next worker takes over.", names
                )
                return [each for each in partitions if each.token in running]
            self.calls.take_back()
        return []

    def _running(self) -> dict[int, set[int]]:
        """By token."""
        found = defaultdict(set)
        for row in self.rows:
            if mark := row[RUNNING]:
                found[row[TOKEN]].add(mark - 1)
        return dict(found)

    def _may_linger(self, topic: str, offset: int) -> bool:
        """A store's transaction would block the claim. A batch or a timer may be another in the successor."""
        handlers = [self.program.handlers[route] for route in self.program.routes.branches_of(topic)]
        return not (is_timer(offset) or any(each.store or each.batch_size for each in handlers))

    def _on_event(self, event: object) -> None:
        if isinstance(event, Outlived):
            origin, job, outcome = event
            state = origin.shard.layout.state.name if origin.shard else ""
            ending = Ending(job.effects or [], outcome, state) if isinstance(outcome, Failure | None) else None
            self.calls.end((origin.partition, job.offset), ending)
