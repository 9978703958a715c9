"""No wedge: records that raise, hang or kill the interpreter."""

import os
import signal

import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON
from tests.support.waiting import wait_until


def among_neighbours(scene, poison):
    """The neighbours are slow enough to be in a handler when it strikes, and one waits behind its key."""
    scene.topic(4)
    scene.produce(keyed(40, 40, sleep=0.05))
    bad, _ = scene.produce([{"key": "bad", "value": {"poison": poison}}, {"key": "bad", "value": {}}])
    scene.produce(keyed(200, 40, sleep=0.02))
    return bad


def header(letter, name):
    return dict(letter.headers())[f"kafka_dlt-{name}"].decode()


@pytest.mark.parametrize(
    ("poison", "error", "attempts"),
    [
        ("raise", "builtins.ValueError", 3),
        ("odd", "recording_app.Odd", 3),
        ("sys.exit", "builtins.SystemExit", 3),
        ("invalid", "recording_app.Invalid", 1),
    ],
)
@pytest.mark.long_unless(scheme=2, poison="raise")
def test_a_record_that_raises_is_dead_lettered_after_its_attempts(scene, scheme, poison, error, attempts):
    bad = among_neighbours(scene, poison)
    supervisor = scene.start("--scheme", scheme)
    scene.assert_promises(poison=[bad])
    assert [run.attempt for run in scene.runs_of(bad)] == list(range(1, attempts + 1))
    assert header(scene.dead_letters()[bad], "exception-fqcn") == error
    (worker,) = supervisor.workers()
    assert (worker["restarts"], worker["dead_lettered"], worker["failed_attempts"]) == (0, 1, attempts)


@pytest.mark.parametrize(
    ("poison", "cause"), [("segfault", "SIGSEGV"), ("oom", "SIGKILL"), ("os._exit", "exit code 0")]
)
@pytest.mark.long_unless(scheme=2, poison="segfault")
def test_a_record_that_kills_the_interpreter_is_set_aside_alone(scene, scheme, poison, cause):
    bad = among_neighbours(scene, poison)
    supervisor = scene.start("--scheme", scheme, *JSON)
    scene.assert_promises(poison=[bad], run_again=9)
    assert cause in header(scene.dead_letters()[bad], "exception-message")
    assert [run.attempt for run in scene.runs_of(bad)][-3:] == [1, 2, 3]
    assert {run.attempt for run in scene.history.runs() if run.record != bad} == {1}
    waits = {each["wait_s"] for each in supervisor.events("worker_ended")}
    assert waits == {0}, "a crash with a record to blame earns no back-off"
    assert ("in <lambda>" in supervisor.log()) == (poison == "segfault")


@pytest.mark.long
def test_one_killer_among_64_threads_is_found_by_narrowing_down(scene):
    scene.topic(2)
    scene.produce(keyed(50, 50, sleep=0.3))
    (bad,) = scene.produce([{"key": "bad", "value": {"sleep": 0.1, "poison": "segfault"}}])
    scene.produce(keyed(150, 100, sleep=0.3))
    scene.start("--threads", 64, "--attempts", 1)
    scene.assert_promises(poison=[bad], run_again=63 + 15 + 3)
    assert 3 <= len(scene.runs_of(bad)) <= 4


@pytest.mark.long_unless(scheme=2)
def test_a_kill_from_outside_gives_up_no_record_even_with_one_attempt(scene, scheme):
    scene.topic(1)
    supervisor = scene.start("--scheme", scheme, "--threads", 1, "--attempts", 1)
    (record,) = scene.produce(keyed(1, 1, wait="go"))
    os.kill(scene.wait_started(record).pid, signal.SIGKILL)
    supervisor.wait_for(lambda: len(scene.runs_of(record)) == 2, "it runs again")
    scene.open_gate("go")
    scene.assert_promises(run_again=1)


def test_a_record_that_takes_the_parent_with_it_is_set_aside(scene):
    scene.topic(1)
    scene.write_app("""
        def kill_both():
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
        POISONS["container"] = kill_both
    """)
    (bad,) = scene.produce(keyed(1, 1, poison="container"))
    for _ in range(2):
        assert scene.start("--attempts", 1).wait() == -signal.SIGKILL
    scene.start("--attempts", 1)
    scene.assert_promises(poison=[bad])


