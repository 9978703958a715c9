"""The model of a forked process: it has threads, and can be killed, frozen or interrupted at any of their steps."""

import enum
import math
import signal

from kafkasup.supervisor.policy.ports import Child
from tests.simulation.kafka.broker import Network
from tests.simulation.scheduler import Gate, Killed, VirtualClock

_PREEMPTED_S = 0.0001, 0.0001, 0.002, 0.015


class Step(enum.Enum):
    """What a thread is about to do. Apart from its waits, only here can anything happen to it."""

    JOURNAL = "a write to the run directory"
    ROW = "a write to the board"
    LOCK = "the core's lock"
    LINK = "a call on a link to another worker"


class Process(Child):
    def __init__(self, host, slot):
        super().__init__(host.clock)
        world = self.world = host.world
        self.host, self.run_dir, self.slot, self.pid = host, host.run_dir, slot, next(world.pids)
        self.scheduler, self._random = world.scheduler, world.scheduler.random
        self.gate, self._client_gate = Gate(self.scheduler), Gate(self.scheduler)
        """The first is for Python's threads. The client's own need no GIL."""
        self.clock = VirtualClock(self.scheduler, world.scenario.slack_s, host.skew_s)
        self.network = Network(world.broker, self._client_gate, self.clock, self)
        self.code = None
        self.has_erred = False
        """Whether a fault has raised an error inside kafkasup's own code."""
        self.died_at, self.thawed_at = math.inf, -math.inf
        """The second is for the last freeze of more than half a session."""
        self._traps = []
        self._fuse = self._steps_until_preempted()

    def __repr__(self):
        return f"{self.run_dir.name}/{self.slot}/{self.pid}"

    def spawn(self, body, name):
        thread = self.scheduler.spawn(self.gate, body, name)
        thread.process = self
        return thread

    def poll(self):
        return self.code

    def send(self, number):
        if number == signal.SIGKILL:
            self.end(-number)

    def end(self, code):
        """A thread of its own has to raise Killed next."""
        if self.code is None:
            self.world.note("{} ends with {}", self, code)
            self.code, self.died_at, self._fuse = code, self.scheduler.stamp(), 0
            self.gate.kill()
            self._client_gate.kill()
            self.host.child_ended(self)

    def freeze(self, seconds):
        def thaw():
            if seconds > self.world.scenario.session_s / 2:
                self.thawed_at = self.scheduler.stamp()
            self.gate.thaw()
            self._client_gate.thaw()

        self.gate.freeze()
        self._client_gate.freeze()
        self.scheduler.after(seconds, thaw)

    def set_trap(self, kind, count, action):
        """Call `action` just before the count-th step of that kind from now."""
        self._traps.append([kind, count, action])
        self._fuse = 0

    def stall_at_lock(self, count, seconds):
        """Stop the thread that comes to the count-th lock section from now, while the others go on."""
        self.set_trap(Step.LOCK, count, lambda: self.scheduler.wait(seconds))

    def clear_traps(self):
        self._traps.clear()

    def step(self, kind):
        self._fuse -= 1
        if self._fuse < 0:
            self._interrupt(kind)

    def _interrupt(self, kind):
        if self.code is not None:
            raise Killed
        if not self._traps:
            self._fuse = self._steps_until_preempted()
            self.scheduler.wait(self._random.choice(_PREEMPTED_S))
        elif trap := next((each for each in self._traps if each[0] is kind), None):
            trap[1] -= 1
            if not trap[1]:
                self._traps.remove(trap)
                trap[2]()
                self.scheduler.wait(0)

    def _steps_until_preempted(self):
        return int(self._random.expovariate(1 / self.world.scenario.steps_between_preemptions))
