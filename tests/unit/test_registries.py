"""What Confluent's server and Karapace do differently from the registry that the other tests run."""

import base64
import os
import subprocess
import sys
import time

import pytest
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

from kafkasup import App, Record, testing
from kafkasup.schemas import Avro, Protobuf, RegistryError
from kafkasup.shared.display import Display
from kafkasup.shared.schemas import questions, remote
from kafkasup.shared.schemas.as_json import JsonView
from tests.support.registry import generated

BY_TOPIC = {"subject.name.strategy": lambda context, _: f"{context.topic}-{context.field}"}


@pytest.fixture
def mock(mock_registry):
    return mock_registry


def record_of(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": it} for key, it in fields.items()]}


def shown(mock, record):
    return Display({"url": mock.url}).decoded(record, is_key=False)


def test_an_id_is_looked_up_in_the_context_of_its_topics_subject(mock):
    head = mock.register("refunds-value", record_of("Refund", refunded="long"))
    assert mock.register(":.eu:orders-value", record_of("Order", paid="long")) == head
    order, refund, other = (Record(topic=topic, value=head + b"\2") for topic in ("orders", "refunds", "other"))
    assert [Avro().decode(each) for each in (refund, order, refund)] == [{"refunded": 1}, {"paid": 1}, {"refunded": 1}]
    assert Avro(subject=":.eu:shop.Order").decode(other) == {"paid": 1}
    dead = Record(topic="orders-dlt", value=order.value, headers=[("kafka_dlt-original-topic", b"orders")])
    assert shown(mock, order) == shown(mock, dead) == [{"paid": 1}]


def test_a_reference_is_looked_up_in_its_schemas_context(mock):
    mock.register("money", record_of("Money", euros="long"))
    mock.register(":.us:money", record_of("Money", cents="long"))
    head = mock.register(":.us:orders-value", record_of("Order", total="Money"), references={"Money": "money"})
    assert Avro().decode(Record(topic="orders", value=head + b"\2")) == {"total": {"cents": 1}}
    assert Avro(subject=":.us:{topic}-value").encode({"total": {"cents": 1}}, "orders") == head + b"\2"


def test_the_rules_of_a_subject_in_a_context_count(mock):
    rule = {"name": "hide", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT", "tags": ["PII"]}
    mock.register("notes-value", '"string"')
    mock.register(":.us:cards-value", '"string"', ruleSet={"domainRules": [rule]})
    with pytest.raises(ValueError, match="has rules"):
        Avro(schema="string", subject=":.us:cards-value").encode("4111", "cards")


def test_a_format_drops_the_header_that_names_the_inputs_schema(mock):
    head = mock.register("in-value", record_of("Old", id="string"))
    new = record_of("New", cents="long", id="string")
    app = App()

    @app.handler("in", decode=Avro())
    def forward(record, context):
        context.send("out", record.data | {"cents": 5}, key=record.key, headers=record.headers, encode=Avro(schema=new))
        context.send("out", record.value, key="k", headers=dict(record.headers), encode_key=Avro(str))

    headers = [("__value_schema_id", head), ("__key_schema_id", head), ("type", b"paid")]
    encoded, as_it_was = testing.run(app, [Record(key=b"\2k", value=b"\2a", headers=headers)]).sent
    assert (encoded.headers, as_it_was.headers) == (headers[1:], headers[::2])
    where = SerializationContext("out", "value", encoded.headers)
    assert AvroDeserializer(mock.client(), conf=BY_TOPIC)(encoded.value, where) == {"cents": 5, "id": "a"}


@pytest.fixture
def later(monkeypatch):
    """Lets time pass for what is remembered of the registry's answers."""
    skipped_s = [0]

    class Clock:
        @staticmethod
        def monotonic():
            return time.monotonic() + sum(skipped_s)

    monkeypatch.setattr(questions, "time", Clock)
    monkeypatch.setattr(remote, "time", Clock, raising=False)
    return skipped_s.append


def outcome(head, topic="orders"):
    try:
        return Avro().decode(Record(topic=topic, value=head + b"\2"))
    except (RegistryError, ValueError) as error:
        return "waits" if isinstance(error, RegistryError) else "is bad"


def test_an_id_that_a_replica_lacks_for_a_moment_is_asked_for_again(mock, later):
    old, new = mock.register("orders-value", '"int"'), mock.register("orders-value", '"long"')
    mock.hides = lambda version: version["id"] == 2
    assert [outcome(old), outcome(new)] == [1, "waits"]
    later(2)
    assert outcome(new) == "waits"
    mock.hides = lambda version: False
    later(2)
    assert outcome(new) == 1


def test_it_is_an_outage_while_no_id_of_the_topic_resolves(mock, later):
    allowed, first, second = (mock.register(f"{topic}-value", '"int"') for topic in ("other", "orders", "orders"))
    mock.hides = lambda version: version["subject"] == "orders-value"
    for _ in range(3):
        assert [outcome(allowed, "other"), outcome(first)] == [1, "waits"]
        later(3600)
    mock.hides = lambda version: False
    assert outcome(first) == 1
    mock.hides = lambda version: True  # What the worker remembers is no evidence.
    for _ in range(3):
        assert [outcome(first), outcome(second)] == [1, "waits"]
        later(3600)


def test_an_unknown_id_among_good_ones_is_a_bad_record(mock, later):
    good, bad = mock.register("orders-value", '"int"'), b"\0\0\0\0\x63"
    assert [outcome(bad), outcome(good)] == ["waits", 1]
    later(6)
    assert [outcome(bad), outcome(good)] == ["is bad", 1]


def test_a_script_writes_with_the_real_registry_or_not_at_all(mock, tmp_path):
    def run_script():
        code = "from kafkasup.schemas import Avro; print(Avro(str).encode('a', 'orders').hex())"
        environ = {name: text for name, text in os.environ.items() if not name.startswith("KAFKASUP_")}
        options = {"cwd": tmp_path, "env": environ, "capture_output": True, "text": True, "timeout": 60}
        return subprocess.run([sys.executable, "-c", code], **options)

    refused = run_script()
    assert refused.stdout == "" and "schema.registry.url is not set" in refused.stderr
    mock.register("refunds-value", '"long"')
    (tmp_path / "kafkasup.toml").write_text(f'[client]\n"schema.registry.url" = "{mock.url}"')
    assert Avro().decode(Record(topic="orders", value=bytes.fromhex(run_script().stdout))) == "a"


CHANGES = """
    syntax = "proto3";
    package stock;
    message Change {
      map<string, string> labels = 1;
      message Added { int64 count = 1; }
      message Removed { int64 count = 1; }
    }
"""
SPELLED_OUT = CHANGES.replace(
    "map<string, string> labels = 1;",
    "repeated LabelsEntry labels = 1;"
    "message LabelsEntry { option map_entry = true; string key = 1; string value = 2; }",
)


@pytest.fixture(scope="module")
def change(tmp_path_factory):
    return generated(tmp_path_factory.mktemp("protobuf"), changes=CHANGES).Change


@pytest.mark.parametrize(("text", "first"), [(CHANGES, 0), (SPELLED_OUT, 1)], ids=["map", "spelled out"])
def test_messages_are_numbered_as_in_java(mock, change, text, first):
    mock.serialized[text] = base64.b64encode(change.DESCRIPTOR.file.serialized_pb).decode()
    head = mock.register("stock-value", text, "PROTOBUF")
    for index, (kind, other) in enumerate([(change.Added, change.Removed), (change.Removed, change.Added)], first):
        record = Record(topic="stock", value=head + bytes([4, 0, 2 * index]) + b"\x08\5")
        assert Protobuf(kind).encode(kind(count=5), "stock") == record.value
        assert Protobuf(kind).decode(record) == kind(count=5)
        with pytest.raises(ValueError, match=f"written as Change.{kind.__name__}"):
            Protobuf(other).decode(record)
    labelled = Record(topic="stock", value=Protobuf(change).encode(change(labels={"a": "b"}), "stock"))
    assert shown(mock, labelled) == [{"labels": {"a": "b"}}]


SUMS = 'syntax = "proto3"; package sums; message Sum { int64 cents = 1; }'
BILLS = 'syntax = "proto3"; package bills; import "sums.proto"; message Bill { sums.Sum total = 1; }'


def test_protobuf_with_an_import_on_karapace(mock, tmp_path):
    bill = generated(tmp_path, sums=SUMS, bills=BILLS).Bill(total={"cents": 5})
    mock.is_karapace = True
    mock.register("sums", SUMS, "PROTOBUF")
    data = mock.register("bills-value", BILLS, "PROTOBUF", {"sums.proto": "sums"}) + b"\0" + bill.SerializeToString()
    assert Protobuf(type(bill)).decode(Record(topic="bills", value=data)) == bill
    assert Protobuf(type(bill)).encode(bill, "bills") == data


def test_a_schema_that_protoc_refuses_costs_no_record_and_tail_says_why(mock, change, capsys):
    record = Record(topic="stock", value=mock.register("stock-value", BILLS, "PROTOBUF") + b"\0")
    with pytest.raises(RegistryError, match=r"sums\.proto"):
        Protobuf(change).decode(record)
    assert shown(mock, record) == [] and "sums.proto" in capsys.readouterr().err


def test_tail_knows_the_files_that_every_registry_has(mock):
    text = """
        syntax = "proto3";
        import "confluent/type/decimal.proto";
        import "google/type/money.proto";
        import "google/protobuf/timestamp.proto";
        message Price {
          confluent.type.Decimal net = 1 [(confluent.field_meta) = { params: [{ key: "scale", value: "2" }] }];
          google.type.Money gross = 2;
          google.protobuf.Timestamp at = 3;
        }
    """
    data = mock.register("prices-value", text, "PROTOBUF") + b"\0" + b"\n\2\x18\2" + b"\x12\2\x10\7"
    assert shown(mock, Record(topic="prices", value=data)) == [{"net": {"scale": 2}, "gross": {"units": "7"}}]


def test_send_registers_what_a_schema_imports_from_its_folder(mock, tmp_path):
    view = JsonView({"url": mock.url})
    with pytest.raises(RegistryError, match=r"sums\.proto"):
        view.schema_to_write("bills-value", "PROTOBUF", BILLS, tmp_path / "elsewhere")
    assert mock.versions == []
    (tmp_path / "sums.proto").write_text(SUMS)
    schema = view.schema_to_write("bills-value", "PROTOBUF", BILLS, tmp_path)
    data = view.write("bills-value", schema, value := {"total": {"cents": "5"}}, None)
    assert shown(mock, Record(topic="bills", value=data)) == [value]
    assert [each["subject"] for each in mock.versions] == ["sums.proto", "bills-value"]
