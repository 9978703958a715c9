"""The ledger and the commit metadata, against a model that is just a set of unfinished offsets."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kafkasup.worker.commit import metadata
from kafkasup.worker.commit.ledger import Ledger, read_progress
from kafkasup.worker.commit.metadata import Commit
from kafkasup.worker.commit.progress import Progress
from kafkasup.worker.partition import Partition
from kafkasup.worker.schedule.scheduler import Window
from tests.support.memory import Memory


def through_a_commit(progress):
    text = metadata.encode(Commit(2**63 - 1, -5, progress))
    assert len(text) <= 4095
    assert text.isascii() and text.isprintable()
    return metadata.decode(progress.commit_point, text).progress


@given(
    seed=st.integers(0, 2**32),
    gaps=st.sampled_from([[1], [1, 1, 2], [1, 17], [1, 40, 3000], [2**40]]),
    batch=st.sampled_from([1, 7, 2000]),
)
def test_progress_matches_the_model_through_finishes_hand_overs_and_crashes(seed, gaps, batch):
    draw = random.Random(seed)
    log = [draw.choice([0, 5, 2**50])]
    for _ in range(batch * 10):
        log.append(log[-1] + draw.choice(gaps))
    unfinished = set(log)
    start = committed = Progress(log[0])
    memory = Memory()
    ledger, running, fetched = Ledger(memory.grow, start), {}, 0
    for _ in range(40):
        step = draw.random()
        if step < 0.45:
            rest = [offset for offset in log[fetched : fetched + batch] if not start.is_finished(offset)]
            cells = ledger.admit(rest) if rest else []
            assert cells or running or not rest
            assert set(rest) <= unfinished
            running |= dict(zip(rest, cells, strict=False))
            fetched = log.index(rest[len(cells)]) if len(cells) < len(rest) else min(fetched + batch, len(log))
        elif step < 0.85:
            for offset in draw.sample(sorted(running), int(len(running) * draw.choice([0.1, 0.9, 1]))):
                ledger.finish(running.pop(offset))
                unfinished.remove(offset)
        else:
            crashed = step < 0.93
            start = committed.merged(read_progress(memory.words.tolist())) if crashed else ledger.progress()
            start = committed = through_a_commit(start)
            memory = Memory()
            ledger, running = Ledger(memory.grow, start), {}
            fetched = sum(offset < start.commit_point for offset in log)
        assert ledger.unfinished == len(running)
        if draw.random() < 0.3:
            progress = through_a_commit(ledger.progress())
            assert {offset for offset in log if not progress.is_finished(offset)} == unfinished
            assert progress.commit_point >= committed.commit_point
            committed = progress


@pytest.mark.parametrize("gap", [1, 16, 3000, 2**40])
def test_a_full_ledger_fits_however_its_records_end_and_has_room_again_afterwards(gap):
    ledger = Ledger(Memory().grow, Progress(0))
    offsets = range(0, 20_000 * gap, gap)
    cells = ledger.admit(offsets)
    assert 200 < len(cells) < len(offsets)
    assert ledger.admit(offsets[len(cells) :]) == []
    draw, taken = random.Random(gap), len(cells)
    draw.shuffle(cells)
    while len(cells) > 50:
        for _ in range(len(cells) // 3):
            ledger.finish(cells.pop())
        assert through_a_commit(ledger.progress()) == ledger.progress()
    assert ledger.admit(offsets[taken:])


def test_a_kill_between_any_two_stores_never_skips_a_record():
    memory = Memory()
    ledger = Ledger(memory.grow, Progress(10))
    snapshots = []

    class Watched:
        def __len__(self):
            return len(memory.words)

        def __setitem__(self, index, value):
            memory.words[index] = value
            snapshots.append(read_progress(memory.words.tolist()))

    ledger.words = Watched()
    ledger.admit([10, 11, 15, 40])
    assert len(snapshots) == 5
    assert not [offset for each in snapshots for offset in (10, 11, 15, 40) if each.is_finished(offset)]


@given(st.text() | st.text().map("ksup1:".__add__))
def test_foreign_metadata_is_not_ours(text):
    assert metadata.decode(7, text) is None


def test_damaged_or_moved_metadata_is_not_ours():
    text = metadata.encode(Commit(1, 2, Progress(50, (7, 9, 33))))
    assert metadata.decode(8, text) is None
    assert not [n for n in range(len(text)) if metadata.decode(7, text[:n])]
    assert not [n for n in range(len(text) - 4) if metadata.decode(7, text[:n] + chr(ord(text[n]) ^ 1) + text[n + 1 :])]


def test_after_a_cut_the_commit_goes_back_under_another_token():
    window = Window(Ledger(Memory().grow, Progress(1000)), route=0, token=7)
    partition = Partition(("t", 0), 1, journal=None, window=window, position=1000)
    partition.cut_back(900)
    window.ledger.advance(1100)
    assert partition.next_commit().progress == Progress(900)
    assert partition.next_commit().token != 7
