"""What follows a write of outputs, with a transaction or without."""

from kafkasup.shared.api.outputs import Cause, Output
from kafkasup.shared.clock import Clock
from kafkasup.shared.logs import logger
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.core.sending import Collected
from kafkasup.worker.core_lock import CoreLock
from kafkasup.worker.counts import Counts
from kafkasup.worker.kafka.writer import is_refused, refusal_of
from kafkasup.worker.problems import Problems
from kafkasup.worker.sink.changelogs import Updates

_REPORTED_AFTER_S = 3


def outputs_of(collected: Collected) -> list[Output]:
    return [each for own in collected.values() for entry in own for each in entry.outputs if not each.is_written]


def split_written(collected: Collected) -> tuple[Collected, Collected]:
    """Each outbox, at its first entry with an output that the broker may not have."""
    written, rest = {}, {}
    for partition, entries in collected.items():
        unwritten = (n for n, entry in enumerate(entries) if not all(each.is_written for each in entry.outputs))
        count = next(unwritten, len(entries))
        written[partition] = entries[:count]
        if count < len(entries):
            rest[partition] = entries[count:]
    return written, rest


def is_current(collected: Collected) -> bool:
    """False once one of the partitions has been abandoned."""
    return all(partition.unsent.records for partition, entries in collected.items() if entries)


class Outcomes:
    def __init__(self, core: CoreLock, clock: Clock, problems: Problems, counts: Counts) -> None:
        self._core, self._clock, self._problems, self._counts = core, clock, problems, counts

    def waiting(self, what: str, since: float) -> None:
        if (waited_s := self._clock.now() - since) > _REPORTED_AFTER_S:
            text = f"{what} has had no answer from the broker for {waited_s:.0f} s. Handlers that send are held back."
            self._problems.report("unanswered", text, lasts_s=1)

    def delivered(self, collected: Collected, updates: Updates | None = None, transactional_id: str = "") -> None:
        """With no transaction there are no `updates` yet. Only `dev` has state then."""
        (updates or Updates(collected)).save(transactional_id)
        with self._core as core:
            core.delivered(collected)
        now, sent = self._clock.now(), [each for own in collected.values() for each in own if not each.is_dead_letter]
        self.count(sum(len(each.outputs) for each in sent), sum(len(e.outputs) * (now - e.since) for e in sent))

    def count(self, outputs: int, waited_s: float) -> None:
        if outputs:
            self._counts.add("output_wait_us", max(round(waited_s * 1e6), 0))
            self._counts.add("outputs", outputs)

    def rewind(self, partitions: list[Partition]) -> None:
        with self._core as core:
            for partition in partitions:
                core.rewind(partition)

    def rewind_refused(self, collected: Collected) -> None:
        """A refusal is for a whole batch of outputs. Their records run again, and each then meets the broker alone."""
        for partition, entries in collected.items():
            if not (refused := [each for entry in entries for each in entry.outputs if is_refused(each)]):
                continue
            refusal = refusal_of(refused[0])
            logger.warning("{} goes back to a record whose output was refused. {}", partition, refusal)
            self._counts.add("output_refusals")
            with self._core as core:
                # `context.send` finds out by itself that a topic takes nothing.
                core.refuse(partition, set(refused[:1] if refusal._cause is Cause.TOPIC else refused))
