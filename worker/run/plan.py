"""Who runs which handler in a worker. Pure."""

from typing import NamedTuple

from kafkasup.shared.api.functions import Handler
from kafkasup.shared.config.client_settings import max_poll_interval_s
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured
from kafkasup.worker.app.loader import Program
from kafkasup.worker.run.pool_size import MOST_THREADS

_TASKS = 100
"""The usual size of an HTTP client's connection pool."""
_TASKS_WITH_A_STORE = 10
"""Each takes a connection to the database."""


class PoolPlan(NamedTuple):
    """Threads, or an async handler's tasks, that serve some routes and no others."""

    routes: list[int]
    seats: range
    """Their rows on the board."""
    is_async: bool
    is_tuned: bool = False
    """Then only the first of its seats are taken, and how many changes."""


def plan_pools(program: Program, settings: Settings) -> list[PoolPlan]:
    """Raises Misconfigured."""
    handlers = {route: program.handlers[route] for route in program.routes.in_use()}
    own = {route: each for route, each in handlers.items() if each.concurrency or each.function.is_async}
    if not settings.has_pool:
        for route, handler in handlers.items():
            _require_no_pool_needed(handler, settings, has_own_pool=route in own)
    common = [route for route in handlers if route not in own]
    is_tuned = settings.threads == "auto"
    seats = range(MOST_THREADS if is_tuned else settings.first_threads)
    pools = [PoolPlan(common, seats, False, is_tuned)] if common or not own else []
    for route, handler in own.items():
        first = pools[-1].seats.stop if pools else 0
        pools.append(
            PoolPlan(
                [route],
                range(first, first + (handler.concurrency or (_TASKS_WITH_A_STORE if handler.store else _TASKS))),
                handler.function.is_async,
            )
        )
    return pools


def _require_no_pool_needed(handler: Handler, settings: Settings, *, has_own_pool: bool) -> None:
    name = handler.function.name
    if has_own_pool:
        raise Misconfigured(
            f"{name} {'is async' if handler.function.is_async else 'has its own concurrency'}, which needs the pool "
            "scheme. With consumer-per-thread, each consumer runs one record at a time."
        )
    if (handler.timeout or 0) >= max_poll_interval_s(settings):
        raise Misconfigured(
            f"The timeout of {name} ({handler.timeout:g} s) must be below max.poll.interval.ms. With "
            "consumer-per-thread, a thread cannot poll while its handler runs. Raise that, or use --scheme pool."
        )
