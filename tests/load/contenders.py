"""Who is measured, and how each is started."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from tests.load.data import Data
from tests.upgrade.releases import environ

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Contender:
    name: str
    order: str
    """What it keeps: key, partition or none."""
    command: Callable[[], list]
    """It may install something first. The process finds its job in the environment: see work.py."""
    concurrency: int = 1
    kind: str = "baseline"
    """Or kafkasup, or peer."""
    consumers: int = 1
    """For kafkasup: how many members to wait for."""
    warm_up_s: float = 0
    """If it needs more than the workload gives."""
    data: Data | None = None
    """In place of the workload's, where it is the data that is compared."""
    outputs: str = ""
    """If it sends one for each record: "at least once" or "exactly once"."""
    has_state: bool = False
    """Then each output ends in the number of its key's records so far, in nine characters."""


def _baseline(name, order, function, concurrency=1):
    return Contender(name, order, lambda: [sys.executable, "-m", "tests.load.baselines", function], concurrency)


BARE = _baseline("bare consume() loop", "partition", "bare")
BARE_FORWARD = replace(
    _baseline("bare consume() and produce() loop", "partition", "bare_forward"), outputs="at least once"
)
POLL = _baseline("poll() loop", "partition", "poll")


def pinned_bare(cpu, bare=BARE):
    return replace(bare, name=f"{bare.name}, pinned", command=lambda: [*bare.command(), cpu])


def consumer_per_thread(threads):
    return _baseline(f"textbook: {threads} consumers, sync commits", "partition", "consumer_per_thread", threads)


def hashed_pool(threads):
    return _baseline(f"textbook: key-hashed pool of {threads}", "key", "hashed_pool", threads)


def ours(name, *flags, scheme=2, procs=1, threads=4, app="one_by_one", pin=False):
    """With the metrics on. `threads` is also the concurrency of an async handler."""
    arguments = [f"tests.load.app:{app}", "--scheme", scheme, "--procs", procs, "--threads", threads, *flags]
    arguments += ["--pin" if pin else "--no-pin", "--http", "127.0.0.1:0"]
    return Contender(
        f"kafkasup, {name}",
        "partition" if scheme == 1 or app == "batches" else "key",
        lambda: [sys.executable, "-m", "kafkasup", "start", *arguments],
        concurrency=0 if threads == "auto" else threads,
        kind="kafkasup",
        consumers=procs * (threads if scheme == 1 else 1),
    )


def twin(contender, build):
    """The same on another build: the plain source, or a released commit."""

    def command():
        if build == "plain":
            return ["env", "KAFKASUP_PLAIN_PYTHON=1", *contender.command()]
        return ["env", f"PYTHONPATH={environ(build)['PYTHONPATH']}:{ROOT}", *contender.command()]

    return replace(contender, name=f"{contender.name} ({build})", command=command)


def sending(outputs, how="pool, 4 threads", *flags, **options):
    flag = "--exactly-once" if outputs == "exactly once" else "--no-exactly-once"
    return replace(ours(f"{outputs}, {how}", flag, *flags, app="forwards", **options), outputs=outputs)


def counting(how, *flags, has_state=True, **options):
    contender = ours(how, "--exactly-once", *flags, app="counts" if has_state else "counts_nothing", **options)
    return replace(contender, outputs="exactly once", has_state=has_state)


PER_THREAD = ours("consumer-per-thread, 1 thread", scheme=1, threads=1)
POOL = ours("pool, 4 threads")
BATCHES = ours("batches of 1,000, consumer-per-thread", scheme=1, threads=1, app="batches")
