"""The threads of each scheme. One that fails starts again by itself, while the others work on."""

import threading
import time
from collections.abc import Callable
from functools import partial

from loguru import logger

from kafkasup.shared.backoff import backoff
from kafkasup.shared.errors import Misconfigured
from kafkasup.worker.dispatcher import Dispatcher
from kafkasup.worker.engine import Engine
from kafkasup.worker.inline import Inline
from kafkasup.worker.member import MemberBroken
from kafkasup.worker.membership import Membership
from kafkasup.worker.pool import Pool
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.seat import take_seat
from kafkasup.worker.triage import Triage

_STABLE_AFTER_S = 60


class Threads:
    def __init__(self, runtime: Runtime, memberships: list[Membership]) -> None:
        self._runtime = runtime
        self._triage = Triage(runtime)
        self._pool: Pool | None = None
        self.handlers: list[threading.Thread] = []
        if runtime.settings.scheme == 1:
            self.consumers = [
                self._start(f"consumer-{n}", partial(self._consume_and_handle, n, membership))
                for n, membership in enumerate(memberships)
            ]
        else:
            self._pool = pool = Pool(runtime, self._triage)
            self.handlers = [
                self._start(f"handler-{n}", partial(self._handle, n, pool)) for n in range(runtime.settings.threads)
            ]
            self.consumers = [
                self._start(f"fetcher-{n}", partial(self._fetch, membership, pool))
                for n, membership in enumerate(memberships)
            ]

    def end_pool(self) -> None:
        if self._pool is not None:
            self._pool.end()

    def _consume_and_handle(self, thread: int, membership: Membership) -> None:
        with take_seat(self._runtime, thread) as seat:
            self._consume(membership, Inline(self._runtime, self._triage, seat))

    def _handle(self, thread: int, pool: Pool) -> None:
        with take_seat(self._runtime, thread) as seat:
            pool.serve(seat)

    def _fetch(self, membership: Membership, pool: Pool) -> None:
        # Partitions are better off with another worker than with one whose thread hooks all fail.
        while not (pool.has_threads or self._runtime.shutdown.requested):
            time.sleep(0.005)
        self._consume(membership, pool)

    def _consume(self, membership: Membership, dispatcher: Dispatcher) -> None:
        runtime = self._runtime
        while not runtime.shutdown.requested:
            if runtime.cluster.topics:
                Engine(runtime, dispatcher, membership).run()
            else:
                time.sleep(0.02)

    def _start(self, name: str, body: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=self._keep_running, args=(name, body), name=name, daemon=True)
        thread.start()
        return thread

    def _keep_running(self, name: str, body: Callable[[], None]) -> None:
        runtime = self._runtime
        failures = 0
        while not runtime.shutdown.requested:
            started = time.monotonic()
            try:
                return body()
            except Misconfigured as refusal:
                runtime.shutdown.refuse(refusal, runtime.settings.drain_timeout)
            except BaseException as error:
                failures = 1 if time.monotonic() - started > _STABLE_AFTER_S else failures + 1
                wait_s = backoff(failures, 0.25, 30)
                cause = str(error) if isinstance(error, MemberBroken) else f"{type(error).__name__}: {error}"
                if not isinstance(error, MemberBroken):
                    logger.exception("Thread {} failed.", name)
                text = f"Thread {name} starts again in {wait_s:g} s. {cause}"
                runtime.problems.report(("thread", name), text, lasts_s=wait_s + 1)
                runtime.shutdown.sleep(wait_s)
        return None
