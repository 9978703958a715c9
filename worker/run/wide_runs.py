"""The tasks of an async handler share the jobs of a wide run, and those that have succeeded are settled together.

A call that waits is too long for a run of several. But with thousands in flight, taking and settling each alone cost
four times what the event loop itself takes.
"""

from collections.abc import Callable

from kafkasup.worker.core.core import Core
from kafkasup.worker.core.jobs import Job
from kafkasup.worker.core.runs import Result, Run


class _Returned:
    """The jobs of one partition that have succeeded since the loop's last turn."""

    def __init__(self, run: Run) -> None:
        self.run, self.dropped, self.took_s = run, 0, 0.0

    def count(self, result: Result) -> None:
        self.dropped, self.took_s = self.dropped + result.dropped, self.took_s + result.took_s


class WideRuns:
    """For the event loop's thread."""

    def __init__(self, settle_soon: Callable[[], None]) -> None:
        self.turns = 0
        """It rises only when the loop has had a turn."""
        self._settle_soon = settle_soon
        self._run: Run | None = None
        self._returned: dict[int, _Returned] = {}

    def note_turn(self) -> None:
        self.turns += 1

    def share(self, run: Run) -> None:
        self._run = run

    def next(self, now: float) -> Run | None:
        """The wide run, if it has a job to start."""
        if self._run is not None and (now > self._run.until or not self._run.jobs):
            self._run = None
        return self._run

    def succeeded(self, wide: Run, job: Job, since: float, result: Result) -> None:
        if (returned := self._returned.get(token := wide.origin[1])) is None:
            returned = self._returned[token] = _Returned(wide.part(job, since))
            self._settle_soon()
        else:
            returned.run.join(wide, job)
        returned.count(result)

    def settle(self, core: Core, now: float) -> None:
        if self._returned:
            several, self._returned = self._returned, {}
            for each in several.values():
                calls = len(each.run.jobs)
                core.settle(each.run, Result(None, calls, each.dropped, calls - each.dropped, each.took_s), now)
