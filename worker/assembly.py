"""Builds a worker's parts, and gives each what it uses. Only those who start the worker's threads see this.

A test or the simulation passes its own cluster, disk, clock and chance.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from random import Random
from types import SimpleNamespace
from typing import Any

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import Handler
from kafkasup.shared.clock import Clock
from kafkasup.shared.config.client_settings import handler_timeout_s
from kafkasup.shared.config.producer_settings import letters_config, outputs_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.ipc.board import TOKEN
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.worker.announcer import Announcer
from kafkasup.worker.app.loader import Program
from kafkasup.worker.assignments import Assignments
from kafkasup.worker.commit_requests import CommitRequests
from kafkasup.worker.consumer import Consumer
from kafkasup.worker.core.core import Core
from kafkasup.worker.core.metadata import Commit
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.core.policy import HandlerRules, Outside, Policy
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.counts import Counts
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.host.long_calls import LongCalls
from kafkasup.worker.instructions import Instructions
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.destinations import Destinations
from kafkasup.worker.kafka.member import Member
from kafkasup.worker.kafka.membership import Membership
from kafkasup.worker.kafka.outlet import outlet_of
from kafkasup.worker.kafka.own_topics import create_dead_letter_topic
from kafkasup.worker.kafka.transactor import Transactor
from kafkasup.worker.kafka.writer import Writer
from kafkasup.worker.lingering import Lingering
from kafkasup.worker.orders import Orders
from kafkasup.worker.problems import Problems
from kafkasup.worker.relay.service import RelayService, outbox_name_of, relays_of
from kafkasup.worker.roster import Roster
from kafkasup.worker.run.attempt import MOST_IN_A_TRANSACTION
from kafkasup.worker.run.caller import Caller
from kafkasup.worker.run.executor import Executor, Executors
from kafkasup.worker.run.full_cpu import FullCpu
from kafkasup.worker.run.inherited import Inherited
from kafkasup.worker.run.inline import Inline
from kafkasup.worker.run.pipeline import bind_handlers
from kafkasup.worker.run.plan import PoolPlan
from kafkasup.worker.run.pool import Pool
from kafkasup.worker.run.tasks import Tasks
from kafkasup.worker.share.borrower import Borrower
from kafkasup.worker.share.lender import Lender
from kafkasup.worker.share.neighbours import Neighbours
from kafkasup.worker.share.sharing import Sharing
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.sink.channels import Channel, PlainChannel
from kafkasup.worker.sink.commits import Commits
from kafkasup.worker.sink.giving_up import GivingUp
from kafkasup.worker.sink.outcomes import Outcomes
from kafkasup.worker.sink.rounds import Rounds
from kafkasup.worker.sink.sender import Sender
from kafkasup.worker.sink.transactions import Transactions
from kafkasup.worker.source.claim import Claimant
from kafkasup.worker.source.claims import Claims
from kafkasup.worker.source.fetch_size import FetchSize, fetch_config
from kafkasup.worker.source.group_state import GroupState
from kafkasup.worker.source.intake import Intake
from kafkasup.worker.source.listeners import Listeners
from kafkasup.worker.source.restores import Restores
from kafkasup.worker.source.source import Source
from kafkasup.worker.state.repartitions import Repartitions
from kafkasup.worker.state.restorer import Restorer
from kafkasup.worker.state.tables import Tables
from kafkasup.worker.state.timekeeper import Timekeeper


def rules_of(handler: Handler, settings: Settings) -> HandlerRules:
    own = handler.settings_under(settings)
    return HandlerRules(
        order=own.order,
        attempts=own.attempts,
        retry_backoff=own.retry_backoff,
        retry_backoff_max=own.retry_backoff_max,
        may_give_up=own.on_failure != "retry",
        free_retries=0 if "attempts" in handler.own_settings else math.inf,
        batch_size=handler.batch_size,
        batch_wait=handler.batch_wait,
        is_for_timers=handler.role in ("timers", "upkeep"),
        is_limited=handler.role in ("records", "timers"),
    )


@dataclass(kw_only=True)
class Assembly:
    settings: Settings
    slot: int
    program: Program
    rows: list[memoryview]
    """On the board, one for each seat."""
    cluster: Cluster
    disk: Disk
    problems: Problems
    tables: Tables | None = None
    long_calls: LongCalls | None = None
    run_dir: RunDir | None = None
    """With none, no outbox is published."""
    transactional_id: str = ""
    """That of its first consumer."""
    clock: Clock = field(default_factory=Clock)
    random: Random = field(default_factory=Random)
    take_rate: Callable[[int, float], bool] | None = None
    only_cpu_s: Callable[[], float] | None = None
    """If the worker has one CPU: the time that it has used of it."""
    looks_for_outages: bool = True
    rules_of: Callable[[Handler, Settings], HandlerRules] = rules_of
    lock_of: Callable[[Core, deque[object], Clock], CoreLock] = CoreLock
    shutdown_of: Callable[[Clock], Shutdown] = Shutdown

    def __post_init__(self) -> None:
        settings, clock = self.settings, self.clock
        events: deque[object] = deque()
        self.core, self.shutdown = self.lock_of(self._core(events.append), events, clock), self.shutdown_of(clock)
        self.counts = Counts([each.function.name for each in self.program.handlers])
        self.orders, self.roster, self.requests = (
            Orders(),
            Roster(can_commit=not settings.exactly_once),
            CommitRequests(),
        )
        self.own_destinations = Destinations(settings, self.cluster.describe_destinations, clock)
        """On the cluster that is read, where dead letters go."""
        self._outlet = outlet_of(settings, self.cluster, self.own_destinations, clock)
        self.destinations = self._outlet.destinations
        self.claimant = Claimant(
            settings, self.program.routes, self.disk, self.problems, self.counts, clock, self.random
        )
        self._outcomes = Outcomes(self.core, clock, self.problems, self.counts)
        self._listeners = Listeners(self.program.app, self.context, self.program.routes.internal)
        common: dict[str, Any] = {
            "settings": settings,
            "cluster": self.cluster,
            "clock": clock,
            "problems": self.problems,
        }
        self.repartitions = Repartitions(self.program.routes, self.cluster, clock, self.problems)
        self.restorer = Restorer(disk=self.disk, counts=self.counts, **common)
        self.timekeeper = Timekeeper(routes=self.program.routes, core=self.core, **common)
        self._process_state = SimpleNamespace()
        self.sender = Sender(
            settings=settings,
            core=self.core,
            clock=clock,
            shutdown=self.shutdown,
            problems=self.problems,
            outcomes=self._outcomes,
            writer=Writer(
                outputs_config(self._outlet.settings, self.transactional_id and f"{self.transactional_id}-trial"),
                self._outlet.cluster.producer,
                self.destinations,
            ),
        )
        self.relays: list[RelayService] = []
        if self.run_dir is not None:
            self.relays = relays_of(self.program, self._outlet, self.run_dir, self.problems, self._outcomes.count)
        self._lingering: Lingering | None = None
        if self.long_calls is not None:
            self._lingering = Lingering(settings, self.program, self.core, self.rows, self.shutdown, self.long_calls)
        # Under `dev` the narrator shows each failure.
        self.core.listen(Announcer(clock, self.problems, self.counts, logs_failures=not settings.development))

    @property
    def is_prepared(self) -> bool:
        """Whether what its handlers use is there."""
        return self.repartitions.do_exist and (self.tables is None or self.tables.are_loaded)

    def context(self, row: memoryview | None = None) -> Context:
        """`row` is that of the seat whose handlers get it."""
        context = Context(slot=self.slot, process=self._process_state)
        context._ask_for_commit = partial(self.requests.ask, row)
        context._destinations, context._deliver = self.destinations, self.sender.deliver
        if self.relays:
            context._outbox_name, context._on_saved = outbox_name_of(self.settings), self._wake_relays
        context._report = partial(self.problems.report, "late output", lasts_s=10)
        context._count_partitions = lambda topic: self.cluster.topics[topic].partitions
        context._is_stopping = partial(self._is_stopping, row)
        context._count_upkeep = partial(self.counts.add, "upkeep")
        if self.settings.exactly_once:
            context._room_bytes = MOST_IN_A_TRANSACTION
        return context

    def caller(self, seat: int, runner: asyncio.Runner | None = None, first: int | None = None) -> Caller:
        """The tasks of one handler share the timings of its `first` seat."""
        context = self.context(self.rows[seat])
        return Caller(
            seat=seat,
            row=self.rows[seat],
            context=context,
            handlers=self.program.handlers,
            calls=bind_handlers(self.program, context, runner, partial(self.counts.add, "dropped")),
            timings=self.counts.timings_of(seat if first is None else first),
            counts=self.counts,
            now=self.clock.now,
            try_alone=self.sender.try_alone,
            inherited=Inherited(self.long_calls, self.shutdown, context) if self.long_calls else None,
        )

    def inline(self, caller: Caller) -> Inline:
        return Inline(self.core, self.clock, self.shutdown, caller)

    def pool(self, plan: PoolPlan) -> Pool | Tasks:
        if not plan.is_async:
            return Pool(self.core, self.clock, self.shutdown, FullCpu(self.only_cpu_s))
        timeout_s = self.program.handlers[plan.routes[0]].timeout or handler_timeout_s(self.settings)
        return Tasks(self.core, self.clock, self.shutdown, plan.seats, timeout_s)

    def giving_up(self) -> GivingUp:
        return GivingUp(
            settings=self.settings,
            routes=self.program.routes,
            core=self.core,
            clock=self.clock,
            problems=self.problems,
            counts=self.counts,
            disk=self.disk,
            destinations=self.own_destinations,
            create_topic=partial(create_dead_letter_topic, self.cluster),
            writer_for=lambda codec: self._writer(letters_config(self.settings, codec)),
            try_alone=self.sender.try_alone,
        )

    def sharing(self, neighbours: Neighbours, executors: Executors, seats: dict[Executor, int]) -> Sharing:
        """`seats` has the size of each pool."""
        core, clock, shutdown, requests = self.core, self.clock, self.shutdown, self.requests
        return Sharing(
            core=core,
            clock=clock,
            shutdown=shutdown,
            orders=self.orders,
            neighbours=neighbours,
            pools=list(seats),
            lender=Lender(core, clock, self.counts, requests, neighbours, [each.queue for each in seats]),
            borrower=Borrower(
                slot=self.slot,
                core=core,
                shutdown=shutdown,
                disk=self.disk,
                requests=requests,
                neighbours=neighbours,
                executors=executors,
                seats=seats,
            ),
        )

    def consumer(self, executors: Executors, membership: Membership, fetch_size: FetchSize) -> Consumer:
        """It joins the group."""
        settings, core, clock, cluster, disk = self.settings, self.core, self.clock, self.cluster, self.disk
        takes_over = disk.record_member(membership, topics := cluster.wanted)
        config = membership.config(settings) | fetch_config(settings, len(cluster.partitions()), fetch_size)
        listener = SimpleNamespace()  # The client calls it only from a fetch, and so once it has been filled in.
        member = cluster.member(config, topics, listener)
        group = GroupState(cluster, disk, self.counts, member, membership, takes_over=takes_over)
        queues = {route: each.queue for route, each in executors.items()}
        restores = Restores(self.program.routes, self.restorer)
        source = Source(
            settings=settings,
            cluster=cluster,
            problems=self.problems,
            roster=self.roster,
            clock=clock,
            member=member,
            group=group,
            intake=Intake(settings, core, clock, member, membership.topics, queues),
            claims=Claims(self.claimant, cluster, self.program, self._listeners, member, restores),
            fetch_size=fetch_size,
        )
        commits = self._commits(source.intake, self._channel(member, membership.transactional_id))
        assignments = Assignments(
            settings=settings,
            core=core,
            clock=clock,
            shutdown=self.shutdown,
            listeners=self._listeners,
            source=source,
            executors=executors,
            commits=commits,
            lingering=self._lingering,
        )
        consumer = Consumer(
            clock=clock,
            random=self.random,
            shutdown=self.shutdown,
            orders=self.orders,
            roster=self.roster,
            disk=disk,
            member=member,
            group=group,
            source=source,
            assignments=assignments,
            instructions=Instructions(core, disk, self.problems, assignments),
            executors=list(dict.fromkeys(executors.values())),
            commits=commits,
            rounds=None if settings.commit_mode == "interval" else Rounds(settings, core, commits),
        )
        listener.assigned, listener.released = consumer.assigned, consumer.released
        return consumer

    def _wake_relays(self, _: object) -> None:
        for relay in self.relays:
            relay.wake()

    def _is_stopping(self, row: memoryview | None) -> bool:
        with self.core as core:
            return self.shutdown.requested or (row is not None and core.is_waited_for(row[TOKEN]))

    def _commits(self, intake: Intake, channel: Channel) -> Commits:
        def on_committed(partition: Partition, commit: Commit) -> None:
            if (feed := intake.feeds.get(partition.id)) is not None and feed.partition is partition:
                feed.committed(commit, self.disk)

        return Commits(
            settings=self.settings,
            core=self.core,
            clock=self.clock,
            shutdown=self.shutdown,
            problems=self.problems,
            counts=self.counts,
            requests=self.requests,
            interceptors=self.program.app._interceptors,
            channel=channel,
            totals=intake.totals,
            partitions=intake.partitions,
            on_committed=on_committed,
        )

    def _channel(self, member: Member, transactional_id: str) -> Channel:
        if not transactional_id:
            return PlainChannel(member, self.clock)
        return Transactions(
            drain_timeout_s=self.settings.drain_timeout,
            clock=self.clock,
            shutdown=self.shutdown,
            problems=self.problems,
            roster=self.roster,
            outcomes=self._outcomes,
            cluster=self.cluster,
            member=member,
            transactor=Transactor(self._writer(outputs_config(self.settings, transactional_id)), self.clock),
        )

    def _writer(self, config: dict[str, object]) -> Writer:
        return Writer(config, self.cluster.producer, self.own_destinations)

    def _core(self, tell: Callable[[object], None]) -> Core:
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
        return Core(policy, [self.rules_of(each, settings) for each in self.program.handlers], outside)
