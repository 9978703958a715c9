"""What each release's workers have stored, the present ones read whole. These need no broker."""

import msgspec
import pytest

from kafkasup.worker.core.attempts import Attempts, read_attempts
from kafkasup.worker.core.ledger import read_progress
from kafkasup.worker.core.metadata import Commit, decode
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.suspects import Suspect
from kafkasup.worker.host.disk import Disk
from tests.upgrade.releases import FIRST, RELEASES, SECOND
from tests.upgrade.stored import ATTEMPTS, FRONTIER, HOLES, MEMBER, PARTITION, SUSPECT, TOKEN, TOPIC_ID

ATTEMPTS_OF = {FIRST: [], SECOND: [Attempts(*each) for each in ATTEMPTS]}
pytestmark = pytest.mark.parametrize("release", RELEASES)


def test_commit_metadata_1_and_2(stored_by, release):
    whole = Commit(TOKEN, TOPIC_ID, Progress(FRONTIER, HOLES), (Suspect(**SUSPECT),), tuple(ATTEMPTS_OF[release]))
    assert decode(HOLES[0], stored_by(release).metadata) == whole


def test_crash_journal_1_and_attempts_file_1(stored_by, release):
    left = Disk(stored_by(release).run_dir, "shop").leftovers(PARTITION, TOKEN)
    assert read_progress(left.ledger) == Progress(FRONTIER, HOLES)
    assert sorted(read_attempts(left.attempts)) == ATTEMPTS_OF[release]


def test_members_1_and_2(stored_by, release):
    (member,) = Disk(stored_by(release).run_dir, "shop").recorded_members(MEMBER["slot"])
    assert MEMBER.items() <= msgspec.structs.asdict(member).items()
    assert member.transactional_id == {FIRST: "", SECOND: "shop-host-2-0"}[release]
