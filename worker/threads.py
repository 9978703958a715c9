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
from kafkasup.shared.logs import logger, logger_for
from kafkasup.worker.assembly import Assembly
from kafkasup.worker.consumer import Consumer
from kafkasup.worker.core.handler_state import EVENT_LOOP
from kafkasup.worker.kafka.member import CLIENT_ERRORS, MemberBroken
from kafkasup.worker.kafka.membership import Membership
from kafkasup.worker.relay.service import RelayService
from kafkasup.worker.run.caller import Caller
from kafkasup.worker.run.executor import Executor, Executors
from kafkasup.worker.run.hooks import new_runner, start_failure, thread_hooks
from kafkasup.worker.run.inline import Inline
from kafkasup.worker.run.plan import PoolPlan
from kafkasup.worker.run.pool import Pool
from kafkasup.worker.run.renewal import Renewal
from kafkasup.worker.run.tasks import Tasks, run_until_done
from kafkasup.worker.share.neighbours import Neighbours
from kafkasup.worker.share.sharing import Sharing
from kafkasup.worker.source.fetch_size import first_fetch_size

_STABLE_AFTER_S = 60
_MOST_NAMED = 4


@dataclass
class _Post:
    """A place of work, and the thread that has it. In a renewal there are two: see `Renewal`."""

    name: str
    body: Callable[[Renewal], None]
    renewal: Renewal
    threads: list[threading.Thread] = field(default_factory=list)

    def alive(self) -> list[threading.Thread]:
        return [each for each in self.threads if each.is_alive()]

    def at_work(self) -> list[threading.Thread]:
        """Without a renewal that is still in its start hooks: a stop has no need to wait for that."""
        return [each for each in self.alive() if each in (self.threads[0], self.renewal.last_to_come)]