def test_a_slow_suspect_does_not_stop_the_others_until_it_is_done(scene):
    scene.topic(1)
    scene.start()
    (slow,) = scene.produce(keyed(1, 1, wait="go"))
    os.kill(scene.wait_started(slow).pid, signal.SIGKILL)
    wait_until(lambda: len(scene.runs_of(slow)) == 2, "it runs again")
    scene.wait_finished(scene.produce([{"key": "other"}] * 10))
    scene.open_gate("go")
    scene.assert_promises(run_again=1)


def test_what_a_record_was_charged_with_travels_to_the_next_host(scene):
    topic = scene.topic(1)
    (bad,) = scene.produce(keyed(1, 1, poison="segfault"))
    # The long back-off leaves time to move it after its first charge.
    first = scene.start("--retry-backoff", 30)
    wait_until(
        lambda: (last := scene.kafka.last_commit(scene.group, topic)) and any(each.charges for each in last.suspects),
        "a charge is committed",
    )
    assert first.stop() == 0
    scene.start(host="b")
    scene.assert_promises(poison=[bad])
    assert [run.attempt for run in scene.runs_of(bad)] == [1, 1, 2, 3]


@pytest.mark.parametrize(("poison", "frame"), [("hang", "in <lambda>"), ("gil", "in _spin_in_c")])
@pytest.mark.long_unless(scheme=2, poison="gil")
def test_a_hang_is_noticed_from_outside_and_counted_against_its_record(scene, scheme, poison, frame):
    bad = among_neighbours(scene, poison)
    supervisor = scene.start("--scheme", scheme, "--handler-timeout", 2, "--attempts", 2)
    # With the GIL free the other threads drain, and so nothing else runs twice.
    scene.assert_promises(poison=[bad], run_again=0 if poison == "hang" else 6)
    assert header(scene.dead_letters()[bad], "exception-fqcn") == "kafkasup.HandlerTimeout"
    assert [run.attempt for run in scene.runs_of(bad)][-2:] == [1, 2]
    assert frame in supervisor.log()
    assert supervisor.workers()[0]["last_exit"] == "a handler timeout"


@pytest.mark.long_unless(scheme=2)
@pytest.mark.own_broker
def test_an_idle_topic_and_a_dead_broker_restart_nothing(scene, scheme):
    scene.topic(1)
    supervisor = scene.start("--scheme", scheme, "--handler-timeout", 1)
    scene.wait_finished(scene.produce(keyed(5, 5)))
    with scene.kafka.broker.frozen():
        # That takes the client's timeout, which is three times the handler's.
        supervisor.wait_for(lambda: "Cannot reach Kafka" in supervisor.problems(), "a report")
    scene.produce(keyed(5, 5))
    scene.assert_promises()
    assert supervisor.workers()[0]["restarts"] == 0


def test_a_process_that_is_stuck_outside_any_handler_is_replaced(scene):
    scene.topic(1)
    supervisor = scene.start("--handler-timeout", 1)
    os.kill(supervisor.wait_running()[0]["pid"], signal.SIGSTOP)
    scene.produce(keyed(5, 5))
    scene.assert_promises()
    assert supervisor.says("no sign of life")


@pytest.mark.long_unless(scheme=2)
def test_a_killer_that_is_retried_for_ever_lets_other_keys_through(scene, scheme):
    scene.topic(1)
    bad, *others = scene.produce([{"key": "bad", "value": {"poison": "segfault"}}, *keyed(100, 10, sleep=0.01)])
    scene.start("--scheme", scheme, "--threads", 1, "--on-failure", "retry", "--attempts", 1)
    scene.wait_finished(others)
    scene.open_gate("cured")
    scene.assert_promises(run_again=len(scene.runs_of(bad)) + 1)


@pytest.mark.long_unless(scheme=1)
def test_skip_logs_the_record_and_goes_on(scene, scheme):
    bad = among_neighbours(scene, "raise")
    supervisor = scene.start("--scheme", scheme, "--on-failure", "skip")
    scene.wait_no_lag()
    assert scene.history.finished() == set(scene.produced) - {bad}
    assert supervisor.says("Skipped {}[{}]@{} after 3 attempts".format(*bad))
    assert scene.dead_letters() == {}
