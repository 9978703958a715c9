"""The app that the simulated workers run. A record's value says what its handler does."""

import asyncio
import math
import signal
from collections import Counter
from dataclasses import dataclass
from functools import partial

from greenlet import getcurrent

from kafkasup import App, Retry
from kafkasup.worker.app.errors import TIMEOUT_TEXT, HandlerTimeout
from tests.simulation.kafka.broker import REFUSED_MARK
from tests.simulation.kafka.log import EPOCH_MS
from tests.simulation.store import ModelStore

GOOD, SLOW, REFUSED = b"good", b"slow", b"sends what the broker refuses"
FLAKY, RAISES, BAD, KILLS, HANGS, HOLDS_GIL = POISONS = (
    b"raises twice",
    b"raises",
    b"raises a no_retry error",
    b"kills its process",
    b"hangs",
    b"holds the GIL",
)
ASKED_WAIT_S = 2.5
"""Longer than any retry_backoff_max."""
_SLOW_S = 0.02, 0.1, 0.6
_NEVER_WAITS_BELOW_S = 0.000015
"""An async handler may well return without giving its loop a turn."""


class BadRecord(Exception):
    pass


@dataclass(eq=False)
class _Outage:
    error: type
    has_struck: bool = False


class Service:
    def __init__(self, world):
        self._world, self._scheduler, self._history = world, world.scheduler, world.history
        self._tries = Counter()
        self._outages = []
        self.app = App()
        for topic in world.scenario.topics:
            options = (
                {"batch_size": topic.batch_size, "batch_wait": 0.03} if topic.batch_size else {"order": topic.order}
            )
            store = topic.store and ModelStore(world, keeps_offsets=topic.store == "offsets")
            register = self.app.handler(
                topic.name, no_retry=BadRecord, concurrency=topic.tasks or topic.concurrency, store=store, **options
            )
            register(self._async_handler_of(topic) if topic.tasks else self._handler_of(topic))
            if topic.second is not None:
                options = {"order": topic.order, "batch_wait": 0.03, "no_retry": BadRecord} | topic.second
                self.app.handler(topic.name, header={"kind": "second"}, store=store, **options)(self._handler_of(topic))

    def go_down(self, error, seconds):
        """Every call raises `error` for that long."""
        self._outages.append(outage := _Outage(error))
        self._scheduler.after(seconds, partial(self._outages.remove, outage))

    def parts_of(self, message):
        """How many outputs its handler sends."""
        sends = self._world.scenario.sends
        return 2 if message.value() is REFUSED else sends[message.serial % len(sends)] if sends else 0

    def _send(self, call, context):
        for message in call.messages:
            for part in range(self.parts_of(message)):
                mark = REFUSED_MARK if part and message.value() is REFUSED else b""
                self._history.sent[value := b"%b%d" % (mark, len(self._history.sent))] = call, message, part
                context.send("out", value, key=message.key())

    def _handler_of(self, topic):
        def handle(given, context):
            for seconds in self._call(topic, getcurrent().name, given, context):
                self._scheduler.wait(seconds)

        return handle

    def _async_handler_of(self, topic):
        async def handle(given, context):
            waits = self._call(topic, asyncio.current_task().get_name(), given, context)
            for seconds in waits:
                try:
                    if seconds > _NEVER_WAITS_BELOW_S:
                        await asyncio.sleep(seconds)
                except asyncio.CancelledError as cancel:
                    waits.throw(cancel)

        return handle

    def _call(self, topic, caller, given, context):
        """Gives how long to wait, each time that it does. The name of a thread or task ends in its seat."""
        messages = list(map(self._entry_of, given if isinstance(given, list) else [given]))
        call = self._history.started(getcurrent().process, int(caller.rpartition("-")[2]), messages)
        if topic.store:
            context.connection.call = call
        try:
            if self._world.scenario.sends:
                self._send(call, context)
            yield topic.call_s * 2 * self._scheduler.random.random()
            if self._outages:
                self._fail_in(self._outages[0])
            for message in call.messages:
                if message.value() is not GOOD:
                    yield from self._misbehave(call.process, message)
        except (Exception, asyncio.CancelledError) as error:
            self._history.ended(call, HandlerTimeout if error.args == (TIMEOUT_TEXT,) else type(error))
            raise
        call.has_returned = True
        if not topic.store:
            self._history.ended(call, None)

    def _entry_of(self, record):
        """In the broker's log. A borrower has a copy."""
        entry = self._world.broker.logs[record.topic, record.partition].by_serial[record.timestamp - EPOCH_MS]
        assert (entry.offset(), entry.key(), entry.value()) == (record.offset, record.key, record.value)
        return entry

    def _fail_in(self, outage):
        self._world.count(f"outage with {outage.error.__name__}", not outage.has_struck)
        outage.has_struck = True
        raise outage.error("The service is down.")

    def _misbehave(self, process, message):
        kind, scheduler = message.value(), self._scheduler
        if kind is SLOW:
            yield scheduler.random.choice(_SLOW_S)
            return
        self._tries[message] += 1
        self._world.count(f"record that {kind.decode()}", self._tries[message] == 1)
        if kind is BAD:
            raise BadRecord
        if kind is FLAKY and message.serial % 2 and self._tries[message] <= 2:
            self._world.count("Retry")
            raise Retry(after=ASKED_WAIT_S)
        if kind is RAISES or (kind is FLAKY and self._tries[message] <= 2):
            raise ValueError
        if kind is KILLS:
            process.end(-signal.SIGSEGV)
        elif kind is HOLDS_GIL:
            process.gate.freeze()
        if kind is HANGS:
            yield math.inf
        elif kind is not FLAKY and kind is not REFUSED:
            scheduler.wait(math.inf)
