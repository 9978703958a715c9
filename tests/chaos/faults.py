"""Faults of workers, hosts and records.

Each strikes, notes in its Fault what it did, and returns how long recovery took. Others are under way meanwhile, so
none may count on the state in which it finds the world, and none may undo its fault only once work flows.
"""

import contextlib
import shutil
import time

import psutil

from tests.chaos.evidence import SESSION_S, Freeze, Pause
from tests.chaos.world import PARTITIONS, PATIENCE_S, PROCS
from tests.support.supervisor import is_alive
from tests.support.waiting import wait_until


def _some_worker(world, draw):
    """Its pid in the evidence, and its psutil.Process."""

    def running():
        return [(each.pid, found) for each in world.processes() if (found := each.find())]

    return draw.choice(wait_until(running, "a worker runs", PATIENCE_S))


def kill_worker(world, fault, draw):
    pid, worker = _some_worker(world, draw)
    fault.killed[pid] = time.monotonic()
    with contextlib.suppress(psutil.NoSuchProcess):
        worker.kill()
    return world.wait_flowing() - fault.killed[pid]


def freeze_worker(world, fault, draw):
    """For a little longer than its session. Its parent may give up on it first."""
    (pid, worker), frozen_at = _some_worker(world, draw), time.monotonic()
    with contextlib.suppress(psutil.NoSuchProcess):
        worker.suspend()
        wait_until(lambda: worker.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE), "it freezes")
        fault.freeze = Freeze(pid, frozen_at, world.load.next_id)
        time.sleep(SESSION_S + draw.uniform(0.5, 2.5))
        worker.resume()
    thawed_at = time.monotonic()
    return world.wait_flowing() - thawed_at


@contextlib.contextmanager
def hosts_killed(world, fault, hosts):
    """Their supervisors start again afterwards, on the same run directories."""
    parents, gone = [world.hosts[host].process.pid for host in hosts], set(world.processes()) - set(world.workers())
    workers = [found for each in world.processes() if each.parent in parents and (found := each.find())]
    killed_at = time.monotonic()
    for host in hosts:
        world.hosts[host].kill()
    wait_until(lambda: not any(each.is_running() and is_alive(each.pid) for each in workers), "their workers end")
    fault.killed = {each.pid: killed_at for each in set(world.processes()) - gone if each.parent in parents}
    yield
    for host in hosts:
        world.start(host)


def kill_supervisor(world, fault, draw):
    with hosts_killed(world, fault, draw.choice("ab")):
        pass
    return world.wait_flowing() - fault.began


def lose_disk(world, fault, draw):
    """The host comes back with no local state, and with no member ids, so its old sessions have to run out."""
    with hosts_killed(world, fault, host := draw.choice("ab")):
        shutil.rmtree(world.scene.folder / f"run-{host}")
    return world.wait_flowing() - fault.began


def leave_and_join(world, fault, draw):
    fault.rebalances, host = True, draw.choice("ab")
    world.stop(host)
    flowing_at = world.wait_flowing()
    world.start(host)
    return flowing_at - fault.began


def join_and_leave(world, fault, draw):
    def guest_owns_a_partition():
        owners = {each.pid for each in world.owners()}
        return any(each.host == "guest" and each.pid in owners for each in world.workers())

    fault.rebalances = True
    world.start("guest")
    wait_until(guest_owns_a_partition, "the guest gets a partition", PATIENCE_S)
    world.wait_flowing()
    left_at = time.monotonic()
    world.stop("guest")
    return world.wait_flowing() - left_at


def reload(world, fault, draw):
    world.command(draw.choice("ab"), "reload")
    return world.wait_flowing() - fault.began


def scale(world, fault, draw):
    fault.rebalances, host = True, draw.choice("ab")
    world.command(host, "scale", PROCS + draw.choice([-1, 1]))
    world.wait_flowing()
    asked_at = time.monotonic()
    world.command(host, "scale", PROCS)
    return world.wait_flowing() - asked_at


@contextlib.contextmanager
def paused(world, fault, partitions):
    """For the whole group, by one command on host a."""
    world.command("a", "pause", world.topic, "-p", ",".join(map(str, partitions)))
    since = time.monotonic()
    yield
    fault.pause = Pause(partitions, since, time.monotonic())
    world.command("b", "resume")


def pause(world, fault, draw):
    """Half of the partitions, through a reload."""
    with paused(world, fault, draw.sample(range(PARTITIONS), PARTITIONS // 2)):
        world.command(draw.choice("ab"), "reload")
    return world.wait_flowing() - fault.pause.until


def poison(kind, world, fault, draw):
    """Its recovery is the time until the commit has passed it."""
    load, record_id = world.load, None
    while record_id is None:
        record_id = load.send(partition := draw.randrange(load.partitions), {"poison": kind})
    fault.poison = {record_id: kind}
    wait_until(lambda: record_id in load.offsets, "the poison is written", PATIENCE_S)
    world.wait_committed({partition: load.offsets[record_id] + 1})
    return time.monotonic() - fault.began
