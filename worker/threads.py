"""The threads of each scheme.

One whose start hook or Kafka client fails starts again by itself, while the others work on. Any other error ends the
worker.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kafkasup.shared.backoff import backoff
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.logs import logger
from kafkasup.worker.core.jobs import EVENT_LOOP
from kafkasup.worker.engine import Engine
from kafkasup.worker.kafka.member import CLIENT_ERRORS, MemberBroken
from kafkasup.worker.kafka.membership import Membership
from kafkasup.worker.run.executor import Executor, Executors
from kafkasup.worker.run.hooks import new_runner, start_failure, thread_hooks
from kafkasup.worker.run.inline import Inline
from kafkasup.worker.run.plan import PoolPlan
from kafkasup.worker.run.pool import Pool
from kafkasup.worker.run.relay import Relay
from kafkasup.worker.run.seat import Seat
from kafkasup.worker.run.tasks import Tasks, run_event_loop
from kafkasup.worker.runtime import Runtime
from kafkasup.worker.share.neighbours import Neighbours
from kafkasup.worker.share.sharing import Sharing
from kafkasup.worker.sink.dead_letters import DeadLetters
from kafkasup.worker.sink.giving_up import GivingUp
from kafkasup.worker.sink.sender import Sender
from kafkasup.worker.source.fetch_size import first_fetch_size

_STABLE_AFTER_S = 60
_MOST_NAMED = 4


@dataclass
class _Post:
    """A place of work, and the thread that has it. In a renewal there are two: see `Relay`."""

    name: str
    body: Callable[[Relay], None]
    relay: Relay
    threads: list[threading.Thread] = field(default_factory=list)

    def alive(self) -> list[threading.Thread]:
        return [each for each in self.threads if each.is_alive()]

    def at_work(self) -> list[threading.Thread]:
        """Without a renewal that is still in its start hooks: a stop has no need to wait for that."""
        return [each for each in self.alive() if each in (self.threads[0], self.relay.last_to_come)]


class Threads:
    def __init__(
        self, runtime: Runtime, plans: list[PoolPlan], memberships: list[Membership], neighbours: Neighbours | None
    ) -> None:
        """There are `neighbours` if it shares work."""
        self.plans = plans
        self._runtime = runtime
        self._pools: list[Pool | Tasks] = []
        self._consumers: dict[int, _Post] = {}
        self._handlers: dict[int, _Post] = {}
        self._tuned_size = 0
        self._handed_on: dict[int, tuple[Engine | None, Inline]] = {}
        """With consumer-per-thread: what a consumer's thread has left for the one that renews it."""
        giving_up = GivingUp(runtime, DeadLetters(runtime.settings, runtime.cluster))
        self._start_service("dead-letters", giving_up.serve)
        sender = Sender(runtime, memberships[0].transactional_id)
        self._start_service("outputs", sender.serve)
        self._start_service("destinations", runtime.destinations.watch, unless=CLIENT_ERRORS)
        executors = self._start_pools(plans) if runtime.settings.has_pool else None
        self._sharing: tuple[Sharing, _Post] | None = None
        if executors is not None and neighbours is not None:
            sizes: dict[Executor, int] = {pool: len(plan.seats) for plan, pool in zip(plans, self._pools, strict=True)}
            sharing = Sharing(runtime, neighbours, executors, sizes)
            self._sharing = sharing, self._start_service("sharing", sharing.serve)
        for n, membership in enumerate(memberships):
            if executors is None:
                self._consumers[n] = _Post(f"consumer-{n}", partial(self._consume_and_handle, n, membership), Relay())
            else:
                self._consumers[n] = _Post(f"fetcher-{n}", partial(self._fetch, membership, executors), Relay())
        for post in self._consumers.values():
            self._start(post)

    def consumers(self) -> list[threading.Thread]:
        return [thread for post in self._consumers.values() for thread in post.at_work()]

    def handlers(self) -> list[threading.Thread]:
        posts = [*self._handlers.values(), *(self._sharing[1:] if self._sharing else ())]
        return [thread for post in posts for thread in post.at_work()]

    def renew_worn(self) -> None:
        """Start a new thread for each on which a handler keeps failing."""
        with self._runtime.core as core:
            worn = [self._posts_with_seats()[number] for number in core.take_worn()]
        renewed = [post for post in worn if len(post.alive()) == 1 and post.relay.is_taken]
        if renewed:
            names = ", ".join(sorted(post.name for post in renewed)[:_MOST_NAMED])
            more = f" and {len(renewed) - _MOST_NAMED} more" if renewed[_MOST_NAMED:] else ""
            logger.warning("Renewing {}{}: a handler keeps failing there, and a connection may have died.", names, more)
        for post in renewed:
            with contextlib.suppress(RuntimeError):  # No thread is to be had. The old one asks again.
                self._start(post)

    def seats(self) -> list[range]:
        """Those of each pool that are taken."""
        return [plan.seats[: self._tuned_size] if plan.is_tuned else plan.seats for plan in self.plans]

    def have_started(self) -> bool:
        """Whether the thread hooks have run: on each consumer that runs handlers itself, and once in each pool."""
        if self._pools:
            return all(pool.is_served for pool in self._pools)
        return all(post.relay.last_to_come for post in self._consumers.values())

    def rows(self) -> dict[threading.Thread, memoryview]:
        """Of the threads that call plain handlers."""
        posts = self._posts_with_seats().items()
        return {thread: self._runtime.rows[n] for n, post in posts if n != EVENT_LOOP for thread in post.alive()}

    def tasks_in_flight(self) -> dict[asyncio.Task[Any], memoryview | None]:
        pools = (pool for pool in self._pools if isinstance(pool, Tasks))
        return {task: row for pool in pools for task, row in pool.in_flight().items()}

    def resize(self, size: int) -> None:
        """The tuned pool. Call again and again: a seat is free only once its last thread has ended."""
        pool = self._pools[0]
        assert isinstance(pool, Pool)
        if size != self._tuned_size:
            self._tuned_size = size
            pool.limit(size - 1)
        self._fill(pool, range(size))

    def end_pools(self) -> None:
        for pool in self._pools:
            pool.end()
        if self._sharing is not None:
            self._sharing[0].end()

    def _start_service(self, name: str, serve: Callable[[], None], unless: tuple[type[Exception], ...] = ()) -> _Post:
        def serve_or_end_worker(_: Relay) -> None:
            with self._runtime.shutdown.on_error(unless=unless):
                serve()

        self._start(post := _Post(name, serve_or_end_worker, Relay()))
        return post

    def _posts_with_seats(self) -> dict[int, _Post]:
        return self._handlers if self._pools else self._consumers

    def _changed(self, thread: int, *, is_renewed: bool = True) -> None:
        with self._runtime.core as core:
            core.thread_changed(thread, is_renewed=is_renewed)

    def _start_pools(self, plans: list[PoolPlan]) -> Executors:
        runtime = self._runtime
        for plan in plans:
            pool = Tasks(runtime, plan.routes[0], plan.seats) if plan.is_async else Pool(runtime)
            self._pools.append(pool)
            if plan.is_tuned:
                self.resize(runtime.settings.first_threads)
            elif isinstance(pool, Pool):
                self._fill(pool, plan.seats)
        if tasks := [each for each in self._pools if isinstance(each, Tasks)]:
            body = partial(run_event_loop, runtime, tasks, partial(self._changed, EVENT_LOOP))
            self._handlers[EVENT_LOOP] = _Post("event-loop", body, Relay(*(each.wake_all for each in tasks)))
            self._start(self._handlers[EVENT_LOOP])
        return {route: pool for plan, pool in zip(plans, self._pools, strict=True) for route in plan.routes}

    def _fill(self, pool: Pool, seats: range) -> None:
        for number in seats:
            if number not in self._handlers or not self._handlers[number].alive():
                self._handlers[number] = _Post(
                    f"handler-{number}", partial(self._handle, number, pool), Relay(pool.wake_all)
                )
                self._start(self._handlers[number])

    @contextlib.contextmanager
    def _seated(self, number: int, relay: Relay, unless: tuple[type[Exception], ...] = ()) -> Iterator[Seat]:
        with contextlib.closing(new_runner()) as runner:
            seat, program = Seat(self._runtime, number, runner), self._runtime.program
            with (
                thread_hooks(program, seat.context, None, relay),
                relay.turn(partial(self._changed, number)),
                self._runtime.shutdown.on_error(unless=unless),
            ):
                yield seat

    def _consume_and_handle(self, number: int, membership: Membership, relay: Relay) -> None:
        with self._seated(number, relay, CLIENT_ERRORS) as seat:
            engine, inline = self._handed_on.pop(number, (None, Inline(self._runtime, seat)))
            inline.seat = seat
            executors = dict.fromkeys(self._runtime.program.routes.in_use(), inline)
            self._handed_on[number] = self._consume(membership, executors, relay, engine), inline

    def _handle(self, number: int, pool: Pool, relay: Relay) -> None:
        if pool.has_seat(number):  # Or one whose hook keeps failing would try for ever.
            with self._seated(number, relay) as seat:
                pool.serve(seat, relay)
        if not pool.has_seat(number):
            self._changed(number, is_renewed=False)

    def _fetch(self, membership: Membership, executors: Executors, relay: Relay) -> None:
        # Partitions are better off with another worker than with one whose thread hooks all fail.
        while not (self.have_started() or self._runtime.shutdown.requested):
            self._runtime.clock.sleep(0.005)
        with self._runtime.shutdown.on_error(unless=CLIENT_ERRORS):
            self._consume(membership, executors, relay, None)

    def _consume(
        self, membership: Membership, executors: Executors, relay: Relay, engine: Engine | None
    ) -> Engine | None:
        """Returns an engine that the relay's next thread is to go on with."""
        runtime, fetch_size = self._runtime, None
        while engine or not (runtime.shutdown.requested or relay.is_wanted):
            if engine is None and runtime.has_slot and runtime.cluster.existing():
                fetch_size = fetch_size or first_fetch_size(runtime)
                engine = Engine(runtime, executors, membership, fetch_size)
            if engine is None:
                runtime.clock.sleep(0.01)
            elif engine.run(relay):
                return engine
            engine = None
        return None

    def _start(self, post: _Post) -> None:
        thread = threading.Thread(target=self._keep_running, args=(post,), name=post.name, daemon=True)
        thread.start()
        post.threads = [*post.alive(), thread]

    def _keep_running(self, post: _Post) -> None:
        runtime, name = self._runtime, post.name
        failures = 0
        while not runtime.shutdown.requested:
            started = runtime.clock.now()
            try:
                return post.body(post.relay)
            except Misconfigured as refusal:
                return runtime.shutdown.refuse(refusal, runtime.settings.drain_timeout)
            except BaseException as error:
                cause = str(error) if isinstance(error, MemberBroken) else f"{type(error).__name__}: {error}"
                if post.relay.is_taken:
                    text = f"A new thread could not start, so the old one works on. {cause}"
                    return runtime.problems.report("renewal", text, lasts_s=5)
                failures = 1 if runtime.clock.now() - started > _STABLE_AFTER_S else failures + 1
                wait_s = backoff(failures, 0.25, 30)
                if not isinstance(error, MemberBroken):
                    logger.exception("Thread {} failed.", name)
                text = f"Thread {name} starts again in {wait_s:g} s. {cause}"
                if not runtime.has_slot:
                    runtime.shutdown.refuse(start_failure("A thread start hook", error), 0)
                runtime.problems.report(("thread", name), text, lasts_s=wait_s + 1)
                runtime.shutdown.sleep(wait_s)
            if post.relay.is_taken:  # A renewal that was under way has the work by now.
                break
        return None
