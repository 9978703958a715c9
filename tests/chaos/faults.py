"""The faults. Each strikes, waits until it is over, and says what the promises allow it to cost."""

import contextlib
import math
import signal
import time
from dataclasses import dataclass, field
from functools import partial

import psutil

from tests.chaos.world import ATTEMPTS, KEYS, MOST_THREADS, PARTITIONS, PROCS, SESSION_S
from tests.support.waiting import wait_until


@dataclass
class Fault:
    name: str
    began: float
    commits: dict
    """The group's offsets just before."""
    allowance: int = 0
    """How many records may run again."""
    lost_session: set = field(default_factory=set)
    """The pids that lost their partitions. Work may rewind to `commits`."""
    frozen: int | None = None
    ended: float = math.inf
    recovery_s: float = 0


def _some_worker(world, draw):
    return psutil.Process(draw.choice(world.hosts[draw.choice("ab")].workers())["pid"])


def kill_worker(world, fault, draw):
    known = {each["pid"] for host in world.hosts.values() for each in host.workers()}
    worker, seen = _some_worker(world, draw), len(world.scene.history.runs())
    fault.allowance, killed_at = MOST_THREADS, time.monotonic()
    worker.kill()
    runs = world.scene.history.runs
    first = wait_until(lambda: [run for run in runs()[seen:] if run.pid not in known], "the replacement works")[0]
    return first.start - killed_at


def kill_supervisor(world, fault, draw):
    host = draw.choice("ab")
    fault.allowance = PROCS * MOST_THREADS
    pids = world.hosts[host].pids()
    world.hosts[host].kill()
    world.start(host)
    workers = world.hosts[host].workers
    wait_until(lambda: {each["state"] for each in workers()} <= {"joining", "running"} and workers(), "they start")
    # An overloaded machine may take most of the short session to get this far. That is the loss of a host.
    if time.monotonic() - fault.began > SESSION_S - 1.5:
        fault.lost_session = set(pids)
    return world.wait_flowing() - fault.began


def freeze_worker(world, fault, draw):
    worker = _some_worker(world, draw)
    fault.frozen, fault.lost_session = worker.pid, {worker.pid}
    worker.suspend()
    # Its partitions can flow only once its session has expired and others have them.
    time.sleep(0.2)
    flowing_at = world.wait_flowing()
    with contextlib.suppress(psutil.NoSuchProcess):  # Its parent may have given up on it.
        worker.resume()
    return flowing_at - fault.began


def restart_broker(world, fault, draw):
    fault.lost_session = {each["pid"] for host in world.hosts.values() for each in host.workers()}
    world.scene.kafka.broker.stop(draw.choice([signal.SIGTERM, signal.SIGKILL]))
    world.scene.kafka.broker.start()
    back_at = time.monotonic()
    return world.wait_flowing() - back_at


def leave_and_join(world, fault, draw):
    host = draw.choice("ab")
    world.stop(host)
    flowing_at = world.wait_flowing()
    world.start(host)
    return flowing_at - fault.began


def join_and_leave(world, fault, draw):
    world.start("guest")
    world.wait_settled()
    left_at = time.monotonic()
    world.stop("guest")
    return world.wait_flowing() - left_at


def reload(world, fault, draw):
    world.scene.succeed("reload", host=draw.choice("ab"))
    return world.wait_flowing() - fault.began


def scale(world, fault, draw):
    host = draw.choice("ab")
    world.scene.succeed("scale", PROCS + draw.choice([-1, 1]), host=host)
    world.wait_flowing()
    asked_at = time.monotonic()
    world.scene.succeed("scale", PROCS, host=host)
    return world.wait_flowing() - asked_at


def pause(world, fault, draw):
    """Half of the partitions, on both hosts, through a reload."""
    scene, paused = world.scene, draw.sample(range(PARTITIONS), PARTITIONS // 2)
    for host in "ab":
        scene.succeed("pause", world.topic, "-p", ",".join(map(str, paused)), host=host)
    paused_at = time.monotonic()
    scene.succeed("reload", host=draw.choice("ab"))
    resumed_at = time.monotonic()
    assert not [run for run in scene.history.runs() if run.partition in paused and run.start > paused_at]
    for host in "ab":
        scene.succeed("resume", host=host)
    return world.wait_flowing() - resumed_at


def poison(kind, world, fault, draw):
    """Its recovery is the time until the commit has passed it."""
    key = draw.randrange(KEYS)
    (record,) = world.scene.produce([{"key": f"k{key}", "partition": key % PARTITIONS, "value": {"poison": kind}}])
    world.poison.append(record)
    if kind in ("segfault", "oom", "os._exit", "gil"):
        fault.allowance = (ATTEMPTS + 1) * (MOST_THREADS - 1)
    wait_until(lambda: world.scene.committed().get(record[:2], 0) > record[2], f"{record} is set aside", 90)
    return time.monotonic() - fault.began


FAULTS = {
    "kill a worker": kill_worker,
    "kill a supervisor": kill_supervisor,
    "freeze a worker": freeze_worker,
    "restart the broker": restart_broker,
    "leave and join": leave_and_join,
    "join and leave": join_and_leave,
    "reload": reload,
    "scale": scale,
    "pause": pause,
    **{
        f"poison: {kind}": partial(poison, kind)
        for kind in ("raise", "invalid", "sys.exit", "segfault", "oom", "os._exit", "hang", "gil")
    },
}
DECK = [*FAULTS, *["kill a worker"] * 4, "kill a supervisor", "freeze a worker"]
"""Dealt in a shuffled order, again and again."""
