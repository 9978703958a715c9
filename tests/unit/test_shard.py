"""The layers of a shard, its local copy, and a restore."""

import random
import subprocess
import sys
from types import SimpleNamespace

import pytest
from confluent_kafka import Message

from kafkasup import App, State
from kafkasup.shared.config.settings import Settings
from kafkasup.worker.app.loader import program_of
from kafkasup.worker.host.local_copy import LocalCopy, Place, connect, open_copy
from kafkasup.worker.state.entries import Head, changed, pack
from kafkasup.worker.state.restore import Restore
from kafkasup.worker.state.shard import Shard
from tests.support.promises import Step, fired_early, inexact_state


def routes_of(group="g", topic="t", **options):
    app = App()
    app.handler(topic, state=State("s"), **options)(lambda record: None)
    return program_of(app, Settings(group=group)).routes


def new_shard():
    copy = LocalCopy(connect(":memory:"))
    copy.clear(1)
    return Shard(routes_of().layouts["t"], 0, copy, Head(1, "t", 1), is_new=True), copy


def commit(shard, changes, log, transactional_id="t"):
    if update := shard.update_for([SimpleNamespace(changes=changes)]):
        log += [*((each.key, each.value) for each in shard.records_of(update)), None]
        shard.save(update, transactional_id)


def put(shard, key, value):
    shard.finish([change := changed(shard.get(key), value)])
    return change


def restored(copy, log):
    restore = Restore(None, copy, 1, 0, len(log))
    restore.take([Message(key=each[0], value=each[1]) for each in log[restore.position :] if each], len(log))
    return restore


@pytest.mark.parametrize("seed", range(5))
def test_it_gives_what_was_last_put_however_little_memory_it_has(seed):
    draw, (shard, copy), expected, waiting, log = random.Random(seed), new_shard(), {}, [], []
    shard.fit(4000)
    for n in range(3000):
        key = b"k%d" % draw.randrange(60)
        if draw.random() < 0.2:
            messages = [Message(key=b"%d" % draw.randrange(60)) for _ in range(20)]
            shard.read_ahead([SimpleNamespace(message=each) for each in messages])
        assert shard.get(key).value == expected.get(key)
        expected[key] = draw.choice([None, b"%d" % n, b"%d" % n * 400, pack(b"1", {"t": n + 1}, 0)])
        waiting.append(put(shard, key, expected[key]))
        if draw.random() < 0.03:
            count = draw.randrange(len(waiting))
            commit(shard, waiting[:count], log)
            del waiting[:count]
    commit(shard, waiting, log)
    kept = {key: value for key, value in expected.items() if value}
    timed = sorted((int.from_bytes(value[1:9]), key) for key, value in kept.items() if value[0] == 1)
    assert (dict(copy.entries()), shard.due(10**6, 100), shard.next_due) == (kept, timed, timed[0][0])
    sizes = len(kept), sum(map(len, [*kept, *kept.values()])), len(timed)
    assert ((shard.head.entries, shard.head.bytes, shard.head.timed), copy.place.offset) == (sizes, len(log) - 1)
    other = restored(LocalCopy(connect(":memory:")), log)
    assert (other.check(), dict(other.copy.entries()), other.head) == (True, kept, shard.head)


def test_memory_forgets_what_is_committed():
    shard, _ = new_shard()
    shard.fit(100_000)
    for n in range(100):
        commit(shard, [put(shard, b"k%d-%d" % (n, each), b"1") for each in range(100)], [])
    assert len(shard._young) + len(shard._old) < 500


@pytest.mark.parametrize("is_tombstone_gone", [False, True])
def test_a_restore_notices_a_tombstone_that_it_has_missed(is_tombstone_gone):
    (shard, _), away, log = new_shard(), LocalCopy(connect(":memory:")), []
    commit(shard, [put(shard, b"ka", b"1"), put(shard, b"kb", b"1")], log)
    assert restored(away, log).check()
    commit(shard, [put(shard, b"ka", None)], log)
    log = [None if is_tombstone_gone and each and each[0] == b"ka" else each for each in log]
    assert restored(away, log).check() is not is_tombstone_gone


@pytest.mark.parametrize("late_markers", [0, 1, 2])
def test_a_restore_misses_nothing_that_another_id_has_written_ahead_of_a_marker(late_markers):
    (shard, copy), log = new_shard(), []
    for n in range(2):
        commit(shard, [put(shard, b"ka", b"%d" % n)], log, f"spare-{n}")
        if n < late_markers:
            log.pop()
    unsaved = shard.update_for([SimpleNamespace(changes=[put(shard, b"ka", b"2")])])
    log += [*((each.key, each.value) for each in shard.records_of(unsaved)), *[None] * (1 + late_markers)]
    assert restored(copy, log).check()
    assert dict(copy.entries()) == {b"ka": b"2"}


def test_a_copy_that_lacks_only_its_last_marker_reads_nothing():
    (shard, copy), log = new_shard(), []
    for n in range(3):
        commit(shard, [put(shard, b"ka", b"%d" % n)], log)
    restore = Restore(None, copy, 1, 0, len(log))
    assert (restore.is_read, restore.check(), copy.place.offset) == (True, True, len(log))


def test_a_copy_of_an_earlier_topic_or_from_a_later_release_is_not_used():
    copy = LocalCopy(connect(":memory:"))
    copy.write({b"ka": b"1"}, Place(topic_id=2, offset=1))
    assert (restored(copy, [None, None]).is_afresh, list(copy.entries())) == (True, [])
    with pytest.raises(ValueError, match="a later kafkasup"):
        restored(copy, [None, None, (b"h", b'{"version": 2, "topic": "t", "partitions": 1}')]).check()


def test_a_copy_that_another_process_has_is_left_to_it(tmp_path):
    code = (
        "import sys, pathlib; from kafkasup.worker.host.local_copy import *\n"
        "copy = open_copy(pathlib.Path(sys.argv[1])); copy.write({b'k': b'1'}, Place()); print(flush=True); input()"
    )
    folder, pipes = tmp_path / "state/t-0", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, folder], **pipes) as frozen:
        frozen.stdout.readline()
        own = open_copy(folder)
        assert own.get(b"k") is None
        frozen.kill()
    own.write({b"k": b"2"}, Place())
    own.close()
    assert (open_copy(folder).get(b"k"), len(list(folder.glob("*.sqlite")))) == (b"2", 1)


def test_own_topics_have_valid_names_and_match_no_pattern():
    first, second = (routes_of(group, "^.*").internal for group in ("a b" * 80, "a/b" * 80))
    assert first != second
    assert len(first[0]) < 240
    routes = routes_of(topic="^g.*")
    topics = "g-s-changelog", "g-backfill-12-s-repartition", "g-other-changelog"
    assert [routes.covers(each) for each in topics] == [False, False, True]


def test_the_checkers_find_what_they_are_for():
    first, second = Step(b"k", "t:0:0", 0, None, [1], 10, sets=20), Step(b"k", "t:0:1", 0, [1], [2], 15)
    timer, records = Step(b"k", "timer of t:0:0", 0, [2], [2], 20, fired_at=21), [("t", 0, 0), ("t", 0, 1)]
    assert inexact_state(records, [first, second, timer], {b"k": [2]}) + fired_early([first, second, timer]) == []
    for steps, stored in ([first, second._replace(found=None)], [2]), ([first], [1]), ([first, second], [1]):
        assert len(inexact_state(records, steps, {b"k": stored})) == 1
    for steps in [first, timer, second], [first], [first, timer, timer], [first, timer._replace(fired_at=19)]:
        assert len(fired_early(steps)) == 1
