"""Runs the atexit functions, with which libraries send what they hold. A worker ends by `os._exit`, which runs none."""

import atexit
import contextlib
import os
import sys
import threading
import weakref

from kafkasup.shared.logs import logger_for

AT_EXIT_S = 2.0
"""In a reload a slot's partitions stand still for this long if one hangs."""


def disown_finalizers() -> None:
    """Call after the fork. Those that exist by now free what other processes still use, such as a temporary folder."""
    for each in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        each.atexit = False
    # On newer Pythons, this process starts without the atexit function that runs them. The next one adds it again.
    weakref.finalize._registered_with_atexit = False  # type: ignore[attr-defined]


def run_at_exit(seconds: float, exit_code: int) -> None:
    """On the calling thread, to which such a function may be bound. If they take longer, this ends the process."""

    def give_up() -> None:
        logger_for("cut_off").warning(
            "The app's atexit functions did not end within {:.1f} s. Ending without them.", seconds
        )
        os._exit(exit_code)

    # These would wait for child processes, and stop those of a preloaded import. The parent ends the worker's own.
    for name in "multiprocessing.util", "multiprocess.util":
        if (module := sys.modules.get(name)) is not None:
            atexit.unregister(module._exit_function)
    timer = threading.Timer(seconds, give_up)
    with contextlib.suppress(RuntimeError):  # The host has no thread to spare. The parent has a deadline too.
        timer.start()
    atexit._run_exitfuncs()
    timer.cancel()
