"""Ends a process that the app has forked if it comes back into kafkasup's code, as `sys.exit` makes it do.

It shares the journals and the board with the worker. Left alone it would run records too, and mark them finished.
"""

import contextlib
import os
import sys

from kafkasup.shared.errors import EXIT_CRASHED
from kafkasup.shared.ipc.board import Board
from kafkasup.shared.ipc.mapped import MappedWords
from kafkasup.shared.logs import logger

FORKED: list[bool] = []
"""Not empty in such a process. The hot loop looks here, which spares it a call."""


def keep_forks_out(board: Board) -> None:
    """In a forked process a look at a journal or a row raises. Code with a view of its own checks `FORKED`."""

    def in_child() -> None:
        FORKED.append(True)
        for view in (*board.rows, *(each.words for each in MappedWords.alive)):
            view.release()

    os.register_at_fork(after_in_child=in_child)


def end_if_forked() -> None:
    """Call where an exception from the app's code would otherwise lead to more work, such as its stop hooks."""
    if not FORKED:
        return
    error = sys.exception()
    while not isinstance(error, SystemExit | None):
        error = error.__context__
    with contextlib.suppress(Exception):
        if error is None:
            logger.error("A process that the app forked has come back into kafkasup. End it with os._exit instead.")
        sys.stdout.flush()
    os._exit(EXIT_CRASHED if error is None else error.code if isinstance(error.code, int) else bool(error.code))
