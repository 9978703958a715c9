"""Other frameworks, each in its best set-up. A peer's own file says why it is set up as it is.

Quix Streams and Arroyo have no async rows: neither can await a handler.
"""

from functools import partial

from tests.load.contenders import Contender
from tests.load.peers.environments import java, python

_CLIENT, _LOOP = "confluent-kafka==2.16.2", "uvloop==0.24.0"
_QUIX = partial(python, "quix_streams", ["quixstreams==3.28.1", "confluent-kafka==2.12.2"])
_ARROYO = partial(python, "sentry_arroyo", ["sentry-arroyo==2.48.0", _CLIENT])
_FASTSTREAM = partial(python, "fast_stream", ["faststream==0.7.8", "aiokafka==0.14.0", _CLIENT, _LOOP])
_PYRALLEL = partial(python, "pyrallel", ["pyrallel-consumer==1.0.0", _CLIENT, _LOOP], at_least=(3, 12))
_FLECHTWERK = partial(python, "flecht_werk", ["flechtwerk==0.17.0", _LOOP], at_least=(3, 12))
_PARALLEL = partial(java, "ParallelConsumerPeer")

_WARM_UP_S = {_PARALLEL: 10}
"""For the JIT compiler."""

_ROWS = {
    "quick": [
        ("Quix Streams, dataframe", "partition", _QUIX, "quick"),
        ("Arroyo, RunTask", "partition", _ARROYO, "quick"),
        ("FastStream, single", "partition", _FASTSTREAM, "single"),
        ("FastStream, batch", "partition", _FASTSTREAM, "quick"),
        ("Pyrallel Consumer, async engine", "key", _PYRALLEL, "quick"),
        ("Parallel Consumer (JVM), batches", "key", _PARALLEL, "quick"),
    ],
    "threads": [
        ("Quix Streams, sink with a pool", "none", _QUIX, "threads"),
        ("Arroyo, RunTaskInThreads", "none", _ARROYO, "threads"),
        ("FastStream, batch with a pool", "none", _FASTSTREAM, "threads"),
        ("Pyrallel Consumer, async engine with a pool", "key", _PYRALLEL, "threads"),
        ("Parallel Consumer (JVM), threads", "key", _PARALLEL, "threads"),
    ],
    "processes": [
        ("Arroyo, RunTaskWithMultiprocessing", "none", _ARROYO, "processes"),
        ("Pyrallel Consumer, process engine", "key", _PYRALLEL, "processes"),
    ],
    "exact": [("Quix Streams, exactly-once", "partition", _QUIX, "exact")],
    "state": [("Quix Streams, exactly-once", "partition", _QUIX, "state"), ("Flechtwerk", "key", _FLECHTWERK, "state")],
    "async": [
        ("FastStream, batch with gather", "none", _FASTSTREAM, "async"),
        ("Pyrallel Consumer, async engine", "key", _PYRALLEL, "async"),
        ("Parallel Consumer (JVM), Reactor", "key", _PARALLEL, "async"),
    ],
}


def for_workload(style, concurrency=1):
    """`style` is the handler's: quick (blocks for microseconds), threads (for longer), processes (it computes), async,
    exact (it sends) or state (it also counts).
    """
    options = {"concurrency": concurrency, "kind": "peer", "has_state": style == "state"}
    options["outputs"] = "exactly once" if style in ("exact", "state") else ""
    return [
        Contender(name, order, partial(_command, peer, mode), warm_up_s=_WARM_UP_S.get(peer, 0), **options)
        for name, order, peer, mode in _ROWS[style]
    ]


def _command(peer, mode):
    return [*peer(), mode]
