"""Decides where a thread is held up between two sections under the core's lock, while the others go on.

A gap is a pair of sections that one thread passes in a row, each known by its whole stack. The chance to be held up in
one falls with each visit. So the gaps of a hand-over, which a seed meets a few times, get about as many switches as
those of the hot loop.
"""

import sys

from greenlet import getcurrent

from kafkasup.worker.core_lock import CoreLock
from tests.simulation.process import Step

_HELD_UP_S = 0.0003, 0.003, 0.02, 0.06, 0.15


class Switches:
    def __init__(self, scheduler, first_chance):
        self._scheduler, self._random, self._first_chance = scheduler, scheduler.random.random, first_chance
        self._visits = {}
        self.count = 0

    def come_to(self, gap):
        self._visits[gap] = visits = self._visits.get(gap, 0) + 1
        if self._random() * visits < self._first_chance:
            self.count += 1
            self._scheduler.wait(self._scheduler.random.choice(_HELD_UP_S))


class SteppingLock(CoreLock):
    """The real lock. A thread may be held up as it comes to it, and again once it has left."""

    def __init__(self, process, *arguments):
        super().__init__(*arguments)
        self._step, self._come_to = process.step, process.world.switches.come_to

    def __enter__(self):
        thread, frame, place = getcurrent(), sys._getframe(1), []
        while frame is not None:
            place.append(frame.f_lasti)
            frame = frame.f_back
        last, thread.section = thread.section, hash(tuple(place))
        self._step(Step.LOCK)
        self._come_to((last, thread.section))
        return CoreLock.__enter__(self)

    def __exit__(self, kind, *_):
        CoreLock.__exit__(self)
        if kind is None:
            self._come_to(getcurrent().section)
