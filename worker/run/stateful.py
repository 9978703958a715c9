"""The steps of a handler that has a state. `outer` stands before all others, and `inner` next to the function."""

import zlib
from typing import Any

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import Handler, Step
from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.api.outputs import FRAMING_BYTES
from kafkasup.shared.api.record import FetchedRecord
from kafkasup.shared.api.state import Late, NoKey, StateTooLarge, Timer, Window, key_bytes
from kafkasup.worker.app.errors import TimerIsDue, refuse_unrun
from kafkasup.worker.app.forwarded import origin_header, source_of
from kafkasup.worker.app.layouts import Layout
from kafkasup.worker.kafka.originals import original
from kafkasup.worker.run.attempt import _Attempt
from kafkasup.worker.run.keyed import Keyed
from kafkasup.worker.state.entries import OF_KEY, TIMED, changed, owner_of, pack, unpack, window_key, windows_of
from kafkasup.worker.state.timers import after_firing, timer_of

MOST_ENTRY_BYTES = 1_000_000

Calls = list[tuple[Any, Keyed]]
"""For one attempt: each argument to call the function with, and the state that it then has."""


class StateSteps:
    """For one handler, and one thread or task."""

    def __init__(self, handler: Handler, layout: Layout, context: Context) -> None:
        self._handler, self._layout, self._context = handler, layout, context
        self._is_for_timers, self._has_clock = handler.role in ("timers", "upkeep"), layout.timer_route is not None
        self._input_time = 0
        """What its own partition's clock gave a forwarded record. It is late by that, even in a backlog."""

    def outer(self, call: Step) -> Step:
        if self._is_for_timers:
            return self._if_still_due(call)
        if self._handler.role == "records" and self._layout.inputs:
            return self._as_it_was(call)
        return self._behind_timers(call) if self._layout.has_timers and not self._layout.inputs else call

    def inner(self, call: Step) -> Step:
        if self._handler.role == "forwarder":
            return self._forward
        return self._awaiting(call) if self._handler.function.is_async else self._calling(call)

    def _behind_timers(self, call: Step) -> Step:
        context = self._context

        def call_unless_timer_is_due(record: Any) -> Any:
            job = context._caller.job
            if (key := job.message.key()) is not None:
                value = context._caller.shard.get(OF_KEY + key).value
                if value and value[0] == TIMED and (first := unpack(value).first_timer) and first[0] <= job.time:
                    raise TimerIsDue(first[0])
            return call(record)

        return call_unless_timer_is_due

    def _as_it_was(self, call: Step) -> Step:
        def call_with_original(record: Any) -> Any:
            source = source_of(record._message)
            assert source is not None
            self._input_time = source.time
            return call(FetchedRecord(original(record._message, source), record.value, record.attempt))

        return self._behind_timers(call_with_original) if self._layout.has_timers else call_with_original

    def _if_still_due(self, call: Step) -> Step:
        context, has_function = self._context, self._handler.role == "timers"

        def call_or_tidy(record: Any) -> Any:
            job, shard = context._caller.job, context._caller.shard
            entry = unpack((before := shard.get(job.value)).value)
            if (name := timer_of(job, entry)) is not None:
                owner, grace_ms = owner_of(job.value), self._layout.state._grace_ms
                if isinstance(owner, Window) and owner.end > max(job.time - grace_ms, shard.closed_until):
                    after = pack(entry.data, {name: owner.end + grace_ms}, 0)  # The grace has been raised.
                elif has_function and isinstance(owner, Window) != self._layout.has_timers:
                    return call(FetchedRecord(job.message, None, record.attempt))
                else:
                    after = pack(*after_firing(job.value, entry, name))
                context._outputs.append(changed(before, after))
            elif entry.expires == job.time:
                context._outputs.append(changed(before, pack(b"", entry.timers, 0)))
            context._count_upkeep()
            return DROP

        return call_or_tidy

    def _forward(self, record: Any) -> None:
        """It sends the record as it was fetched. What an interceptor has made of it may be secret."""
        context, choose, topic = self._context, self._handler.key, self._layout.topic
        if (key := record.key if choose is None else choose(record)) is None:
            raise self._no_key()
        key, job = key_bytes(key, f"The result of key= of {self._handler.function.name}"), context._caller.job
        headers = [*(job.message.headers() or ()), origin_header(job.message, job.time)]
        # Not the producer's partitioner, which is a setting, and so may change.
        partition = zlib.crc32(key) % context._count_partitions(topic)
        assert context._attempt is not None
        context._attempt.send(topic, job.message.value(), key=key, headers=headers, partition=partition)

    def _calling(self, call: Step) -> Step:
        context = self._context

        def call_with_state(record: Any) -> None:
            attempt: Any = context._attempt
            for given, keyed in self._calls_for(record):
                attempt._keyed = keyed
                if (result := call(given)) is not None:
                    refuse_unrun(result)
                self._close(attempt, keyed, given)

        return call_with_state

    def _awaiting(self, call: Step) -> Step:
        context = self._context

        async def await_with_state(record: Any) -> None:
            attempt: Any = context._attempt
            for given, keyed in self._calls_for(record):
                attempt._keyed = keyed
                if (result := await call(given)) is not None:
                    refuse_unrun(result)
                self._close(attempt, keyed, given)

        return await_with_state

    def _calls_for(self, record: Any) -> Calls:
        return self._of_timer() if self._is_for_timers else self._of_record(record)

    def _of_record(self, record: Any) -> Calls:
        layout, caller = self._layout, self._context._caller
        job, state = caller.job, layout.state
        if (key := job.message.key()) is None:
            raise self._no_key()
        if not self._has_clock:
            return [(record, Keyed.__new__(Keyed).open(layout, caller.shard.get(OF_KEY + key), 0, 0))]
        time, stamp = max(job.time, self._input_time), record.timestamp
        since = time if stamp is None else stamp
        if not state._window_ms:
            return [(record, Keyed.__new__(Keyed).open(layout, caller.shard.get(OF_KEY + key), job.time, since))]
        calls = []
        for window in windows_of(state, key, since):
            due = window.end + state._grace_ms
            if due > time and window.end > caller.shard.closed_until:
                keyed = Keyed.__new__(Keyed).open(layout, caller.shard.get(window_key(window)), time, since)
                keyed.close_at(due)
                calls.append((record, keyed))
        if not calls:
            raise Late(
                f"The record came {(time - window.end) / 1000:,.1f} s after the end of its window of state "
                f"{state.name}, which had closed. A longer grace= keeps later windows open for such records."
            )
        return calls

    def _of_timer(self) -> Calls:
        job = self._context._caller.job
        before, owner = self._context._caller.shard.get(job.value), owner_of(job.value)
        name = timer_of(job, unpack(before.value))
        keyed = Keyed.__new__(Keyed).open(self._layout, before, job.time, job.time)
        assert name is not None
        keyed.fired(name)
        return [(owner if isinstance(owner, Window) else Timer(owner, name, job.time), keyed)]

    def _close(self, attempt: _Attempt, keyed: Keyed, given: Any) -> None:
        attempt._keyed = None
        if type(given) is Window:
            keyed.assign(None)
        if (change := keyed.change()) is None:
            return
        most_bytes = min(
            self._context._destinations[self._layout.changelog].most_bytes - FRAMING_BYTES, MOST_ENTRY_BYTES
        )
        if change.size > most_bytes:
            raise StateTooLarge(
                f"This key would have {change.size:,} bytes in state {self._layout.state.name}, with its timers, and "
                f"the limit is {most_bytes:,}. Keep less, or spread it over more keys."
            )
        attempt._sent.append(change)

    def _no_key(self) -> NoKey:
        whose = "The record has no key" if self._handler.key is None else "key= gave None for the record"
        return NoKey(f"{whose}, so it has no value in state {self._layout.state.name}. Choose one with key=.")
