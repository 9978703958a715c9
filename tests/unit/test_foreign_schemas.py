"""Schemas as Kafka Connect, Debezium and Java's tools register them."""

import io
import json
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import fastavro
import numpy
import pydantic
import pytest

from kafkasup import Record
from kafkasup.schemas import Avro, JsonSchema

MAY_DAY = datetime(2024, 5, 1, 12, 0, 0, 123456, UTC)
MICROS = 1_714_564_800_123_456


@pytest.fixture
def mock(mock_registry):
    return mock_registry


def dataclass_of(**fields):
    return make_dataclass("Row", list(fields.items()))


def model_of(**fields):
    return pydantic.create_model("Row", **{name: (kind, ...) for name, kind in fields.items()})


def row(mock, node, plain, **more):
    """It has an id of 1, and `it`. The bytes are written by the plain type alone."""
    fields = [{"name": "id", "type": "long"}, {"name": "it", "type": ["null", node], **more}]
    head = mock.register("rows-value", {"type": "record", "name": "Row", "fields": fields})
    fastavro.schemaless_writer(body := io.BytesIO(), node["type"], plain)
    return Record(topic="rows", value=head + b"\2\2" + body.getvalue())


def debezium(kind, name):
    return {"type": kind, "connect.version": 1, "connect.name": f"io.debezium.time.{name}"}


ORACLE_NUMBER = {"type": "bytes", "logicalType": "decimal", "precision": 64, "scale": 127}
CONNECT_DECIMAL = {"connect.name": "org.apache.kafka.connect.data.Decimal"}


@pytest.mark.parametrize("type_of", [dataclass_of, model_of])
@pytest.mark.parametrize(
    ("node", "plain", "wanted"),
    [
        (debezium("int", "Date"), 19844, date(2024, 5, 1)),
        (debezium("int", "Date"), 19844, datetime(2024, 5, 1)),
        (debezium("int", "Date"), 19844, 19844),
        (debezium("long", "Timestamp"), -1000, datetime(1969, 12, 31, 23, 59, 59, tzinfo=UTC)),
        (debezium("long", "MicroTimestamp"), MICROS, MAY_DAY),
        (debezium("long", "NanoTimestamp"), MICROS * 1000, MAY_DAY),
        (debezium("int", "Time"), 1500, time(0, 0, 1, 500_000)),
        (debezium("long", "MicroTime"), 1500, time(0, 0, 0, 1500)),
        (debezium("long", "MicroDuration"), 1500, timedelta(microseconds=1500)),
        ({"type": "int", "connect.name": "org.apache.kafka.connect.data.Date"}, 19844, date(2024, 5, 1)),
        ({"type": "long", "logicalType": "timestamp-nanos"}, MICROS * 1000, MAY_DAY),
        ({"type": "long", "logicalType": "timestamp-millis"}, 253402318799000, 253402318799000),
        ({"type": "bytes", "connect.parameters": {"scale": "2"}} | CONNECT_DECIMAL, b"\x07\xcf", Decimal("19.99")),
        (ORACLE_NUMBER | CONNECT_DECIMAL, (5 * 10**127).to_bytes(54), Decimal(5)),
        (ORACLE_NUMBER, b"\5", b"\5"),
        ({"type": "bytes", "logicalType": "decimal"}, b"\5", b"\5"),
        ({"type": "string", "logicalType": "date"}, "a", "a"),
    ],
)
def test_a_value_is_read_as_what_it_stands_for_and_written_back(mock, type_of, node, plain, wanted):
    codec, record = Avro(type_of(id=int, it=type(wanted) | None)), row(mock, node, plain)
    assert (read := codec.decode(record)).it == wanted
    assert codec.encode(read, "rows") == record.value


