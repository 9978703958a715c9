import gc
import signal
import socket
from contextlib import closing

import pytest
from hypothesis import settings

from deploy.kafka.cluster import Cluster
from deploy.mariadb import MariaDB
from deploy.postgres import Postgres
from kafkasup.shared.api.codec import Codec
from tests.support import supervisor as supervisors
from tests.support.kafka import Kafka
from tests.support.mock_registry import mock_registry  # noqa: F401
from tests.support.registry import registry, registry_server  # noqa: F401
from tests.support.scene import Scene
from tests.support.shared_broker import new_broker, shared_broker
from tests.support.warm_python import WarmPython

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Brokers and supervisors have sessions of their own, so only a teardown ends them.

    A script that runs the tests in the background has them ignore Ctrl-C, and so would every command that they start.
    """
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


@pytest.fixture
def in_memory(monkeypatch):
    """Schema formats forget any registry that an earlier test gave them."""
    monkeypatch.setattr(Codec, "_registry", None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """All that the tests import stays alive. Walking it again and again would cost each runner seconds."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def warm_python():
    with closing(WarmPython()) as supervisors.warm_python:
        yield


@pytest.fixture
def kafka(request):
    """The broker that all runners share. A test marked `own_broker` gets one that no other test uses meanwhile."""
    return request.getfixturevalue("own_kafka" if request.node.get_closest_marker("own_broker") else "shared_kafka")


@pytest.fixture(scope="session")
def shared_kafka(tmp_path_factory, worker_id):
    folder = tmp_path_factory.getbasetemp()
    with shared_broker(folder if worker_id == "master" else folder.parent) as broker:
        yield Kafka(broker)


@pytest.fixture(scope="session")
def own_kafka():
    with new_broker() as broker:
        yield Kafka(broker)


@pytest.fixture(scope="module")
def cluster():
    """Three brokers. `cluster.broker` stops, kills, freezes, thaws and starts them by id."""
    with Cluster({"auto.create.topics.enable": "false"}) as brokers:
        yield Kafka(brokers)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture
def scene(kafka, tmp_path):
    yield from _scene_on(kafka, tmp_path)


@pytest.fixture
def cluster_scene(cluster, tmp_path):
    """A scene on the three brokers. Those that an earlier test left dead or frozen are brought back first."""
    cluster.broker.restore()
    yield from _scene_on(cluster, tmp_path)


def _scene_on(kafka, folder):
    scene = Scene(kafka, folder)
    yield scene
    scene.end()
    for number, supervisor in enumerate(scene.supervisors):
        print(f"--- supervisor {number}\n{supervisor.log()[-6000:]}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """For what `make quick` and `make test` leave out. A test's fixtures include those that its fixtures use."""
    for item in items:
        if {"kafka", "cluster", "registry_server"}.intersection(item.fixturenames):
            item.add_marker("needs_broker")
        if item.name == "test_the_promises_hold_and_all_work_ends[6]":  # It costs ten times the other seeds together.
            item.add_marker("long")
        for short in item.iter_markers("long_unless"):
            if any(item.callspec.params[name] != value for name, value in short.kwargs.items()):
                item.add_marker("long")
        if group := _group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))


def _group_of(item):
    """One runner gets all the tests of a group, so that the others need not start what those share."""
    if "cluster" in item.fixturenames:
        return f"cluster-{item.path.stem}"
    if item.get_closest_marker("own_broker"):
        return "own-broker"
    if {"read", "kafka"} <= set(item.fixturenames):
        return "manual"  # A page's topics and groups have fixed names.
    uses = " ".join([item.name, *item.fixturenames])
    for server in "registry_server", "mariadb", "postgres":
        if server in uses:
            return server
    # By file, so that a fixture which a module shares is made once.
    return None if item.get_closest_marker("needs_broker") else f"{item.path.parent.name}-{item.path.stem}"


@pytest.fixture(params=[1, 2], ids=["scheme1", "scheme2"])
def scheme(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["at least once", "exactly once"])
def is_exact(request):
    return request.param


@pytest.fixture
def no_broker():
    """An address that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
