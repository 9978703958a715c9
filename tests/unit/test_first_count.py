"""Which partitions count as added after a group began to read their topic."""

import pytest

from kafkasup.worker.core import metadata
from kafkasup.worker.core.attempts import Attempts
from kafkasup.worker.core.metadata import Commit
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.kafka.added_partitions import first_count
from kafkasup.worker.kafka.member import Stored

NONE, FOREIGN = Stored(), Stored(7)


def noting(count):
    return Stored(7, None, Commit(1, 2, Progress(7), first_count=count))


@pytest.mark.parametrize(
    ("last_commits", "count"),
    [
        ([NONE, NONE, NONE], 3),
        ([noting(3), NONE, NONE], 3),
        ([noting(2), noting(2), NONE, NONE], 2),
        ([NONE, FOREIGN, NONE], 2),
        ([noting(0), noting(0), NONE], 2),
        ([FOREIGN, NONE, noting(1)], 1),
    ],
    ids=["new group", "first start", "added", "another client", "an earlier release", "a later one is claimed first"],
)
def test_first_count(last_commits, count):
    assert first_count(last_commits) == count


@pytest.mark.parametrize("attempts", [(), (Attempts(8, 2, 10**12),)])
def test_a_commit_carries_it(attempts):
    commit = Commit(1, 2, Progress(12, (8, 10)), attempts=attempts, first_count=1000)
    assert metadata.decode(8, metadata.encode(commit)) == commit
