"""What all threads of one worker share. A test or the simulation passes its own cluster, disk, clock and chance."""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from types import SimpleNamespace

from kafkasup.shared.api.context import MOST_IN_A_TRANSACTION, Context
from kafkasup.shared.api.functions import Handler
from kafkasup.shared.api.outputs import Output
from kafkasup.shared.clock import Clock
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.ipc.counts import count_name
from kafkasup.shared.ipc.pauses import Pauses
from kafkasup.shared.ipc.timings import Timings
from kafkasup.worker.app.loader import Program
from kafkasup.worker.commit_requests import CommitRequests
from kafkasup.worker.core.core import Core
from kafkasup.worker.core.partition import PartitionId
from kafkasup.worker.core.policy import Outside, Policy, Route
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.destinations import Destinations
from kafkasup.worker.kafka.writer import Writer
from kafkasup.worker.problems import Problems
from kafkasup.worker.shutdown import Shutdown

IDLE_WAIT_S = 0.1
"""The longest that a consumer waits for records, and so the longest it takes to notice a stop."""
SHORT_WAIT_S = 0.005
"""For a consumer that awaits something else too. Not even a callback ends its wait for records."""


@dataclass(kw_only=True)
class Runtime:
    settings: Settings
    slot: int
    program: Program
    rows: list[memoryview]
    """On the board, one for each seat."""
    cluster: Cluster
    disk: Disk
    problems: Problems
    clock: Clock = field(default_factory=Clock)
    random: Random = field(default_factory=Random)
    deliver: Callable[[list[Output], bool], None] = field(init=False)
    """Whoever writes outputs puts this here: see `Sender.deliver`."""
    take_rate: Callable[[int, float], bool] | None = None
    looks_for_outages: bool = True
    """See the core's Outside and Policy."""

    def __post_init__(self) -> None:
        self.shutdown = Shutdown(self.clock)
        events: deque[object] = deque()
        self.core = CoreLock(self._new_core(events.append), events, self.clock)
        self.destinations = Destinations(self.settings, self.cluster.describe_destinations, self.clock)
        self.process_state = SimpleNamespace()
        """What the user sees as `context.process`."""
        self.commit_requests = CommitRequests()
        self.assignments: dict[str, list[PartitionId]] = {}
        """By member id, for those that are in the group. Each consumer replaces its own entry whole."""
        self.turns: dict[str, float] = {}
        """By member id: when each open consumer last began a turn of its loop."""
        self.counts: Counter[str] = Counter()
        self.timings: dict[int, list[Timings]] = {}
        """By seat, and then by route."""
        self.instructed: frozenset[PartitionId] = frozenset()
        self.pauses = Pauses("")
        """What operators have left in the run directory. The main thread keeps both fresh."""
        self.has_slot = False
        """No consumer starts before this is set."""
        self.can_commit = not self.settings.exactly_once
        """Otherwise it has yet to learn whether its login may run transactions."""
        self._counting = threading.Lock()

    def count(self, name: str, more: int = 1) -> None:
        with self._counting:
            self.counts[name] += more

    def count_for(self, route: int, outcome: str) -> None:
        self.count(count_name(self.program.handlers[route].function.name, outcome))

    def new_context(self, row: memoryview | None = None) -> Context:
        """`row` is that of the seat whose handlers get it."""
        context = Context(slot=self.slot, process=self.process_state)
        context._ask_for_commit = lambda: self.commit_requests.ask(row)
        context._destinations, context._deliver = self.destinations, lambda outputs: self.deliver(outputs, False)
        context._report = lambda text: self.problems.report("late output", text, lasts_s=10)
        if self.settings.exactly_once:
            context._room_bytes = MOST_IN_A_TRANSACTION
        return context

    def new_writer(self, transactional_id: str = "") -> Writer:
        return Writer(self.settings, self.cluster.producer, self.destinations, transactional_id)

    def _new_core(self, tell: Callable[[object], None]) -> Core:
        settings, clock = self.settings, self.clock
        policy = Policy(
            looks_for_outages=self.looks_for_outages,
            partition_gap_s=1 / (settings.partition_rate_limit or math.inf),
            is_fed_in_rounds=settings.commit_mode != "interval",
            is_transactional=settings.exactly_once,
            output_bytes=settings.buffer_bytes // 4,
            output_wait_s=1 + settings.commit_interval * settings.exactly_once,
        )
        outside = Outside(
            tell=tell,
            random=self.random,
            to_wall=lambda time: time - clock.now() + clock.wall(),
            take_allowance=self.disk.take_allowance,
            take_rate=self.take_rate,
        )
        return Core(policy, [_route(n, each, settings) for n, each in enumerate(self.program.handlers)], outside)


def _route(number: int, handler: Handler, settings: Settings) -> Route:
    own = handler.settings_under(settings)
    return Route(
        number=number,
        order=own.order,
        attempts=own.attempts,
        retry_backoff=own.retry_backoff,
        retry_backoff_max=own.retry_backoff_max,
        may_give_up=own.on_failure != "retry",
        free_retries=0 if "attempts" in handler.own_settings else math.inf,
        batch_size=handler.batch_size,
        batch_wait=handler.batch_wait,
    )
