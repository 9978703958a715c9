"""No lost output. Most tests run with transactions too."""

import json
import os
import re
import signal
import subprocess
import time

import pytest

from deploy.kafka.jars import classpath
from kafkasup.worker.kafka.stalls import partition_of
from tests.support.pipeline import Pipeline
from tests.support.scene import keyed
from tests.support.waiting import wait_until


@pytest.mark.parametrize(("app", "scheme"), [("app", 1), ("app", 2), ("batch_app", 2), ("async_app", 2)])
@pytest.mark.long_unless(scheme=2, is_exact=False)
def test_each_successful_attempt_sends_in_key_order_and_no_failed_one(scene, is_exact, app, scheme):
    pipeline = Pipeline(scene, is_exact=is_exact)
    scene.produce(keyed(300, 10))
    silent = scene.produce(keyed(20, 10, silent=True))
    scene.produce(keyed(5, 5, fail=1))
    poison = scene.produce(keyed(2, 2, poison="invalid"))
    scene.produce(keyed(300, 10))
    supervisor = pipeline.start("--scheme", scheme, "--threads", 2, "--http", "127.0.0.1:0", app=app)
    pipeline.assert_promises(poison, silent)
    supervisor.wait_for(lambda: supervisor.workers()[0]["dead_lettered"] == 2, "the letters are counted")
    supervisor.wait_for(lambda: supervisor.metric("kafkasup_outputs_total") == 1210, "the outputs are counted")
    assert supervisor.metric("kafkasup_output_wait_seconds_sum") > 0
    assert supervisor.stop() == 0


def test_values_are_encoded_and_keys_land_where_javas_producer_puts_them(scene):
    source, javas = scene.topic(1), scene.kafka.create_topic(7)
    ours = scene.kafka.create_topic(7, retention_ms=-1)  # Or the broker may delete what is stamped 1970.
    keys = [f"customer-{n**3}" for n in range(200)]
    scene.write_app(f"""
        app = App()

        @app.handler()
        def forward(record, context):
            context.send("{ours}", {{"n": 1}}, key=record.key.decode(), headers={{"a": "é", "b": None}}, timestamp=12)
            if record.offset == 0:
                context.send("{ours}", None, partition=5)
    """)
    scene.produce([{"key": key, "value": b""} for key in keys], source)
    scene.start()
    tool = ["java", "-cp", classpath(), "org.apache.kafka.tools.ConsoleProducer", "--topic", javas]
    tool += ["--bootstrap-server", scene.kafka.broker.address, "--reader-property", "parse.key=true"]
    subprocess.run(tool, input="".join(f"{key}\t\n" for key in keys), text=True, check=True, timeout=90)
    scene.wait_no_lag()
    sent = {each.key(): each for each in scene.kafka.read(ours)}
    assert ((tombstone := sent.pop(None)).value(), tombstone.partition()) == (None, 5)
    places = {each.key(): each.partition() for each in scene.kafka.read(javas)}
    assert len(places) == 200
    assert {key: each.partition() for key, each in sent.items()} == places
    assert {key: partition_of(key, 7) for key in places} == places
    one = sent[b"customer-0"]
    assert (one.value(), one.headers(), one.timestamp()[1]) == (b'{"n":1}', [("a", "é".encode()), ("b", None)], 12)


@pytest.mark.long_unless(scheme=2)
def test_kills_lose_no_output_and_keep_key_order(scene, is_exact, scheme):
    pipeline = Pipeline(scene, is_exact=is_exact)
    scene.produce(keyed(6000, 20, sleep=0.001))
    supervisor = pipeline.start("--scheme", scheme, "--threads", 2)
    for _ in range(4):
        before = len(scene.history.runs())
        wait_until(lambda n=before: len(scene.history.runs()) > n + 500, "records flow")
        os.kill(pid := supervisor.pids()[0], signal.SIGKILL)
        supervisor.wait_for(lambda old=pid: supervisor.pids()[0] not in (old, None), "it is replaced")
    pipeline.assert_promises(repeats=4 * 1000)


