"""Async handlers: one event loop for the process, and for each handler as many tasks as it may have in flight."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.config.client_settings import handler_timeout_s
from kafkasup.shared.ipc.board import IS_ASYNC, TOKEN
from kafkasup.shared.logs import IN_RECORD
from kafkasup.worker.app.errors import TIMEOUT_TEXT, refuse_unrun
from kafkasup.worker.app.forks import end_if_forked
from kafkasup.worker.core.jobs import EVENT_LOOP, Run
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.run.executor import Executor
from kafkasup.worker.run.hooks import new_runner, thread_hooks
from kafkasup.worker.run.relay import Relay
from kafkasup.worker.run.seat import Interruption, Outcome, Seat, settle
from kafkasup.worker.run.spread import Spread
from kafkasup.worker.runtime import Runtime

_CALLS_BETWEEN_YIELDS = 32
"""A handler that never really waits would otherwise keep the loop to itself."""
_WIDEST = 32


class HandlerTimeout(Exception):
    __module__ = "kafkasup"  # As dead letters name it.


def run_event_loop(runtime: Runtime, pools: "list[Tasks]", on_renewal: Callable[[], None], relay: Relay) -> None:
    """The life of the loop's thread."""
    context = runtime.new_context()
    with (
        new_runner() as runner,
        thread_hooks(runtime.program, context, runner, relay),
        relay.turn(on_renewal),
        runtime.shutdown.on_error(),
    ):
        loop = runner.get_loop()
        tasks = {task for pool in pools for task in pool.start(loop, context.thread, relay)}

        def on_done(task: asyncio.Task[None]) -> None:
            tasks.remove(task)
            if not tasks:
                loop.stop()
            if not task.cancelled():
                with runtime.shutdown.on_error():
                    task.result()

        for task in tasks:
            task.add_done_callback(on_done)
        while tasks:
            # asyncio lets these two out of the loop, even from a task that a handler has started.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
        for pool in pools:
            pool.leave_loop()


async def _unmoved_by_cancel(awaitable: Awaitable[None], task: asyncio.Task[Any]) -> None:
    """A handler may cancel its own task, or all. Only a call in flight fails of that."""
    try:
        await awaitable
    except asyncio.CancelledError:
        task.uncancel()


async def _shake_off_cancels(task: asyncio.Task[Any]) -> None:
    while task.uncancel():
        pass
    await _unmoved_by_cancel(asyncio.sleep(0), task)


