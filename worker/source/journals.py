"""Reads what earlier assignments have left on this host: their journals, and the parent's note of a death."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest
from random import Random

from kafkasup.shared.ipc.deaths import Death
from kafkasup.worker.core.attempts import read_attempts
from kafkasup.worker.core.ledger import read_progress
from kafkasup.worker.core.metadata import Commit, fitted, new_token
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.core.suspects import Suspect
from kafkasup.worker.host.disk import Disk
from kafkasup.worker.kafka.member import Member


def recover(disk: Disk, partition: PartitionId, commit: Commit) -> Commit:
    """The broker's last commit, plus what happened to its assignment afterwards, if that ran from here.

    It may have more suspects and attempts than a commit can carry.
    """
    left, progress, suspects = disk.leftovers(partition, commit.token), commit.progress, list(commit.suspects)
    if left.ledger is not None:
        progress = progress.merged(read_progress(left.ledger)).trimmed()
        if left.death is not None:
            suspects = after_death(suspects, left.death)
    attempts = {each.offset: each for each in sorted([*commit.attempts, *read_attempts(left.attempts)])}
    return replace(
        commit,
        progress=progress,
        suspects=tuple(each for each in suspects if not progress.is_finished(each.offset)),
        attempts=tuple(each for each in attempts.values() if not progress.is_finished(each.offset)),
    )


def after_death(suspects: Iterable[Suspect], death: Death) -> list[Suspect]:
    known = {suspect.offset: suspect for suspect in suspects}
    batches = [each for each in reversed(known.values()) if each.span > 1]
    for offset, span in zip_longest(death.offsets, death.spans, fillvalue=1):
        covering = (each for each in batches if each.offset <= offset < each.offset + each.span)
        before = known.get(offset) or next(covering, Suspect(offset, 0, 0, 0, 0))
        # Being alone at a first death proves nothing: an operator or the OOM killer may have chosen the moment.
        guilty = span == 1 and (death.crowd == 0 or (death.crowd == 1 and before.deaths > 0))
        known[offset] = Suspect(offset, before.deaths + 1, before.charges + guilty, death.crowd, death.cause, span)
    return sorted(known.values())


def commit_journals(member: Member, disk: Disk, random: Random, partitions: list[PartitionId]) -> None:
    """For partitions that are handed over unclaimed: their next owner may be on a host without our journals."""
    if not (with_journal := list(filter(disk.has_journal, partitions))):
        return
    offsets = {}
    for which, (_, _, commit) in member.committed(with_journal, 2).items():
        if commit is not None and (later := fitted(recover(disk, which, commit))) != commit:
            # Under a new token, or the next owner would count the same death again.
            offsets[which] = replace(later, token=new_token(random))
    if offsets:
        member.commit(offsets)