@pytest.mark.long_unless(is_exact=False)
def test_a_reload_a_scale_and_a_stop_write_nothing_twice(scene, is_exact):
    pipeline = Pipeline(scene, is_exact=is_exact)
    supervisor = pipeline.start()
    with scene.traffic():
        wait_until(scene.history.runs, "records flow")
        scene.succeed("scale", 2)
        supervisor.wait_for(lambda: all(each["outputs"] for each in supervisor.workers()), "both workers send")
        scene.succeed("reload")
        assert supervisor.stop() == 0
        pipeline.start()
    pipeline.assert_promises()


@pytest.mark.long_unless(is_exact=False)
def test_an_output_that_is_too_large_costs_only_its_own_record(scene, is_exact):
    """The topic's limit is also far below the client's usual size for a batch."""
    pipeline = Pipeline(scene, is_exact=is_exact, max_message_bytes=3000)
    scene.produce(keyed(500, 10))
    large = scene.produce(keyed(1, 1, pad=5000))
    scene.produce(keyed(500, 10))
    supervisor = pipeline.start("--http", "127.0.0.1:0")
    pipeline.assert_promises(large)
    headers = dict(scene.dead_letters()[large[0]].headers())
    assert headers["kafka_dlt-exception-fqcn"] == b"kafkasup.SendError"
    assert f"too large for topic {pipeline.out}, which takes 3,000".encode() in headers["kafka_dlt-exception-message"]
    supervisor.wait_for(lambda: supervisor.metric("kafkasup_records_total", outcome="dead_lettered"), "it is counted")
    assert re.search(r"^kafkasup_output_refusals_total\S* 0(\.0)?$", supervisor.get("/metrics")[1], re.MULTILINE)


@pytest.mark.long
def test_a_limit_that_the_login_may_not_read_is_found_by_trying(scene, is_exact):
    pipeline = Pipeline(scene, is_exact=is_exact, max_message_bytes=3000)
    scene.kafka.deny(pipeline.out, "DESCRIBE_CONFIGS")
    scene.kafka.allow_transactions(scene.group)
    scene.produce(keyed(300, 10))
    large = scene.produce(keyed(1, 1, pad=5000))
    scene.produce(keyed(300, 10))
    pipeline.start(*scene.kafka.login_flags())
    pipeline.assert_promises(large, repeats=1200)
    assert b"too large" in dict(scene.dead_letters()[large[0]].headers())["kafka_dlt-exception-message"]


@pytest.mark.long_unless(is_exact=True)
@pytest.mark.parametrize(
    "app", ["app", *(pytest.param(each, marks=pytest.mark.long) for each in ("batch_app", "async_app"))]
)
def test_an_output_that_only_the_broker_can_refuse_fails_its_record_and_no_other(scene, is_exact, app):
    pipeline = Pipeline(scene, is_exact=is_exact, partitions=2, message_timestamp_before_max_ms=3_600_000)
    refused = []
    for _ in range(3):
        scene.produce(keyed(40, 10))
        refused += scene.produce(keyed(1, 1, timestamp=1))
    scene.produce(keyed(40, 10))
    supervisor = pipeline.start(app=app)
    scene.wait_no_lag()
    if is_exact:
        pipeline.assert_promises(refused)
    assert sorted(set(pipeline.letters())) == refused
    assert {each.record for each in pipeline.outputs() if each.part} == set(scene.produced) - set(refused)
    assert b"Invalid timestamp" in dict(scene.dead_letters()[refused[0]].headers())["kafka_dlt-exception-message"]
    assert supervisor.workers()[0]["restarts"] == 0


@pytest.mark.long_unless(is_exact=False)
def test_records_wait_for_a_topic_that_is_missing_or_deleted(scene, is_exact):
    pipeline = Pipeline(scene, is_exact=is_exact)
    pipeline.others.append(other := f"{pipeline.out}-other")
    scene.produce(keyed(50, 10, to=other))
    supervisor = pipeline.start("--retry-backoff-max", 0.2)
    supervisor.wait_until_it_says(f"Topic {other} does not exist")
    supervisor.wait_for(lambda: "SendError" in supervisor.problems(), "status says why nothing flows")
    assert set(scene.committed().values()) == {0}
    assert pipeline.outputs() == []
    scene.kafka.create_topic(1, other)
    pipeline.assert_promises()
    scene.kafka.delete_topic(other)
    complaints, before = supervisor.says("does not exist"), scene.committed()
    later = scene.produce(keyed(50, 10, to=other))
    supervisor.wait_for(lambda: supervisor.says("does not exist") > complaints, "it misses the topic again")
    assert scene.committed() == before
    scene.kafka.create_topic(1, other)
    scene.wait_no_lag()
    pipeline.wait_for_outputs(later)
    assert {each.record for each in pipeline.outputs() if each.place[0] == other} == set(later)
    assert pipeline.letters() == []


