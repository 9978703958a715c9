"""`kafkasup send` and `kafkasup tail`."""

import json
import subprocess
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from kafkasup import Record
from kafkasup.schemas import Avro, Protobuf
from tests.support.kafka import unique
from tests.support.registry import generated
from tests.support.supervisor import KAFKASUP, clean_environ
from tests.support.terminal import CTRL_C, Terminal


def run(scene, *arguments, typed=b""):
    command = [*KAFKASUP, *map(str, arguments), "-b", scene.kafka.broker.address]
    return subprocess.run(command, cwd=scene.folder, env=clean_environ(), input=typed, capture_output=True, timeout=90)


def succeed(scene, *arguments, typed=b""):
    done = run(scene, *arguments, typed=typed)
    assert done.returncode == 0, done.stderr
    return done.stdout


def tail(scene, *arguments):
    return [json.loads(line) for line in succeed(scene, "tail", "--json", *arguments).splitlines()]


def contents(scene, topic):
    return [(each.key(), each.headers(), each.value()) for each in scene.kafka.read(topic)]


def test_lines_as_an_editor_saves_them_become_records(scene):
    topic = unique("new")
    assert b"--create-topic" in run(scene, "send", topic).stderr
    typed = '\ufeffone\r\n\r\n {"é": 2}\r\nlast'.encode()
    said = succeed(scene, "send", topic, "--create-topic", "--key", "k", "--header", "a=b=c", typed=typed)
    assert b"Sent 3 records" in said
    assert contents(scene, topic) == [(b"k", [("a", b"b=c")], it.encode()) for it in ("one", ' {"é": 2}', "last")]


def test_json_carries_any_record_back_and_no_byte_of_it_reaches_the_terminal(scene):
    source, copy = scene.topic(1), scene.topic(1)
    nasty = b"\x1b]0;x\x07\x7f\n\xc2\x9b"
    headers = [("a", b"1"), ("a", b"\xff"), ("none", None), ("\x1b", b"")]
    values = [bytes(range(256)), nasty, b"", None, b"null", b'{"a":  1}', "\ufeff".encode()]
    scene.produce([{"key": value, "value": value, "headers": headers} for value in values])
    as_json, as_text = succeed(scene, "tail", source, "--json"), succeed(scene, "tail", source)
    for printed in (as_json, as_text):
        lines = printed.decode().split("\n")
        assert len(lines) == len(values) + 1 and all(map(str.isprintable, lines))
    succeed(scene, "send", copy, "--json", typed=as_json)
    assert contents(scene, copy) == contents(scene, source)


@pytest.mark.parametrize(
    ("flags", "line", "said"),
    [
        ([], "two".encode("utf-16"), b"not text in UTF-8"),
        ([], b"x" * 3000, b"too large for topic"),
        (["--json"], b'{"id": 2}', b"unknown field `id`"),
    ],
    ids=["UTF-16", "too large", "no record"],
)
def test_a_bad_line_stops_it_and_the_lines_before_are_sent(scene, flags, line, said):
    topic = scene.topic(1, max_message_bytes=2000)
    done = run(scene, "send", topic, *flags, typed=b'{"value":1}\n' + line + b'\n{"value":3}\n')
    assert (done.returncode, said in done.stderr) == (1, True), done.stderr
    assert b"Stopped at line 2, after sending 1 record." in done.stderr
    assert len(contents(scene, topic)) == 1