@pytest.mark.parametrize(
    ("node", "plain", "wanted"),
    [
        (debezium("long", "MicroTimestamp"), MICROS, MAY_DAY),
        (debezium("long", "NanoTimestamp"), MICROS * 1000 + 1, MICROS * 1000 + 1),
        (debezium("long", "MicroTime"), -1, -1),
        ({"type": "long", "logicalType": "timestamp-millis"}, 253402318799000, 253402318799000),
    ],
)
def test_a_dict_has_the_number_where_python_cannot_hold_the_time(mock, node, plain, wanted):
    assert (read := Avro().decode(record := row(mock, node, plain))) == {"id": 1, "it": wanted}
    assert Avro().encode(read, "rows") == record.value


def test_a_decimal_with_more_digits_than_its_schema_says_is_not_rounded(mock):
    record = row(mock, {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 1}, b"\x30\x39")
    assert Avro().decode(record)["it"] == Decimal("1234.5")


@pytest.mark.parametrize("type_of", [dataclass_of, model_of])
def test_a_time_out_of_range_fails_only_a_type_that_has_the_field(mock, type_of):
    record = row(mock, {"type": "long", "logicalType": "timestamp-millis"}, 253402318799000)
    assert Avro(type_of(id=int)).decode(record).id == 1
    with pytest.raises(ValueError, match=r"\$\.it|it: "):
        Avro(type_of(id=int, it=datetime)).decode(record)


@pytest.mark.parametrize("default", [1.5, "a", {}])
def test_a_default_that_does_not_fit_is_passed_over(mock, default):
    record = row(mock, {"type": "long"}, 7, default=default)
    same = mock.versions[0]["schema"]
    assert Avro().decode(record) == Avro(schema=same).decode(record) == {"id": 1, "it": 7}
    assert Avro().encode({"id": 1, "it": 7}, "rows") == record.value
    with pytest.raises(ValueError, match="Field it is missing"):
        Avro().encode({"id": 1}, "rows")


@pytest.mark.parametrize(
    ("more", "body", "value"),
    [
        ({"connect.name": "id"}, b"\2a", b"\2a"),
        ({"connect.name": "id"}, b"\xff\0", b"\xff\0"),
        ({"logicalType": "decimal", "precision": 4, "scale": 2}, b"\x07\xcf", Decimal("19.99")),
    ],
)
def test_bytes_at_the_top_have_no_length_whatever_their_properties(mock, more, body, value):
    data = mock.register("ids-value", {"type": "bytes", **more}) + body
    assert Avro().decode(Record(topic="ids", value=data)) == value
    assert Avro(type(value)).encode(value, "ids") == data


def test_a_readers_schema_applies_to_booleans_enums_and_unions(mock):
    def schema(*fields):
        return {"type": "record", "name": "Row", "fields": list(fields)}

    flag = {"name": "flag", "type": ["null", "boolean"]}
    state = {"type": "enum", "name": "State", "symbols": ["new", "paid", "lost"]}
    written = schema(flag, {"name": "state", "type": state}, {"name": "gone", "type": ["boolean", "State"]})
    fewer = state | {"symbols": ["paid", "new"], "default": "new"}
    wanted = schema(flag, {"name": "state", "type": fewer}, {"name": "is", "type": "boolean", "default": True})
    for given, read in ("paid", "paid"), ("lost", "new"):
        data = Avro(schema=written).encode({"flag": False, "state": given, "gone": "lost"}, "rows")
        assert Avro(schema=wanted).decode(Record(value=data)) == {"flag": False, "state": read, "is": True}


@pytest.mark.parametrize(
    ("union", "default", "wanted"),
    [(["double", "null"], None, None), (["null", debezium("int", "Date")], 19844, date(2024, 5, 1))],
)
def test_a_readers_default_may_be_of_a_later_branch(mock, union, default, wanted):
    schema = {"type": "record", "name": "Row", "fields": [{"name": "new", "type": union, "default": default}]}
    assert Avro(schema=schema).decode(row(mock, {"type": "long"}, 7)) == {"new": wanted}


def test_avro_writes_numpys_numbers_and_arrays(mock):
    codec = Avro(dataclass_of(n=int, mean=float | None, is_set=bool, all=list[float]))
    value = {"n": numpy.int8(1), "mean": numpy.float32(1.5), "is_set": numpy.True_, "all": numpy.ones(2)}
    assert Avro().decode(Record(value=codec.encode(value, "rows"))) == value | {"all": [1.0, 1.0]}


