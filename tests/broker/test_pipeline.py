"""Decoding and interceptors, on the real broker."""

import time

import pytest

from tests.support.scene import keyed
from tests.support.supervisor import kafkasup
from tests.support.waiting import wait_until

TIME_TO_LIVE = "from kafkasup import DropOlderThan\napp.intercept(DropOlderThan(3600))"


def expired(count):
    return [{"key": f"old-{n}", "timestamp": int(time.time() * 1000) - 7_200_000} for n in range(count)]


@pytest.mark.long_unless(scheme=2)
def test_a_record_that_cannot_be_decoded_is_dead_lettered_as_it_came_with_no_retry(scene, scheme):
    scene.topic(2)
    scene.write_app("""
        from kafkasup import Interceptor
        class Mark(Interceptor):
            def on_record(self, record):
                return record.replace(value=record.value + b" ")
        app = App()
        app.intercept(Mark())
        @app.handler(decode=dict[str, int])
        def typed(record):
            assert record.data == {"n": 1} and record.value.endswith(b" ")
            handle(record)
    """)
    bad, *_ = scene.produce([{"key": "key-0", "value": b'{"n": "one"}'}, *keyed(100, 10, n=1)])
    scene.start("--scheme", scheme)
    scene.assert_promises(poison=[bad])
    letter = scene.dead_letters()[bad]
    headers = dict(letter.headers())
    assert letter.value() == b'{"n": "one"}'
    assert (headers["kafka_dlt-exception-fqcn"], headers["kafkasup_dlt-attempts"]) == (b"kafkasup.DecodeError", b"1")


@pytest.mark.long_unless(scheme=1)
def test_dropped_records_are_committed_even_at_the_end_of_the_log(scene, scheme):
    topic = scene.topic(1)
    scene.write_app(TIME_TO_LIVE)
    scene.kafka.produce(topic, expired(100))
    scene.produce(keyed(10, 5))
    scene.kafka.produce(topic, expired(100))
    supervisor = scene.start("--scheme", scheme)
    scene.assert_promises()
    assert len(scene.history.runs()) == 10
    supervisor.wait_for(lambda: supervisor.workers()[0]["dropped"] == 200, "they are counted")


@pytest.mark.long
def test_dropped_records_do_not_pass_for_successes_in_an_outage(scene, scheme):
    topic = scene.topic(1)
    scene.write_app(TIME_TO_LIVE)
    scene.open_gate("outage")
    for _ in range(20):
        scene.produce([{"key": f"k{len(scene.produced)}-{n}"} for n in range(2)])
        scene.kafka.produce(topic, expired(70))
    supervisor = scene.start("--scheme", scheme, "--attempts", 1)
    supervisor.wait_for(lambda: "looks like an outage" in supervisor.problems(), "the breaker opens")
    supervisor.wait_for(lambda: supervisor.workers()[0]["dropped"] == 1400, "all the old ones are dropped")
    assert len(scene.dead_letters()) < 20


def test_replay_does_not_take_a_dropped_letter_for_done(scene):
    topic = scene.topic(1)
    sent = scene.produce([record | {"value": {"poison": "invalid"}} for record in expired(1)])
    scene.start()
    scene.assert_promises(poison=sent)
    scene.write_app(TIME_TO_LIVE)
    flags = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", topic
    done = kafkasup("dlq", "replay", *flags, cwd=scene.folder, env={"RECORDER": str(scene.folder)})
    assert (done.returncode, "An interceptor dropped it" in done.stdout) == (1, True)


@pytest.mark.long_unless(scheme=2)
def test_an_interceptor_hears_of_commits_failed_ones_too_and_is_closed_last(scene, scheme):
    topic = scene.topic(1)
    scene.write_app("""
        from kafkasup import Interceptor
        class Listener(Interceptor):
            def on_commit(self, offsets, error):
                say(list(offsets.items()), error)
                raise SystemExit
            def close(self):
                say("closed", None)
        app.intercept(Listener())
    """)

    supervisor = scene.start("--scheme", scheme, "--threads", 1, *scene.kafka.login_flags())
    (record,) = scene.produce(keyed(1, 1, wait="go"))
    scene.wait_started(record)
    allow = scene.kafka.deny(topic, "READ")
    scene.open_gate("go")
    wait_until(lambda: any("uthorization" in (error or "") for _, error in scene.said()), "a failed commit is heard of")
    allow()
    scene.assert_promises()
    assert supervisor.stop() == 0
    assert scene.said()[-2:] == [[[[[topic, 0], 1]], None], ["closed", None]]
