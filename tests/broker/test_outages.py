"""Whose fault a failure is: the record's, a service's, or nobody knows."""

import os
import signal
from itertools import pairwise

import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON
from tests.support.waiting import wait_until

OUTAGE = "looks like an outage"


def failures(scene):
    return [run for run in scene.history.runs() if run.outcome == "fail"]


@pytest.mark.long
def test_records_that_the_app_calls_bad_pass_at_full_speed_and_loudly(scene, scheme):
    scene.topic(2)
    bad = scene.produce(keyed(3000, 100, poison="invalid"))
    scene.produce(keyed(200, 100))
    supervisor = scene.start("--scheme", scheme, *JSON)
    supervisor.wait_for(lambda: "records as bad, the last with Invalid" in supervisor.problems(), "a report")
    scene.assert_promises(poison=bad)
    assert len(failures(scene)) == len(bad)
    assert supervisor.events("outage") == []


@pytest.mark.long
def test_skip_all_failing_gets_past_a_bad_release_and_then_ends(scene, scheme):
    scene.topic(4)
    bad = scene.produce(keyed(3000, 100, poison="raise"))
    scene.produce(keyed(200, 100))
    supervisor = scene.start("--scheme", scheme, "--procs", 2, "--threads", 2, *JSON)
    supervisor.wait_for(lambda: OUTAGE in supervisor.problems(), "a report")
    supervisor.wait_for_event("outage")
    assert "kafkasup skip --all-failing" in scene.succeed("status")
    assert "kafkasup skip --all-failing --run-dir" in scene.succeed("top", "--once", "--interval", 0.2)
    declined = scene.command("skip", "--all-failing", typed="n\n")
    assert (declined.returncode, "ValueError" in declined.stdout) == (1, True)
    assert not scene.history.finished()
    scene.succeed("skip", "--all-failing", "--yes")
    scene.wait_no_lag()
    supervisor.wait_for(lambda: "as an operator asked" not in supervisor.problems(), "it is over")
    later = scene.produce(keyed(4, 4, fail=1))
    scene.assert_promises(poison=bad)
    assert {len(scene.runs_of(record)) for record in later} == {2}
    assert "No record is failing" in scene.command("skip", "--all-failing", "--yes").stderr


def test_skip_all_failing_ends_long_waits_outlives_a_crash_and_spares_a_later_outage(scene):
    scene.topic(1)
    bad = scene.produce(keyed(20, 1, poison="raise"))
    supervisor = scene.start("--on-failure", "retry", "--retry-backoff", 600, "--retry-backoff-max", 600, *JSON)
    wait_until(lambda: failures(scene), "the first fails")
    assert "It goes on" in scene.succeed("skip", "--all-failing", "--yes")
    scene.wait_no_lag()
    os.kill(supervisor.pids()[0], signal.SIGKILL)
    bad += scene.produce(keyed(20, 1, poison="raise"))
    scene.wait_no_lag()
    scene.produce(keyed(1, 1, fail_until="up"))
    assert supervisor.wait_for_event("attempt_failed", error="ConnectionError")["wait_s"] is not None
    assert sorted(scene.dead_letters()) == bad


@pytest.mark.parametrize(
    ("count", "flags"),
    [
        pytest.param(200, ["--procs", 2], id="many records"),
        pytest.param(200, ["--scheme", 1, "--attempts", 1], id="scheme 1 with one attempt", marks=pytest.mark.long),
        pytest.param(2, ["--order", "partition"], id="a quiet topic", marks=pytest.mark.long),
    ],
)
def test_a_transient_error_costs_no_dead_letter(scene, count, flags):
    scene.topic(4)
    supervisor = scene.start("--retry-backoff-max", 2, *flags)
    scene.wait_finished(scene.produce(keyed(50, 50)))
    scene.open_gate("outage")
    scene.produce(keyed(count, 50))
    began = wait_until(lambda: failures(scene), "the first failure")[0].start
    supervisor.wait_for(lambda: "ConnectionError" in supervisor.problems(), "a report")
    wait_until(lambda: failures(scene)[-1].start > began + 5, "the outage has lasted")
    assert "all-failing" not in supervisor.problems()
    (scene.folder / "outage").unlink()
    scene.assert_promises("partition" if "partition" in flags else "key")


@pytest.mark.long_unless(scheme=2)
def test_a_transient_error_waits_while_others_succeed_until_it_is_skipped(scene, scheme):
    topic = scene.topic(1)
    supervisor = scene.start("--scheme", scheme, "--retry-backoff-max", 0.2)
    supervisor.wait_running()
    with scene.traffic():
        (bad,) = scene.produce([{"key": "bad", "value": {"fail_until": "never"}}])
        wait_until(lambda: len(scene.runs_of(bad)) > 10, "it is tried far more often than `attempts` says")
        assert scene.dead_letters() == {}
        scene.succeed("skip", f"{topic}:0:{bad[2]}", "--yes")
    scene.assert_promises(poison=[bad])


@pytest.mark.parametrize("failing", [1, 2])
@pytest.mark.long_unless(scheme=2, failing=2)
def test_records_that_succeed_when_tried_again_are_no_outage(scene, scheme, failing):
    scene.topic(4)
    scene.produce([{"key": f"k{n % 100}", "value": {"fail": failing * (n % 4 == 0)}} for n in range(1000)])
    supervisor = scene.start("--scheme", scheme, *JSON)
    scene.assert_promises()
    assert supervisor.events("outage") == []


@pytest.mark.long_unless(scheme=2)
def test_attempts_and_their_waits_outlive_a_reload_a_crash_and_the_host(scene, scheme):
    scene.topic(1)
    (record,) = scene.produce(keyed(1, 1, fail=3))
    flags = "--scheme", scheme, "--threads", 1, "--attempts", 4, "--retry-backoff", 5, "--retry-backoff-max", 5
    supervisor = scene.start(*flags, "--commit-interval", 3600, *JSON)

    def wait_failed(count):
        assert supervisor.wait_for_event("attempt_failed", attempt=count)["wait_s"] is not None
        assert len(supervisor.events("attempt_failed")) == count

    wait_failed(1)
    scene.succeed("reload")
    wait_failed(2)
    os.kill(supervisor.pids()[0], signal.SIGKILL)
    wait_failed(3)
    assert supervisor.stop() == 0
    scene.start(*flags, host="b")
    scene.assert_promises()
    runs = scene.runs_of(record)
    assert [run.attempt for run in runs] == [1, 2, 3, 4]
    assert min(after.start - before.end for before, after in pairwise(runs)) > 3.9


@pytest.mark.long
def test_skip_all_failing_takes_a_killer_that_would_be_retried_for_ever(scene):
    scene.topic(1)
    bad, _ = scene.produce([{"key": "k", "value": {"poison": "segfault"}}, {"key": "k", "value": {}}])
    supervisor = scene.start("--on-failure", "retry", "--retry-backoff", 600, "--retry-backoff-max", 600, *JSON)
    supervisor.wait_for_event("attempt_failed", attempt=1, error="SIGSEGV")
    assert "SIGSEGV" in scene.succeed("skip", "--all-failing", "--yes")
    scene.assert_promises(poison=[bad])
    assert len(scene.runs_of(bad)) == 2
