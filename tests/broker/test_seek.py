import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.support.scene import keyed
from tests.support.waiting import wait_until


def counts(scene):
    return Counter((run.partition, run.offset) for run in scene.history.runs())


@pytest.mark.long_unless(scheme=2)
def test_a_running_supervisor_moves_back_once_the_running_record_has_ended(scene, scheme):
    topic = scene.topic(2)
    scene.produce([{"partition": n, "key": "k"} for n in (0, 1) for _ in range(10)])
    supervisor = scene.start("--scheme", scheme, "--threads", 2)
    scene.assert_promises()
    refused = scene.command("seek", "--to", "earliest", typed="n\n")
    assert (refused.returncode, "would skip 0 offsets, and run 20 again" in refused.stdout) == (1, True)
    assert "has no offset 11: it runs from 0 to 10" in scene.command("seek", "--to", 11, "--yes").stderr
    assert "no partition" in scene.command("seek", "--to", 0, "-p", 2, "--yes").stderr
    scene.wait_started(*scene.produce([{"partition": 1, "key": "k", "value": {"sleep": 1.5}}]))
    assert scene.command("seek", "--to", 7, "-t", topic, "-p", 1, typed="y\n").returncode == 0
    wait_until(lambda: counts(scene)[1, 10] == 2, "they run again")
    scene.wait_no_lag()
    assert sorted(at for at, count in counts(scene).items() if count > 1) == [(1, 7), (1, 8), (1, 9), (1, 10)]
    assert scene.runs_of((topic, 1, 10))[0].end < scene.runs_of((topic, 1, 7))[1].start
    assert supervisor.workers()[0]["restarts"] == 0


def test_a_seek_to_the_same_offset_forgets_what_finished_ahead_and_latest_skips_a_stuck_record(scene):
    topic = scene.topic(1)
    stuck, *others = scene.produce([{"key": "stuck", "value": {"poison": "raise"}}, *keyed(5, 5)])
    scene.start("--on-failure", "retry")
    scene.wait_finished(others)
    assert scene.command("seek", "--to", stuck[2], "--yes").returncode == 0
    wait_until(lambda: all(len(scene.runs_of(each)) == 2 for each in others), "they run again")
    assert "would skip 6 offsets" in scene.command("seek", "--to", "latest", "--yes").stdout
    assert scene.committed() == {(topic, 0): 6}
    scene.wait_finished(scene.produce([{"key": "stuck"}]))


def test_a_stopped_group_moves_by_time_and_lag_agrees_with_kafkas_tool(scene):
    topic, now = scene.topic(1), time.time()
    scene.produce([{"timestamp": int((now - hours * 3600) * 1000)} for hours in (4, 3, 1, 0.5)])
    where = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", topic, "--yes"
    for target, offset in ("latest", 4), (datetime.fromtimestamp(now - 12_000, UTC).isoformat(), 1), ("-2h", 2):
        done = scene.command("seek", "--to", target, *where)
        assert (done.returncode, scene.committed()) == (0, {(topic, 0): offset}), done.stderr
    assert scene.kafka.lag_by_kafkas_tool(scene.group) == {(topic, 0): 2}
    assert scene.command("seek", "--to", "yesterday", *where).returncode == 78
    scene.start()
    scene.wait_no_lag()
    assert sorted(counts(scene)) == [(0, 2), (0, 3)]


@pytest.mark.long
def test_a_seek_for_this_host_leaves_the_partitions_of_another_alone(scene):
    topic = scene.topic(2)
    first = scene.produce(keyed(20, 10))
    here, there = scene.start(), scene.start(host="b")
    wait_until(lambda: len(here.partitions()) == len(there.partitions()) == 1, "each host has one")
    scene.assert_promises()
    seek = "seek", "--to", "earliest", "--yes", "--this-host"
    refused = scene.command(*seek, "-p", f"{topic}:{there.partitions()[0][1]}")
    assert refused.returncode == 1 and "Nothing was changed" in refused.stderr
    scene.succeed(*seek)
    scene.wait_finished(scene.produce(keyed(20, 10)))
    assert [len(scene.runs_of(each)) for each in first] == [1 + (each[:2] in here.partitions()) for each in first]
