"""A wrong address, topic, password or assignor never looks like an empty topic."""

import re

import pytest
from confluent_kafka import Consumer

from deploy.kafka.broker import LOGIN, free_ports
from tests.support.kafka import unique
from tests.support.scene import keyed
from tests.support.supervisor import kafkasup
from tests.support.waiting import wait_until


def log_in(scene, password):
    (scene.folder / "password").write_text(password + "\n")
    return scene.start(*scene.kafka.login_flags("${file:password}"), "--procs", 2)


def test_a_wrong_address_is_named(scene):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    supervisor = scene.start("-b", address, topics=["orders"])
    supervisor.wait_for(lambda: f"Cannot reach Kafka at {address}" in supervisor.problems(), "a report")
    assert supervisor.says("Connection refused")
    table = kafkasup("status", "--run-dir", supervisor.run_dir, cwd=scene.folder).stdout
    assert "waiting" in table
    assert "Check the brokers setting" in table
    assert supervisor.stop() == 0


def test_a_missing_topic_is_named_with_the_nearest_and_read_once_it_exists(scene):
    real = scene.topic(1)
    supervisor = scene.start(topics=[real, real + "s"])
    supervisor.wait_until_it_says(f"Topic {real}s does not exist. Did you mean '{real}'?")
    scene.wait_finished(scene.produce(keyed(5, 5)))
    supervisor.wait_for(lambda: supervisor.workers()[0]["state"] == "waiting", "status shows it")
    scene.produce(keyed(5, 5), scene.topic(1, name=real + "s"))
    scene.assert_promises()
    supervisor.wait_running()
    assert supervisor.problems() == ""


def test_a_password_from_a_file_logs_in(scene):
    scene.topic(2)
    scene.produce(keyed(10, 10))
    log_in(scene, LOGIN[1])
    scene.assert_promises()


def test_a_wrong_password_is_refused_and_not_logged(scene):
    scene.topic(1)
    password = unique("wrong")
    supervisor = log_in(scene, password)
    assert supervisor.wait() == 78
    assert supervisor.says("refused the login") == 1
    assert password not in supervisor.log()


@pytest.mark.long
def test_a_group_with_an_eager_assignor_names_the_setting(scene):
    topic = scene.topic(2)
    other = Consumer(scene.kafka.config | {"group.id": scene.group, "partition.assignment.strategy": "range"})
    try:
        other.subscribe([topic])
        wait_until(lambda: other.poll(0.1) or other.assignment(), "the eager member joins")
        flags = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", topic
        checked = scene.command("check", *flags)
        assert (checked.returncode, "-X partition.assignment.strategy=range" in checked.stdout) == (78, True)
        scene.succeed("check", *flags, "-X", "partition.assignment.strategy=roundrobin,range")
        supervisor = scene.start()
        assert supervisor.wait() == 78
        assert supervisor.says("-X partition.assignment.strategy=range")
    finally:
        other.close()


def test_check_tells_of_a_session_timeout_that_the_broker_would_refuse(scene):
    flags = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", scene.topic(1)
    checked = scene.command("check", *flags, "-X", "session.timeout.ms=900")
    assert (checked.returncode, "The broker allows only 1000 to" in checked.stdout) == (78, True)


def test_check_warns_of_a_parameter_that_gets_the_context_unasked(scene):
    scene.write_app("""
        import kafkasup
        app = kafkasup.App()
        @app.handler("a")
        def charge(record, db): ...
        @app.handler("b")
        def refund(record, ctx): ...
        @app.handler("c")
        def ship(record, state: kafkasup.Context, retries=3): ...
        @app.handler("d")
        def bill(record, db=None): ...
        @app.on_thread_start
        def connect(pool): ...
    """)
    said = scene.command("check", "-b", scene.kafka.broker.address, "-g", scene.group).stdout
    warned = re.findall(r"warning +app +(\w+) gets kafkasup's context in its parameter '(\w+)'", said)
    assert warned == [("charge", "db"), ("connect", "pool")]


def test_a_copied_run_directory_is_named_as_the_cause_of_fencing(scene):
    scene.topic(1)
    first = scene.start()
    first.wait_running()
    (scene.folder / "run-b").mkdir()
    (scene.folder / "run-b/identity.json").write_bytes((first.run_dir / "identity.json").read_bytes())
    second = scene.start(host="b")
    first.wait_until_it_says("Was the run directory copied")
    second.kill()
    scene.produce(keyed(20, 5))
    scene.assert_promises()
    assert first.workers()[0]["restarts"] == 0
