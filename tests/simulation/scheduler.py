"""Virtual time, and the threads that run in it.

Each simulated thread is a greenlet, and runs until it waits. The scheduler then takes whatever is due first. All that
varies comes from one seeded generator, so a seed replays exactly.
"""

import itertools
import math
from heapq import heappop, heappush

from greenlet import getcurrent, greenlet

_TICK_S = 1e-6
_EPOCH_S = 1_800_000_000


class Killed(BaseException):
    """Unwinds a thread whose process is gone."""


class Gate:
    """Lets timers and threads through, holds them back while it is frozen, and drops them once it is dead."""

    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._held = []
        self._freezes = 0
        self.is_open, self.is_dead = True, False
        self.threads = []

    def freeze(self):
        self._freezes += 1
        self.is_open = False

    def thaw(self):
        self._freezes -= 1
        if not (self._freezes or self.is_dead):
            self.is_open = True
            held, self._held = self._held, []
            self._scheduler.random.shuffle(held)
            for timer in held:
                self._scheduler.put_back(timer)

    def hold(self, timer):
        if not self.is_dead:
            self._held.append(timer)

    def kill(self):
        """Its threads unwind at once, unless this is called from one. That one has to raise Killed itself."""
        self.is_open, self.is_dead = False, True
        self._scheduler.after(0, self._unwind)

    def _unwind(self):
        for thread in list(self.threads):
            thread.throw(Killed)


class Thread(greenlet):
    def __init__(self, scheduler, gate, body, name):
        super().__init__(parent=scheduler.hub)
        self.gate, self.name, self._body = gate, name, body
        self.timer = None
        """Set while it waits."""
        self.section = self.on_resume = None
        """Where it last took the core's lock, and what to call after each wait."""

    def run(self):
        self.gate.threads.append(self)
        try:
            self._body()
        except BaseException:
            if not self.gate.is_dead:  # Otherwise it may have been stopped half-way through any change.
                raise
        finally:
            self.gate.threads.remove(self)


class Scheduler:
    """Whoever makes it becomes its first thread. An exception in any other thread, or in a timer, is raised there."""

    def __init__(self, random):
        self.random = random
        self.now = 1000.0
        self.hub = greenlet(self._run)
        self.always = Gate(self)
        self._due = []
        self._numbers = itertools.count()
        self._first = getcurrent()
        self._first.gate, self._first.on_resume = self.always, None

    def stamp(self):
        """The time, and never the same twice."""
        self.now += _TICK_S
        return self.now

    def after(self, delay_s, action, gate=None):
        """Returns the timer. `action` must not wait."""
        heappush(self._due, timer := [self.now + delay_s, next(self._numbers), gate or self.always, action])
        return timer

    def put_back(self, timer):
        timer[:2] = self.now, next(self._numbers)
        heappush(self._due, timer)

    def spawn(self, gate, body, name):
        thread = Thread(self, gate, body, name)
        self.after(self.random.random() * 0.001, thread.switch, gate)
        return thread

    def wait(self, timeout_s):
        """Suspends the calling thread until `wake`, or for that long."""
        thread = getcurrent()
        if (gate := thread.gate).is_dead:
            raise Killed
        until, due = self.now + timeout_s, self._due
        if due and until < due[0][0] and gate.is_open:
            self.now = until
            return
        thread.timer = timer = [until, next(self._numbers), gate, thread.switch]
        if timeout_s < math.inf:
            heappush(due, timer)
        self.hub.switch()
        thread.timer = None
        if thread.on_resume is not None:
            thread.on_resume()

    def wake(self, thread):
        """Ends its present wait a moment from now, so that others may come first."""
        if (timer := thread.timer) is not None and timer[0] > (at := self.now + self.random.random() * 0.0002):
            timer[3] = None
            thread.timer = [at, next(self._numbers), thread.gate, thread.switch]
            heappush(self._due, thread.timer)

    def close(self):
        """Call once every gate with threads has been killed."""
        self.wait(_TICK_S)
        self.hub.throw()
        self._due.clear()

    def _run(self):
        due = self._due
        while True:
            at, _, gate, action = timer = heappop(due)
            if action is not None:
                if at > self.now:
                    self.now = at
                if not gate.is_open:
                    gate.hold(timer)
                    continue
                try:
                    action()
                except Exception as error:
                    self._first.timer[3] = None
                    self._first.throw(type(error), error, error.__traceback__)


class VirtualClock:
    """`shared/clock.py` for one process. A wait with a timeout may take up to `slack_s` longer, as on a busy host."""

    def __init__(self, scheduler, slack_s=0.0, skew_s=0.0):
        self._scheduler = scheduler
        self._random = scheduler.random.random
        self._slack_s, self._skew_s = slack_s, skew_s

    def now(self):
        return self._scheduler.now

    def wall(self):
        return self._scheduler.now + _EPOCH_S + self._skew_s

    def sleep(self, seconds):
        self._scheduler.wait(seconds + _TICK_S + self._slack_s * self._random())

    def bell(self):
        return Bell(self._scheduler, self)

    def start_thread(self, body, name):
        """In the caller's process."""
        thread = self._scheduler.spawn((caller := getcurrent()).gate, body, name)
        thread.process = getattr(caller, "process", None)


class Bell:
    """A lock that starts out taken, and that one thread at a time waits for."""

    def __init__(self, scheduler, clock):
        self._scheduler, self._clock = scheduler, clock
        self._is_locked = True
        self._sleeper = None

    def acquire(self, blocking=True, timeout=-1):
        if self._is_locked and blocking:
            self._sleeper = getcurrent()
            self._clock.sleep(math.inf if timeout < 0 else timeout)
            self._sleeper = None
        was_free, self._is_locked = not self._is_locked, True
        return was_free

    def release(self):
        if not self._is_locked:
            raise RuntimeError("release unlocked lock")
        self._is_locked = False
        if self._sleeper is not None:
            self._scheduler.wake(self._sleeper)

    def locked(self):
        return self._is_locked
