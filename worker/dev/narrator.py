"""Shows each attempt on standard output: its record, its outcome, and its outputs or its traceback."""

import contextlib
import os
import time
from bdb import BdbQuit
from collections.abc import Awaitable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import Handler, Step, checked
from kafkasup.shared.api.interceptors import DROP
from kafkasup.shared.api.outputs import Output
from kafkasup.shared.api.record import Batch, Record
from kafkasup.shared.api.retry import Retry
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.display import Display
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import printable, set_up_logging
from kafkasup.worker.app.errors import Postponed, apps_trace, refuse_unrun
from kafkasup.worker.app.loader import Program, program_of
from kafkasup.worker.core.changes import Change
from kafkasup.worker.core.events import Failed, place_of
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.dev.debugger import Prompt
from kafkasup.worker.dev.imports import note_imports
from kafkasup.worker.dev.rolled_back import rolling_back
from kafkasup.worker.dev.states import changes_in, what_is_due
from kafkasup.worker.shutdown import Shutdown

_MOST_CHARS = 300
_MOST_OF_A_BATCH = 10
_DROPPED = "  dropped by an interceptor"


class Narrator:
    def __init__(self, settings: Settings, run_dir: RunDir) -> None:
        """Make it before the app is imported."""
        # Not through the parent, or a handler's log lines would come after its outcome.
        set_up_logging(settings.log_format, settings.log_level, None, partial(os.write, 1))
        note_imports(run_dir)
        self._settings = settings
        self._prompt = Prompt(run_dir)
        self._display = Display(settings.registry, _MOST_CHARS)
        self._topics: set[str] = set()
        self._last_trace = ""

    def watching(self, program: Program) -> Program:
        if self._settings.is_dry_run:
            program.app._handlers[:] = rolling_back(program.app._handlers)
            program = program_of(program.app, self._settings)
        for handler in program.handlers:
            handler.own_settings.pop("handler_timeout", None)  # Somebody may be at a breakpoint.
        program.app._on_assign.append(checked(self._on_assign, "offsets"))
        return replace(program, onlooker=self._around)

    def listen_to(self, core: CoreLock, shutdown: Shutdown) -> None:
        core.listen(self._on_event)
        self._prompt.on_quit = partial(shutdown.request, self._settings.drain_timeout, leave_group=True)

    def _on_assign(self, offsets: Mapping[PartitionId, int | None]) -> None:
        if new := {topic for topic, _ in offsets} - self._topics:
            self._topics |= new
            _show(f"Ready for records of {', '.join(sorted(new))}.")

    def _on_event(self, event: object) -> None:
        if isinstance(event, Failed):
            place = place_of(event.origin, event.job)
            if event.next_in_s is not None:
                _show(f"  retry   {place} in {event.next_in_s:.1f} s")
            elif event.job.records > 1:
                _show(f"  retry   the batch from {place}, in halves")

    def _around(self, call: Step, handler: Handler, context: Context) -> Step:
        if handler.role == "forwarder":
            return partial(self._forward_quietly, call, handler)
        delivered: list[Output] = []
        if handler.store is not None:
            on_saved = context._on_saved

            def note_saved(outputs: list[Output]) -> None:
                if on_saved is not None:
                    on_saved(outputs)
                delivered.extend(outputs)

            context._on_saved = note_saved

        def show_success(result: Any, began: float) -> None:
            if result is DROP:
                _show(_DROPPED)
                return
            outputs = [each for each in (*delivered, *context._outputs) if isinstance(each, Output)]
            word = "unsent" if self._settings.is_dry_run else "sent"
            sent = [f"  {word:<8}{self._display.line(_as_record(each), each.topic)}" for each in outputs]
            undone = ", rolled back" * (self._settings.is_dry_run and handler.store is not None)
            changes = [
                line for each in context._outputs if isinstance(each, Change) for line in changes_in(each, context)
            ]
            _show(
                *sent,
                *changes,
                f"  ok      {handler.function.name}, {(time.monotonic() - began) * 1000:,.1f} ms{undone}",
            )

        async def awaited(work: Awaitable[Any], began: float) -> None:
            with self._failure_shown(handler):
                refuse_unrun(await work)
            show_success(None, began)

        def call_and_show(given: Record | Batch) -> Any:
            self._prompt.wait_until_free()
            if handler.role == "timers":
                _show(what_is_due(context))
            else:
                self._show_records(list(given) if isinstance(given, Batch) else [given])
            delivered.clear()
            began = time.monotonic()
            with self._failure_shown(handler):
                result = call(given)
                if handler.function.is_async and result is not DROP:
                    return awaited(result, began)
                refuse_unrun(result)
            show_success(result, began)
            return result

        return call_and_show

    def _forward_quietly(self, call: Step, handler: Handler, record: Record) -> Any:
        """A record that gets as far as its handler is shown there."""
        self._prompt.wait_until_free()
        with self._failure_shown(handler):
            try:
                if (result := call(record)) is not DROP:
                    return result
            except BaseException:
                self._show_records([record])
                raise
        self._show_records([record])
        _show(_DROPPED)
        return DROP

    @contextlib.contextmanager
    def _failure_shown(self, handler: Handler) -> Iterator[None]:
        try:
            yield
        except BdbQuit:
            raise Postponed from None  # That costs no attempt.
        except BaseException as error:
            self._show_failure(handler, error)
            raise
        finally:
            self._prompt.end_of_attempt()

    def _show_records(self, records: list[Record]) -> None:
        lines = [
            self._display.line(each, f"{each.topic}[{each.partition}]@{each.offset}{_attempt(each)}")
            for each in records[:_MOST_OF_A_BATCH]
        ]
        if records[0].attempt == 1:
            self._last_trace = ""
        if more := len(records) - len(lines):
            lines.append(f"and {more:,} more in this batch")
        _show(*lines)

    def _show_failure(self, handler: Handler, error: BaseException) -> None:
        if isinstance(error, Retry):
            _show(f"  later   {handler.function.name} raised Retry")
            return
        before, self._last_trace = self._last_trace, apps_trace(error)
        same = ", as before" * (before == self._last_trace)
        trace = [] if same else [f"          {line}" for line in self._last_trace.splitlines()]
        _show(f"  failed  {handler.function.name} raised {type(error).__name__}{same}", *trace)


def _attempt(record: Record) -> str:
    return f", attempt {record.attempt}" * (record.attempt > 1)


def _as_record(output: Output) -> Record:
    return Record(topic=output.topic, key=output.key, value=output.value, headers=output.headers)


def _show(*lines: str) -> None:
    """In one write, so that other threads do not come between."""
    with contextlib.suppress(OSError):  # A closed terminal is no failure of the handler.
        os.write(1, "".join(f"{printable(line)}\n" for line in lines).encode())
