"""An event loop in virtual time. asyncio's own tasks and futures run on it."""

import asyncio
import itertools
import math
from collections import deque
from heapq import heappop, heappush

from greenlet import getcurrent

from tests.simulation.scheduler import Killed


class EventLoop(asyncio.AbstractEventLoop):
    """For the thread that makes it."""

    def __init__(self):
        self._thread = getcurrent()
        self._process, self._scheduler = self._thread.process, self._thread.process.scheduler
        self._ready, self._timers, self._numbers, self._tasks = deque(), [], itertools.count(), []
        self._is_stopping = self._is_waiting = self._is_closed = False

    def time(self):
        return self._scheduler.now

    def get_debug(self):
        return False

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        self._tasks.append(task := asyncio.Task(coro, loop=self, **options))
        return task

    def call_soon(self, callback, *args, context=None):
        assert getcurrent() is self._thread, "The loop was called from a thread other than its own."
        self._ready.append(call := _Call(callback, args, context))
        return call

    def call_soon_threadsafe(self, callback, *args, context=None):
        if self._is_closed:
            raise RuntimeError("Event loop is closed")
        self._ready.append(_Call(callback, args, context))
        if self._is_waiting:
            self._scheduler.wake(self._thread)

    def call_later(self, delay, callback, *args, context=None):
        heappush(self._timers, (self.time() + delay, next(self._numbers), call := _Call(callback, args, context)))
        return call

    def call_exception_handler(self, context):
        if self._process.code is None:
            self._process.world.history.exceptions.append(repr(context))

    def stop(self):
        self._is_stopping = True

    def run_forever(self):
        ready, timers = self._ready, self._timers
        self._thread.on_resume = self._become_the_running_one
        self._become_the_running_one()
        while not self._is_stopping:
            self._is_waiting = not ready
            self._scheduler.wait(0 if ready else max(timers[0][0] - self.time(), 0) + 1e-6 if timers else math.inf)
            self._is_waiting = False
            while timers and timers[0][0] <= self.time():
                ready.append(heappop(timers)[2])
            for _ in range(len(ready)):
                ready.popleft().run()
                if self._process.code is not None:  # A task catches even that.
                    raise Killed
        self._is_stopping = False

    def close(self):
        """The tasks of a dead process unwind here, and not whenever they are collected."""
        self._is_closed = True
        for task in self._tasks:
            try:
                task.get_coro().close()
            except BaseException:
                if self._process.code is None:
                    raise
        self._thread.on_resume = None
        asyncio._set_running_loop(None)

    def _become_the_running_one(self):
        """asyncio keeps that for each real thread, and all the simulated ones share one."""
        asyncio._set_running_loop(self)


class _Call:
    __slots__ = "_args", "_callback", "_context"

    def __init__(self, callback, args, context):
        self._callback, self._args, self._context = callback, args, context

    def cancel(self):
        self._callback = None

    def run(self):
        if self._callback is None:
            return
        if self._context is None:
            self._callback(*self._args)
        else:
            self._context.run(self._callback, *self._args)


class Runner:
    """As much of `asyncio.Runner` as an app with no async hooks needs."""

    _loop = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def get_loop(self):
        self._loop = self._loop or EventLoop()
        return self._loop

    def close(self):
        if self._loop is not None:
            self._loop.close()