class Tasks(Executor):
    """The tasks last, like the threads of a pool, which spares making one for each record."""

    def __init__(self, runtime: Runtime, route: int, seats: range) -> None:
        super().__init__(runtime)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = 0
        self._route = route
        self._seats = seats
        self._timeout_s = runtime.program.handlers[route].timeout or handler_timeout_s(runtime.settings)
        self._ended = self._is_ringing = self._is_settling = False
        self._sleepers: list[asyncio.Future[None]] = []
        """Only the loop's thread changes it."""
        self._tasks: dict[asyncio.Task[Any], Seat] = {}
        self._spread = Spread(route, runtime.clock.now, self._settle_soon)
        self.queue.width = min(len(seats), _WIDEST)
        self._cut_off: set[int] = set()
        """The tokens of assignments whose calls have been cancelled for a hand-over."""
        runtime.core.wake_for(self.queue, self._wake)

    def start(self, loop: asyncio.AbstractEventLoop, thread_state: Any, relay: Relay) -> list[asyncio.Task[None]]:
        self._loop, self._thread, self._sleepers, self._is_ringing = loop, threading.get_ident(), [], False
        self._is_settling = False
        loop.call_soon(self._cancel_overdue, loop)
        seats = [Seat(self._runtime, number, first=self._seats.start) for number in self._seats]
        for seat in seats:
            seat.context.thread, seat.row[IS_ASYNC] = thread_state, 1
        self.is_served = True
        self._tasks = {loop.create_task(self._serve(seat, relay), name=f"task-{seat.number}"): seat for seat in seats}
        return list(self._tasks)

    def leave_loop(self) -> None:
        """Stop hooks run that loop again, while the next may be at work. What is still queued on it does nothing."""
        self._loop = None

    def cancel(self, partition: Partition) -> bool:
        def cancel_calls() -> None:
            self._cut_off.add(partition.token)
            for task, seat in self._tasks.items():
                if seat.since and seat.row[TOKEN] == partition.token:
                    task.cancel()

        self._from_any_thread(cancel_calls)
        return True

    def in_flight(self) -> dict[asyncio.Task[Any], memoryview | None]:
        """With the row of each. For any thread to look at."""
        return {task: seat.row for task, seat in self._tasks.items() if seat.since}

    def end(self) -> None:
        """Let the tasks return. Call when the fetchers are done."""
        self._ended = True
        self.wake_all()

    def wake_all(self) -> None:
        self._from_any_thread(lambda: self._ring(len(self._seats)))

    def _wake(self) -> None:
        if not self._sleepers or self._runtime.shutdown.requested:
            return
        if threading.get_ident() == self._thread:
            self._ring(2)
        elif not self._is_ringing:
            self._is_ringing = True
            self._from_any_thread(self._ring)

    def _from_any_thread(self, callback: Callable[[], None]) -> None:
        if (loop := self._loop) is not None:
            with contextlib.suppress(RuntimeError):  # The loop has ended.
                loop.call_soon_threadsafe(lambda: callback() if loop is self._loop else None)

    def _ring(self, count: int = 1) -> None:
        self._is_ringing = False
        while count and self._sleepers:
            if not (bell := self._sleepers.pop()).done():
                bell.set_result(None)
                count -= 1

    async def _serve(self, seat: Seat, relay: Relay) -> None:
        """The life of one task. With thousands, each object that it touches on waking is a miss of the CPU's cache."""
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None
        lock, clock, shutdown, queue = self._runtime.core, self._runtime.clock.now, self._runtime.shutdown, self.queue
        call, spread, calls = seat.calls[self._route], self._spread, 0
        run: Run | None = None
        outcome: Outcome = None
        while True:
            with lock as core:
                now, bell = clock(), None
                spread.settle(core, now)
                if run is not None:
                    settle(core, run, outcome, now)
                    run = None
                if self._ended or relay.is_wanted:
                    return
                if calls < _CALLS_BETWEEN_YIELDS:
                    if not shutdown.requested:
                        run = spread.run if spread.has_jobs(now) else core.take(queue, EVENT_LOOP, now)
                    if run is None:
                        self._sleepers.append(bell := loop.create_future())
            if run is None:
                argument = result = None  # Or an idle task would keep its last payload in memory.
                await _unmoved_by_cancel(bell or asyncio.sleep(0), task)
                calls = 0
                continue
            if run.is_wide:
                if run is not spread.run:
                    spread.run = run
                    self._ring(len(run.unstarted) - 1)
                run, arguments = None, spread.arguments(seat, _CALLS_BETWEEN_YIELDS - calls)
            else:
                arguments = seat.arguments(run)
            outcome = None
            try:
                for argument in arguments:
                    seat.since, calls = clock(), calls + 1
                    # Not the seat's method: a task that the handler starts may outlive the call.
                    IN_RECORD.set(seat.place())
                    if (result := call(argument)) is not DROP:
                        if (result := await result) is not None:
                            refuse_unrun(result)
                    elif run is None:
                        seat.has_dropped = True
                    else:
                        run.dropped += 1
                    seat.since = 0.0
                    if task.cancelling():
                        await _shake_off_cancels(task)
            except BaseException as error:
                end_if_forked()
                if not seat.since and isinstance(error, asyncio.CancelledError):
                    error = HandlerTimeout(TIMEOUT_TEXT).with_traceback(error.__traceback__)
                seat.since = 0.0
                arguments.close()
                run = run or spread.failed
                assert run is not None
                if run.partition.token in self._cut_off:
                    self._runtime.count("cancelled")
                    outcome = Interruption.CANCELLED
                else:
                    outcome = seat.failed(run, arguments, error)
            IN_RECORD.set(None)
            if task.cancelling():
                await _shake_off_cancels(task)

    def _settle_soon(self) -> None:
        """A task that has returned may go straight into a long call, and not pass the core."""
        if not self._is_settling:
            self._is_settling = True
            asyncio.get_running_loop().call_soon(self._settle, context=contextvars.Context())

    def _settle(self) -> None:
        self._is_settling = False
        with self._runtime.shutdown.on_error(), self._runtime.core as core:
            self._spread.settle(core, self._runtime.clock.now())

    def _cancel_overdue(self, loop: asyncio.AbstractEventLoop) -> None:
        """That costs one attempt and no process. The parent steps in for a call that does not obey."""
        if loop is not self._loop:
            return
        before = self._runtime.clock.now() - self._timeout_s
        for task, seat in self._tasks.items():
            if 0 < seat.since < before:
                seat.since = 0.0
                task.cancel(TIMEOUT_TEXT)
        loop.call_later(min(self._timeout_s / 4, 0.5), self._cancel_overdue, loop)
