"""Never early: a timer fires once, and only after all that was written before its time."""

import json
import os
import re
import signal

import pytest

from tests.support.kafka import origin_of
from tests.support.scene import keyed
from tests.support.tally_scene import Tally, now_ms
from tests.support.waiting import wait_until

APPEND_TIME = {"message_timestamp_type": "LogAppendTime"}


def timers_in(steps):
    return [step for step in steps if step.fired_at is not None]


def clock_lag_s(scene):
    times = [each["time"] for each in json.loads(scene.succeed("status", "--json"))["states"]]
    return (now_ms() - min(times)) / 1000 if times and all(times) else 0


@pytest.mark.long_unless(scheme=2)
def test_a_backlog_has_its_timers_between_its_records(scene, scheme):
    tally, hour_ago = Tally(scene, 2), now_ms() - 3_600_000
    orders = [{"after": 2.5} if n % 3 else {"after": 0.05, "fail": n % 50 == 0} for n in range(900)]
    scene.produce([{"key": f"k{n % 7}", "value": o, "timestamp": hour_ago + 100 * n} for n, o in enumerate(orders)])
    supervisor = tally.start("--scheme", scheme)
    tally.wait_steps(300)
    os.kill(supervisor.pids()[0], signal.SIGKILL)
    steps = tally.assert_promises(timers=900)
    for key in {step.key for step in steps}:
        own = [(step.time, step.fired_at is None) for step in steps if step.key == key]
        assert own == sorted(own)


@pytest.mark.parametrize("partitions", [(2,), (2, 3)], ids=["one topic", "two topics"])
def test_what_is_unhandled_holds_the_time_back_and_status_names_it(scene, partitions):
    tally = Tally(scene, *partitions, **APPEND_TIME)
    last = tally.topics[-1]
    supervisor = tally.start("--procs", 2)
    supervisor.wait_running()
    scene.produce(keyed(10, 10, after=0.2))
    assert max(step.fired_at - step.time for step in timers_in(tally.assert_promises(timers=10))) < 20_000

    scene.succeed("pause", last)
    scene.produce(keyed(10, 10, after=0.2))
    scene.produce([{"key": f"other-{n}", "value": {}, "partition": 1} for n in range(10)], last)
    wait_until(lambda: clock_lag_s(scene) > 5, "the clock stands")
    assert re.search(
        rf"clock of state tally is 0:00:\d\d behind. It waits for (its input )?{last}\[", scene.succeed("status")
    )
    scene.succeed("resume")
    tally.assert_promises(timers=20)


def test_a_slow_record_and_an_open_transaction_hold_a_timer_back(scene):
    tally = Tally(scene, 1, **APPEND_TIME)
    upstream = scene.kafka.producer(**{"transactional.id": f"{scene.group}-upstream"})
    upstream.init_transactions(30)
    upstream.begin_transaction()
    scene.produce([{"key": "a", "value": {"after": 3}}, {"key": "slow", "value": {"wait": "gate"}}])
    scene.produced += scene.kafka.produce(tally.topics[0], [{"key": "b", "value": {}}], upstream)
    tally.start()
    tally.wait_steps(1)
    wait_until(lambda: clock_lag_s(scene) > 5, "the clock stands")
    assert f"It waits for {tally.topics[0]}[0]@1." in scene.succeed("status")
    scene.open_gate("gate")
    tally.wait_steps(2)
    wait_until(lambda: "which has more to read" in scene.succeed("status"), "the transaction holds it")
    upstream.commit_transaction(30)
    tally.assert_promises(timers=1)


def test_a_timestamp_in_the_future_moves_no_clock(scene):
    tally, hour_ago = Tally(scene, 1), now_ms() - 3_600_000
    stamps = {"a": hour_ago, "wrong": now_ms() + 1_800_000, "b": hour_ago + 1000}
    scene.produce([{"key": k, "value": {"after": 5} if k == "a" else {}, "timestamp": at} for k, at in stamps.items()])
    tally.start("--threads", 1)
    assert [step.key for step in tally.assert_promises(timers=1)] == [b"a", b"wrong", b"b", b"a"]


@pytest.mark.parametrize("poison", ["raise", "segfault", pytest.param("hang", marks=pytest.mark.long)])
def test_a_timer_that_keeps_failing_gets_a_dead_letter_once(scene, poison):
    tally = Tally(scene, 1, **APPEND_TIME)
    (scene.folder / "timer-key-0").write_text(poison)
    bad, *_ = scene.produce(keyed(3, 3, after=0.1))
    tally.start("--attempts", 2, "--handler-timeout", 2, "--drain-timeout", 1)
    (letter,) = wait_until(lambda: scene.kafka.read(f"{tally.topics[0]}-dlt"), "its dead letter")
    scene.produce(keyed(3, 3))
    tally.assert_promises(timers=2, given_up=[name := "{}:{}:{}".format(*bad)])
    assert (letter.key(), json.loads(letter.value())) == (b"key-0", [1, name])
    assert (dict(letter.headers())["kafkasup_timer"], origin_of(letter)[:2]) == (name.encode(), bad[:2])
    assert len(scene.kafka.read(f"{tally.topics[0]}-dlt")) == 1
    assert f"{tally.topics[0]}:0:timer-" in scene.succeed("dlq", "list")


