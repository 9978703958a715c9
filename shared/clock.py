"""Time, and the threads that wait in it. It is passed to whatever needs it, so that a test can pass its own."""

import contextlib
import threading
import time
from collections.abc import Callable


class Clock:
    now = staticmethod(time.monotonic)
    """In seconds. Every process of a host reads the same."""
    wall = staticmethod(time.time)
    """Since the epoch, for what goes to another host."""
    sleep = staticmethod(time.sleep)

    @staticmethod
    def bell() -> threading.Lock:
        """For one thread to sleep on, in `acquire`, until another calls `release`."""
        bell = threading.Lock()
        bell.acquire()
        return bell

    @staticmethod
    def start_thread(body: Callable[[], None], name: str) -> None:
        threading.Thread(target=body, name=name, daemon=True).start()


def ring(bell: threading.Lock) -> None:
    """For a bell that may have been rung already."""
    with contextlib.suppress(RuntimeError):
        bell.release()
