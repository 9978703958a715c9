"""Whether a worker's Kafka clients fit within the limit on open files. Partitions take none."""

import math
import resource
from typing import NamedTuple

from kafkasup.shared.config.kinds import Span
from kafkasup.shared.config.settings import Settings, threads_for

_OWN_FILES = 20
_OTHER_CLIENTS = 3
"""The admin client, and the producers of outputs and dead letters."""
_FOR_THE_APP = 100


class Shortage(NamedTuple):
    text: str
    is_certain: bool
    """Otherwise it depends on how many brokers each client talks to, and on what the app opens."""


def hard_limit() -> float:
    """The supervisor raises the soft one to this."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return math.inf if limit == resource.RLIM_INFINITY else limit


def shortage_of(settings: Settings, partitions: int, brokers: int, limit: float) -> Shortage | None:
    consumers = settings.consumers
    if settings.follows_partitions:
        consumers = threads_for(
            partitions, settings.procs.low if isinstance(settings.procs, Span) else int(settings.procs)
        )
    clients = consumers * (2 if settings.exactly_once else 1)
    # A client has a pipe for each broker, for its coordinator and for itself. It connects only where it has to.
    pipes = 2 * (brokers + 2)
    least = _OWN_FILES + clients * (pipes + 2)
    most = _OWN_FILES + (clients + _OTHER_CLIENTS) * (pipes + brokers + 1) + _FOR_THE_APP
    if most <= limit:
        return None
    text = (
        f"A worker with {consumers} consumers needs {least:,} to {most:,} open files on this cluster, and the hard "
        f"limit is {limit:,}. Raise that (ulimit -Hn, or LimitNOFILE under systemd), or lower "
        f"{'fetchers' if settings.has_pool else 'threads'}."
    )
    return Shortage(text, least > limit)