@pytest.mark.long
def test_records_wait_while_a_topic_is_forbidden(scene, is_exact):
    pipeline = Pipeline(scene, is_exact=is_exact)
    scene.kafka.allow_transactions(scene.group)
    supervisor = pipeline.start(*scene.kafka.login_flags(), "--retry-backoff-max", 0.2)
    scene.produce(keyed(50, 10))
    pipeline.assert_promises()
    allow, before = scene.kafka.deny(pipeline.out, "WRITE"), scene.committed()
    scene.produce(keyed(50, 10))
    supervisor.wait_until_it_says(f"may not write to topic {pipeline.out}")
    assert scene.committed() == before
    allow()
    pipeline.assert_promises()


@pytest.mark.long_unless(is_exact=False)
@pytest.mark.own_broker
def test_a_broker_outage_holds_handlers_back_and_costs_no_dead_letter(scene, is_exact):
    pipeline = Pipeline(scene, is_exact=is_exact)
    scene.produce(keyed(3000, 20, wait="go", pad=50_000))
    supervisor = pipeline.start("--buffer-bytes", "16MB", "--http", "127.0.0.1:0")
    wait_until(scene.history.runs, "records start")
    with scene.kafka.broker.frozen():
        scene.open_gate("go")
        supervisor.wait_for(lambda: "no answer from the broker" in supervisor.problems(), "status says why it waits")
        assert 0 < supervisor.metric("kafkasup_waiting_outputs") <= 2 * len(scene.history.runs()) < 2 * 200
        assert "waiting" in scene.succeed("top", "--once")
    scene.wait_no_lag()
    assert pipeline.letters() == []
    assert supervisor.workers()[0]["restarts"] == 0
    assert sum(scene.kafka.ends(pipeline.out).values()) >= 6000


@pytest.mark.long
@pytest.mark.own_broker
def test_a_stop_in_an_outage_ends_on_time_and_commits_nothing_unwritten(scene, is_exact):
    pipeline = Pipeline(scene, is_exact=is_exact)
    scene.produce(keyed(100, 20, wait="go"))
    supervisor = pipeline.start("--drain-timeout", 1, "--http", "127.0.0.1:0")
    wait_until(scene.history.runs, "records start")
    supervisor.wait_for(lambda: supervisor.metric("kafkasup_queued_records") == 100, "every partition is fetched")
    with scene.kafka.broker.frozen():
        scene.open_gate("go")
        supervisor.wait_for(lambda: supervisor.workers()[0]["waiting_outputs"] == 200, "all outputs wait")
        began = time.monotonic()
        supervisor.stop()
        assert time.monotonic() - began < 30
    pipeline.start()
    pipeline.assert_promises(repeats=200)


def test_a_replayed_dead_letter_sends_its_outputs(scene):
    pipeline = Pipeline(scene, is_exact=False, max_message_bytes=3000)
    (cured,) = scene.produce(keyed(1, 1, poison="invalid"))
    (large,) = scene.produce(keyed(1, 1, pad=5000))
    pipeline.start()
    pipeline.assert_promises([cured, large])
    scene.open_gate("cured")
    done = scene.command("dlq", "replay", env={"OUT": pipeline.out})
    assert "Replayed 1; 1 failed" in done.stdout
    assert "too large" in done.stdout
    assert [(each.record, each.part) for each in pipeline.outputs()] == [(cured, 0), (cured, 1)]


def test_the_producer_table_reaches_the_producer(scene):
    pipeline = Pipeline(scene, is_exact=False, max_message_bytes=3000)
    (scene.folder / "kafkasup.toml").write_text('[producer]\ncompression.type = "gzip"\n')
    scene.produce(keyed(5, 5, pad=50_000))
    pipeline.start()
    pipeline.assert_promises(repeats=10)
    assert max(len(json.loads(each.value())["pad"]) for each in scene.kafka.read(pipeline.out)) == 50_000
