"""What is measured."""

import functools
import os
import timeit
from dataclasses import dataclass, field, replace

from tests.load.contenders import (
    BARE,
    BARE_FORWARD,
    BATCHES,
    PER_THREAD,
    POLL,
    POOL,
    consumer_per_thread,
    counting,
    hashed_pool,
    ours,
    pinned_bare,
    sending,
)
from tests.load.data import Data

USUAL = Data()
QUICK = ("no_op", "decode", "note_delay")
"""The handlers that make no mark at their end."""


@dataclass(frozen=True)
class Workload:
    name: str
    """For --only. Several may share one."""
    title: str
    work: str
    """A function of work.py, or the user's MODULE:NAME."""
    contenders: list
    data: Data = USUAL
    ideal: float | None = None
    """The rate that shares are taken of. With none, that is the first contender's."""
    warm_up_s: float = 0.3
    seconds: float = 1.2
    is_timed_whole: bool = False
    """From its first record to its last, and not for `seconds`."""
    measures: str = "rate"
    """Or delay, idle, lending, fetched, restart or scaling."""
    peers: dict = field(default_factory=dict)
    """For `peers.for_workload`. Empty if they do not take part."""
    micros: float = 20
    """How long `brief` computes."""
    load_mb: int = 0
    """What the app's import loads. With any, that takes 3 s."""


@functools.cache
def steps_for(micros):
    """Of the loop in `work.compute`. It is timed once, so that all contenders do the same work."""
    loop = "for n in range(1000): total += n * n"
    return round(micros / (min(timeit.repeat(loop, "total = 0", number=10, repeat=50)) * 100))


def standard():
    """What `make loadtest` runs by default."""
    pool, first_cpu = ours("pool, 64 threads", threads=64), min(os.sched_getaffinity(0))
    skewed = Data(records=1500, is_skewed=True)
    pinned = [
        pinned_bare(first_cpu),
        ours("consumer-per-thread, 1 thread, pinned", "--cpus", first_cpu, scheme=1, threads=1, pin=True),
        ours("pool, 4 threads, pinned", "--cpus", first_cpu, pin=True),
    ]
    return [
        Workload(
            *("no-op", "No-op", "no_op"),
            [BARE, POLL, consumer_per_thread(4), hashed_pool(4), PER_THREAD, POOL, BATCHES],
            peers={"style": "quick"},
        ),
        Workload("json", "JSON decoding", "decode", [BARE, PER_THREAD, POOL, BATCHES], peers={"style": "quick"}),
        Workload("brief", "No-op, on one CPU", "no_op", pinned),
        Workload("brief", "JSON decoding, on one CPU", "decode", pinned, warm_up_s=1),
        *(
            Workload("brief", f"{micros} µs of CPU, on one CPU", "brief", pinned, warm_up_s=1, micros=micros)
            for micros in (12, 100)
        ),
        Workload(
            *("cpu", "CPU-bound, about 1 ms", "compute"),
            [
                ours("1 pinned worker", "--cpus", first_cpu, threads=2, pin=True),
                ours("2 pinned workers", procs=2, threads=2, pin=True),
                ours("2 unpinned workers", procs=2, threads=2),
            ],
            warm_up_s=2,  # Until the queues are full, fetching and the broker take a share of the cores.
            seconds=2,
        ),
        Workload(
            *("io", "10 ms of I/O, 64 threads", "wait", [consumer_per_thread(8), hashed_pool(64), pool]),
            ideal=64 / 0.01,
            seconds=1,
            peers={"style": "threads", "concurrency": 64},
        ),
        Workload(
            *("async", "10 ms of I/O, async, 1,000 in flight", "wait_async", [ours("async", threads=1000)]),
            ideal=1000 / 0.01,
            peers={"style": "async", "concurrency": 1000},
        ),
        Workload(
            *("tail", "5 ms, and 500 ms for 1%, 64 threads", "slow_tail", [hashed_pool(64), pool]),
            ideal=64 / (0.99 * 0.005 + 0.01 * 0.5),
            warm_up_s=0.7,
            seconds=2,
            peers={"style": "threads", "concurrency": 64},
        ),
        *(_one_partition(keys, [pool]) for keys in (1, 100, 10_000)),
        Workload(
            *("skew", "10 ms, skewed keys, 64 threads", "wait", [hashed_pool(64), pool], skewed),
            # The commonest key runs one record at a time. Its records end last, so a part would flatter the rate.
            ideal=100 * skewed.records / (skewed.key_of == 0).sum(),
            is_timed_whole=True,
        ),
        Workload(
            *("latency", "From produce to handler, at 1,000 a second", "note_delay", [POLL, PER_THREAD, POOL]),
            data=Data(records=5000),
            measures="delay",
        ),
        *_sending(first_cpu),
        *_state(),
        *_sharing(first_cpu),
    ]


