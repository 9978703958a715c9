"""The cluster changes under a group: brokers freeze, topics get ids and partitions, transactions stay open."""

import json
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON
from tests.support.waiting import wait_until

WITHOUT_TOPIC_IDS = """
    import sqlite3
    import confluent_kafka.admin
    from kafkasup.stores import OffsetTable

    describe = confluent_kafka.admin.TopicDescription.__init__

    def as_an_old_broker(self, *arguments, **named):
        describe(self, *arguments, **named)
        if not (FOLDER / "upgraded").exists():
            self.topic_id = confluent_kafka.Uuid(0, 0)

    confluent_kafka.admin.TopicDescription.__init__ = as_an_old_broker
    app = App()
    app.handler(store=OffsetTable(lambda: sqlite3.connect("store.db", timeout=20)))(handle)
"""


@pytest.mark.long_unless(when="running")
@pytest.mark.parametrize("when", ["running", "killed"])
def test_a_topic_that_gets_an_id_is_the_same_topic(scene, when):
    scene.topic(1)
    scene.write_app(WITHOUT_TOPIC_IDS)

    def stored_id():
        with closing(sqlite3.connect(scene.folder / "store.db", timeout=20)) as db:
            return db.execute("SELECT topic_id FROM kafkasup_partitions").fetchone()[0] & 0xFFFFFFFF

    supervisor = scene.start("--commit-interval", 3600, *JSON)
    scene.wait_finished(scene.produce(keyed(20, 5)))
    assert stored_id() == 0
    if when == "killed":
        supervisor.kill()
    scene.open_gate("upgraded")
    if when == "killed":
        supervisor = scene.start("--commit-interval", 3600, *JSON)
    wait_until(stored_id, "the store has the id")
    scene.wait_finished(scene.produce(keyed(20, 5)))
    assert supervisor.stop() == 0
    scene.assert_promises(run_again=when == "killed")
    assert supervisor.events("reset") == []


@pytest.mark.long
def test_a_partition_that_the_groups_leader_does_not_watch_gets_an_owner(scene):
    ours, theirs = scene.topic(1), scene.topic(1)
    sets = f'[sets.a]\ntopics = ["{ours}"]\nprocs = 1\n[sets.b]\ntopics = ["{theirs}"]\nprocs = 1\n'
    (scene.folder / "kafkasup.toml").write_text(sets)
    # The first to join leads the group.
    scene.write_app("""
        @app.on_process_start
        def wait_for_the_leader(context):
            while context.slot and not (FOLDER / "led").exists():
                time.sleep(0.01)
    """)
    supervisor = scene.start("--procs", 2, "-Xpartition.assignment.strategy=range", topics=[])
    scene.wait_finished(scene.produce(keyed(1, 1), ours))
    scene.open_gate("led")
    scene.wait_finished(scene.produce(keyed(1, 1), theirs))
    scene.kafka.add_partitions(theirs, 2)
    scene.produce([{"partition": 1}] * 5, theirs)
    scene.assert_promises()
    assert supervisor.says(f"No owner reads {theirs}[1]")
    supervisor.wait_for(lambda: not supervisor.problems(), "the report is withdrawn")


def lag(scene, *flags):
    return scene.succeed("lag", "-b", scene.kafka.broker.address, "-g", scene.group, "-t", scene.topics[0], *flags)


@pytest.mark.long
def test_the_lag_of_a_new_group_follows_the_reset_policy(scene):
    scene.topic(2)
    scene.produce(keyed(100, 10))
    assert "lags by 100 " in lag(scene)
    assert sum(row["lag"] for row in json.loads(lag(scene, "--json", "-Xauto.offset.reset=latest"))) == 0
    assert {row["lag"] for row in json.loads(lag(scene, "--json", "-Xauto.offset.reset=none"))} == {None}


def test_latest_and_lag_stop_at_an_open_transaction_which_is_named(scene):
    topic = scene.topic(1)
    scene.kafka.produce(topic, keyed(5, 5))
    producer = scene.kafka.producer(**{"transactional.id": scene.group, "transaction.timeout.ms": 120_000})
    producer.init_transactions(30)
    producer.begin_transaction()
    scene.produced += scene.kafka.produce(topic, keyed(20, 5), producer)
    supervisor = scene.start("-Xauto.offset.reset=latest")
    wait_until(scene.committed, "it has started")
    named = f"{topic}[0] cannot be read past offset 5, where a producer's transaction is still open. 20 offsets"
    assert "lags by 0 " in (printed := lag(scene))
    assert named in printed
    assert "lags by 20 " in lag(scene, "-Xisolation.level=read_uncommitted")
    supervisor.wait_for(lambda: named in supervisor.problems(), "a report")
    producer.commit_transaction(30)
    scene.assert_promises()
    assert len(scene.history.runs()) == 20


