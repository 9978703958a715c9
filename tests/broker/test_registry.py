"""The formats against a real registry, and against Confluent's own serializers."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, make_dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pydantic
import pytest
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from kafkasup import Record
from kafkasup.schemas import Avro, JsonSchema, Protobuf, RegistryError
from kafkasup.shared.api.codec import Codec
from kafkasup.shared.schemas.client import Client
from kafkasup.shared.schemas.schema import Schema
from tests.support.kafka import unique
from tests.support.registry import generated
from tests.support.waiting import wait_until

BY_TOPIC = {"subject.name.strategy": lambda context, _: f"{context.topic}-{context.field}"}
NOON = datetime(2030, 5, 1, 12, tzinfo=UTC)
MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}


class Payment(pydantic.BaseModel):
    id: str
    amount: Decimal
    at: datetime
    note: str | None = None


@dataclass
class Line:
    sku: str
    count: int = 1


def record_of(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": it} for key, it in fields.items()]}


PAYMENT = record_of("shop.Payment", id="string", amount=MONEY, at={"type": "long", "logicalType": "timestamp-millis"})
PAID = Payment(id="p", amount=Decimal("-19.99"), at=NOON)


@pytest.fixture
def topic():
    return unique("topic")


@pytest.fixture
def where(topic):
    return SerializationContext(topic, "value")


def eventually(call):
    """What the registry said last is believed for a second."""

    def tried():
        try:
            return call()
        except (ValueError, TypeError):
            return None

    return wait_until(tried, "the registry is asked again", 10)


@pytest.mark.parametrize(
    ("schema", "value"),
    [(PAYMENT, PAID.model_dump(exclude={"note"})), ({"type": "string"}, "é"), ({"type": "bytes"}, b"\1\2")],
)
def test_avro_is_byte_for_byte_confluents(registry, topic, where, schema, value):
    theirs = AvroSerializer(registry.client(), json.dumps(schema), conf=BY_TOPIC)(value, where)
    assert Avro().decode(Record(value=theirs)) == value
    assert Avro().encode(value, topic) == Avro(schema=schema).encode(value, topic) == theirs


def test_confluent_reads_and_writes_a_derived_avro_schema(registry, topic, where):
    ours = Avro(Payment).encode(PAID, topic)
    assert AvroDeserializer(registry.client(), conf=BY_TOPIC)(ours, where) == PAID.model_dump()
    latest = BY_TOPIC | {"use.latest.version": True, "auto.register.schemas": False}
    theirs = AvroSerializer(registry.client(), conf=latest)(PAID.model_dump(), where)
    assert Avro(Payment).decode(Record(value=theirs)) == PAID


def test_a_new_field_is_refused_until_the_subject_has_it(registry, topic):
    first = registry.register(f"{topic}-value", PAYMENT)
    old = Avro().encode(PAID.model_dump(exclude={"note"}), topic)
    with pytest.raises(ValueError, match=f"schema {first} of subject {topic}-value. Field note is not in the schema"):
        Avro(Payment).encode(noted := PAID.model_copy(update={"note": "hi"}), topic)
    note = {"name": "note", "type": ["null", "string"], "default": None}
    second = registry.register(f"{topic}-value", PAYMENT | {"fields": [*PAYMENT["fields"], note]})
    new = eventually(lambda: Avro(Payment).encode(noted, topic))
    assert int.from_bytes(new[1:5]) == second
    assert [Avro(Payment).decode(Record(value=each)) for each in (old, new)] == [PAID, noted]
    assert Avro(schema=PAYMENT).decode(Record(value=new)) == PAID.model_dump(exclude={"note"})


def test_a_version_that_the_app_does_not_fit_leaves_it_writing(registry, topic):
    before = Avro(Line).encode(Line("a"), topic)
    second = registry.register(f"{topic}-value", record_of("Line", colour="string"))

    def meets_the_new_version():
        with pytest.raises(ValueError) as caught:
            Avro(Line).encode({"size": 1}, topic)
        return f"schema {second} " in str(caught.value)

    wait_until(meets_the_new_version, "it reads the new version", 10)
    assert Avro(Line).encode(Line("a"), topic) == before


def test_a_given_schema_becomes_a_version_if_the_registry_allows_it(registry, topic):
    Avro(Line).encode(Line("a"), topic)
    registry.client().set_compatibility(f"{topic}-value", "BACKWARD")
    wider = make_dataclass("Line", [("colour", str, "red")], bases=(Line,))
    data = Avro(wider, schema=Avro(wider).schema).encode(wider("a"), topic)
    assert int.from_bytes(data[1:5]) == registry.client().get_latest_version(f"{topic}-value").schema_id
    with pytest.raises(ValueError, match=r"refuses to register the app's schema .*Incompatible"):
        Avro(schema=record_of("Line", sku="long")).encode({"sku": 1}, topic)


def test_subjects_and_what_is_said_when_there_is_none(registry, topic, monkeypatch):
    Avro(str).encode("k", topic, is_key=True)
    Avro(Line, subject="{topic}-Line").encode(Line("a"), topic)
    with pytest.raises(TypeError, match=f"Subject {topic}-value has no schema. .* give a type or schema="):
        Avro().encode({"sku": "a"}, topic)
    monkeypatch.setattr(Codec, "_registry", registry.settings | {"auto.register.schemas": "false"})
    with pytest.raises(ValueError, match=r"auto\.register\.schemas is false"):
        Avro(Line).encode(Line("a"), topic)
    assert Avro(schema='"string"').encode("k", topic, is_key=True)[5:] == b"\2k"
    assert {it for it in registry.client().get_subjects() if topic in it} == {f"{topic}-key", f"{topic}-Line"}


def test_avro_references_and_a_topic_of_several_types(registry, topic, where):
    registry.register(f"{topic}.m", record_of("shop.Money", units=MONEY))
    for name in "Paid", "Refunded":
        schema = record_of(f"shop.{name}", gross="shop.Money", net="Money")
        registry.register(f"{topic}.{name}", schema, references={"shop.Money": f"{topic}.m"})
    references = {f"shop.{name}": f"{topic}.{name}" for name in ("Paid", "Refunded")}
    registry.register(f"{topic}-value", record_of("shop.Event", it=list(references)), references=references)
    refunded = make_dataclass("Refunded", [("gross", dict), ("net", dict)])({"units": 2}, {"units": Decimal("1.5")})
    ours = Avro().encode({"it": refunded}, topic)
    assert Avro().decode(Record(value=ours)) == {"it": vars(refunded)}
    theirs = AvroDeserializer(registry.client(), return_record_name=True, conf=BY_TOPIC)
    assert theirs(ours, where) == {"it": ("shop.Refunded", vars(refunded))}


@pytest.mark.parametrize(("kind", "value"), [(Payment, PAID), (Line, Line("é", 2))])
def test_json_both_ways(registry, topic, where, kind, value):
    ours = JsonSchema(kind).encode(value, topic)
    read = JSONDeserializer(None, schema_registry_client=registry.client(), conf=BY_TOPIC)(ours, where)
    assert read == json.loads(ours[5:])
    theirs = JSONSerializer(JsonSchema(kind).schema, registry.client(), conf=BY_TOPIC)(read, where)
    assert JsonSchema(kind).decode(Record(value=theirs)) == value


def test_json_references(registry, topic):
    draft = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    registry.register(f"{topic}.m", draft | {"properties": {"units": {"multipleOf": 0.01}}}, "JSON")
    order = draft | {"properties": {"total": {"$ref": "money.json"}}}
    registry.register(f"{topic}-value", order, "JSON", {"money.json": f"{topic}.m"})
    value = {"total": {"units": 19.99}, "more": 1}
    assert JsonSchema().decode(Record(value=JsonSchema().encode(value, topic))) == value
    with pytest.raises(ValueError, match="units/multipleOf"):
        JsonSchema().encode({"total": {"units": 0.001}}, topic)


PRICES = 'syntax = "proto3"; package prices; message Money { int64 units = 1; string currency = 2; }'
ORDERS = """
    syntax = "proto3";
    package shop;
    import "google/protobuf/timestamp.proto";
    import "prices.proto";
    option java_package = "a;b{";  // message Hidden {}
    enum State { NEW = 0; PAID = 1; }
    message Refund { string id = 1; }
    /* message Hidden { } */
    message Order {
      reserved 9, 20 to 30;
      option deprecated = false;
      map<string, Line> by_sku = 1;
      message Line { string sku = 1; sint32 count = 2 [json_name = "n]"]; }
      repeated Line lines = 2;
      .prices.Money total = 3;
      google.protobuf.Timestamp at = 4;
      oneof paid_by { string card = 5; string iban = 0x6; }
      optional State state = 010;
    }
