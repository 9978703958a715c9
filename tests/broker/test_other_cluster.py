"""`[producer]` names other brokers, and another login."""

import pytest

from deploy.kafka.broker import LOGIN
from tests.support.pipeline import Pipeline, output_of
from tests.support.scene import keyed
from tests.support.supervisor import kafkasup


@pytest.mark.long
def test_outputs_go_there_and_dead_letters_stay(scene, cluster):
    pipeline = Pipeline(scene, is_exact=False)
    cluster.create_topic(2, pipeline.out)
    (scene.folder / "kafkasup.toml").write_text(f'[producer]\nbootstrap.servers = "{cluster.broker.address}"\n')
    good, poison = scene.produce(keyed(50, 10)), scene.produce(keyed(1, 1, poison="invalid"))
    pipeline.start()
    scene.wait_no_lag()
    assert sorted(output_of(each).record for each in cluster.read(pipeline.out)) == sorted(good * 2)
    assert (pipeline.outputs(), pipeline.letters()) == ([], poison)


def test_it_has_a_login_of_its_own(scene):
    """The broker's listener for logins stands in for the other cluster."""
    pipeline, flags = Pipeline(scene, is_exact=False), scene.kafka.login_flags()
    table = {"bootstrap.servers": flags[1]} | dict(each[2:].split("=") for each in flags[2:])
    lines = [f'{name} = "{value}"' for name, value in table.items()]
    (scene.folder / "kafkasup.toml").write_text("\n".join(["[producer]", *lines]))
    allow = scene.kafka.deny(pipeline.out, "WRITE")
    scene.produce(keyed(10, 10))
    supervisor = pipeline.start()
    supervisor.wait_until_it_says(f"may not write to topic {pipeline.out}")
    allow()
    pipeline.assert_promises(repeats=20)
    assert LOGIN[1] not in supervisor.log()


def test_exactly_once_is_refused_at_the_start_with_the_reason(tmp_path, no_broker):
    (tmp_path / "kafkasup.toml").write_text('[producer]\nbootstrap.servers = "127.0.0.1:1"\n')
    done = kafkasup("start", "-b", no_broker, "-g", "g", "-t", "t", "--exactly-once", cwd=tmp_path)
    assert (done.returncode, "transaction" in done.stderr, "other brokers" in done.stderr) == (78, True, True)
