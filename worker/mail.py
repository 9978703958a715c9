"""Reads what operators have left for a worker: pauses, limits and instructions. It runs on the main thread."""

import math
import time

from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.ipc.instructions import instructed_partitions
from kafkasup.shared.ipc.pauses import Pauses, read_pauses
from kafkasup.shared.ipc.rules import read_in_force
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import logger
from kafkasup.worker.assembly import Assembly

_PATIENCE_S = 20
"""For the monitor to read the group's rules, once the brokers answer. Work never depends on it for longer."""


class Mail:
    def __init__(self, parts: Assembly, run_dir: RunDir) -> None:
        self._parts, self._run_dir = parts, run_dir
        self._own, self._waits_until, self._has_given_up = Pauses(parts.settings.group), math.inf, False

    def read(self) -> None:
        parts, in_force, now = self._parts, read_in_force(self._run_dir), time.monotonic()
        instructed = parts.orders.instructed
        try:
            instructed = instructed_partitions(self._run_dir)
            # `resume` leaves an empty list. A file that is gone was deleted, and the parent is about to put it back.
            if self._run_dir.pauses.exists():
                found = read_pauses(self._run_dir, parts.settings.group)
                self._own = found if self._run_dir.pauses.exists() else self._own
        except OSError:  # The parent reports the disk.
            pass
        except Misconfigured as refusal:
            parts.shutdown.refuse(refusal, parts.settings.drain_timeout)
        parts.orders.update(self._own.joined(in_force.pauses), instructed)
        rates = {topic: in_force.slots.get(topic, {}).get(parts.slot, 0.0) for topic in in_force.shares}
        with parts.core as core:
            needs = core.limit(rates, now)
        if parts.cluster.has_answered:
            self._waits_until = min(self._waits_until, now + _PATIENCE_S)
        if now > self._waits_until and not (in_force.is_known or self._has_given_up):
            self._has_given_up = True
            logger.warning(
                "The group's pauses and limits have not been read, so this worker starts with the last known."
            )
        parts.orders.follow_group(needs, is_known=in_force.is_known or self._has_given_up)