@pytest.mark.long
@pytest.mark.own_broker
def test_last_counts_records_and_not_offsets_and_an_open_transaction_does_not_hang_it(scene):
    topic = scene.topic(3)
    producer = scene.kafka.producer(**{"transactional.id": unique("t")})
    producer.init_transactions()
    for number in range(8):
        producer.begin_transaction()
        scene.kafka.produce(topic, [{"value": str(number), "partition": 0}] * (1 if number < 5 else 9), producer)
        if number < 7:
            producer.commit_transaction() if number < 5 else producer.abort_transaction()
    scene.produce([{"value": f"other-{n}", "partition": 1} for n in range(4)])
    groups = scene.kafka.admin.list_consumer_groups().result().valid
    assert [each["value"] for each in tail(scene, topic, "--last", 3)] == [*"234", "other-1", "other-2", "other-3"]
    assert [each["value"] for each in tail(scene, topic, "--from", "-1h", "-p", 0)] == [*"01234"]
    assert b"transaction" in run(scene, "tail", topic).stderr
    assert len(scene.kafka.admin.list_consumer_groups().result().valid) <= len(groups)
    producer.abort_transaction()


def test_follow_shows_what_is_typed_as_it_is_typed(scene):
    topic, flags = scene.topic(2), ("-b", scene.kafka.broker.address)
    scene.produce([{"value": "old"}])
    with Terminal("tail", topic, "-f", *flags, cwd=scene.folder) as reader:
        reader.expect("old")
        with Terminal("send", topic, *flags, cwd=scene.folder) as writer:
            writer.type("new\n")
            reader.expect("new")
            writer.type("\x04")
            assert writer.wait() == 0
        reader.type(CTRL_C)
        assert reader.wait() == 0


def test_tail_needs_no_right_to_any_group(scene):
    topic = scene.topic(1)
    scene.produce([{"value": "one"}])
    flags = scene.kafka.login_flags()
    scene.kafka._add_acl("GROUP", scene.group, "ALL", "DENY")
    with Terminal("tail", topic, "-f", "-g", scene.group, *flags, cwd=scene.folder) as reader:
        reader.expect("one")
        scene.produce([{"value": "two"}])
        reader.expect("two")


AVRO = {
    "type": "record",
    "name": "Payment",
    "fields": [
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
        {"name": "at", "type": ["null", {"type": "long", "logicalType": "timestamp-millis"}]},
        {"name": "seal", "type": "bytes"},
    ],
}
PROTO = (
    'syntax = "proto3"; package shop; message Other {} message Parcel { enum S { NEW = 0; SENT = 1; } S state = 1; }'
)


@pytest.mark.long
def test_registry_formats_go_in_and_come_out_as_json(scene, registry):
    def through(form, schema, value, *flags):
        topic = scene.topic(1)
        (scene.folder / "schema").write_text(schema)
        arguments = "send", topic, "--format", form, "--schema", "schema", *flags, *registry.flags
        succeed(scene, *arguments, typed=json.dumps(value).encode())
        (line,) = tail(scene, topic, *registry.flags)
        assert line["value"] == value
        return topic, line, Record(value=scene.kafka.read(topic)[0].value())

    through("json-schema", '{"$schema": "http://json-schema.org/draft-07/schema#", "required": ["id"]}', {"id": 1})
    *_, record = through("protobuf", PROTO, {"state": "SENT"}, "--message", "Parcel")
    assert Protobuf(generated(scene.folder, parcel=PROTO).Parcel).decode(record).state == 1

    payment = {"amount": "19.99", "at": "2026-01-31T12:00:00Z", "seal": "/w=="}
    topic, line, record = through("avro", json.dumps(AVRO), payment)
    at = datetime(2026, 1, 31, 12, tzinfo=UTC)
    assert Avro().decode(record) == {"amount": Decimal("19.99"), "at": at, "seal": b"\xff"}
    again = "send", topic, "--json", *registry.flags
    succeed(scene, *again, typed=json.dumps(line).encode())
    edited = json.dumps(line | {"value": payment | {"amount": 5.5}}).encode()
    assert b"pass --format" in run(scene, *again, typed=edited).stderr
    succeed(scene, *again, "--format", "avro", typed=edited)
    amounts = [each["value"]["amount"] for each in tail(scene, topic, *registry.flags)]
    assert amounts == ["19.99", "19.99", "5.50"]

    registry.cut()
    done = run(scene, "tail", topic, *registry.flags)
    assert [b"\\x00" in line for line in done.stdout.splitlines()] == [True] * 3
    assert done.returncode == 0 and done.stderr.count(b"shown as bytes") == 1