def _state():
    """A counter for each key, with one output."""
    long = {"warm_up_s": 1.5, "seconds": 2.5}
    both = [counting("no state", has_state=False), counting("a counter for each key")]
    return [
        Workload("state", "A counter that sends", "no_op", both, peers={"style": "state"}, **long),
        Workload(
            *("state-tail", "The same with 10 ms, and 500 ms for 1%, 64 at once", "long_tail"),
            contenders=[counting("64 threads", threads=64)],
            ideal=64 / (0.99 * 0.01 + 0.01 * 0.5),
            peers={"style": "state", "concurrency": 64},
            warm_up_s=2,
            seconds=5,
        ),
    ]


def _sharing(first_cpu):
    one = ours("1 worker", "--cpus", first_cpu, pin=True)
    apart, sharing = (
        ours("2 workers", procs=2, pin=True),
        ours("2 workers, --share-work", "--share-work", procs=2, pin=True),
    )
    alone, options = Data(records=400_000, partitions=1), {"micros": 1000, "warm_up_s": 2, "seconds": 3}
    return [
        Workload(
            *("share", "1 ms of CPU, one partition", "compute_anywhere", [one, sharing], alone),
            peers={"style": "processes", "concurrency": 2},
            **options,
        ),
        Workload(
            *("share-skew", "1 ms of CPU, 90% of the records on one of two partitions", "compute_anywhere"),
            *([one, apart, sharing], Data(records=10_000, partitions=2, first_share=0.9)),
            is_timed_whole=True,
            micros=1000,
        ),
        Workload(
            *("lending", "Lending, to workers that take 1,000 a second each", "wait_if_lent"),
            *([ours(f"{procs} workers", "--share-work", procs=procs) for procs in (2, 16)], alone),
            measures="lending",
            **options,
        ),
    ]


def _sending(first_cpu):
    """One output for each record."""
    ways = "at least once", "exactly once"
    usual, long = [sending(way) for way in ways], {"warm_up_s": 1.5, "seconds": 2.5}
    inline = [sending(way, "consumer-per-thread, 1 thread", scheme=1, threads=1) for way in ways]
    pinned = [pinned_bare(first_cpu, BARE_FORWARD), sending(ways[1], "pool, pinned", "--cpus", first_cpu, pin=True)]
    return [
        Workload(
            "send", "No-op that sends", "no_op", [BARE_FORWARD, *usual, *inline], peers={"style": "exact"}, **long
        ),
        Workload("send", "No-op that sends, on one CPU", "no_op", pinned, **long),
        Workload(
            *("send-io", "10 ms of I/O that sends, 64 threads", "wait"),
            [sending(way, "64 threads", threads=64) for way in ways],
            ideal=64 / 0.01,
            peers={"style": "exact"},
            **long,
        ),
        Workload(
            *("send-hot", "1 ms, one hot key, with no output and with one", "wait_briefly", [POOL, *usual]),
            data=Data(records=30_000, partitions=1, keys=1),
            **long,
        ),
        Workload(
            *("send-latency", "From produce to a reader of the output, at 1,000 a second", "note_delay"),
            contenders=usual[1:],
            data=Data(records=8000),
            measures="delay",
        ),
    ]


