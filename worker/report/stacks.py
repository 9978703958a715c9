"""Says what each thread and each async call is doing, for `kafkasup stacks`. No local variable is read."""

import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from kafkasup.shared.ipc.board import RUNNING, TOKEN
from kafkasup.shared.ipc.views import ThreadView
from kafkasup.shared.timer_ids import offset_text
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.threads import Threads

_IDLE_FRAMES, _MOST_FRAMES = 2, 30


def view_threads(lock: CoreLock, threads: Threads) -> list[ThreadView]:
    with lock as core:
        names = {each.origin.token: str(each.origin) for own in (core.partitions, core.borrowing.taken) for each in own}
    frames, rows = sys._current_frames(), threads.rows()
    stacks = [
        (thread.name, rows.get(thread), list(_callers(frames.get(thread.ident or 0)))[::-1])
        for thread in threading.enumerate()
        if thread is not threading.current_thread()
    ]
    stacks += [
        (task.get_name(), row, list(_awaited(task.get_coro()))) for task, row in threads.tasks_in_flight().items()
    ]
    views = []
    for name, row, stack in stacks:
        record = (
            f"{names.get(row[TOKEN], '?')}@{offset_text(mark - 1)}"
            if row is not None and (mark := row[RUNNING])
            else ""
        )
        views.append(ThreadView(name, record, list(map(_described, _worth_showing(stack)))))
    return views


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _awaited(coroutine: Any) -> Iterator[FrameType]:
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        yield frame
        coroutine = coroutine.cr_await


def _worth_showing(stack: list[FrameType]) -> list[FrameType]:
    """From where kafkasup called other code."""
    ours = [n for n, frame in enumerate(stack) if frame.f_globals.get("__name__", "").startswith("kafkasup.worker")]
    first = min(ours[-1] + 1, len(stack) - 1) if ours else 0
    return stack[-_IDLE_FRAMES:] if ours[-1:] == [len(stack) - 1] else stack[first:][-_MOST_FRAMES:]


def _described(frame: FrameType) -> str:
    return f"{frame.f_code.co_qualname} ({frame.f_code.co_filename}:{frame.f_lineno})"