@dataclass
class Part:
    note: str | None = None


@dataclass
class Order:
    id: str
    note: str | None = None
    total: Decimal | None = None
    parts: list[Part] | None = None
    unheard_of: str | None = None


PART = {"oneOf": [{"type": "integer"}, {"type": "object", "properties": {"note": {"type": "string"}}}]}
ORDER = {
    "properties": {
        "id": {"type": "string"},
        "note": {"type": "string"},
        "total": {"type": "number"},
        "parts": {"type": ["array", "null"], "items": PART},
        "prices": {"additionalProperties": {"type": "number"}},
    },
    "required": ["id"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    "kind",
    [Order, pydantic.create_model("Order", **{it.name: (it.type, None) for it in Order.__dataclass_fields__.values()})],
)
@pytest.mark.parametrize("body", [b'{"id":"b","parts":null}', b'{"id":"b","total":19.99,"parts":[{},{"note":"a"}]}'])
def test_what_was_read_as_json_can_be_written_with_the_same_schema(mock, kind, body):
    record = Record(topic="orders", value=mock.register("orders-value", ORDER, "JSON") + body)
    assert JsonSchema(kind).encode(JsonSchema(kind).decode(record), "orders") == record.value


@pytest.mark.parametrize("value", [{"id": None}, {"id": "b", "total": "19.99"}, {"id": "b", "prices": {"a": None}}])
def test_json_that_says_something_else_is_still_refused(mock, value):
    with pytest.raises(ValueError, match="breaks the schema's rule"):
        JsonSchema(schema=ORDER).encode(value, "orders")


def test_a_json_reference_is_found_beside_the_schemas_id(mock):
    mock.register("cents", {"type": "integer"}, "JSON")
    customer = {"$id": "https://shop.example/people/c.json", "properties": {"owes": {"$ref": "../cents.json"}}}
    mock.register("customer", customer, "JSON", {"../cents.json": "cents"})
    order = {"$id": "https://shop.example/orders/o.json", "properties": {"by": {"$ref": "c.json"}}}
    head = mock.register("orders-value", order, "JSON", {"c.json": "customer"})
    assert JsonSchema().decode(Record(value=head + b'{"by": {"owes": 1}}')) == {"by": {"owes": 1}}
    with pytest.raises(ValueError, match="owes/type"):
        JsonSchema().decode(Record(value=head + b'{"by": {"owes": "a"}}'))


def test_a_json_pattern_may_name_unicode_classes(mock):
    schema = {"patternProperties": {r"^\p{Lu}": {"pattern": r"^(?<word>\p{L}+)$"}}, "additionalProperties": False}
    codec = JsonSchema(schema=schema)
    data = codec.encode({"É": "Zoë"}, "names")
    assert codec.decode(Record(value=data)) == {"É": "Zoë"}
    for value in {"É": "Z0"}, {"é": "Zoë"}:
        with pytest.raises(ValueError, match="breaks the schema's rule"):
            codec.decode(Record(value=data[:5] + json.dumps(value).encode()))


def test_a_readers_schema_applies_to_the_writers_references(mock):
    def record_of(name, **fields):
        return {"type": "record", "name": name, "fields": [{"name": key, "type": it} for key, it in fields.items()]}

    day = {"type": "int", "logicalType": "date"}
    mock.register("paid", record_of("shop.Paid", on=day, by="string"))
    written = record_of("shop.Event", first="Paid", last=["null", "Paid"])
    head = mock.register("events-value", written, references={"shop.Paid": "paid"})
    wanted = record_of("shop.Event", last=["null", record_of("Paid", on=day)], first="Paid")
    paid = {"on": date(1970, 1, 2)}
    assert Avro(schema=wanted).decode(Record(value=head + b"\2\0" + b"\2\2\0")) == {"first": paid, "last": paid}
