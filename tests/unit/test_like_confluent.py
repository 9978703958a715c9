"""Each format reads what Confluent's serializer writes, and writes what Confluent's deserializer reads."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kafkasup import Record
from kafkasup.schemas import Avro, JsonSchema, Protobuf
from tests.support.registry import generated

BY_TOPIC = {"subject.name.strategy": lambda context, _: f"{context.topic}-{context.field}"}
WHERE = SerializationContext("orders", "value")
sharing_one_registry = settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])


def compare(ours, serializer, deserializer, value):
    """Returns what each wrote."""
    theirs, written = serializer(value, WHERE), ours.encode(value, "orders")
    assert ours.decode(Record(topic="orders", value=theirs)) == value
    assert deserializer(written, WHERE) == value
    return written, theirs


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def in_millis(moment):
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


LONGS = st.integers(-(2**63), 2**63 - 1)
CENTS = st.integers(-(10**12) + 1, 10**12 - 1).map(lambda cents: Decimal(cents).scaleb(-2))
INSTANTS = st.datetimes(timezones=st.just(UTC))
LINK = {"type": "record", "name": "Link", "fields": [{"name": "next", "type": ["null", "Link"]}]}
FIELDS = {
    "boolean": ("boolean", st.booleans()),
    "int": ("int", st.integers(-(2**31), 2**31 - 1)),
    "long": ("long", LONGS),
    "float": ("float", st.floats(width=32, allow_nan=False)),
    "double": ("double", st.floats(allow_nan=False)),
    "string": ({"type": "string", "avro.java.string": "String"}, st.text()),
    "bytes": ("bytes", st.binary()),
    "fixed": ({"type": "fixed", "name": "Pair", "size": 2}, st.binary(min_size=2, max_size=2)),
    "enum": ({"type": "enum", "name": "State", "symbols": ["new", "paid"]}, st.sampled_from(["new", "paid"])),
    "array": ({"type": "array", "items": "State"}, st.lists(st.sampled_from(["new", "paid"]))),
    "map": ({"type": "map", "values": ["null", "boolean"]}, st.dictionaries(st.text(), st.none() | st.booleans())),
    "union": (["null", "long", "string"], st.none() | LONGS | st.text()),
    "link": (LINK, st.recursive(st.just({"next": None}), lambda inner: st.fixed_dictionaries({"next": inner}))),
    "decimal": (logical("bytes", "decimal", precision=12, scale=2), CENTS),
    "money": (logical("fixed", "decimal", name="Money", size=8, precision=12, scale=2), CENTS),
    "more_money": (["null", "Money"], st.none() | CENTS),
    "uuid": (logical("string", "uuid"), st.uuids()),
    "date": (logical("int", "date"), st.dates()),
    "time_ms": (logical("int", "time-millis"), st.times().map(in_millis)),
    "time_us": (logical("long", "time-micros"), st.times()),
    "at_ms": (logical("long", "timestamp-millis"), INSTANTS.map(in_millis)),
    "at_us": (logical("long", "timestamp-micros"), INSTANTS),
    "local_us": (logical("long", "local-timestamp-micros"), st.datetimes()),
}
ORDER = {
    "type": "record",
    "name": "shop.Order",
    "fields": [{"name": name, "type": it[0]} for name, it in FIELDS.items()],
}


@sharing_one_registry
@given(st.fixed_dictionaries({name: values for name, (_, values) in FIELDS.items()}))
def test_avro(mock_registry, value):
    client = mock_registry.client()
    serializer = AvroSerializer(client, json.dumps(ORDER), conf=BY_TOPIC)
    compare(Avro(schema=ORDER), serializer, AvroDeserializer(client, conf=BY_TOPIC), value)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "bytes", "connect.name": "id"}, b"\2a"),
        (["null", "bytes"], b"\2a"),
        (logical("string", "uuid"), UUID(int=7)),
        ({"type": "array", "items": logical("int", "date")}, [date(1969, 12, 31)]),
        ({"type": "map", "values": logical("long", "time-micros")}, {"a": time(23, 59)}),
        (logical("long", "timestamp-millis"), datetime(1900, 1, 1, tzinfo=UTC)),
    ],
)
def test_avro_that_is_no_record_is_the_same_bytes(mock_registry, schema, value):
    client = mock_registry.client()
    serializer = AvroSerializer(client, json.dumps(schema), conf=BY_TOPIC)
    ours, theirs = compare(Avro(), serializer, AvroDeserializer(client, conf=BY_TOPIC), value)
    assert ours == theirs


def test_a_schema_that_confluent_names_in_a_header(mock_registry):
    conf, where = (
        BY_TOPIC | {"schema.id.serializer": header_schema_id_serializer},
        SerializationContext("a", "value", []),
    )
    data = AvroSerializer(mock_registry.client(), '"string"', conf=conf)("é", where)
    assert Avro().decode(Record(topic="a", value=data, headers=where.headers)) == "é"


JSON = st.recursive(
    st.none() | st.booleans() | LONGS | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@sharing_one_registry
@given(st.fixed_dictionaries({"id": st.text(), "more": JSON}))
def test_json_schema(mock_registry, value):
    client, schema = mock_registry.client(), json.dumps({"title": "Order", "properties": {"id": {"type": "string"}}})
    deserializer = JSONDeserializer(None, schema_registry_client=client, conf=BY_TOPIC)
    compare(JsonSchema(), JSONSerializer(schema, client, conf=BY_TOPIC), deserializer, value)


@pytest.fixture(scope="module")
def trips(tmp_path_factory):
    places = 'syntax = "proto3"; package places; message Place { string name = 1; }'
    text = f"""
        syntax = "proto3";
        package trips;
        import "places.proto";
        import "google/protobuf/timestamp.proto";
        message Trip {{
          map<string, places.Place> stops = 1;
          message Leg {{ sint64 metres = 1; }}
          google.protobuf.Timestamp at = 2;
        }}
        {" ".join(f"message Other{number} {{ bool is_set = 1; }}" for number in range(70))}
    """
    return generated(tmp_path_factory.mktemp("protobuf"), places=places, trips=text)


def test_protobuf_is_the_same_bytes(mock_registry, trips):
    client, trip = mock_registry.client(), trips.Trip(stops={"a": {"name": "é"}}, at={"seconds": 5})
    for value in trip, trips.Trip(), trips.Trip.Leg(metres=-1), trips.Other0(is_set=True), trips.Other69(is_set=True):
        kind = type(value)
        serializer, deserializer = (
            ProtobufSerializer(kind, client, BY_TOPIC),
            ProtobufDeserializer(kind, BY_TOPIC, client),
        )
        ours, theirs = compare(Protobuf(kind), serializer, deserializer, value)
        assert ours == theirs