def test_a_line_of_kcat_goes_into_a_new_compacted_topic_with_its_time(scene):
    topic = unique("new")
    line = (
        '{"topic":"t","partition":7,"offset":9,"tstype":"create","ts":1700000000123,"broker":1,'
        '"headers":["a","1","a",null],"key":"k","payload":"{\\"id\\": 1}"}\n'
        '{"ts":1700000000456,"headers":{"b":["1","2"]},"key":"k","payload":null}\n'
        '{"timestamp":1700000000789,"headers":null,"key":"k","value":"ours"}'
    )
    flags = "--json", "--keep-time", "--create-topic", "--partitions", 3, "--compact"
    succeed(scene, "send", topic, *flags, typed=line.encode())
    assert contents(scene, topic) == [
        (b"k", [("a", b"1"), ("a", None)], b'{"id": 1}'),
        (b"k", [("b", b"1"), ("b", b"2")], None),
        (b"k", None, b"ours"),
    ]
    assert [each.timestamp()[1] % 1000 for each in scene.kafka.read(topic)] == [123, 456, 789]
    assert len(scene.kafka.ends(topic)) == 3
    done = run(scene, "send", topic, "--create-topic", "--partitions", 2, typed=b"no key")
    assert (b"keeps its number of partitions: 3" in done.stderr, b"is compacted" in done.stderr) == (True, True)


def test_tail_takes_a_count_from_a_place_and_one_key_and_tells_a_pipe_what_it_left_out(scene):
    topic = scene.topic(2)
    scene.produce([{"key": "rare" if n in (1, 3, 50) else "k", "value": str(n), "partition": 0} for n in range(200)])
    scene.produce([{"key": "rare", "value": "other", "partition": 1}])

    def values(*flags):
        return [each["value"] for each in tail(scene, topic, *flags)]

    assert values("--from", 5, "-n", 3) == ["5", "6", "7"]
    assert values("--from", 2, "--last", 3, "--key", "rare") == ["3", "50"]
    assert values("--key", "rare", "-n", 2) == ["3", "50", "other"]
    told = [b"only the last 10" in run(scene, "tail", topic, *flags).stderr for flags in ([], ["-n", 10], ["-p", 1])]
    assert told == [True, False, False]


@pytest.mark.long
def test_tail_shows_what_is_nested_too_deeply_as_bytes(scene, registry):
    topic = scene.topic(1)
    (scene.folder / "schema").write_text('{"$schema": "http://json-schema.org/draft-07/schema#"}')
    succeed(scene, "send", topic, "--format", "json-schema", "--schema", "schema", *registry.flags, typed=b"1")
    frame = scene.kafka.read(topic)[0].value()[:5]
    scene.produce([{"value": frame + b"[" * depth + b"]" * depth} for depth in (100, 950, 990, 100_000)])
    lines = tail(scene, topic, *registry.flags)
    assert [isinstance(each.get("value"), list) for each in lines] == [False, True, False, False, False]
    assert len(succeed(scene, "tail", topic, *registry.flags).splitlines()) == 5


@pytest.mark.long
def test_send_finds_what_a_schema_imports_beside_its_file(scene, mock_registry):
    topic, flag = scene.topic(1), f"-Xschema.registry.url={mock_registry.url}"
    (folder := scene.folder / "protos").mkdir()
    (folder / "sum.proto").write_text('syntax = "proto3"; message Sum { int32 cents = 1; }')
    (folder / "bill.proto").write_text('syntax = "proto3"; import "sum.proto"; message Bill { Sum total = 1; }')
    flags = "--format", "protobuf", "--schema", "protos/bill.proto", flag
    succeed(scene, "send", topic, *flags, typed=b'{"total": {"cents": 5}}')
    assert [each["value"] for each in tail(scene, topic, flag)] == [{"total": {"cents": 5}}]