def test_a_timer_that_waits_for_an_outage_can_be_skipped(scene):
    tally = Tally(scene, 1, **APPEND_TIME)
    (scene.folder / "timer-key-0").write_text("raise")
    (bad,) = scene.produce(keyed(1, 1, after=0.1))
    supervisor = tally.start("--on-failure", "retry", "--retry-backoff-max", 0.2)
    named = supervisor.wait_for(lambda: re.search(r"\S+@timer-\d+", supervisor.problems()), "status names it")[0]
    scene.produce(keyed(1, 1))
    assert "Skipped" in scene.succeed("skip", named, "--yes")
    tally.assert_promises(given_up=["{}:{}:{}".format(*bad)])


def test_expiry_writes_tombstones_on_a_quiet_topic(scene):
    scene.topic(1, **APPEND_TIME)
    scene.write_app("""
        from kafkasup import State
        app = App()

        @app.handler(state=State("s", int, ttl=0.5))
        def handle(record, context):
            context.state = 1
    """)
    scene.produce(keyed(5, 5))
    supervisor = scene.start("--http", "127.0.0.1:0")

    def tombstones():
        return sorted(each.key() for each in scene.kafka.read(f"{scene.group}-s-changelog") if each.value() is None)

    wait_until(lambda: tombstones() == [b"kkey-%d" % n for n in range(5)], "all have expired")
    wait_until(lambda: supervisor.workers()[0]["processed"] == 10, "that is counted")
    wait_until(lambda: supervisor.metric("kafkasup_records_total", outcome="handled") == 5, "only records are handled")


def test_a_window_closes_once_and_a_late_record_keeps_its_origin(scene):
    topic, out, start = scene.topic(2), scene.kafka.create_topic(1), (now_ms() // 60_000 - 60) * 60_000
    scene.write_app(f"""
        from kafkasup import State
        app, sums = App(), State("sums", int, window=60, grace=5)

        @app.handler(decode="json", state=sums, key=lambda record: record.data["of"])
        def add(record, context):
            context.state = (context.state or 0) + 1

        @app.on_close(sums)
        def closed(window, context):
            context.send({out!r}, [(window.start - {start}) // 1000, context.state], key=window.key)
    """)
    seconds = 1, 61, 59, 66, 2
    sent = scene.produce([{"key": "k", "value": {"of": "x"}, "timestamp": start + 1000 * s} for s in seconds])
    first = scene.start()
    wait_until(lambda: len(scene.kafka.read(out)) == 2, "both close")
    assert first.stop() == 0
    after_a_restart = scene.produce([{"key": "j", "value": {"of": "x"}, "timestamp": start + 62_000}])
    scene.start(host="b")
    wait_until(lambda: len(scene.dead_letters()) == 2, "both are late")
    assert [json.loads(each.value()) for each in scene.kafka.read(out)] == [[0, 2], [60, 2]]
    letters = scene.dead_letters()
    assert sorted(letters) == sorted([sent[-1], *after_a_restart])
    headers = dict(letters[sent[-1]].headers())
    assert (letters[sent[-1]].key(), headers["kafka_dlt-exception-fqcn"]) == (b"k", b"kafkasup.Late")
    assert (headers["kafka_dlt-original-topic"], "kafkasup_origin" in headers) == (topic.encode(), False)


@pytest.mark.long
def test_a_longer_grace_opens_no_closed_window_and_keeps_an_open_one_open(scene):
    out = scene.topic(1) and scene.kafka.create_topic(1)
    source = """
        from kafkasup import State
        app, sums = App(), State("sums", int, window=1, grace={grace})

        @app.handler(state=sums)
        def add(record, context):
            context.state = (context.state or 0) + 1

        @app.on_close(sums)
        def closed(window, context):
            context.send({out!r}, context.state, key=window.key)
    """
    scene.write_app(source.format(grace=0, out=out))
    closed, still_open = {"key": "closed", "timestamp": now_ms()}, {"key": "open", "timestamp": now_ms() + 15_000}
    scene.produce([closed, still_open])
    first = scene.start()
    wait_until(lambda: scene.kafka.read(out), "the first closes")
    assert first.stop() == 0
    scene.write_app(source.format(grace=10**6, out=out))
    scene.start()
    wait_until(lambda: now_ms() > still_open["timestamp"] + 3000, "the old grace is over")
    late, _ = scene.produce([closed, still_open])
    scene.wait_no_lag()
    assert (list(scene.dead_letters()), [each.key() for each in scene.kafka.read(out)]) == ([late], [b"closed"])
    assert "2" in scene.succeed("state", "get", "sums", "open").split()
