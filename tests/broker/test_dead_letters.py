"""The dead letter itself, and the breaker that keeps an outage out of it."""

import os
import struct
import time

import pytest

from tests.support.scene import keyed
from tests.support.waiting import wait_until

BAD = b'{"poison": "raise"}'


def test_the_letter_is_the_record_unchanged_plus_springs_headers(scene):
    topic = scene.topic(3)
    scene.write_app("""
        import recording_app
        def obey(record):
            record.headers.clear()
            raise ValueError("é\\udc80" + "x" * 100_000) from KeyError("inner")
        recording_app.obey = obey
    """)
    own, stamp = [("a", b"1"), ("a", None), ("", b"\xff")], int(time.time() * 1000) - 5000
    records = [{"key": b"\xff\x00", "value": None}, {"key": None, "value": b""}, {"key": b"", "value": b"\xfe"}]
    sent = scene.produce([record | {"headers": own, "timestamp": stamp, "partition": 2} for record in records])
    scene.start("--attempts", 2)
    scene.assert_promises(poison=sent)
    for record, original in zip(sent, records, strict=True):
        letter = scene.dead_letters()[record]
        assert (letter.key(), letter.value(), letter.headers()[:3]) == (original["key"], original["value"], own)
        headers = {name.removeprefix("kafka_dlt-"): value for name, value in letter.headers()[3:]}
        assert headers.pop("exception-message").startswith("é\\udc80xxx".encode())
        assert len(headers.pop("exception-stacktrace")) <= 4000
        assert headers == {
            "original-topic": topic.encode(),
            "original-partition": struct.pack(">i", 2),
            "original-offset": struct.pack(">q", record[2]),
            "original-timestamp": struct.pack(">q", stamp),
            "original-timestamp-type": b"CreateTime",
            "original-consumer-group": scene.group.encode(),
            "exception-fqcn": b"builtins.ValueError",
            "exception-cause-fqcn": b"builtins.KeyError",
            "kafkasup_dlt-version": b"1",
            "kafkasup_dlt-attempts": b"2",
        }


@pytest.mark.long
def test_headers_stay_bounded_when_a_letter_is_dead_lettered_again(scene):
    topic = scene.topic(1)
    scene.produce([{"value": BAD, "headers": {"mine": b"1"}}])
    chain = [topic + "-dlt" * n for n in range(4)]
    for name in chain[1:]:
        scene.kafka.create_topic(1, name)
    scene.start("--attempts", 1, topics=chain[:3])
    (last,) = wait_until(lambda: scene.kafka.read(chain[3]), "it has been round three times")
    (first,) = scene.kafka.read(chain[1])
    assert [name for name, _ in last.headers()] == [name for name, _ in first.headers()]


def test_a_record_at_the_size_limit_fits_the_topic_that_is_created_for_it(scene):
    scene.topic(1, max_message_bytes="2000200")
    sent = scene.produce([{"value": BAD, "headers": {"bulk": os.urandom(2_000_000)}}])
    scene.start()
    scene.assert_promises(poison=sent)


def test_a_record_that_fitted_its_topic_only_compressed(scene):
    topic = scene.topic(1, max_message_bytes="100000")
    producer = scene.kafka.producer(**{"compression.type": "lz4"})
    scene.produced = scene.kafka.produce(topic, [{"value": BAD + b" " * 3_000_000}], producer)
    scene.start()
    scene.assert_promises(poison=scene.produced)


