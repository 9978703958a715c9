"""Puts questions to the registry from threads of its own, so that each caller's wait has an end.

Callers with the same question share one request. While the registry is down, one caller a second gets to try it, and
all others are refused at once.
"""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Hashable
from concurrent import futures
from typing import Any, NamedTuple

from kafkasup.shared.api.codec import Codec, RegistryError
from kafkasup.shared.schemas.schema import MOST_CACHED, Unusable

_THREADS = 4
_FRESH_S = 1.0
"""How long an outage, a refusal or a subject's newest version is taken as known."""
_LOOP_WAIT_S, _LOOP_WAIT_IN_OUTAGE_S = 1.0, 0.05
"""`send` is not awaited, so in an async handler it holds the event loop while it waits."""


class _Outcome(NamedTuple):
    answer: Any = None
    error: Exception | None = None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise type(self.error)(*self.error.args)  # A shared one would gather every thread's traceback.
        return self.answer


class Questions:
    def __init__(self, url: str, timeout_s: float) -> None:
        self.kept: dict[Hashable, Any] = {}
        """Answers that stay true. It is read with no lock."""
        self._url, self._timeout_s = url, timeout_s
        self._pool = futures.ThreadPoolExecutor(_THREADS, "schema registry")
        self._lock = threading.Lock()
        self._open: dict[Hashable, futures.Future[_Outcome]] = {}
        self._recent: dict[Hashable, tuple[float, _Outcome]] = {}
        """Apart from `kept`, so that a flood of unknown ids pushes out no schema."""
        self._outage = ""
        self._next_try = 0.0

    def ask(self, key: Hashable, fetch: Callable[[], Any], *, keep: bool = True) -> Any:
        """Raises what `fetch` does, or RegistryError."""
        if not isinstance(begun := self._begin(key, fetch, keep), _Outcome):
            wait_s = min(self._timeout_s, Codec._longest_wait_s)
            if _is_in_loop():
                wait_s = min(wait_s, _LOOP_WAIT_IN_OUTAGE_S if self._outage else _LOOP_WAIT_S)
            begun = begun.result() if futures.wait([begun], wait_s).done else self._give_up(wait_s)
        return begun.unwrap()

    async def ask_in_loop(self, key: Hashable, fetch: Callable[[], Any]) -> Any:
        if not isinstance(begun := self._begin(key, fetch, True), _Outcome):
            wait_s = min(self._timeout_s, Codec._longest_wait_s)
            # Unlike wait_for, this cancels nothing that other callers share.
            done, _ = await asyncio.wait([asyncio.wrap_future(begun)], timeout=wait_s)
            begun = begun.result() if done else self._give_up(wait_s)
        return begun.unwrap()

    def keep(self, key: Hashable, answer: Any) -> None:
        with self._lock:
            _put(self.kept, key, answer)

    def _begin(self, key: Hashable, fetch: Callable[[], Any], keep: bool) -> _Outcome | futures.Future[_Outcome]:
        with self._lock:
            now = time.monotonic()
            if key in self.kept:
                return _Outcome(self.kept[key])
            if key in self._recent and now < self._recent[key][0]:
                return self._recent[key][1]
            if self._outage:
                if now < self._next_try:
                    return _Outcome(error=RegistryError(self._outage))
                self._next_try = now + self._timeout_s + _FRESH_S
            elif key in self._open:
                return self._open[key]
            self._open[key] = self._pool.submit(self._answer, key, fetch, keep, bool(self._outage))
            return self._open[key]

    def _answer(self, key: Hashable, fetch: Callable[[], Any], keep: bool, is_probe: bool) -> _Outcome:
        if (outage := self._outage) and not is_probe:  # It began while this stood in line.
            with self._lock:
                self._open.pop(key, None)
            return _Outcome(error=RegistryError(outage))
        try:
            outcome = _Outcome(fetch())
        except Exception as error:
            outcome = _Outcome(error=type(error)(*error.args))
        with self._lock:
            self._open.pop(key, None)
            until = time.monotonic() + _FRESH_S
            if isinstance(outcome.error, RegistryError) and not isinstance(outcome.error, Unusable):
                self._outage, self._next_try = str(outcome.error), until
                return outcome
            self._outage = ""
            if keep and outcome.error is None:
                _put(self.kept, key, outcome.answer)
            else:
                _put(self._recent, key, (until, outcome))
        return outcome

    def _give_up(self, wait_s: float) -> _Outcome:
        """The request goes on, and a late answer is kept."""
        with self._lock:
            if not self._outage:
                self._outage = f"The schema registry at {self._url} gave no answer in {wait_s:g} s."
                self._next_try = time.monotonic() + _FRESH_S
            return _Outcome(error=RegistryError(self._outage))


def _put(cache: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    cache[key] = value
    if len(cache) > MOST_CACHED:
        del cache[next(iter(cache))]


def _is_in_loop() -> bool:
    with contextlib.suppress(RuntimeError):
        return asyncio.get_running_loop() is not None
    return False
