"""Async handlers: one event loop for the process, and for each handler as many tasks as it may have in flight."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from kafkasup.shared.clock import Clock
from kafkasup.shared.ipc.board import IS_ASYNC, TOKEN
from kafkasup.worker.core.handler_state import EVENT_LOOP
from kafkasup.worker.core.queue import Queue
from kafkasup.worker.core.runs import Run
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.run.async_caller import AsyncCaller, Ended
from kafkasup.worker.run.caller import Caller
from kafkasup.worker.run.executor import Executor
from kafkasup.worker.run.renewal import Renewal
from kafkasup.worker.run.wide_runs import WideRuns
from kafkasup.worker.shutdown import Shutdown

_WIDEST = 128


def run_until_done(loop: asyncio.AbstractEventLoop, tasks: set[asyncio.Task[None]], shutdown: Shutdown) -> None:
    def on_done(task: asyncio.Task[None]) -> None:
        tasks.remove(task)
        if not tasks:
            loop.stop()
        if not task.cancelled():
            with shutdown.on_error():
                task.result()

    for task in tasks:
        task.add_done_callback(on_done)
    while tasks:
        # asyncio lets these two out of the loop, even from a task that a handler has started.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


class Tasks(Executor):
    """The tasks last, like the threads of a pool, which spares making one for each record."""

    def __init__(self, core: CoreLock, clock: Clock, shutdown: Shutdown, seats: range, timeout_s: float) -> None:
        super().__init__(core, clock, shutdown, Queue(is_shared=True, width=min(len(seats), _WIDEST)))
        self.seats, self._timeout_s = seats, timeout_s
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = 0
        self._ended = self._is_ringing = self._is_settling = False
        self._sleepers: list[asyncio.Future[None]] = []
        """Only the loop's thread changes it."""
        self._tasks: dict[asyncio.Task[Any], AsyncCaller] = {}
        self._wide = WideRuns(self._settle_soon)
        self._cut_off: set[int] = set()
        core.wake_for(self.queue, self._wake)

    def start(
        self, loop: asyncio.AbstractEventLoop, callers: list[Caller], renewal: Renewal
    ) -> list[asyncio.Task[None]]:
        """With a caller for each of its seats."""
        self._loop, self._thread, self._sleepers, self._is_ringing = loop, threading.get_ident(), [], False
        self._is_settling, self.is_served = False, True
        loop.call_soon(self._cancel_overdue, loop)
        tasks, exchange = {}, partial(self._exchange, renewal)
        for each in callers:
            each.row[IS_ASYNC], caller = 1, AsyncCaller(each, self._wide, self._cut_off)
            tasks[loop.create_task(caller.serve(exchange), name=f"task-{each.seat}")] = caller
        self._tasks = tasks
        return list(tasks)

    def leave_loop(self) -> None:
        """Stop hooks run that loop again, while the next may be at work. What is still queued on it does nothing."""
        self._loop = None

    def cancel(self, token: int) -> bool:
        def cancel_calls() -> None:
            self._cut_off.add(token)
            for task, caller in self._tasks.items():
                if caller.since and caller.row[TOKEN] == token:
                    task.cancel()

        self._from_any_thread(cancel_calls)
        return True

    def in_flight(self) -> dict[asyncio.Task[Any], memoryview | None]:
        """With the row of each. For any thread to look at."""
        return {task: caller.row for task, caller in self._tasks.items() if caller.since}

    def end(self) -> None:
        """Let the tasks return. Call when the fetchers are done."""
        self._ended = True
        self.wake_all()

    def wake_all(self) -> None:
        self._from_any_thread(lambda: self._ring(len(self.seats)))

    def _wake(self) -> None:
        if not self._sleepers or self._shutdown.requested:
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
        while count > 0 and self._sleepers:
            if not (bell := self._sleepers.pop()).done():
                bell.set_result(None)
                count -= 1

    def _exchange(self, renewal: Renewal, ended: Ended, wants_run: bool) -> Run | Awaitable[None] | None:
        wide = self._wide
        with self._core as core:
            wide.settle(core, now := self._clock.now())
            if ended is not None:
                core.settle(*ended, now)
            if self._ended or renewal.is_wanted:
                return None
            if not wants_run:
                return asyncio.sleep(0)
            if not self._shutdown.requested and (run := wide.next(now)) is not None:
                return run
            if self._shutdown.requested or (run := core.take(self.queue, EVENT_LOOP, now)) is None:
                self._sleepers.append(bell := asyncio.get_running_loop().create_future())
                return bell
        if run.is_wide:
            wide.share(run)
            self._ring(len(run.jobs) - 1)
        return run

    def _settle_soon(self) -> None:
        """A task that has returned may go straight into a long call, and not pass the core."""
        if not self._is_settling:
            self._is_settling = True
            asyncio.get_running_loop().call_soon(self._settle, context=contextvars.Context())

    def _settle(self) -> None:
        self._is_settling = False
        self._wide.note_turn()
        with self._shutdown.on_error(), self._core as core:
            self._wide.settle(core, self._clock.now())

    def _cancel_overdue(self, loop: asyncio.AbstractEventLoop) -> None:
        """That costs one attempt and no process. The parent steps in for a call that does not obey."""
        if loop is not self._loop:
            return
        before = self._clock.now() - self._timeout_s
        for task, caller in self._tasks.items():
            if 0 < caller.since < before:
                caller.time_out(task)
        loop.call_later(min(self._timeout_s / 4, 0.5), self._cancel_overdue, loop)
