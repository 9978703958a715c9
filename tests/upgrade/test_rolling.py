"""Both releases in one group, as during a rolling upgrade and a rollback."""

import itertools

from tests.support.scene import KEEP_TRYING
from tests.support.waiting import wait_until
from tests.upgrade.releases import PRESENT, Releases

PARTITIONS = 4


def test_partitions_go_both_ways_with_work_finished_ahead_and_nothing_runs_twice(scene, released):
    scene.topic(PARTITIONS)
    releases = Releases(scene)
    held = scene.produce(
        [{"key": "held", "partition": n, "value": {"fail_until": "mended"}} for n in range(PARTITIONS)]
    )
    behind = scene.produce([{"key": "held", "partition": n} for n in range(PARTITIONS)])

    def work_on(*owners):
        """Until these releases share the partitions, and each has finished more records ahead of the held ones."""
        seen = len(scene.history.runs())

        def shared():
            latest = {run.record: run.pid for run in scene.history.runs()[seen:] if run.record in held}
            return len(latest) == PARTITIONS and set(map(releases.of_worker, latest.values())) == set(owners)

        wait_until(shared, f"the held records are tried by {owners}")
        scene.wait_finished(scene.produce([{"key": f"k{n}", "partition": n % PARTITIONS} for n in range(40)]))

    with scene.traffic():
        first = releases.start(released, *KEEP_TRYING)
        work_on(released)
        second = releases.start(PRESENT, *KEEP_TRYING, "--scheme", 1, "--threads", 2, host="b")
        work_on(released, PRESENT)
        assert first.stop() == 0
        work_on(PRESENT)
        first = releases.start(released, *KEEP_TRYING)
        work_on(released, PRESENT)
        assert second.stop() == 0
        work_on(released)
        assert first.stop() == 0
        releases.start(PRESENT, *KEEP_TRYING)
        work_on(PRESENT)
    assert set(scene.committed().values()) == {0}
    scene.open_gate("mended")
    scene.assert_promises(run_again=0)
    for record in held:
        assert [release for release, _ in itertools.groupby(releases.that_ran(record))] == [released, PRESENT] * 2
    assert {tuple(releases.that_ran(record)) for record in behind} == {(PRESENT,)}
