"""The ledger and the commit metadata, against a model that is just a set of unfinished offsets."""

import random
from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kafkasup.worker.core import metadata
from kafkasup.worker.core.attempts import Attempts, AttemptsTable, read_attempts
from kafkasup.worker.core.ledger import Ledger, read_progress
from kafkasup.worker.core.metadata import Commit
from kafkasup.worker.core.progress import Progress
from tests.support.bare_core import job_at
from tests.support.memory import Memory


def admit(ledger, offsets):
    return ledger.admit(deque(map(job_at, offsets)), len(offsets))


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
            jobs = admit(ledger, rest)
            assert jobs or running or not rest
            assert set(rest) <= unfinished
            running |= dict(zip(rest, jobs, strict=False))
            fetched = log.index(rest[len(jobs)]) if len(jobs) < len(rest) else min(fetched + batch, len(log))
        elif step < 0.85:
            for offset in draw.sample(sorted(running), int(len(running) * draw.choice([0.1, 0.9, 1]))):
                ledger.finish([running.pop(offset)])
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
    jobs = admit(ledger, offsets)
    assert 200 < len(jobs) < len(offsets)
    assert admit(ledger, offsets[len(jobs) :]) == []
    draw, taken = random.Random(gap), len(jobs)
    draw.shuffle(jobs)
    while len(jobs) > 50:
        for _ in range(len(jobs) // 3):
            ledger.finish([jobs.pop()])
        assert through_a_commit(ledger.progress()) == ledger.progress()
    assert admit(ledger, offsets[taken:])


@pytest.mark.plain_python
def test_a_kill_between_any_two_stores_never_skips_a_record():
    memory = Memory()
    ledger = Ledger(memory.grow, Progress(10))
    snapshots = []

    class Watched:
        def __len__(self):
            return len(memory.words)

        def __getitem__(self, index):
            return memory.words[index]

        def __setitem__(self, index, value):
            memory.words[index] = value
            snapshots.append(read_progress(memory.words.tolist()))

    ledger.words = Watched()
    admit(ledger, [10, 11, 15, 40])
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


@given(st.sets(st.integers(0, 60)), st.integers(0, 70))
def test_a_cut_keeps_what_is_known_below_it_and_nothing_else(holes, cut):
    progress = Progress(61, tuple(sorted(holes)))
    assert [n for n in range(80) if progress.cut(cut).is_finished(n)] == list(filter(progress.is_finished, range(cut)))


@given(st.integers(0, 860), st.integers(0, 2000), st.integers(0, 2**40))
def test_attempts_take_the_room_that_is_left_with_the_longest_waits_first(hole_count, waiting, start):
    holes = tuple(start + 16 * n for n in range(hole_count))
    frontier, now_ms = start + 16 * hole_count, 1_800_000_000_000
    offsets = [*holes, *range(frontier, frontier + 2000)][:waiting]
    attempts = tuple(Attempts(offset, n + 1, now_ms + 997 * n) for n, offset in enumerate(offsets))
    commit = metadata.fitted(Commit(2**63 - 1, 5, Progress(frontier, holes), attempts=attempts))
    text = metadata.encode(commit)
    assert len(text) <= 4095
    assert metadata.decode(start, text) == commit
    assert commit.attempts == attempts[waiting - len(commit.attempts) :]
    assert len(commit.attempts) >= min(waiting, 50)


def test_the_table_of_attempts_has_the_latest_of_each_unfinished_record():
    memory = Memory()
    table = AttemptsTable(memory.grow, [Attempts(n, 1, 5) for n in range(400)])
    table.note(Attempts(399, 2, 9))
    left = [Attempts(398, 1, 5), Attempts(399, 2, 9)]
    table.forget_finished(Progress(398))
    assert list(table.all()) == sorted(read_attempts(memory.words)) == left
    size = len(memory.words)
    for n in range(400, 700):
        table.note(Attempts(n, 1, 5))
    assert len(memory.words) == size
