"""The template's own life. It holds no Kafka client, and runs no hook.

It forks twice for each worker, so that the worker becomes the parent's child. The parent then watches it as it does any
other, and the template's death means nothing to it.
"""

import contextlib
import gc
import os
import pickle
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import EXIT_MISCONFIGURED, Misconfigured
from kafkasup.shared.ipc.board import Board
from kafkasup.shared.logs import logger
from kafkasup.supervisor.forked import live
from kafkasup.supervisor.preload.leftovers import Leftovers
from kafkasup.supervisor.preload.pools import close_pools
from kafkasup.worker import process  # noqa: F401  Here, and not once in each worker.
from kafkasup.worker.app.deadlines import deadline, show_deadlines_on
from kafkasup.worker.app.loader import load_program
from kafkasup.worker.report.reporter import refusal_report
from kafkasup.worker.signals import Signals
from kafkasup.worker.telemetry.setup import check_tracing

FORK_FAILED = -1
"""In place of a pid."""
_MOST_BYTES, _MOST_DESCRIPTORS = 1 << 20, 8
_ADOPTION_POLL_S = 0.0005

WorkerBody = Callable[[Any, Board, list[int]], int]
"""It gets what the parent has sent: an order, the board and further descriptors."""


def run_template(settings: Settings, board: Board, dump: int, orders: socket.socket, body: WorkerBody) -> int:
    """It shows its pid on its board once it takes orders."""
    parent, leftovers = os.getppid(), Leftovers()
    Signals(dump)
    show_deadlines_on(board)
    try:
        with deadline("the import of the app", is_start=True):
            check_tracing(settings)
            load_program(settings)
            close_pools()
    except Misconfigured as refusal:
        board.publish(refusal_report(refusal))
        return EXIT_MISCONFIGURED
    leftovers.find()
    # A collection writes to every object that it walks, and each page that is written to stops being shared.
    gc.freeze()
    board.show_pid(os.getpid())
    while True:
        os.kill(parent, signal.SIGCHLD)  # That only wakes it.
        data, (memory, *descriptors), _, _ = socket.recv_fds(orders, _MOST_BYTES, _MOST_DESCRIPTORS)
        for descriptor in (memory, *descriptors):
            os.set_inheritable(descriptor, False)
        theirs = Board(memory)

        def enter(data: bytes = data, theirs: Board = theirs, descriptors: list[int] = descriptors) -> int:
            orders.close()
            leftovers.disown()
            return body(pickle.loads(data), theirs, descriptors)

        _fork_for(parent, theirs, enter)
        leftovers.is_told = True
        for descriptor in descriptors:
            os.close(descriptor)
        del theirs, enter


def _fork_for(parent: int, board: Board, body: Callable[[], int]) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # Or each worker would write it again.
            stream.flush()
    try:
        if not (between := os.fork()):
            _fork_and_end(parent, board, body)
        with contextlib.suppress(ChildProcessError):  # The app may have taken SIGCHLD.
            os.waitpid(between, 0)
    except OSError as error:
        logger.error("Cannot fork a worker from the preloaded app: {}", error)
    board.show_pid(board.pid() or FORK_FAILED)


def _fork_and_end(parent: int, board: Board, body: Callable[[], int]) -> None:
    try:
        between = os.getpid()
        if worker := os.fork():
            board.show_pid(worker)
            return
        while os.getppid() == between:
            time.sleep(_ADOPTION_POLL_S)
        if board.pid() == os.getpid():  # Otherwise the parent knows nothing of this one.
            live(body, parent)
    finally:
        os._exit(0)