class Threads:
    def __init__(
        self, parts: Assembly, plans: list[PoolPlan], memberships: list[Membership], neighbours: Neighbours | None
    ) -> None:
        """There are `neighbours` if it shares work."""
        self.plans = plans
        self._parts = parts
        self._pools: list[Pool | Tasks] = []
        self._consumers: dict[int, _Post] = {}
        self._handlers: dict[int, _Post] = {}
        self._tuned_size = 0
        self._handed_on: dict[int, tuple[Consumer | None, Inline]] = {}
        """With consumer-per-thread: what a consumer's thread has left for the one that renews it."""
        self._start_service("watch", partial(parts.cluster.watch, parts.shutdown), unless=CLIENT_ERRORS)
        self._start_service("dead-letters", parts.giving_up().serve)
        self._start_service("outputs", parts.sender.serve)
        self._start_service("destinations", parts.destinations.watch, unless=CLIENT_ERRORS)
        if parts.own_destinations is not parts.destinations:
            self._start_service("own destinations", parts.own_destinations.watch, unless=CLIENT_ERRORS)
        for relay in parts.relays:
            self._start_service("relay", partial(self._relay, relay))
        if parts.program.routes.layouts:
            self._start_service("topics", parts.repartitions.serve, unless=CLIENT_ERRORS)
            self._start_service("restores", parts.restorer.serve, unless=CLIENT_ERRORS)
            self._start_service("timers", parts.timekeeper.serve, unless=CLIENT_ERRORS)
        if parts.tables is not None:
            self._start_service("tables", parts.tables.serve, unless=CLIENT_ERRORS)
        executors = self._start_pools(plans) if parts.settings.has_pool else None
        self._sharing: tuple[Sharing, _Post] | None = None
        if executors is not None and neighbours is not None:
            sizes: dict[Executor, int] = {pool: len(plan.seats) for plan, pool in zip(plans, self._pools, strict=True)}
            sharing = parts.sharing(neighbours, executors, sizes)
            self._sharing = sharing, self._start_service("sharing", partial(self._share, sharing))
        for n, membership in enumerate(memberships):
            if executors is None:
                self._consumers[n] = _Post(f"consumer-{n}", partial(self._consume_and_handle, n, membership), Renewal())
            else:
                self._consumers[n] = _Post(f"fetcher-{n}", partial(self._fetch, membership, executors), Renewal())
        for post in self._consumers.values():
            self._start(post)

    def consumers(self) -> list[threading.Thread]:
        return [thread for post in self._consumers.values() for thread in post.at_work()]

    def handlers(self) -> list[threading.Thread]:
        posts = [*self._handlers.values(), *(self._sharing[1:] if self._sharing else ())]
        return [thread for post in posts for thread in post.at_work()]

    def renew_worn(self) -> None:
        """Start a new thread for each on which a handler keeps failing."""
        with self._parts.core as core:
            worn = [self._posts_with_seats()[number] for number in core.take_worn()]
        renewed = [post for post in worn if len(post.alive()) == 1 and post.renewal.is_taken]
        if renewed:
            names = ", ".join(sorted(post.name for post in renewed)[:_MOST_NAMED])
            more = f" and {len(renewed) - _MOST_NAMED} more" if renewed[_MOST_NAMED:] else ""
            logger_for("renewing").warning(
                "Renewing {}{}: a handler keeps failing there, and a connection may have died.", names, more
            )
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
        return all(post.renewal.last_to_come for post in self._consumers.values())

    def rows(self) -> dict[threading.Thread, memoryview]:
        """Of the threads that call plain handlers."""
        posts = self._posts_with_seats().items()
        return {thread: self._parts.rows[n] for n, post in posts if n != EVENT_LOOP for thread in post.alive()}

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
        def serve_or_end_worker(_: Renewal) -> None:
            with self._parts.shutdown.on_error(unless=unless):
                serve()

        self._start(post := _Post(name, serve_or_end_worker, Renewal()))
        return post

    def _relay(self, relay: RelayService) -> None:
        while not (self._parts.orders.has_slot or self._parts.shutdown.requested):
            self._parts.clock.sleep(0.01)
        relay.serve()

    def _share(self, sharing: Sharing) -> None:
        while not (self._parts.is_prepared or self._parts.shutdown.requested):
            self._parts.clock.sleep(0.01)
        sharing.serve()

    def _posts_with_seats(self) -> dict[int, _Post]:
        return self._handlers if self._pools else self._consumers

    def _changed(self, thread: int, *, is_renewed: bool = True) -> None:
        with self._parts.core as core:
            core.thread_changed(thread, is_renewed=is_renewed)

    def _start_pools(self, plans: list[PoolPlan]) -> Executors:
        parts = self._parts
        for plan in plans:
            pool = parts.pool(plan)
            self._pools.append(pool)
            if plan.is_tuned:
                self.resize(parts.settings.first_threads)
            elif isinstance(pool, Pool):
                self._fill(pool, plan.seats)
        if tasks := [each for each in self._pools if isinstance(each, Tasks)]:
            body = partial(self._run_event_loop, tasks)
            self._handlers[EVENT_LOOP] = _Post("event-loop", body, Renewal(*(each.wake_all for each in tasks)))
            self._start(self._handlers[EVENT_LOOP])
        return {route: pool for plan, pool in zip(plans, self._pools, strict=True) for route in plan.routes}

    def _fill(self, pool: Pool, seats: range) -> None:
        for number in seats:
            if number not in self._handlers or not self._handlers[number].alive():
                self._handlers[number] = _Post(
                    f"handler-{number}", partial(self._handle, number, pool), Renewal(pool.wake_all)
                )
                self._start(self._handlers[number])

    @contextlib.contextmanager
    def _seated(self, number: int, renewal: Renewal, unless: tuple[type[Exception], ...] = ()) -> Iterator[Caller]:
        with contextlib.closing(new_runner()) as runner:
            caller, program = self._parts.caller(number, runner), self._parts.program
            with (
                thread_hooks(program, caller.context, None, renewal),
                renewal.turn(partial(self._changed, number)),
                self._parts.shutdown.on_error(unless=unless),
            ):
                yield caller

    def _run_event_loop(self, pools: list[Tasks], renewal: Renewal) -> None:
        parts, context = self._parts, self._parts.context()
        with (
            new_runner() as runner,
            thread_hooks(parts.program, context, runner, renewal),
            renewal.turn(partial(self._changed, EVENT_LOOP)),
            parts.shutdown.on_error(),
        ):
            loop, tasks = runner.get_loop(), set()
            for pool in pools:
                callers = [parts.caller(seat, first=pool.seats.start) for seat in pool.seats]
                for caller in callers:
                    caller.context.thread = context.thread
                tasks.update(pool.start(loop, callers, renewal))
            run_until_done(loop, tasks, parts.shutdown)
            for pool in pools:
                pool.leave_loop()

    def _consume_and_handle(self, number: int, membership: Membership, renewal: Renewal) -> None:
        with self._seated(number, renewal, CLIENT_ERRORS) as caller:
            consumer, inline = self._handed_on.pop(number, (None, self._parts.inline(caller)))
            inline.renew(caller)
            executors = dict.fromkeys(self._parts.program.routes.in_use(), inline)
            self._handed_on[number] = self._consume(membership, executors, renewal, consumer), inline

    def _handle(self, number: int, pool: Pool, renewal: Renewal) -> None:
        if pool.has_seat(number):  # Or one whose hook keeps failing would try for ever.
            with self._seated(number, renewal) as caller:
                pool.serve(caller, renewal)
        if not pool.has_seat(number):
            self._changed(number, is_renewed=False)

    def _fetch(self, membership: Membership, executors: Executors, renewal: Renewal) -> None:
        # Partitions are better off with another worker than with one whose thread hooks all fail.
        while not (self.have_started() or self._parts.shutdown.requested):
            self._parts.clock.sleep(0.005)
        with self._parts.shutdown.on_error(unless=CLIENT_ERRORS):
            self._consume(membership, executors, renewal, None)

    def _consume(
        self, membership: Membership, executors: Executors, renewal: Renewal, consumer: Consumer | None
    ) -> Consumer | None:
        """Returns a consumer that the renewal's thread is to go on with."""
        parts, fetch_size = self._parts, None
        while consumer or not (parts.shutdown.requested or renewal.is_wanted):
            may_join = parts.orders.has_slot and parts.orders.knows_group
            if consumer is None and may_join and parts.cluster.existing() and parts.is_prepared:
                fetch_size = fetch_size or first_fetch_size(
                    parts.settings, parts.program.app, len(parts.cluster.partitions())
                )
                consumer = parts.consumer(executors, membership, fetch_size)
            if consumer is None:
                parts.clock.sleep(0.01)
            elif consumer.run(renewal):
                return consumer
            consumer = None
        return None

    def _start(self, post: _Post) -> None:
        thread = threading.Thread(target=self._keep_running, args=(post,), name=post.name, daemon=True)
        thread.start()
        post.threads = [*post.alive(), thread]

    def _keep_running(self, post: _Post) -> None:
        parts, name = self._parts, post.name
        failures = 0
        while not parts.shutdown.requested:
            started = parts.clock.now()
            try:
                return post.body(post.renewal)
            except Misconfigured as refusal:
                return parts.shutdown.refuse(refusal, parts.settings.drain_timeout)
            except BaseException as error:
                cause = str(error) if isinstance(error, MemberBroken) else f"{type(error).__name__}: {error}"
                if post.renewal.is_taken:
                    text = f"A new thread could not start, so the old one works on. {cause}"
                    return parts.problems.report("renewal", text, lasts_s=5)
                failures = 1 if parts.clock.now() - started > _STABLE_AFTER_S else failures + 1
                wait_s = backoff(failures, 0.25, 30)
                if not isinstance(error, MemberBroken):
                    logger.exception("Thread {} failed.", name)
                text = f"Thread {name} starts again in {wait_s:g} s. {cause}"
                if not parts.orders.has_slot:
                    parts.shutdown.refuse(start_failure("A thread start hook", error), 0)
                parts.problems.report(("thread", name), text, lasts_s=wait_s + 1)
                parts.shutdown.sleep(wait_s)
            if post.renewal.is_taken:  # A renewal that was under way has the work by now.
                break
        return None
