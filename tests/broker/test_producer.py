"""The producers and the reader that web apps use."""

import asyncio
import json
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from kafkasup import AsyncProducer, DecodeError, Follower, Producer, Record, SendError
from kafkasup.schemas import Avro
from kafkasup.testing import capture
from tests.support.kafka import unsigned_token
from tests.support.pipeline import Pipeline
from tests.support.scene import keyed
from tests.support.supervisor import clean_environ


@dataclass
class Order:
    n: int


def numbers(kafka, topic):
    return sorted(json.loads(each.value())["n"] for each in kafka.read(topic))


def run_program(source, folder, **env):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, cwd=folder, env=clean_environ(**env), capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_key_goes_to_the_partition_that_a_handler_would_choose(scene):
    pipeline = Pipeline(scene, is_exact=False)
    scene.produce(keyed(100, 100))
    pipeline.start()
    pipeline.assert_promises()
    keys, own = [f"key-{n}" for n in range(100)], scene.kafka.create_topic(3)
    with Producer(brokers=scene.kafka.broker.address) as producer:
        producer.send_many(own, [Order(n) for n in range(100)], keys=keys)
    places = [{(each.key(), each.partition()) for each in scene.kafka.read(topic)} for topic in (own, pipeline.out)]
    assert places[0] == places[1]


def test_threads_and_tasks_share_a_producer_and_each_call_returns_once_the_broker_has_its_record(kafka):
    topic = kafka.create_topic(2)
    with Producer(brokers=kafka.broker.address) as producer, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: producer.send(topic, Order(n), key=str(n), headers={"h": "v"}), range(100)))
        assert numbers(kafka, topic) == list(range(100))

    async def send():
        async with AsyncProducer(brokers=kafka.broker.address) as producer:
            await asyncio.gather(*(producer.send(topic, Order(n)) for n in range(100, 200)))
            assert len(kafka.read(topic)) == 200
            await producer.send_many(topic, map(Order, range(200, 300)))
            assert numbers(kafka, topic) == list(range(300))

    asyncio.run(send())


def test_many_at_once_may_be_more_than_the_client_queues_by_default(kafka):
    topic = kafka.create_topic(2)
    with Producer(brokers=kafka.broker.address, timeout=60) as producer:
        producer.send_many(topic, [b""] * 120_000)
    assert sum(kafka.ends(topic).values()) == 120_000


def test_what_cannot_be_written_raises_and_names_the_cause(kafka):
    topic = kafka.create_topic(1, max_message_bytes=2000)
    with Producer(brokers=kafka.broker.address, timeout=20) as producer:
        with pytest.raises(SendError, match=r"too large"):
            producer.send(topic, b"x" * 3000)
        with pytest.raises(SendError, match="cannot be encoded"):
            producer.send_many(topic, [Order(0), object()])
        with pytest.raises(SendError, match=r"(?i)partition"):
            producer.send(topic, Order(0), partition=1)
        producer.send(topic, Order(1))
        with pytest.raises(SendError, match=f"{topic}-missing does not exist"):
            producer.send(f"{topic}-missing", Order(0))
    assert numbers(kafka, topic) == [1]


def test_with_no_broker_a_call_raises_by_its_deadline(no_broker):
    began = time.monotonic()
    with pytest.raises(SendError, match=f"(?s)in 0.3 s.*{no_broker}"):
        Producer(brokers=no_broker, timeout=0.3).send("t", 1)
    with pytest.raises(SendError, match=r"in 0\.3 s"):
        asyncio.run(AsyncProducer(brokers=no_broker, timeout=0.3).send("t", 1))
    assert time.monotonic() - began < 60, "The client's own deadline is five minutes."


def test_a_producer_outlives_a_fork_reads_the_settings_file_and_loads_no_supervisor(kafka, tmp_path):
    topic = kafka.create_topic(1)
    (tmp_path / "kafkasup.toml").write_text(f'brokers = "{kafka.broker.address}"\napp = "missing:app"\nprocs = 3\n')
    source = f"""
        import os, sys
        from kafkasup import AsyncProducer, Follower, Producer
        producer = Producer()
        producer.send({topic!r}, {{"n": 0}})
        for n in 1, 2:
            if os.fork() == 0:
                producer.send({topic!r}, {{"n": n}})
                sys.exit()
        assert [os.wait()[1] for _ in range(2)] == [0, 0]
        producer.send({topic!r}, {{"n": 3}})
        print([name for name in sys.modules if name.startswith("kafkasup.supervisor")])
    """
    assert run_program(source, tmp_path) == "[]\n"
    assert numbers(kafka, topic) == [0, 1, 2, 3]


