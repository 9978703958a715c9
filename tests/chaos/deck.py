"""Every kind of fault, and how they are dealt into bursts."""

import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.chaos import cluster_faults as cluster
from tests.chaos import faults
from tests.chaos.database import kill_database


class Kind(NamedTuple):
    strike: Callable
    families: set[str]
    """Two faults of one family are never under way together: one would take away what the other works on."""
    lasts_s: float
    """Roughly. Shorter faults strike at a random time within the longest of their burst."""
    copies: int = 1


_CUT, _TRANSACTIONS = {"broker", "topic"}, cluster.transaction_coordinator
_POISONS = {"raise": 1, "invalid": 1, "sys.exit": 1, "segfault": 3, "oom": 3, "os._exit": 3, "hang": 20, "gil": 28}
KINDS = {
    "kill a worker": Kind(faults.kill_worker, {"worker"}, 1, copies=5),
    "freeze a worker": Kind(faults.freeze_worker, {"worker"}, 8, copies=2),
    "kill a supervisor": Kind(faults.kill_supervisor, {"host"}, 2, copies=2),
    "leave and join": Kind(faults.leave_and_join, {"host"}, 3),
    "join and leave": Kind(faults.join_and_leave, {"host"}, 4),
    "reload": Kind(faults.reload, {"host"}, 3),
    "scale": Kind(faults.scale, {"host"}, 5),
    "pause": Kind(faults.pause, {"host"}, 7),
    **{f"poison: {kind}": Kind(partial(faults.poison, kind), {"record"}, s) for kind, s in _POISONS.items()},
    "kill a leader": Kind(partial(cluster.kill_broker, cluster.leader), {"broker"}, 7),
    "kill the coordinator": Kind(partial(cluster.kill_broker, cluster.coordinator), {"broker"}, 7),
    "kill the transaction coordinator": Kind(partial(cluster.kill_broker, _TRANSACTIONS), {"broker"}, 7),
    "freeze the transaction coordinator": Kind(partial(cluster.freeze_broker, _TRANSACTIONS), {"broker"}, 8),
    "freeze a leader": Kind(partial(cluster.freeze_broker, cluster.leader), {"broker"}, 8),
    "freeze the coordinator": Kind(partial(cluster.freeze_broker, cluster.coordinator), {"broker"}, 8),
    "roll the brokers": Kind(cluster.roll_brokers, {"broker"}, 15),
    "kill every broker": Kind(cluster.kill_every_broker, {"broker"}, 8),
    "move partitions": Kind(cluster.move_partitions, {"topic"}, 5),
    "add a partition": Kind(cluster.add_partition, {"topic"}, 5),
    "cut a log": Kind(partial(cluster.cut_log, cluster.while_read), _CUT, 15),
    "cut a paused log": Kind(partial(cluster.cut_log, cluster.while_paused), _CUT | {"host"}, 18),
    "cut a log, hosts stopped": Kind(partial(cluster.cut_log, cluster.while_stopped), _CUT | {"host"}, 17),
    "cut a log, hosts killed": Kind(partial(cluster.cut_log, cluster.while_killed), _CUT | {"host"}, 17),
}
DECK = [name for name, kind in KINDS.items() for _ in range(kind.copies)]
KINDS["lose a disk"] = Kind(faults.lose_disk, {"host"}, 8)
STATE_DECK = [name for name in DECK if not name.startswith(("cut a", "add a"))] + ["lose a disk"] * 5
"""State cannot be exact over records that Kafka has lost, and it waits if keys move to new partitions."""
KINDS["kill the database"] = Kind(kill_database, {"database"}, 3)
DATABASE_DECK = [name for name in DECK if not name.startswith(("cut a", "add a"))]
DATABASE_DECK += ["kill the database"] * 9 + ["kill a worker"] * 5


def deal(seed, count, at_once=3, deck=DECK):
    """`count` faults from one shuffled deck after another, in bursts of two to `at_once`, or singly if that is 1."""
    draw, bursts = random.Random(seed), []
    sizes = [len(deck)] * (count // len(deck)) + [count % len(deck)]
    if sizes[-1] == 1 and count > 1:  # It would have no other to overlap with.
        sizes[-2:] = [len(deck) + 1]
    for size in sizes:
        while True:
            dealt = _bursts_of((draw.sample(deck, len(deck)) + draw.sample(deck, 1))[:size], at_once)
            if all(len(burst) >= min(2, at_once, count) for burst in dealt):
                break
        bursts += draw.sample(dealt, len(dealt))
    return bursts


def _bursts_of(names, at_once):
    bursts = []
    for name in names:
        fitting = (
            burst
            for burst in bursts
            if len(burst) < at_once and not any(KINDS[name].families & KINDS[other].families for other in burst)
        )
        if burst := next(fitting, None):
            burst.append(name)
        else:
            bursts.append([name])
    return bursts
