"""The model of `worker/share/neighbours.py` and `links.py`, which say what each method does."""

import pickle
from collections import deque

from greenlet import getcurrent

from kafkasup.worker.share.messages import Answer
from tests.simulation.process import Step


class Link:
    """One end."""

    has_unsent = False

    def __init__(self, neighbours):
        self.is_closed = self.is_hung_up = False
        self.inbox, self.other, self._neighbours = deque(), None, neighbours
        neighbours.links.append(self)

    def send(self, message):
        (process := self._neighbours.process).step(Step.LINK)
        if isinstance(message, Answer):
            process.world.history.answered(process, message)
        if not self.is_hung_up:
            self.other.arrive(pickle.dumps(message))

    def arrive(self, data):
        self.inbox.append(data)
        self._neighbours.wake()

    def receive(self):
        self._neighbours.process.step(Step.LINK)
        self.is_closed = self.is_hung_up
        return [pickle.loads(self.inbox.popleft()) for _ in range(len(self.inbox))]

    def close(self):
        self.is_closed = self.is_hung_up = self.other.is_hung_up = True
        self._neighbours.links.remove(self)
        self.other._neighbours.wake()


class Neighbours:
    def __init__(self, process):
        self.process, self.pid = process, process.pid
        self.links, self.callers, self.deaths = [], [], {}
        self.lender = None
        """The process."""
        self.is_offering = False
        self._scheduler, self._sleeper = process.scheduler, None
        self._cpu_s, self._cpu_at = 0.0, process.scheduler.now

    def cpu_s(self):
        """Handlers take none here, so the share is drawn."""
        now = self._scheduler.now
        self._cpu_s += (now - self._cpu_at) * self._scheduler.random.choice(self.process.world.scenario.cpu_shares)
        self._cpu_at = now
        return self._cpu_s

    def offer(self, is_open):
        self.is_offering = is_open
        for link in [] if is_open else self.accept():
            link.close()

    def accept(self):
        callers, self.callers = self.callers, []
        return callers

    def connect(self):
        own = self.process
        kin = [each for each in own.host.boards if each is not own and each.settings.release == own.settings.release]
        if not (offers := [each for each in kin if each.neighbours.is_offering]):
            return None
        self.lender = self._scheduler.random.choice(offers)
        own.step(Step.LINK)
        if not (theirs := self.lender.neighbours).is_offering:
            return self.left()
        near, far = Link(self), Link(theirs)
        near.other, far.other = far, near
        theirs.callers.append(far)
        theirs.wake()
        return near

    def left(self):
        self.lender = None

    def take_deaths(self, borrower):
        return self.deaths.pop(borrower, None)

    def wait(self, links, timeout_s):
        if not (self.callers or any(each.inbox or each.is_hung_up != each.is_closed for each in links)):
            self._sleeper = getcurrent()
            self.process.clock.sleep(timeout_s)
            self._sleeper = None
        # For the GIL.
        self._scheduler.wait(self._scheduler.random.choice((0.00005, 0.001, 0.02)))

    def wake(self):
        if self._sleeper is not None:
            self._scheduler.wake(self._sleeper)

    def hang_up(self):
        """Its process has ended."""
        self.is_offering = False
        for link in list(self.links):
            link.close()
