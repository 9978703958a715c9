"""`kafkasup dev` beside a production group."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.kafka import unique
from tests.support.scene import keyed
from tests.support.terminal import CTRL_C, Terminal
from tests.support.waiting import wait_until


def dev(scene, *flags):
    settings = f'brokers = "{scene.kafka.broker.address}"\ngroup = "{scene.group}"\ntopics = {scene.topics[:1]}\n'
    (scene.folder / "kafkasup.toml").write_text(settings)
    return Terminal("dev", *flags, cwd=scene.folder, env={"RECORDER": str(scene.folder)})


def groups_like(scene):
    listed = scene.kafka.admin.list_consumer_groups().result().valid
    return {each.group_id for each in listed if each.group_id.startswith(scene.group)}


def test_it_reads_new_records_and_leaves_the_group_alone(scene):
    topic = scene.topic(2)
    scene.produce(keyed(6, 6))
    scene.kafka.set_offsets(scene.group, before := {(topic, 0): 0, (topic, 1): 0})
    with dev(scene) as terminal:
        terminal.expect("without joining a group", "Ready for records")
        new = scene.produce(keyed(4, 4))
        scene.wait_finished(new)
        scene.write_app("# saved")
        terminal.expect("has changed", "Ready for records")
        new += scene.produce(keyed(4, 4))
        scene.wait_finished(new)
        (own,) = groups_like(scene) - {scene.group}
        assert scene.kafka.members(scene.group) == scene.kafka.members(own) == []
        terminal.type(CTRL_C)
        assert terminal.wait() == 0
    assert sorted(run.record for run in scene.history.runs()) == sorted(new)
    assert scene.committed() == before
    wait_until(lambda: groups_like(scene) == {scene.group}, "its own group is gone")


def test_from_an_earlier_place_with_exactly_once(scene):
    scene.topic(2)
    out = scene.kafka.create_topic(1)
    scene.produce(keyed(5, 5))
    scene.write_app(f"app = App()\napp.handler()(lambda record, context: context.send({out!r}, record.key))")
    with dev(scene, "--from", "-1h", "--exactly-once", "--write"):
        wait_until(lambda: len(scene.kafka.read(out)) == 5, "the outputs are committed")
    assert scene.committed() == {}


@pytest.mark.long
def test_it_joins_the_group_that_its_command_line_names(scene):
    scene.topic(2)
    scene.produce(keyed(6, 6))
    with dev(scene, "--group", scene.group, "--write") as terminal:
        terminal.expect(f"Joining group {scene.group}")
        scene.assert_promises()
        assert len(scene.kafka.members(scene.group)) == 1
        terminal.type(CTRL_C)
        assert terminal.wait() == 0
    assert scene.kafka.members(scene.group) == []


PAYMENTS = """
import sqlite3
from kafkasup.stores import IdTable, OffsetTable

app = App()
connect = lambda: sqlite3.connect(FOLDER / "db", timeout=30)

def pay(record, context):
    context.connection.execute("INSERT INTO paid VALUES (?)", [record.topic])
    context.send({out!r}, b"receipt")
    if record.offset == 2:
        raise ValueError

app.handler({topics[0]!r}, store=OffsetTable(connect), no_retry=ValueError)(pay)
app.handler({topics[1]!r}, store=IdTable(connect, id=lambda record: record.offset), no_retry=ValueError)(pay)
"""


@pytest.mark.parametrize("writes", [False, pytest.param(True, marks=pytest.mark.long)], ids=["dry", "--write"])
def test_only_with_write_does_it_keep_outputs_dead_letters_and_stores(scene, writes):
    topics, out = [scene.topic(1), scene.topic(1)], scene.kafka.create_topic(1)
    for topic in topics:
        scene.produce(keyed(4, 1), topic)
    scene.write_app(PAYMENTS.format(topics=topics, out=out))
    (scene.folder / "kafkasup.toml").write_text(f'brokers = "{scene.kafka.broker.address}"\ngroup = "{scene.group}"')
    with closing(sqlite3.connect(scene.folder / "db")) as db:
        db.execute("CREATE TABLE paid (topic)")
        flags, env = ["--from", "earliest", *["--write"] * writes], {"RECORDER": str(scene.folder)}
        with Terminal("dev", *flags, cwd=scene.folder, env=env) as terminal:
            wait_until(lambda: terminal.text().count("ok      pay") == 6, "each good record is handled")
            terminal.type(CTRL_C)
            assert terminal.wait() == 0
            shown = terminal.text()
        assert db.execute("SELECT count(*) FROM paid").fetchone() == (6 * writes,)
    assert len(scene.kafka.read(out)) == 6 * writes
    assert [f"{topic}-dlt" in scene.kafka.admin.list_topics().topics for topic in topics] == [writes] * 2
    assert (shown.count(f"{out}  receipt"), shown.count("to the dead-letter topic")) == (6, 2)


def test_a_dry_run_needs_no_transaction_no_right_to_write_and_no_output_topic(scene):
    scene.topic(1)
    scene.kafka.deny(out := scene.kafka.create_topic(1), "WRITE")
    scene.produce(keyed(1, 1))
    sends = f"[context.send(topic, b'x') for topic in ({out!r}, 'not-made-yet')]"
    scene.write_app(f"app = App()\napp.handler()(lambda record, context: {sends})")
    with dev(scene, "--from", "earliest", "--exactly-once", *scene.kafka.login_flags()) as terminal:
        terminal.expect(f"unsent  {out}", "unsent  not-made-yet", "ok  ")
        terminal.type(CTRL_C)
        assert terminal.wait() == 0


def test_a_dry_run_registers_no_schema(scene, registry):
    scene.topic(1)
    scene.produce(keyed(1, 1))
    send = f"context.send({unique('out')!r}, 'x', encode=Avro(schema='\"string\"'))"
    scene.write_app(f"from kafkasup.schemas import Avro\napp = App()\napp.handler()(lambda record, context: {send})")
    with dev(scene, "--from", "earliest", *registry.flags) as terminal:
        terminal.expect("auto.register.schemas is false")
    assert not [path for path in registry.requests if "/versions" in path]