def further():
    """These take longer, and run only if they are named."""
    sizes = {"compute": (1, 2, 8), "wait": (64, 128, 256), "saturate": (16, 24, 32, 64)}
    titles = {"compute": "CPU-bound", "wait": "10 ms of I/O", "saturate": "a service that saturates at 24 callers"}
    auto = ours("auto, from its 10th second", threads="auto")
    small = Data(records=1_000_000)
    growths = {
        "1 million records, 10,000 keys, 8 partitions": small,
        "ten times the backlog": replace(small, records=10_000_000),
        "ten times the keys": replace(small, keys=100_000),
        "ten times the partitions": replace(small, partitions=80),
        "a hundred times the partitions": replace(small, partitions=800),
    }
    return [
        Workload(
            "idle",
            "Idle",
            "no_op",
            [POLL, PER_THREAD, POOL],
            Data(records=0),
            warm_up_s=2,
            seconds=5,
            measures="idle",
        ),
        Workload(
            *("idle-many", "Idle, 2,000 partitions", "no_op", [POLL, PER_THREAD, POOL], Data(0, 2000)),
            warm_up_s=5,
            seconds=20,
            measures="idle",
        ),
        *_fetched(),
        *_restarts(),
        Workload(
            *("scaling", "A backlog, 10 ms", "wait", [ours("--procs 1:4", "--procs", "1:4")], small), measures="scaling"
        ),
        *(
            Workload(
                *("auto", f"--threads auto: {titles[work]}", work),
                [*(ours(f"{threads} threads", threads=threads) for threads in fixed), auto],
                warm_up_s=10,
                seconds=3,
            )
            for work, fixed in sizes.items()
        ),
        *(
            Workload(
                *("growth", f"{title}: {contender.name}", work),
                [replace(contender, name=how, data=data) for how, data in growths.items()],
                warm_up_s=1,
                seconds=2,
            )
            for title, work, contender in (
                ("No-op", "no_op", PER_THREAD),
                ("No-op", "no_op", POOL),
                ("20 µs of CPU", "brief", POOL),
            )
        ),
        Workload(
            *("pinning", "No-op, 2 workers", "no_op"),
            [ours("unpinned", procs=2), ours("pinned", procs=2, pin=True)],
        ),
        *(
            replace(_one_partition(keys, [hashed_pool(64), ours("64 threads", threads=64)]), name="all-keys")
            for keys in (1, 10, 100, 1000, 10_000)
        ),
    ]


def _fetched():
    large, pool = Data(records=80_000, value_bytes=2000), ours("64 threads", threads=64)
    beside_empty = replace(pool, name=f"{pool.name}, one partition empty", data=replace(large, first_share=0.0))
    return [
        Workload(
            "fetched", "A backlog of 2 kB records, 10 ms", "wait", [pool, beside_empty], large, measures="fetched"
        ),
        Workload(
            *("fetched", "A backlog of 100-byte records, async", "wait_async", [ours("1,000 in flight", threads=1000)]),
            data=Data(records=600_000),
            measures="fetched",
        ),
    ]


def _restarts():
    plain, preloaded = ours("1 worker", threads=1), ours("1 worker, --preload", "--preload", threads=1)
    fours = [ours("4 workers", procs=4, threads=1), ours("4 workers, --preload", "--preload", procs=4, threads=1)]
    options = {"data": Data(records=30_000), "measures": "restart", "warm_up_s": 1}
    return [
        Workload("restart", "A small app", "wait", [plain, preloaded], **options),
        Workload("restart", "An app that loads 400 MB in 3 s", "wait", [plain, *fours], load_mb=400, **options),
    ]


def sweep(work, procs, threads, data, seconds):
    """Pinned, as in production. The first contender, which shares are taken of, is the smallest."""
    app = "own" if ":" in work else "one_by_one"
    contenders = [
        ours(f"{p} workers of {t} threads", procs=p, threads=t, app=app, pin=True) for p in procs for t in threads
    ]
    return Workload("sweep", f"Sweep of {work}", work, contenders, data, warm_up_s=1, seconds=seconds)


def _one_partition(keys, contenders):
    data = Data(records=30_000, partitions=1, keys=keys)
    return Workload(
        "keys", f"10 ms, one partition, keys: {keys:,}", "wait", contenders, data, min(keys, 64) / 0.01, seconds=1
    )
