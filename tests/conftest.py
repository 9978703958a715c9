import pytest
from hypothesis import settings

from deploy.kafka.broker import Broker
from deploy.postgres import Postgres
from tests.support.kafka import Kafka
from tests.support.scene import Scene

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def kafka():
    """Each test runner has a broker of its own, so a test may restart it."""
    with Broker(settings={"auto.create.topics.enable": "false"}) as broker:
        yield Kafka(broker)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def scene(kafka, tmp_path):
    scene = Scene(kafka, tmp_path)
    yield scene
    scene.end()
    for number, supervisor in enumerate(scene.supervisors):
        print(f"--- supervisor {number}\n{supervisor.log()[-6000:]}")


@pytest.fixture(params=[1, 2], ids=["scheme1", "scheme2"])
def scheme(request):
    return request.param