"""


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    return generated(tmp_path_factory.mktemp("protobuf"), prices=PRICES, orders=ORDERS)


@pytest.fixture
def order(orders):
    line = {"sku": "a", "count": 2}
    return orders.Order(by_sku={"a": line}, lines=[line], total={"units": 5}, at=NOON, iban="x", state="PAID")


def test_protobuf_is_byte_for_byte_confluents(registry, orders, order):
    for message in order, order.lines[0], orders.Refund(id="r"), orders.Refund(), order.total:
        kind, where = type(message), SerializationContext(unique("topic"), "value")
        ours = Protobuf(kind).encode(message, where.topic)
        assert ProtobufDeserializer(kind, BY_TOPIC, registry.client())(ours, where) == message
        theirs = ProtobufSerializer(kind, registry.client(), BY_TOPIC)(message, where)
        assert (theirs, Protobuf(kind).decode(Record(value=theirs))) == (ours, message)


def test_protobuf_with_a_schema_that_was_registered_as_text(registry, topic, orders, order):
    older = ORDERS.replace("message Refund { string id = 1; }", "").replace("string card = 5;", "int32 card = 5;")
    registry.register(f"{topic}.m", PRICES.replace("string currency = 2;", ""), "PROTOBUF")
    known = registry.register(f"{topic}-value", older, "PROTOBUF", {"prices.proto": f"{topic}.m"})
    data = (codec := Protobuf(orders.Order)).encode(order, topic)
    assert data == b"\0" + known.to_bytes(4) + b"\0" + order.SerializeToString()
    assert codec.decode(Record(value=data)) == order
    for message, said in [
        (orders.Order(card="4111"), "Field shop.Order.card is not in the schema"),
        (orders.Order(total={"currency": "EUR"}), "Field prices.Money.currency is not in the schema"),
        (orders.Refund(), "no message Refund"),
    ]:
        with pytest.raises(ValueError, match=said):
            Protobuf(type(message)).encode(message, topic)


def test_a_generated_class_becomes_a_version_when_it_is_given_as_the_schema(registry, topic, orders):
    registry.register(f"{topic}-value", PRICES.replace("string currency = 2;", ""), "PROTOBUF")
    money = orders.Order(total={"currency": "EUR"}).total
    for schema in PRICES, Protobuf(kind := type(money)).schema:
        data = Protobuf(kind, schema=schema).encode(money, topic)
        assert int.from_bytes(data[1:5]) == registry.client().get_latest_version(f"{topic}-value").schema_id
        assert Protobuf(kind).decode(Record(value=data)) == money


@pytest.mark.long
def test_workers_that_meet_a_new_subject_together_all_write(registry):
    def register(client):
        """The registry may stall under this, and a worker tries again. It must not be refused."""

        def tried():
            with contextlib.suppress(RegistryError):
                return client.register(subject, schema).id

        return wait_until(tried, "it is registered", 60)

    clients = [Client({"url": registry.url}) for _ in range(6)]
    with ThreadPoolExecutor(len(clients)) as pool:
        for _ in range(5):
            subject = unique("subject")
            schema = Schema("AVRO", json.dumps(record_of("Line", sku="string") | {"doc": subject}))
            assert len(set(pool.map(register, clients))) == 1


def test_protobuf_that_is_another_message_or_none(monkeypatch, orders):
    monkeypatch.setattr(Codec, "_registry", None)
    data = Protobuf(orders.Refund).encode(orders.Refund(), "refunds")
    for body, said in [
        (b"\0", "written as Refund, not Order"),
        (b"\2\x7e", "no message of its schema"),
        (b"", "no message of its schema"),
        (b"\xfe\xff\xff\xff\x0f", "no message of its schema"),
        (b"\2\2\x2a\xff\xff\xff\xff\x07", "no valid Order"),
    ]:
        with pytest.raises(ValueError, match=said):
            Protobuf(orders.Order).decode(Record(value=data[:5] + body))
    with pytest.raises(TypeError, match="of type Refund, not Order"):
        Protobuf(orders.Order).encode(orders.Refund(), "orders")


def test_a_schema_that_asks_for_encryption_is_not_used(registry, topic):
    rule = {"name": "hide", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT", "tags": ["PII"]}
    registry.answers[""] = 200, {"id": 1, "schema": '"string"', "ruleSet": {"domainRules": [rule]}}
    for codec in Avro(), Avro(schema="string"):
        with pytest.raises(ValueError, match="has rules"):
            codec.encode("4111", topic)
    with pytest.raises(ValueError, match="has rules"):
        Avro().decode(Record(value=b"\0\0\0\0\1\0"))
