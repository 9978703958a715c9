"""Test an app with no broker. Once this is imported, formats use a registry in memory in place of the real one."""

from collections.abc import Iterable
from datetime import timedelta

from kafkasup.shared.api.app import App
from kafkasup.shared.api.codec import Codec
from kafkasup.shared.api.record import Record
from kafkasup.worker.offline.outcome import Outcome
from kafkasup.worker.offline.run import run_offline

__all__ = ["Outcome", "run"]

Codec._is_under_test = True


def run(app: App, records: Iterable[Record | timedelta], *, attempts: int = 3, tracing: bool = False) -> Outcome:
    """Run the app's hooks, interceptors, decoding, handlers and retries on `records`, in key order.

    All of it happens on the calling thread, with no wait between attempts. A record with no topic gets the
    app's only one, and offsets are raised where they must be to ascend in each partition.

    For states, a timedelta among the records moves the clock on, and so does a record's timestamp. A record with none
    gets the clock's time. Records of a table's topic fill that table.

    With `tracing`, outputs carry the trace on, and spans go to the global tracer provider if one is set.
    """
    if attempts < 1:
        raise ValueError(f"attempts must be 1 or more, not {attempts}.")
    return run_offline(app, list(records), attempts, tracing=tracing)
