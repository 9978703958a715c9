"""Test an app with no broker. Once this is imported, formats use a registry in memory in place of the real one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from kafkasup.shared.api.app import App
from kafkasup.shared.api.capture import TAKERS
from kafkasup.shared.api.codec import Codec
from kafkasup.shared.api.record import Record
from kafkasup.worker.offline.outcome import Outcome, record_of
from kafkasup.worker.offline.run import run_offline

__all__ = ["Outcome", "capture", "run"]

Codec._is_under_test = True


@contextmanager
def capture() -> Iterator[list[Record]]:
    """Inside it, what any Producer, AsyncProducer or Outbox sends goes to the list that it gives, and nowhere else."""
    sent: list[Record] = []
    TAKERS.append(take := lambda outputs: sent.extend(map(record_of, outputs)))
    try:
        yield sent
    finally:
        TAKERS.remove(take)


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
