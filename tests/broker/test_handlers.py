"""What a handler is given, in which order, and what happens when it raises."""

import ast
import random
from collections import Counter

import pytest

from tests.support import promises
from tests.support.raw_produce import produce_raw
from tests.support.scene import keyed
from tests.support.waiting import wait_until


def running(scene):
    return [run for run in scene.history.runs() if run.outcome is None]


def test_a_header_name_that_is_no_text_is_mended_after_many_good_ones_too(scene):
    topic = scene.topic(1)
    scene.produce([{"value": b"v", "headers": [("a", b"1")]}] * 300)
    scene.produced.append(produce_raw(scene.kafka.broker.address, topic, b"k", b"v", [(b"\xff", b"1")]))
    supervisor = scene.start()
    scene.assert_promises()
    assert supervisor.workers()[0]["restarts"] == 0


@pytest.mark.long_unless(scheme=2)
def test_odd_keys_values_and_headers_arrive_unchanged(scene, scheme):
    topic = scene.topic(1, retention_ms="-1")
    scene.write_app("""
        import recording_app
        def obey(record):
            seen = record.key, record.value, record.headers, record.timestamp
            record.headers.clear()
            with open(FOLDER / f"seen-{record.offset}-{record.attempt}", "w") as file:
                file.write(ascii(seen))
            assert record.attempt > 1
        recording_app.obey = obey
    """)
    records = [
        (None, b"v", [], 1),
        (b"", b"", [], 2),
        (b"\xff\xfe\x00", None, [("a", b"1"), ("a", b"2"), ("b", None), ("", b""), ("é", b"\xff")], 3),
    ]
    scene.produce([dict(zip(("key", "value", "headers", "timestamp"), each, strict=True)) for each in records])
    # Kafka's protocol forbids this name, but its broker does not check.
    scene.produced.append(produce_raw(scene.kafka.broker.address, topic, b"k", b"v", [(b"\xff", b"1"), (b"b", b"2")]))
    records.append((b"k", b"v", [("\ufffd", b"1"), ("b", b"2")], None))
    scene.start("--scheme", scheme)
    scene.assert_promises()
    assert [ast.literal_eval((scene.folder / f"seen-{n}-2").read_text()) for n in range(4)] == records


@pytest.mark.long_unless(keys=100, at_once=8)
@pytest.mark.parametrize(
    ("order", "keys", "at_once"),
    [("key", 100, 8), ("key", None, 8), ("key", 3, 3), ("none", 1, 8), ("partition", 100, 1)],
)
def test_one_partition_keeps_as_many_threads_busy_as_its_order_allows(scene, order, keys, at_once):
    scene.topic(1)
    scene.produce([{"key": keys and f"k{n % keys}", "value": {"wait": "go"}} for n in range(300)])
    scene.start("--threads", 8, "--order", order)
    wait_until(lambda: len(running(scene)) == at_once, f"{at_once} run at once")
    scene.open_gate("go")
    scene.assert_promises(order)


@pytest.mark.long_unless(scheme=2)
@pytest.mark.parametrize("order", ["key", "partition"])
def test_a_failing_record_holds_back_only_what_its_order_requires(scene, scheme, order):
    scene.topic(2)
    bad, same_key, other_key = scene.produce(
        [{"key": key, "value": {"fail_until": "up"} if n == 0 else {}, "partition": 0} for n, key in enumerate("aab")]
    )
    (elsewhere,) = scene.produce([{"key": "a", "value": {}, "partition": 1}])
    supervisor = scene.start("--scheme", scheme, "--threads", 1, "--order", order, "--on-failure", "retry")
    supervisor.wait_for(lambda: f"{bad[0]}[0]@0 holds back the commit" in supervisor.problems(), "a report")
    scene.wait_finished([elsewhere, other_key] if order == "key" else [elsewhere])
    assert not scene.runs_of(same_key)
    assert bool(scene.runs_of(other_key)) == (order == "key")
    scene.open_gate("up")
    scene.assert_promises(order)
    tries = scene.runs_of(bad)
    assert [run.attempt for run in tries] == list(range(1, len(tries) + 1))
    assert tries[1].start - tries[0].end >= 0.08
    assert tries[2].start - tries[1].end >= 0.16


@pytest.mark.long
def test_slow_and_failing_records_amid_a_stream_of_quick_ones(scene):
    """Quick records go out in long runs. Each of the others ends its run, or blocks it, at some other point."""
    scene.topic(3)
    scene.write_app("""
        import recording_app
        notes = []
        recording_app.note = lambda kind, record: notes.append((kind, record, threading.get_ident(), time.monotonic()))
        app.on_process_stop(lambda: [write_note(*each) for each in notes])
    """)
    draw = random.Random(1)
    odd = [{"sleep": 0.004}, {"sleep": 0.03}, {"fail": 1}, {"sleep": 0.01, "fail": 1}]
    scene.produce({"key": f"k{n % 500}", "value": draw.choice(odd) if n % 997 == 0 else b""} for n in range(150_000))
    for last in (False, False, True):
        supervisor = scene.start("--retry-backoff", 0.001)
        if last:
            scene.wait_no_lag()
        else:
            supervisor.wait_for(lambda: any(each["processed"] > 10_000 for each in supervisor.workers()), "work")  # noqa: B023
        assert supervisor.stop() == 0
    scene.assert_promises()


