"""Switches tracing and Sentry on for a process, and flushes them before it ends."""

import contextlib
import importlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.logs import logger
from kafkasup.worker.app.loader import Program

FLUSH_S = 2.0
"""Sentry's own default. In a reload a slot's partitions stand still for this long if a collector does not answer."""


def check_tracing(settings: Settings) -> None:
    """Raises Misconfigured."""
    if not settings.tracing:
        return
    try:
        for module in ("opentelemetry.sdk.trace", "opentelemetry.propagate"):
            importlib.import_module(module)
    except ImportError:
        raise Misconfigured(
            'tracing is on, but OpenTelemetry is missing. Run pip install "kafkasup[tracing]".'
        ) from None
    except Exception as error:
        raise Misconfigured(f"tracing cannot be set up from the OTEL_* variables: {error}") from error


def instrument(program: Program, settings: Settings, *, is_test: bool = False) -> None:
    """Call after the process start hooks, which may set either library up, and before handlers are bound.

    Raises Misconfigured.
    """
    if settings.tracing:
        check_tracing(settings)
        from kafkasup.worker.telemetry.provider import find_tracer
        from kafkasup.worker.telemetry.spans import spans

        program.outermost.append(partial(spans, find_tracer(settings.group, is_test=is_test), settings.group))
    # Version 1 has no such scopes, and is left alone. A thread start hook may yet initialise a later one.
    sentry: Any = sys.modules.get("sentry_sdk")
    if hasattr(sentry, "isolation_scope") and (sentry.is_initialized() or program.app._thread_start):
        from kafkasup.worker.telemetry.sentry import reports, scrub_events

        scrub_events()
        program.outermost.append(reports)
        if settings.tracing:
            from kafkasup.worker.telemetry.sentry_traces import traced_events

            program.outermost.append(traced_events)


@contextlib.contextmanager
def flushed() -> Iterator[None]:
    try:
        yield
    finally:
        flush(FLUSH_S)


def flush(seconds: float) -> None:
    """Sends the spans and events that wait, and blocks for `seconds` at most."""
    until = time.monotonic() + seconds
    for thread in begin_flush():
        thread.join(max(until - time.monotonic(), 0))
        if thread.is_alive():
            logger.warning("Some {} may be lost: they could not be sent within {:.1f} s.", thread.name, seconds)


def begin_flush() -> list[threading.Thread]:
    """On threads, because OpenTelemetry's SDK ignores the timeout that it is given."""
    flushes: dict[str, Callable[[], object]] = {}
    if trace := sys.modules.get("opentelemetry.trace"):
        flushes["spans"] = lambda: getattr(trace.get_tracer_provider(), "force_flush", bool)()
    if sentry := sys.modules.get("sentry_sdk"):
        flushes["Sentry events"] = lambda: sentry.flush(2 * FLUSH_S)
    threads = [threading.Thread(target=target, name=what, daemon=True) for what, target in flushes.items()]
    for thread in threads:
        with contextlib.suppress(RuntimeError):  # The host has no thread to spare.
            thread.start()
    return [thread for thread in threads if thread.ident is not None]
