"""What the real `worker/threads.py` gets in place of real threads and event loops."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from greenlet import getcurrent

from kafkasup.worker import shutdown, threads
from kafkasup.worker.run import renewal, tasks
from kafkasup.worker.source.fetch_size import FetchSize
from tests.simulation.event_loop import Runner

_FETCH_BYTES = 1 << 20


class _Thread:
    def __init__(self, target, args, name, daemon):
        self.name, self._target, self._args = name, target, args
        self._process, self._is_alive = getcurrent().process, False

    def start(self):
        self._is_alive = True
        self._process.spawn(self._run, self.name).handle = self

    def is_alive(self):
        return self._is_alive

    def _run(self):
        self._target(*self._args)
        self._is_alive = False
        self._process.thread_ended()


def _lock():
    (lock := getcurrent().process.clock.bell()).release()
    return lock


_THREADING = SimpleNamespace(
    Thread=_Thread, Lock=_lock, current_thread=lambda: getcurrent().handle, get_ident=lambda: id(getcurrent())
)


@contextmanager
def model_threads():
    with ExitStack() as stack:
        for module in (threads, renewal, tasks, shutdown):
            stack.enter_context(patch.object(module, "threading", _THREADING))
        stack.enter_context(
            patch.multiple(
                threads,
                new_runner=Runner,
                first_fetch_size=lambda *_: FetchSize(*[_FETCH_BYTES] * 3),
            )
        )
        yield
