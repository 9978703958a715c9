"""librdkafka aborts its process if it finds a group's coordinator after the question for that has timed out."""

import subprocess
import sys

import pytest

ASKS = """
import sys, time
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Trouble
from kafkasup.supervisor.commands import access
from kafkasup.supervisor.commands.group import Group
from kafkasup.worker.kafka import admin
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.problems import Problems
from types import SimpleNamespace

address, topic, who, then = sys.argv[1:]
if who == "worker in a long outage":
    admin._LONGEST_TIMEOUT_S = 8
settings = Settings(brokers=(address,), group="late", is_for_command=who in ("command", "check"))
cluster = Cluster(settings, SimpleNamespace(names=[]), Problems())
group = Group(settings, cluster)
ask = {
    "worker": group.members,
    "worker in a long outage": lambda: (cluster.describe_group(), group.members()),
    "command": group.members,
    "check": lambda: (list(access._group(settings, cluster)), group.members()),
    "monitor": lambda: (group.committed([(topic, 0)]), group.lags([topic])),
}[who]

def is_answered():
    try:
        ask()
    except Trouble:
        return False
    return True

print(is_answered(), flush=True)
while then == "waits" and not is_answered():
    time.sleep(0.1)
print("ended")
"""


@pytest.mark.own_broker
@pytest.mark.long
def test_every_process_outlives_a_coordinator_that_is_found_late(scene):
    topic = scene.topic(1)
    scene.committed()  # That makes the offsets topic.
    waiting = "worker", "worker in a long outage", "command", "check", "monitor"
    cases = [*((who, "waits") for who in waiting), ("command", "leaves")]
    command, askers = [sys.executable, "-c", ASKS, scene.kafka.broker.address, topic], {}
    try:
        with scene.kafka.broker.frozen():
            askers = {case: subprocess.Popen([*command, *case], stdout=subprocess.PIPE, bufsize=0) for case in cases}
            assert {each.stdout.readline() for each in askers.values()} == {b"False\n"}
            askers["command", "leaves"].wait(60)  # Its question is still open.
        ends = {case: (each.communicate(timeout=60)[0], each.returncode) for case, each in askers.items()}
        assert ends == dict.fromkeys(cases, (b"ended\n", 0))
    finally:
        for each in askers.values():
            each.kill()
