import signal
import socket

import pytest
from hypothesis import settings

from deploy.kafka.broker import Broker
from deploy.kafka.cluster import Cluster
from deploy.mariadb import MariaDB
from deploy.postgres import Postgres
from tests.support.kafka import Kafka
from tests.support.mock_registry import mock_registry  # noqa: F401
from tests.support.registry import registry, registry_server  # noqa: F401
from tests.support.scene import Scene

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Brokers and supervisors have sessions of their own, so only a teardown ends them."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


@pytest.fixture(scope="session")
def kafka():
    """Each test runner has a broker of its own, so a test may restart it."""
    broker = Broker(settings={"auto.create.topics.enable": "false"})
    broker.own_session = True
    with broker:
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


@pytest.fixture
def own_broker():
    """For a test whose program starts a broker by itself."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """For what `make quick` and `make test` leave out. A test's fixtures include those that its fixtures use."""
    for item in items:
        if {"kafka", "cluster", "own_broker", "registry_server"}.intersection(item.fixturenames):
            item.add_marker("needs_broker")
        if item.get_closest_marker("long_in_scheme_1") and item.callspec.params["scheme"] == 1:
            item.add_marker("long")
    # Together, so that few runners have to start a registry.
    items.sort(key=lambda item: "registry_server" not in item.fixturenames)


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