@pytest.mark.parametrize("obstacle", ["too small", "forbidden", "missing"])
@pytest.mark.long_unless(scheme=2, obstacle="missing")
def test_a_letter_that_cannot_be_written_is_held_and_reported(scene, scheme, obstacle):
    kafka, topic = scene.kafka, scene.topic(1)
    dlt = f"{topic}-dlt"
    if obstacle == "too small":
        kafka.create_topic(1, dlt, max_message_bytes="200")
        mend = lambda: kafka.set_topic_config(dlt, "max.message.bytes", "100000")  # noqa: E731
    elif obstacle == "forbidden":
        kafka.create_topic(1, dlt)
        mend = kafka.deny(dlt, "WRITE")
    else:
        kafka.deny(dlt, "CREATE")
        mend = lambda: kafka.create_topic(1, dlt)  # noqa: E731
    bad, same_key, *others = scene.produce([{"key": "a", "value": BAD}, {"key": "a"}, *keyed(20, 5)])
    supervisor = scene.start("--scheme", scheme, "--threads", 1, *kafka.login_flags())
    supervisor.wait_for(
        lambda: f"@0 is held, because its dead letter cannot be written to {dlt}" in supervisor.problems(), "a report"
    )
    scene.wait_finished(others)
    assert ("create it" in supervisor.problems()) == (obstacle == "missing")
    assert not scene.runs_of(same_key)
    assert scene.committed() == {(topic, 0): 0}
    mend()
    scene.assert_promises(poison=[bad])
    assert len(scene.runs_of(bad)) == 3


@pytest.mark.parametrize(
    "flags",
    [["--procs", 4], ["--scheme", 1, "--procs", 2, "--attempts", 1], ["--order", "partition", "--procs", 2]],
    ids=["4 workers", "scheme 1 with one attempt", "partition order"],
)
@pytest.mark.long
def test_an_outage_of_20_s_dead_letters_at_most_one_percent(scene, flags):
    scene.topic(8)
    scene.produce(keyed(3000, 500))
    scene.open_gate("outage")
    supervisor = scene.start(*flags)
    began = wait_until(scene.history.runs, "the first failure")[0].start
    # In partition order too few records get to fail for "many", so the report is of each one.
    report = "means an outage" if "partition" in flags else "looks like an outage"
    supervisor.wait_for(lambda: report in supervisor.problems(), "a report")
    wait_until(lambda: time.monotonic() > began + 20, "the outage has lasted")
    (scene.folder / "outage").unlink()
    scene.wait_no_lag()
    dead = list(scene.dead_letters())
    print(f"dead letters {len(dead)}, failed calls {sum(run.outcome == 'fail' for run in scene.history.runs())}")
    assert len(dead) <= 30
    scene.assert_promises("partition" if "partition" in flags else "key", poison=dead)
    assert {each["restarts"] for each in supervisor.workers()} == {0}


@pytest.mark.long_unless(scheme=1)
def test_one_bad_record_on_a_quiet_topic_gets_through(scene, scheme):
    scene.topic(1)
    scene.start("--scheme", scheme)
    sent = scene.produce([{"value": BAD}])
    scene.assert_promises(poison=sent)
    assert len(scene.history.runs()) == 3


@pytest.mark.parametrize(("order", "count"), [("key", 20), ("partition", 4)])
@pytest.mark.long_unless(scheme=2, count=20)
def test_a_run_of_bad_records_followed_by_good_ones_gets_through(scene, scheme, order, count):
    scene.topic(1)
    bad = scene.produce([{"key": f"bad-{n}", "value": BAD} for n in range(count)])
    scene.produce(keyed(2000, 20))
    scene.start("--scheme", scheme, "--order", order)
    scene.assert_promises(order, poison=bad)


@pytest.mark.parametrize("order", ["key", "partition"])
@pytest.mark.long_unless(scheme=2, order="key")
def test_scattered_bad_records_get_exactly_their_attempts(scene, scheme, order):
    scene.topic(1)
    sent = scene.produce([{"key": f"k{n % 62}", "value": BAD if n % 100 == 99 else b""} for n in range(3000)])
    scene.start("--scheme", scheme, "--order", order, "--retry-backoff", 0.01)
    scene.assert_promises(order, poison=sent[99::100])
    assert {len(scene.runs_of(record)) for record in sent[99::100]} == {3}