@pytest.mark.long
def test_the_commits_of_idle_partitions_are_renewed(scene):
    scene.topic(1)
    scene.write_app("""
        from kafkasup import Interceptor
        class Commits(Interceptor):
            def on_commit(self, offsets, error):
                say(list(offsets.values()), error)
        app.intercept(Commits())
    """)
    scene.start("-Xgroup.protocol=consumer")
    wait_until(lambda: scene.said() == [[[0], None]] * 2, "the same offset is committed again")


@pytest.mark.long
def test_a_frozen_broker_is_named_and_holds_up_no_hand_over(cluster_scene):
    """Each broker in turn, since a client sticks to one of them by chance."""
    scene, kafka = cluster_scene, cluster_scene.kafka
    topic = scene.topic(6, replication=3)
    supervisor = scene.start("--procs", 2, *JSON)
    supervisor.wait_running()
    for broker in (1, 2, 3):
        kafka.wait_in_sync(topic)
        scene.succeed("scale", 2)
        supervisor.wait_for(lambda: all(each["partitions"] for each in supervisor.workers()), "both have partitions")
        kafka.wait_in_sync("__consumer_offsets")
        with kafka.broker.frozen(broker):
            wait_until(lambda: all(broker != each.leader >= 0 for each in kafka.placement(topic).values()), "failover")  # noqa: B023
            wait_until(lambda: broker != kafka.coordinator(scene.group) >= 0, "a coordinator")  # noqa: B023
            began = time.monotonic()
            scene.succeed("scale", 1)
            live = ",".join(node.address for n, node in kafka.broker.nodes.items() if n in {1, 2, 3} - {broker})
            producer = kafka.producer(**{"bootstrap.servers": live})
            scene.produced += kafka.produce(topic, [{"partition": n} for n in range(6)], producer)
            scene.wait_finished(timeout_s=30)
            print(f"Broker {broker}: all flow after {time.monotonic() - began:.1f} s")
            supervisor.wait_for(lambda: f"Broker {broker} at 127" in supervisor.problems(), "it is named")  # noqa: B023
    kafka.wait_in_sync(topic)  # Until then the thawed broker may answer as a leader, with the ends that it knew.
    scene.assert_promises()
    assert supervisor.events("unreachable") == []


def test_partitions_that_stay_go_on_while_a_rebalance_waits_for_a_slow_call(scene):
    scene.topic(2)
    slow = scene.produce([{"key": "slow", "partition": n, "value": {"wait": "go"}} for n in range(2)])
    # More than the scheduler takes at once, so most of them wait in the backlog.
    rest = scene.produce([{"partition": n % 2, "value": {"wait": "flow"}} for n in range(10_000)])
    supervisor = scene.start("--threads", 8, "--http", "127.0.0.1:0", *JSON)
    supervisor.wait_for(lambda: supervisor.metric("kafkasup_queued_records") == len(scene.produced), "all are fetched")
    supervisor.process.send_signal(signal.SIGTTIN)
    supervisor.wait_for_event("handing_over")
    (moving,) = (n for n in range(2) if supervisor.events("handing_over", naming=f"{scene.topics[0]}[{n}]"))
    scene.open_gate("flow")
    scene.wait_finished([record for record in rest if record[1] != moving], timeout_s=25)
    assert not scene.history.finished() & set(slow)
    scene.open_gate("go")
    scene.assert_promises()


@pytest.mark.long
def test_claims_go_on_when_the_one_broker_that_the_settings_name_is_gone(cluster_scene):
    scene, kafka = cluster_scene, cluster_scene.kafka
    topic = scene.topic(2, replicas=[[1, 2], [1, 3]])
    kafka.create_topic(1, f"{topic}-dlt", replicas=[[2, 3]])
    supervisor = scene.start("-b", kafka.broker.nodes[1].address)
    scene.wait_finished(scene.produce(keyed(10, 10)))
    kafka.wait_in_sync(topic, "__consumer_offsets")
    guest = scene.start(host="b")
    supervisor.wait_for(lambda: len(supervisor.partitions()) == 1, "the guest has a partition")
    scene.wait_finished(scene.produce(keyed(10, 10)))
    kafka.broker.kill(1)
    wait_until(lambda: {each.leader for each in kafka.placement(topic).values()} == {2, 3}, "others lead")
    assert guest.stop() == 0
    (bad,) = scene.produce(keyed(1, 1, poison="invalid"))
    scene.produce(keyed(10, 10))
    scene.wait_finished(set(scene.produced) - {bad})
    scene.wait_no_lag()
