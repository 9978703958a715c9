"""Whether the worker is ending, and by when. Plain attributes, so that a signal handler may set them."""

import contextlib
import threading
from collections.abc import Iterator
from typing import NoReturn

from kafkasup.shared.clock import Clock
from kafkasup.shared.errors import EXIT_CRASHED, EXIT_MISCONFIGURED, Misconfigured
from kafkasup.shared.logs import logger


class Shutdown:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.requested = False
        self._deadline = self._patient_until = float("inf")
        self.is_making_way = False
        """For a successor. Its time to end then runs only while no call does."""
        self.lingering: list[tuple[str, int]] = []
        """The partitions that it has given up with calls still running."""
        self.leave_group = False
        """Otherwise the slot's next process takes the membership over."""
        self.exit_code = 0
        self.refusal: Misconfigured | None = None
        self.parked: set[threading.Thread] = set()

    @property
    def deadline(self) -> float:
        """When running handlers must have ended."""
        return min(self._deadline, self._patient_until)

    def make_way(self, drain_s: float) -> None:
        """Call again and again, for as long as a call runs."""
        self._patient_until, self.is_making_way, self.requested = self._clock.now() + drain_s, True, True

    def linger(self, partitions: list[tuple[str, int]]) -> None:
        self.lingering = partitions

    def request(self, drain_s: float, *, leave_group: bool = False, exit_code: int = 0) -> None:
        self._deadline = min(self._deadline, self._clock.now() + drain_s)
        self.leave_group |= leave_group
        self.exit_code = self.exit_code or exit_code
        self.requested = True

    def refuse(self, refusal: Misconfigured, drain_s: float) -> None:
        self.refusal = self.refusal or refusal
        self.request(drain_s, exit_code=EXIT_MISCONFIGURED)

    @contextlib.contextmanager
    def on_error(self, *, unless: tuple[type[Exception], ...] = ()) -> Iterator[None]:
        """For kafkasup's own code. What an error there has left half done, only the next process can put right."""
        try:
            yield
        except Exception as error:
            if isinstance(error, (Misconfigured, *unless)):
                raise
            self.request(0, exit_code=EXIT_CRASHED)
            logger.exception("kafkasup itself has failed, so this worker is replaced. Please report this error.")

    def sleep(self, seconds: float) -> None:
        """Returns early once the worker is ending."""
        until = self._clock.now() + seconds
        while not self.requested and (left := until - self._clock.now()) > 0:
            self._clock.sleep(min(left, 0.1))

    def park(self) -> NoReturn:
        """For a thread that must not go on, and has nothing left for the process to wait for."""
        self.parked.add(threading.current_thread())
        while True:
            self._clock.sleep(60)
