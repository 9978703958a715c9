"""Which worker and which threads get a topic: own pools, patterns, sets and headers."""

import os
import signal

import pytest
from confluent_kafka.admin import NewPartitions

from tests.support import promises
from tests.support.kafka import unique
from tests.support.scene import keyed
from tests.support.supervisor import JSON
from tests.support.waiting import wait_until


def test_a_handler_with_its_own_pool_and_order_starves_no_other(scene):
    slow, fast = scene.topic(1), scene.topic(1)
    scene.write_app(f"""
        app = App()
        app.handler({slow!r}, concurrency=3, order="none")(handle)
        app.handler({fast!r})(handle)
    """)
    scene.produce(keyed(50, 1, wait="go"), slow)
    scene.start("--threads", 2, "--order", "partition")
    wait_until(lambda: len(scene.history.runs()) == 3, "one key fills the slow pool")
    scene.wait_finished(scene.produce(keyed(200, 20), fast))
    assert sum(run.topic == slow for run in scene.history.runs()) == 3
    scene.open_gate("go")
    scene.assert_promises("none")
    assert promises.out_of_order([run for run in scene.history.runs() if run.topic == fast], "partition") == []


@pytest.mark.long_unless(scheme=2)
def test_a_pattern_picks_up_new_topics_and_partitions_but_not_dead_letters(scene, scheme):
    stem = unique("shop")
    supervisor = scene.start(
        "--scheme", scheme, "--threads", 2, "--attempts", 1, topics=[f"^(__consumer.{{1,9}}|{stem})"]
    )
    supervisor.wait_for(lambda: supervisor.workers() and supervisor.workers()[0]["state"] == "waiting", "it waits")
    first = scene.topic(1, name=f"{stem}-a")
    bad, *_ = scene.produce(keyed(1, 1, poison="raise") + keyed(20, 5))
    wait_until(scene.dead_letters, "the dead-letter topic exists")
    second = scene.topic(2, name=f"{stem}-b")
    scene.kafka.admin.create_partitions([NewPartitions(first, 2)])[first].result()
    wait_until(lambda: scene.kafka.try_ends(first, 2), "the new partition has a leader")
    scene.produce(keyed(20, 5), second)
    scene.produce([{"partition": 1, "value": {}}], first)
    scene.assert_promises(poison=[bad])
    assert sorted(supervisor.partitions()) == [(first, 0), (first, 1), (second, 0), (second, 1)]
    scene.kafka.delete_topic(scene.topics.pop())
    supervisor.wait_for(lambda: sorted(supervisor.partitions()) == [(first, 0), (first, 1)], "the topic is let go")
    scene.wait_finished(scene.produce(keyed(5, 5)))
    assert supervisor.stop() == 0
    assert scene.kafka.members(scene.group) == []


@pytest.mark.long
def test_sets_share_out_a_thousand_partitions(scene):
    wide, narrow = scene.topic(1000), scene.topic(2)
    (scene.folder / "kafkasup.toml").write_text(f"""
        brokers = "{scene.kafka.broker.address}"
        group = "{scene.group}"
        topics = ["{wide}", "{narrow}"]
        pin = false
        [sets.wide]
        topics = ["{wide}"]
        procs = 2
        scheme = 1
        threads = 2
        [sets.rest]
        procs = 1
    """)
    scene.produce([{"partition": n % 1000, "key": f"k{n % 3000}"} for n in range(10_000)], wide)
    scene.produce(keyed(100, 10), narrow)
    supervisor = scene.start_with([], scene.folder / ".kafkasup")
    scene.assert_promises()

    def shares():
        return [(each["set"], {t: len(p) for t, p in each["partitions"].items()}) for each in supervisor.workers()]

    supervisor.wait_for(lambda: shares() == [("wide", {wide: 500})] * 2 + [("rest", {narrow: 2})], "an even spread")
    assert supervisor.stop() == 0
    scene.assert_promises()
    scene.kafka.delete_topic(wide)


def test_handlers_that_are_chosen_by_header_keep_a_keys_order_through_a_crash(scene):
    scene.topic(2)
    scene.write_app("""
        app = App()
        app.handler(header={"type": "a"})(handle)
        app.handler(header={"type": "b"}, concurrency=20)(handle_async)

        @app.handler(header={"type": "c"}, concurrency=2, attempts=2, on_failure="skip")
        def careless(record):
            handle(record)
    """)
    records = [each | {"headers": {"type": "abc"[n % 3]}} for n, each in enumerate(keyed(1200, 20, sleep=0.002))]
    scene.produce(records)
    supervisor = scene.start("--threads", 2, "--http", "127.0.0.1:0", *JSON)
    wait_until(lambda: len(scene.history.finished()) > 200, "it is at work")
    os.kill(supervisor.pids()[0], signal.SIGKILL)
    (stray,) = scene.produce([{"key": "key-0", "value": {}, "headers": {"type": "d"}}])
    scene.assert_promises(run_again=24, poison=[stray])
    assert b"No handler of topic" in dict(scene.dead_letters()[stray].headers())["kafka_dlt-exception-message"]
    (bad,) = scene.produce([{"value": {"poison": "raise"}, "headers": {"type": "c"}}])
    supervisor.wait_for(lambda: supervisor.entries(level="ERROR", naming="{}[{}]@{}".format(*bad)), "the log names it")

    def counts(handler):
        outcomes = "failed", "skipped", "dead_lettered"
        return [
            supervisor.metric("kafkasup_handler_outcomes_total", handler=handler, outcome=each) for each in outcomes
        ]

    supervisor.wait_for(lambda: counts("careless") == [2, 1, 0], "each has its own counts")
    assert (counts("handle"), counts("(no handler)")) == ([0, 0, 0], [1, 0, 1])
    assert 0 < supervisor.metric("kafkasup_handler_outcomes_total", handler="handle_async", outcome="handled") <= 420
