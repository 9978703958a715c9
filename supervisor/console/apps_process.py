"""Runs the app's code for the console: its decoders and its handlers. A record that ends that process ends no more."""

import inspect
import multiprocessing
import os
import pprint
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, TypeVar

from kafkasup.shared.api.record import Record
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.supervisor.commands.dlq import replay_letters, select
from kafkasup.supervisor.hosts.desk import Author
from kafkasup.supervisor.hosts.records import Outcome
from kafkasup.worker.app.loader import load_program
from kafkasup.worker.run.hooks import new_runner

T = TypeVar("T")
_DECODING_S, _MOST_LINES = 60, 50


class AppsProcess:
    """Its methods raise Trouble."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._decoder: ProcessPoolExecutor | None = None

    def decoded(self, fields: dict[str, Any]) -> str | None:
        """Of the Record with those fields. None if its handler takes bytes."""
        with self._lock:
            pool, self._decoder = self._decoder or _new_pool(), None
            try:
                text = _result(pool, _DECODING_S, _decode, self._settings, fields)
            except Trouble:
                _end(pool)
                raise
            if self._settings.is_embedded or self._settings.development:  # The next save changes the code.
                _end(pool)
            else:
                self._decoder = pool
            return text

    def replay(self, ids: list[str], author: Author) -> Outcome:
        """With the code as it is now."""
        with _new_pool() as pool:
            return _result(pool, None, _replay, self._settings, ids, author)


def _new_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _watch_parent)


def _watch_parent() -> None:
    def end_with_it() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=end_with_it, daemon=True).start()


def _end(pool: ProcessPoolExecutor) -> None:
    for process in list((pool._processes or {}).values()):
        process.kill()
    pool.shutdown(wait=False)


def _result(pool: ProcessPoolExecutor, within_s: float | None, function: Callable[..., T], *arguments: Any) -> T:
    try:
        return pool.submit(function, *arguments).result(within_s)
    except Misconfigured as refusal:
        raise Trouble(f"{refusal} Run the console in the app's folder, or pass --app.") from None
    except BrokenExecutor:
        raise Trouble("The app's code has ended its process.") from None
    except TimeoutError:
        raise Trouble(f"The app's decoder has not returned within {within_s} s.") from None


def _decode(settings: Settings, fields: dict[str, Any]) -> str | None:
    program, record = load_program(settings.of_all_sets()), Record(**fields)
    if record.value is None or not program.routes.covers(record.topic):
        return None
    for is_key, of_bytes, of_record, *_ in program.handlers[program.routes.route_of(record._message)].decoders:
        if not is_key:
            try:
                data = of_record(record.value, record) if of_bytes is None and of_record else of_bytes(record.value)  # type: ignore[misc]
                return pprint.pformat(
                    new_runner().run(data) if inspect.iscoroutine(data) else data, 1, 100, sort_dicts=False
                )
            except Exception as error:
                raise Trouble(f"The app cannot decode it: {type(error).__name__}: {error}") from None
    return None


def _replay(settings: Settings, ids: list[str], author: Author) -> Outcome:
    said: list[str] = []
    has_passed = replay_letters(settings, select(ids, None, None, None, None), author, dry_run=False, say=said.append)
    return Outcome(lines=said[-1:], failures=[] if has_passed else said[:-1][:_MOST_LINES])
