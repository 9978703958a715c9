"""The tasks of an async handler share the jobs of a wide run, and those that have succeeded are settled together.

A call that waits is too long for a run of several. But with thousands in flight, taking and settling each alone cost
four times what the event loop itself takes.
"""

from collections.abc import Callable

from kafkasup.worker.core.core import Core
from kafkasup.worker.core.runs import Result, Run


class _Returned:
    """The jobs of one partition that have succeeded since the loop's last turn."""

    def __init__(self, run: Run) -> None:
        self.run, self.dropped, self.took_s = run, 0, 0.0

    def add(self, run: Run, result: Result) -> None:
        if run is not self.run:
            self.run.join(run)
        self.dropped, self.took_s = self.dropped + result.dropped, self.took_s + result.took_s


class WideRuns:
    """For the event loop's thread."""

    def __init__(self, now: Callable[[], float], settle_soon: Callable[[], None]) -> None:
        self._now, self._settle_soon = now, settle_soon
        self._run: Run | None = None
        self._returned: dict[int, _Returned] = {}

    def share(self, run: Run) -> None:
        self._run = run

    def next(self) -> Run | None:
        """With one job."""
        if self._run is not None and (run := self._run.split(self._now())) is not None:
            return run
        self._run = None
        return None

    def succeeded(self, run: Run, result: Result) -> None:
        if (returned := self._returned.get(token := run.origin.token)) is None:
            returned = self._returned[token] = _Returned(run)
            self._settle_soon()
        returned.add(run, result)

    def settle(self, core: Core, now: float) -> None:
        if self._returned:
            several, self._returned = self._returned, {}
            for each in several.values():
                calls = len(each.run.jobs)
                core.settle(each.run, Result(None, calls, each.dropped, calls - each.dropped, each.took_s), now)
