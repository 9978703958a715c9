"""A registry's formats in workers and commands."""

import base64
import textwrap
import time
from dataclasses import make_dataclass

import pytest

from kafkasup import Record
from kafkasup.schemas import Avro
from tests.support.registry import generated
from tests.support.supervisor import JSON
from tests.support.waiting import wait_until

APP = """
    from dataclasses import dataclass
    from kafkasup.schemas import Avro

    @dataclass
    class Order:
        id: int
        note: str = "none"

    app = App()

    @app.handler(decode=Avro(Order), decode_key=Avro(str))
    {kind} forward(record, context):
        if record.data.note == "bad" and not (FOLDER / "cured").exists():
            raise ValueError("not yet")
        context.send("{out}", record.data, key=record.key_data, encode=Avro(Order), encode_key=Avro(str))
"""
Old = make_dataclass("Order", [("id", int)])
New = make_dataclass("Order", [("id", int), ("note", str), ("more", bool)])


def produce(scene, values):
    topic, records = scene.topics[0], []
    for each in values:
        codec = Avro(schema=Avro(type(each)).schema)
        records.append({"key": Avro(str).encode(f"k{each.id}", topic, is_key=True), "value": codec.encode(each, topic)})
    scene.produce(records)


def sent(scene, out):
    records = [Record(key=each.key(), value=each.value()) for each in scene.kafka.read(out)]
    return {Avro().decode(each, is_key=True): Avro().decode(each)["note"] for each in records}


@pytest.mark.parametrize("kind", ["def", pytest.param("async def", marks=pytest.mark.long)])
def test_an_outage_of_the_registry_costs_no_record(scene, registry, kind):
    _, out = scene.topic(2), scene.kafka.create_topic(1)
    scene.write_app(APP.format(kind=kind, out=out))
    produce(scene, [Old(1)])
    supervisor = scene.start(*registry.flags, "--attempts", 2, "--retry-backoff-max", 0.2, *JSON)
    scene.wait_no_lag()
    produce(scene, [New(2, "new", True), Old(3)])
    scene.wait_no_lag()
    newer = make_dataclass("Order", [("note", str), ("id", int)])
    records = [newer("newer", 4), Old(5)]
    supervisor.wait_running()
    Avro(schema=Avro(newer).schema).encode(records[0], scene.topics[0])
    registry.cut()
    produce(scene, records)
    supervisor.wait_for_event("attempt_failed", attempt=5)
    wait_until(lambda: len(scene.kafka.read(out)) == 4, "a record of a known schema passes")
    registry.mend()
    scene.wait_no_lag()
    assert sent(scene, out) == {"k1": "none", "k2": "new", "k3": "none", "k4": "newer", "k5": "none"}
    assert scene.dead_letters() == {}
    assert supervisor.stop() == 0


@pytest.mark.long
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_registry_that_hangs_does_not_time_the_handler_out(scene, registry, kind):
    _, out = scene.topic(1), scene.kafka.create_topic(1)
    scene.write_app(APP.format(kind=kind, out=out))
    produce(scene, [Old(1)])
    registry.freeze()
    flags = "--handler-timeout", 3, "--attempts", 1, "-Xschema.registry.timeout=30", "--retry-backoff-max", 0.2
    supervisor = scene.start(*registry.flags, *flags)
    supervisor.wait_until_it_says("gave no answer in 1.5 s")
    registry.mend()
    scene.wait_no_lag()
    assert (sent(scene, out), scene.dead_letters()) == ({"k1": "none"}, {})


@pytest.mark.long
def test_a_reload_takes_up_a_corrected_login(scene, registry):
    _, out = scene.topic(1), scene.kafka.create_topic(1)
    scene.write_app(APP.format(kind="def", out=out))
    produce(scene, [Old(1)])
    registry.login = f"Basic {base64.b64encode(b'me:right').decode()}"
    (file := scene.folder / "client.properties").write_text("basic.auth.user.info=me:wrong")
    supervisor = scene.start(*registry.flags, "--properties", file, "--retry-backoff-max", 0.2)
    supervisor.wait_until_it_says("refuses the login")
    file.write_text("basic.auth.user.info=me:right")
    scene.succeed("reload")
    scene.wait_no_lag()
    registry.login = None
    assert (sent(scene, out), scene.dead_letters()) == ({"k1": "none"}, {})


