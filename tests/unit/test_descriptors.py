"""What counts against the limit on open files."""

from pathlib import Path

import psutil
import pytest

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.ipc.mapped import MappedWords, map_words, read_words
from kafkasup.worker.kafka.open_files import shortage_of


def test_journals_keep_no_descriptor_and_still_reach_their_files(tmp_path):
    before = psutil.Process().num_fds()
    journals = [MappedWords(tmp_path / str(n), 7, 4) for n in range(200)]
    for n, each in enumerate(journals):
        each.grow(1024)[1000] = n
    assert psutil.Process().num_fds() <= before
    assert [read_words(each.path, 7, 4)[1000] for each in journals] == list(range(200))
    del journals, each
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_a_file_that_cannot_be_mapped_raises(tmp_path):
    (tmp_path / "words").write_bytes(bytes(32))
    with (tmp_path / "words").open("rb") as file, pytest.raises(PermissionError):
        map_words(file.fileno(), 4)


@pytest.mark.parametrize(
    ("settings", "brokers", "is_certain"),
    [
        ({"scheme": 2}, 30, None),
        ({"scheme": 1}, 1, None),
        ({"scheme": 1}, 3, False),
        ({"scheme": 1}, 6, True),
        ({"scheme": 1, "exactly_once": True}, 1, True),
    ],
)
def test_the_clients_of_a_thousand_partitions(settings, brokers, is_certain):
    shortage = shortage_of(Settings(procs=1, threads="auto", **settings), 1000, brokers, 1024)
    assert (shortage and shortage.is_certain) is is_certain
