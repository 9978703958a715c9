"""What follows when a handler raises: a line in the log, and a wait before the next attempt."""

import random
import threading
import time

from loguru import logger

from kafkasup.shared.backoff import backoff
from kafkasup.worker.member import label
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.scheduler import Job

_LOGGED_EACH_SECOND = 10
_HELD_AFTER_ATTEMPTS = 3


class Failures:
    """One for the process. Safe to call from any thread."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        self._second = self._logged = self._unlogged = 0

    def note(self, job: Job, error: BaseException) -> float:
        """Returns when to try again."""
        settings, now = self._runtime.settings, time.monotonic()
        # Jitter keeps records that failed together from coming back together.
        wait_s = backoff(job.attempt, settings.retry_backoff, settings.retry_backoff_max) * random.uniform(0.8, 1)
        which = job.message.topic(), job.message.partition()
        place = f"{label(which)}@{job.offset}"
        if (unlogged := self._may_log(now)) is not None:
            logger.opt(exception=error if job.attempt == 1 else None).warning(
                "{} failed on {}, attempt {}, with {}. Trying again in {:.1f} s.{}",
                self._runtime.program.handlers[job.window.route].name,
                place,
                job.attempt,
                type(error).__name__,
                wait_s,
                f" {unlogged} earlier failures were not logged." if unlogged else "",
            )
        if job.attempt >= _HELD_AFTER_ATTEMPTS:
            text = f"{place} holds back the commit: {job.attempt} attempts failed, last with {type(error).__name__}."
            self._runtime.problems.report(("held", which), text, lasts_s=wait_s + 1)
        return now + wait_s

    def _may_log(self, now: float) -> int | None:
        """None if this second's lines are used up. Otherwise how many failures went unlogged before."""
        with self._lock:
            if int(now) != self._second:
                self._second, self._logged = int(now), 0
            if self._logged == _LOGGED_EACH_SECOND:
                self._unlogged += 1
                return None
            self._logged += 1
            unlogged, self._unlogged = self._unlogged, 0
            return unlogged