def test_a_producer_writes_with_its_registry_and_carries_the_trace_on(kafka, mock_registry, tmp_path):
    topic = kafka.create_topic(1)
    source = f"""
        from opentelemetry.sdk.trace import TracerProvider
        from kafkasup import Producer
        from kafkasup.schemas import Avro
        settings = dict(brokers={kafka.broker.address!r}, client={{"schema.registry.url": {mock_registry.url!r}}})
        Producer(**settings)
        with TracerProvider().get_tracer("web").start_as_current_span("route") as span:
            Producer(**settings, tracing=True, timeout=60).send({topic!r}, "paid", encode=Avro(str))
        print(format(span.get_span_context().trace_id, "032x"))
        try:
            Producer(client={{"schema.registry.url": "http://127.0.0.1:1"}})
        except Exception as refusal:
            print(refusal)
    """
    trace_id, refusal = run_program(source, tmp_path).splitlines()
    [sent] = kafka.read(topic)
    assert Avro().decode(Record(topic=topic, value=sent.value())) == "paid"
    assert trace_id in dict(sent.headers())["traceparent"].decode()
    assert "another schema.registry.url" in refusal


def test_a_producer_and_a_follower_log_in_with_the_token_of_the_app(kafka, tmp_path):
    kafka.allow_login()
    topic, login = kafka.create_topic(1), {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER"}
    token = unsigned_token(600)
    (tmp_path / "work.py").write_text(
        f"import kafkasup\napp = kafkasup.App()\napp.oauth_token(lambda: ({token!r}, 4e9))"
    )
    source = f"""
        import asyncio
        from kafkasup import AsyncProducer, Follower
        settings = dict(brokers={kafka.broker.sasl_address!r}, client={login!r}, app="work:app")
        async def main():
            async with Follower({topic!r}, **settings) as feed, AsyncProducer(**settings, timeout=60) as producer:
                await producer.send({topic!r}, "paid")
                print((await anext(feed)).value)
        asyncio.run(main())
    """
    assert run_program(source, tmp_path) == "b'paid'\n"


def test_a_test_captures_what_is_sent_and_needs_no_broker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with capture() as sent:
        Producer().send("a", Order(1), key="k")
        asyncio.run(AsyncProducer().send_many("b", ["x", "y"]))
    assert [(e.topic, e.key, e.value) for e in sent] == [("a", b"k", b'{"n":1}'), ("b", None, b"x"), ("b", None, b"y")]


def test_a_follower_reads_on_from_where_it_entered_and_joins_no_group(kafka):
    topic, brokers = kafka.create_topic(2), kafka.broker.address
    kafka.produce(topic, [{"value": {"n": 0}, "partition": 0}])
    (aborted := kafka.producer(**{"transactional.id": topic})).init_transactions(60)

    async def follow():
        async with Follower(topic, decode=Order, brokers=brokers) as feed:
            aborted.begin_transaction()
            aborted.produce(topic, b'{"n": 9}', partition=0)
            aborted.flush()
            aborted.abort_transaction()
            kafka.produce(topic, [{"value": value, "partition": 0} for value in ({"n": 1}, b"{", {"n": 2})])
            assert (await anext(feed)).data == Order(1)
            with pytest.raises(DecodeError):
                await anext(feed)
            assert (await anext(feed)).data == Order(2)
        assert [each async for each in feed] == []
        async with Follower(topic, start="earliest", brokers=brokers, group=topic) as feed:
            assert (await anext(feed)).offset == 0
        with pytest.raises(ConnectionError, match=f"{topic}-missing"):
            await anext(Follower(f"{topic}-missing", brokers=brokers))

    asyncio.run(asyncio.wait_for(follow(), 60))
    assert kafka.committed(topic, [topic]) == {}
