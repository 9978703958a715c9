"""Starts a supervisor in a fresh interpreter, which has not imported the app and has no threads.

`app.run` turns its own process into one. `dev` and `backfill` have theirs as a child.
"""

import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from kafkasup.shared.config.keywords import loader_of
from kafkasup.shared.config.settings import Settings

Load = Callable[[], Settings]
"""It is called again for each reload. It has to be picklable."""

HELD_BACK = signal.SIGTERM, signal.SIGINT, signal.SIGHUP
"""Block these until the new interpreter has started. Its supervisor unblocks them once it can act on them."""

IS_IMPORTING_APP = ContextVar("kafkasup imports the app", default=False)


def command_for(channel: socket.socket) -> list[str]:
    """The settings go through a socket, because a command line would show their secrets."""
    return [sys.executable, "-P", "-m", "kafkasup.supervisor.launched", str(channel.fileno())]


def order_for(load: Load) -> bytes:
    return pickle.dumps((sys.path, load))


def with_changes(load: Load, **changes: Any) -> Settings:
    return replace(load(), **changes)


def become_supervisor(app: object, callers_globals: dict[str, Any], given: dict[str, Any]) -> NoReturn:
    if IS_IMPORTING_APP.get():
        raise RuntimeError('app.run() must stand under `if __name__ == "__main__":`, as each worker imports this file.')
    if threading.current_thread() is not threading.main_thread() or _is_in_event_loop():
        raise RuntimeError(
            "app.run() turns the whole process into the supervisor, which would end a web server and all else in it. "
            "So it cannot be called from a thread or an event loop. Run `kafkasup start` as a process of its own."
        )
    load = loader_of("app.run()", given | {"app": given.get("app") or _name_of(app, callers_globals)})
    has_django = "django.apps" in sys.modules and sys.modules["django.apps"].apps.ready
    order = order_for(partial(with_changes, load, sets_up_django=has_django))
    ours, theirs = socket.socketpair()
    ours.settimeout(1)  # Nobody reads it yet.
    ours.sendall(order)
    theirs.set_inheritable(True)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    signal.pthread_sigmask(signal.SIG_BLOCK, HELD_BACK)
    os.execv(sys.executable, command_for(theirs))


def _is_in_event_loop() -> bool:
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _name_of(app: object, callers_globals: dict[str, Any]) -> str:
    """In the outermost module that has it. The import of that one brings all the handlers, wherever they stand."""
    modules = (getattr(each, "__dict__", {}) for each in reversed(list(sys.modules.values())))
    for module in (callers_globals, *modules):
        if name := next((name for name, each in list(module.items()) if each is app), None):
            if spec := module.get("__spec__"):
                return f"{spec.name}:{name}"
            if (file := Path(module.get("__file__", ""))).suffix == ".py":
                return f"{file.stem}:{name}"
    raise RuntimeError(
        "app.run() cannot tell the workers what to import. Make the app a global of a .py file, or name it, as in "
        'app.run(app="shop.consumer:app").'
    )