@pytest.mark.parametrize("hot", ["key", "partition"])
@pytest.mark.long_unless(scheme=2, hot="key")
def test_what_is_hot_does_not_starve_the_rest(scene, scheme, hot):
    # Scheme 1 takes a partition in offset order, and looks ahead only past a key that is held.
    orders = {"fail_until": "never"} if (hot, scheme) == ("key", 1) else {"sleep": 0.05}
    scene.topic(2)
    count, keys = (5000, 1) if hot == "key" else (150_000, 1000)
    first, *_ = scene.produce([record | {"partition": 0} for record in keyed(count, keys, **orders)])
    scene.start("--scheme", scheme, "--threads", 1 if scheme == 1 else 4, "--on-failure", "retry")
    scene.wait_started(first)
    scene.wait_finished(scene.produce([{"key": f"cold-{n}", "partition": int(hot == "partition")} for n in range(20)]))
    assert len(scene.history.finished()) < 2000
    assert promises.out_of_order(scene.history.runs()) == []


@pytest.mark.long_unless(scheme=1)
def test_handlers_get_their_topics_and_hooks_frame_each_process_and_thread(scene, scheme):
    one, two, three = (scene.topic(2) for _ in range(3))
    scene.write_app(f"""
        app = App()
        def say(*words):
            with open(FOLDER / "said", "a") as file:
                file.write(" ".join(map(str, words)) + "\\n")

        @app.on_process_start
        def open_process(context):
            context.process.name = f"slot{{context.slot}}"
            say("process-start", context.process.name)

        @app.on_thread_start
        def open_thread(context):
            context.thread.owner = threading.get_ident()
            say("thread-start", context.process.name)

        @app.handler({one!r}, {two!r})
        def first(record, context):
            assert context.thread.owner == threading.get_ident() and record.topic != {three!r}
            handle(record)

        @app.handler({three!r})
        def second(record, unrelated=7):
            assert unrelated == 7 and record.topic == {three!r}
            handle(record)
            return "anything"

        @app.on_thread_stop
        def close_thread(context):
            assert context.thread.owner == threading.get_ident()
            say("thread-stop", context.process.name)

        @app.on_process_stop
        def close_process(context):
            say("process-stop", context.process.name)

        @app.on_process_stop
        def broken():
            raise OSError("the others still run")
    """)
    for topic in scene.topics:
        scene.produce(keyed(50, 10), topic)
    supervisor = scene.start("--scheme", scheme, "--procs", 2, "--threads", 2, topics=[])
    scene.assert_promises()
    supervisor.wait_running()
    assert supervisor.stop() == 0
    said = [line.split() for line in (scene.folder / "said").read_text().splitlines()]
    for slot in ("slot0", "slot1"):
        expected = ["process-start", *["thread-start"] * 2, *["thread-stop"] * 2, "process-stop"]
        assert [word for word, whose in said if whose == slot] == expected


def test_a_plain_function_is_an_app(scene):
    scene.topic(1)
    scene.produce(keyed(5, 5))
    scene.start("recording_app:handle")
    scene.assert_promises()


@pytest.mark.long_unless(scheme=2)
def test_one_threads_failure_leaves_the_others_at_work(scene, scheme):
    scene.topic(4)
    scene.write_app("""
        @app.on_thread_start
        def connect():
            if threading.current_thread().name.endswith("-0") and not (FOLDER / "up").exists():
                raise SystemExit("no connection")
    """)
    scene.produce(keyed(100, 20))
    supervisor = scene.start("--scheme", scheme, "--threads", 2)
    scene.assert_promises()
    supervisor.wait_for(lambda: "SystemExit: no connection" in supervisor.problems(), "a report")
    scene.open_gate("up")
    wait_until(
        lambda: scene.produce(keyed(20, 20, sleep=0.002)) and len({run.thread for run in scene.history.runs()}) == 2,
        "the second thread joins in",
    )
    scene.assert_promises()
    assert supervisor.workers()[0]["restarts"] == 0


@pytest.mark.long_unless(scheme=2)
def test_a_coroutine_or_generator_is_never_taken_for_finished(scene, scheme):
    topic = scene.topic(1)
    scene.write_app("""
        import recording_app
        async def later(): ...
        app = App()
        @app.handler()
        def wrapper(record):
            note("start", record); note("fail", record)
            return later() if record.offset else (x for x in ())
    """)
    scene.produce(keyed(2, 2))
    supervisor = scene.start("--scheme", scheme, "--on-failure", "retry")
    wait_until(lambda: min(Counter(run.offset for run in scene.history.runs())[n] for n in (0, 1)) > 1, "retries")
    assert supervisor.stop() == 0
    assert scene.committed() == {(topic, 0): 0}
    assert supervisor.says("returned a coroutine")


def test_more_consumers_than_partitions_is_said_once(scene):
    scene.topic(3)
    supervisor = scene.start("--scheme", 1, "--procs", 2, "--threads", 4)
    supervisor.wait_until_it_says("more consumers (8) than partitions (3), so at least 5 will be idle")
    supervisor.wait_running()
    assert supervisor.stop() == 0
    assert supervisor.says("more consumers") == 1
    assert scene.kafka.members(scene.group) == []