@pytest.mark.long
def test_a_vendors_file_serves_check_start_and_replay(scene, registry):
    topic, out = scene.topic(1), scene.kafka.create_topic(1)
    scene.write_app(APP.format(kind="def", out=out))
    produce(scene, [Old(1), New(2, "bad", True), Old(3)])
    scene.produce([{"value": b"\0\0\x0f\xff\xff\2"}])
    produce(scene, [Old(4)])
    (scene.folder / "client.properties").write_text(
        textwrap.dedent(f"""
            bootstrap.servers={scene.kafka.broker.address}
            schema.registry.url={registry.url.replace("//", "//me:hunter2@")}
            basic.auth.credentials.source=URL
        """)
    )
    flags = "--properties", "client.properties"
    registry.login = "another"
    refused = scene.command("check", *flags, "-g", scene.group, "-t", topic)
    assert refused.returncode == 1
    assert f"error   registry  The schema registry at {registry.url} refuses" in refused.stdout
    registry.login = f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    checked = scene.succeed("check", *flags, "-g", scene.group, "-t", topic)
    assert f"ok      registry  The schema registry at {registry.url} answers." in checked
    supervisor = scene.start(*flags, "--log-level", "debug", "--retry-backoff-max", 0.2)
    scene.wait_no_lag()
    listed = scene.succeed("dlq", "list")
    assert "DecodeError: ValueError: The schema registry" in listed and "Dead letters of group" in listed
    assert sorted(scene.dead_letters()) == [(topic, 0, 1), (topic, 0, 3)]
    scene.open_gate("cured")
    # It has the registry and its login from the supervisor.
    assert "Replayed 1; 0 failed" in scene.succeed("dlq", "replay", "--id", f"{topic}:0:1")
    registry.login = None
    assert sent(scene, out) == {"k1": "none", "k2": "bad", "k3": "none", "k4": "none"}
    kept = b"".join(each.read_bytes() for each in supervisor.run_dir.rglob("*") if each.is_file())
    assert b"hunter2" not in kept + (supervisor.log() + checked + refused.stdout).encode()


@pytest.mark.parametrize("use", ["app.handler(decode=Avro())(lambda record: None)", "OUT = Avro(str)"])
def test_an_app_with_a_format_and_no_url_does_not_start(scene, use):
    scene.topic(1)
    scene.write_app(f"from kafkasup.schemas import Avro\n{'' if 'OUT' in use else 'app = App()'}\n{use}")
    supervisor = scene.start()
    assert supervisor.wait() == 78
    assert supervisor.says("schema.registry.url is not set")


@pytest.mark.long
def test_a_registry_that_denies_every_schema_costs_no_record_and_one_bad_id_costs_one(scene, mock_registry):
    topic, text = scene.topic(1), 'syntax = "proto3"; package counts; message Count { int64 n = 1; }'
    generated(scene.folder, counts=text)
    scene.write_app("""
        from counts_pb2 import Count
        from kafkasup.schemas import Protobuf

        app = App()
        app.handler(decode=Protobuf(Count))(lambda record: None)
    """)
    good, bad, denied = mock_registry.register(f"{topic}-value", text, "PROTOBUF"), b"\0\0\0\0\x63", []
    scene.produce([{"key": str(n), "value": (bad if n == 7 else good) + b"\0\x08\1"} for n in range(200)])
    mock_registry.hides = lambda _: not denied.append(time.monotonic())
    scene.start(f"-Xschema.registry.url={mock_registry.url}", "--attempts", 1, "--retry-backoff-max", 0.2)
    wait_until(lambda: denied and denied[-1] - denied[0] > 7, "it has asked for longer than one bad id would get")
    assert scene.dead_letters() == {}
    mock_registry.hides = lambda _: False
    scene.wait_no_lag()
    assert list(scene.dead_letters()) == [(topic, 0, 7)]
