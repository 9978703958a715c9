"""The step for a record that the slot's last worker is still handling. It waits for that call, and ends as it did."""

import asyncio
import time
from typing import Any

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import Handler, Step
from kafkasup.worker.app.errors import FailedEarlier, Postponed
from kafkasup.worker.core.changes import Change
from kafkasup.worker.host.long_calls import LongCalls, RecordId
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.state.entries import changed

_LOOK_EVERY_S = 0.02


class Inherited:
    """For one thread or task."""

    def __init__(self, calls: LongCalls, shutdown: Shutdown, context: Context) -> None:
        self.calls, self._shutdown, self._context = calls, shutdown, context

    def before(self, call: Step, handler: Handler, which: tuple[str, int]) -> Step:
        def wait_or_call(given: Any) -> Any:
            job = self._context._caller.job
            if not (own := [e for e in self.calls.inherited_of([which]) if job.offset <= e[1] <= job.last_offset]):
                return call(given)
            if handler.function.is_async:
                return self._await(own, handler)
            while self._is_running(own):
                time.sleep(_LOOK_EVERY_S)
            return self._end(own, handler)

        return wait_or_call

    async def _await(self, records: list[RecordId], handler: Handler) -> None:
        while self._is_running(records):
            await asyncio.sleep(_LOOK_EVERY_S)
        self._end(records, handler)

    def _is_running(self, records: list[RecordId]) -> bool:
        is_running = any(map(self.calls.is_running, records))
        if is_running and self._shutdown.is_making_way and self.calls.has_heir():
            raise Postponed  # The next worker inherits it in turn.
        return is_running

    def _end(self, records: list[RecordId], handler: Handler) -> None:
        ending, *_ = map(self.calls.take, records)
        caller = self._context._caller
        state = caller.shard.layout.state.name if caller.shard else ""
        # The new release may have made another kind of handler of it.
        if ending is None or ending.state != state or handler.store or caller.job.batch is not None:
            raise Postponed
        if ending.failure is not None:
            raise FailedEarlier(ending.failure)
        self._context._outputs += [
            changed(caller.shard.get(each.key), each.value) if type(each) is Change else each for each in ending.effects
        ]
