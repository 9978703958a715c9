"""The formats with the registry in memory, as an app's own tests use them."""

import enum
import io
import json
import subprocess
import sys
import traceback
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired
from uuid import UUID

import fastavro
import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typing_extensions import TypedDict

from kafkasup import App, DecodeError, Record, testing
from kafkasup.schemas import Avro, JsonSchema, Protobuf

NOON, ID = datetime(2030, 5, 1, 12, 0, 0, 123456, UTC), UUID(int=7)
SECRET = "4111111111111111"

pytestmark = pytest.mark.usefixtures("in_memory")


class State(enum.Enum):
    NEW = "new"
    PAID = "paid"


@dataclass
class Line:
    sku: str
    count: int = 1


@dataclass
class Plain:
    id: UUID
    amount: Decimal
    at: datetime
    day: date
    state: State
    lines: list[Line]
    tags: dict[str, float]
    gift: Line | None = None


Struct = msgspec.defstruct("Struct", list(Plain.__annotations__.items()), rename="upper")
Typed = TypedDict("Typed", Plain.__annotations__)
Model = pydantic.create_model("Model", **Plain.__annotations__)
FIELDS = vars(Plain(ID, Decimal("-19.99"), NOON, NOON.date(), State.PAID, [Line("é", 2)], {"a": 0.5}))


def record_of(name, *fields, **more):
    listed = [each if isinstance(each, dict) else {"name": each[0], "type": each[1]} for each in fields]
    return {"type": "record", "name": name, "fields": listed, **more}


def varint(number):
    fastavro.schemaless_writer(written := io.BytesIO(), "long", number)
    return written.getvalue()


def through(writer, value, reader=None):
    return (reader or writer).decode(Record(value=writer.encode(value, "orders")))


def refusal(call, *arguments):
    """The whole of what a log or a dead letter would show, apart from source lines."""
    with pytest.raises((TypeError, ValueError, msgspec.DecodeError)) as caught:
        call(*arguments)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize("form", [Avro, JsonSchema])
@pytest.mark.parametrize("kind", [Plain, Struct, Typed, Model])
def test_each_kind_of_type_comes_back_as_it_went(form, kind):
    assert through(form(kind), kind(**FIELDS)) == kind(**FIELDS)


def test_with_no_type_it_writes_any_object_and_reads_dicts_with_logical_types():
    read = through(Avro(), Plain(**FIELDS))
    assert read == FIELDS | {"state": "paid", "lines": [{"sku": "é", "count": 2}]}
    assert through(JsonSchema(), Line("a")) == {"sku": "a", "count": 1}
    assert "give a type or schema=" in refusal(Avro().encode, {"a": 1}, "never-written")


@pytest.mark.parametrize("form", [Avro, JsonSchema])
@pytest.mark.parametrize("is_async", [False, True])
def test_an_app_is_tested_with_no_server(form, is_async):
    app = App()

    def double(record, context):
        line = Line(record.key_data, record.data.count * 2)
        context.send("out", line, key=record.key_data, encode=form(Line), encode_key=form(str))

    async def double_later(record, context):
        double(record, context)

    app.handler("in", decode=form(Line), decode_key=form(str))(double_later if is_async else double)
    good = Record(key=form(str).encode("k", "in", is_key=True), value=form(Line).encode(Line("a", 2), "in"))
    outcome = testing.run(app, [good, Record(value=b"{}")])
    (sent,), ((_, error),) = outcome.sent, outcome.dead_letters
    assert (form(Line).decode(sent), form().decode(sent, is_key=True)) == (Line("k", 4), "k")
    assert isinstance(error, DecodeError) and "does not start with a schema id" in str(error)


@pytest.mark.parametrize("form", [Avro, JsonSchema])
def test_a_type_reads_older_and_newer_writers(form):
    older = make_dataclass("Line", [("sku", str)])
    newer = make_dataclass("Line", [("colour", str), ("sku", str), ("count", int)])
    assert through(form(older), older("a"), form(Line)) == Line("a", 1)
    assert through(form(newer), newer("red", "a", 3), form(Line)) == Line("a", 3)
    assert "colour" in refusal(through, form(Line), Line("a"), form(newer))


def test_a_given_schema_brings_its_aliases_promotions_and_defaults():
    money = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
    instant = {"type": "long", "logicalType": "timestamp-millis"}
    new = record_of(
        "Order",
        {"name": "total", "type": "double", "aliases": ["sum"]},
        {"name": "fee", "type": money, "default": "\u0000\u00ff"},
        {"name": "at", "type": [instant, "null"], "default": 1000},
    )
    wanted = {"total": 3.0, "fee": Decimal("2.55"), "at": datetime.fromtimestamp(1, UTC)}
    old = Avro(schema=record_of("Order", ("sum", "int"), ("gone", "string")))
    assert through(old, {"sum": 3, "gone": ""}, Avro(schema=new)) == wanted
    assert through(Avro(schema=new), {"total": 3}, Avro()) == wanted
    assert "cannot be read as the app's schema" in refusal(through, Avro(Line), Line(SECRET), Avro(schema=new))


def test_a_uuid_may_be_declared_as_text():
    assert through(Avro(Plain), Plain(**FIELDS), Avro(make_dataclass("Short", [("id", str)]))).id == str(ID)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"card": SECRET}, "Field card is not in the schema"),
        ({SECRET: 1}, "is not in the schema"),
        ({"gift": {"sku": "a", "card": SECRET}}, "Field gift.card is not in the schema"),
        ({"lines": [{"count": 1}]}, "Field lines.sku is missing"),
        ({"lines": [Line("a", 1.5)]}, "Field lines.count is of type float"),
        ({"lines": [Line("a", True)]}, "is of type bool"),
        ({"lines": [Line("a", 2**63)]}, "more than 64 bits"),
        ({"lines": SECRET}, "where the schema has an array"),
        ({"amount": 19.99}, "is of type float, where the schema has decimal"),
        ({"amount": Decimal(1) / 3}, "more than 9 decimal places"),
        ({"amount": Decimal("1e29")}, "29 digits before the point"),
        ({"amount": Decimal("NaN")}, "29 digits before the point"),
        ({"at": datetime(2030, 1, 1)}, "with a time zone"),
        ({"day": NOON}, "is of type datetime"),
        ({"state": SECRET}, "no symbol of enum State"),
        ({"id": SECRET}, "is no UUID"),
        ({"id": None}, "is of type NoneType"),
    ],
)
def test_avro_writes_nothing_that_would_lose_or_change_a_value(change, said):
    assert said in refusal(Avro(Plain).encode, FIELDS | change, "orders")


@given(st.decimals("-9999999999.9999", "9999999999.9999", places=4), st.sampled_from(["bytes", "fixed"]))
def test_a_decimal_is_exact(amount, kind):
    schema = {"type": kind, "logicalType": "decimal", "precision": 14, "scale": 4}
    codec = Avro(schema=schema | ({"name": "Money", "size": 8} if kind == "fixed" else {}))
    assert through(codec, amount) == amount


class Captured(pydantic.BaseModel):
    id: int


class Refunded(pydantic.BaseModel):
    id: int


def test_the_class_picks_among_records_that_look_alike():
    codec = Avro(Captured | Refunded)
    assert [type(through(codec, each(id=1))) for each in (Captured, Refunded)] == [Captured, Refunded]
    assert type(through(Avro(Refunded), Refunded(id=1), codec)) is Refunded
    assert type(through(codec, ("Refunded", {"id": 1}))) is Refunded
    assert "fits Captured and Refunded alike" in refusal(codec.encode, {"id": 1}, "orders")
    assert "written as Line" in refusal(through, Avro(Line), Line("a"), codec)
    events = pydantic.create_model("Events", all=(list[Captured | Refunded], pydantic.Field(alias="All")))
    assert Avro(events).encode(events(All=[Refunded(id=1), Captured(id=1)]), "orders")[5:] == b"\4\2\2\0\2\0"


class Early(pydantic.BaseModel):
    it: "Captured | Disputed"


class Disputed(pydantic.BaseModel):
    id: int


def test_a_model_may_name_a_class_that_is_defined_after_it():
    assert type(through(Avro(Early), Early(it=Disputed(id=1))).it) is Disputed


def test_the_records_name_picks_the_class_at_any_depth():
    def event_of(kind):
        inner = pydantic.create_model("Inner", by_day=(dict[str, list[kind]], ...), state=(State | None, None))
        return pydantic.create_model("Event", it=(kind | None, None), inner=(inner | None, None), state=(State, "new"))

    known, newer = event_of(Captured | Refunded), event_of(Disputed | Refunded | Captured)
    fields = {"it": Refunded(id=1), "inner": {"by_day": {"a": [Refunded(id=2), Captured(id=3)]}, "state": "paid"}}
    fields["state"] = "new"
    for writer in known, newer:
        for reader in Avro(known), Avro(known, schema=Avro(known).schema):
            assert through(Avro(writer), writer(**fields), reader) == known(**fields)
    assert "written as Disputed" in refusal(through, Avro(newer), newer(it=Disputed(id=1)), Avro(known))


def test_a_union_takes_the_branch_that_keeps_the_value():
    codec = Avro(schema=["float", "string", "double", "long", {"type": "int", "logicalType": "date"}, "null"])
    for value in 2**53 - 1, 0.1, "a", NOON.date(), None:
        assert repr(through(codec, value)) == repr(value)


class Card(msgspec.Struct, tag=True):
    number: str


class Bank(msgspec.Struct, tag=True):
    number: str


@dataclass
class Tree:
    paid_by: Card | Bank
    next: "Tree | None" = None


class Priced(pydantic.BaseModel):
    net: Annotated[Decimal, pydantic.Field(max_digits=8, decimal_places=2)] | None = Decimal("1.5")
    kind: Literal["a", "b"] = pydantic.Field("a", alias="Kind")
    at: pydantic.NaiveDatetime | None = None
    notes: list[str] = pydantic.Field(default_factory=list)
    id: UUID = pydantic.Field(default_factory=lambda: ID)

    @pydantic.computed_field
    def size(self) -> int:
        return len(self.notes)


def test_a_derived_schema_has_the_types_names_limits_and_defaults():
    money = {"type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2}
    assert json.loads(Avro(Priced).schema)["fields"] == [
        {"name": "net", "type": [money, "null"], "default": "\x00\x96"},
        {"name": "Kind", "type": "string", "default": "a"},
        {"name": "at", "type": ["null", {"type": "long", "logicalType": "local-timestamp-micros"}], "default": None},
        {"name": "notes", "type": {"type": "array", "items": "string"}, "default": []},
        {"name": "id", "type": {"type": "string", "logicalType": "uuid"}},
        {"name": "size", "type": "long"},
    ]
    for value in Priced(Kind="b", at=datetime(2030, 1, 1)), Tree(Bank("1"), Tree(Card("2"))):
        assert through(Avro(type(value)), value) == value


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (Any, "Odd.it: Avro has no type for Any"),
        (dict[int, str], "no type for dict[int, str]"),
        (tuple[int, str], "no type for tuple[int, str]"),
        (TypedDict("Part", {"a": NotRequired[int]}), "its type must allow None"),
        (make_dataclass("Odd", [("a", int, field(default=1))]), "two classes are called Odd"),
    ],
)
def test_a_type_that_stands_for_no_schema_says_what_to_do(kind, said):
    text = refusal(Avro(make_dataclass("Odd", [("it", kind)])).encode, {}, "never-written")
    assert said in text and "pass schema=" in text


NESTED = record_of("Link", ("next", ["null", "Link"]))
COLOUR = {"type": "enum", "name": "Colour", "symbols": ["red", "blue"]}


@pytest.mark.parametrize(
    ("schema", "sound", "body", "said"),
    [
        ("string", "", varint(2**60) + SECRET.encode(), "shorter"),
        ("string", "", b"\1" + SECRET.encode(), "a length that no value can have"),
        ("string", "", b"\x22\xff" + SECRET.encode(), "not UTF-8"),
        ("string", "", b"\0" + SECRET.encode(), "longer"),
        ("long", 0, b"\xff" * 1_000_000, "shorter"),
        ("boolean", True, b"\2", "a bad boolean"),
        ({"type": "array", "items": "null"}, [], varint(2**60) + b"\0", "items that hold nothing"),
        ({"type": "array", "items": "double"}, [], varint(2**60) + b"\0", "shorter"),
        ({"type": "map", "values": "null"}, {}, varint(2**60), "shorter"),
        (NESTED, {"next": None}, b"\2" * 500_000 + b"\0", "nested too deeply"),
        ({"type": "array", "items": record_of("Empty", ("a", "null"))}, [], varint(2**60) + b"\0", "hold nothing"),
        (COLOUR, "red", b"\1", "a symbol or a branch"),
        (["null", "int"], 1, b"\1\2", "a symbol or a branch"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 4}, 1, varint(10**6) + b"\1" * 10**6, "1,000 bytes"),
        ({"type": "string", "logicalType": "uuid"}, ID, b"\x20" + SECRET.encode(), "a UUID that is not valid"),
    ],
    ids=lambda each: "" if isinstance(each, bytes) else None,
)
def test_hostile_avro_is_refused(schema, sound, body, said):
    head = Avro(schema=schema).encode(sound, "orders")[:5]
    assert said in refusal(Avro().decode, Record(value=head + body))


@pytest.mark.parametrize("items", ["null", "double", "string"])
def test_a_hostile_length_is_refused_in_a_field_that_is_passed_over(items):
    head = Avro(schema=record_of("Order", ("gone", {"type": "array", "items": items}))).encode({"gone": []}, "orders")
    assert "It " in refusal(Avro(schema=record_of("Order")).decode, Record(value=head[:5] + varint(2**60) + b"\0"))


@pytest.mark.parametrize("index", [-1, -2, -65, -66, 2, 2**32, -(2**63)])
def test_a_branch_that_a_union_lacks_is_never_read_as_another(index):
    written = record_of("Order", ("it", ["null", "int"]))
    head = Avro(schema=written).encode({"it": 1}, "orders")[:5]
    promoting, passing_over = Avro(schema=record_of("Order", ("it", ["null", "long"]))), Avro(schema=record_of("Order"))
    for reader in Avro(), promoting, passing_over:
        for rest in b"", varint(1):
            assert "a symbol or a branch" in refusal(reader.decode, Record(value=head + varint(index) + rest))


def test_items_that_hold_nothing_are_read():
    assert through(Avro(schema={"type": "array", "items": "null"}), [None] * 3, Avro()) == [None] * 3


@given(st.integers(0, 200), st.binary(max_size=4), st.integers(0, 3))
def test_damaged_avro_is_refused_or_is_a_record_of_its_schema(at, patch, cut):
    data = (codec := Avro(Plain)).encode(FIELDS, "orders")
    at = 5 + at % (len(data) - 5)
    try:
        read = codec.decode(Record(value=data[:at] + patch + data[at + cut :]))
    except ValueError as error:
        assert str(error).startswith(("It ", "Invalid UUID", "Expected `date"))
    else:
        assert isinstance(read, Plain)


@pytest.mark.parametrize("value", [b"", b"\0\0\0", b"\1short", b"\0\xff\xff\xff\xff", SECRET.encode()])
def test_bytes_with_no_schema_id(value):
    assert "no registry's serializer wrote it" in refusal(Avro().decode, Record(value=value))


def test_the_id_may_be_in_a_header_and_the_schema_must_be_of_the_format():
    data = Avro(Line).encode(Line("a"), "orders")
    assert Avro(Line).decode(Record(value=data[5:], headers=[("__value_schema_id", data[:5])])) == Line("a")
    assert "of type AVRO, and the app expects JSON" in refusal(JsonSchema().decode, Record(value=data))
    assert Avro(Line).decode(Record(value=None)) is None


@pytest.mark.parametrize("form", [Avro, JsonSchema])
def test_a_value_that_the_type_refuses_is_not_quoted(form):
    loose, strict = (make_dataclass("Order", [("state", kind)]) for kind in (str, State))
    assert refusal(through, form(loose), loose(SECRET), form(strict)) == "Invalid enum value - at `$.state`"


def test_json_is_checked_both_ways():
    price = {"type": "number", "multipleOf": 0.01}
    codec = JsonSchema(schema={"properties": {"price": price}, "required": ["price"], "additionalProperties": False})
    assert through(codec, {"price": 19.99}) == {"price": 19.99}
    head = codec.encode({"price": 1}, "orders")[:5]
    for value, said in [
        ({"price": 19.999}, "properties/price/multipleOf"),
        ({"price": SECRET}, "properties/price/type: it asks for 'number'"),
        ({"price": 1, SECRET: 1}, "additionalProperties"),
        ({}, "'price' is a required property"),
    ]:
        assert said in refusal(codec.encode, value, "orders")
        assert said in refusal(JsonSchema().decode, Record(value=head + json.dumps(value).encode()))
    assert "malformed" in refusal(codec.decode, Record(value=head + b"{" + SECRET.encode()))


def test_a_json_schema_cannot_make_the_worker_fetch_a_url():
    codec = JsonSchema(schema={"$ref": "http://127.0.0.1:1/other.json"})
    assert "not among its references" in refusal(codec.encode, {}, "orders")


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Avro('{"type": "string"}'), "A schema goes in schema="),
        (lambda: Avro(schema="{"), "no valid Avro"),
        (lambda: Avro(schema={"type": "record", "name": "A", "fields": [{"name": "a", "type": "B"}]}), "no valid Avro"),
        (lambda: JsonSchema(schema={"type": "text"}), "no JSON Schema"),
        (lambda: Protobuf(Line), "a class that protoc has generated"),
        (lambda: Protobuf(), "a class that protoc has generated"),
    ],
)
def test_a_mistake_shows_when_the_format_is_made(make, said):
    assert said in refusal(make)


def test_nothing_heavy_is_imported_and_a_missing_extra_is_named():
    code = """if True:
        import sys
        from kafkasup.schemas import Avro, JsonSchema, Protobuf
        heavy = "fastavro", "jsonschema", "google.protobuf", "confluent_kafka", "pydantic", "asyncio"
        print([name for name in heavy if name in sys.modules])
        sys.modules.update(dict.fromkeys(["fastavro", "jsonschema", "google.protobuf"]))
        for form in Avro, JsonSchema, Protobuf:
            try:
                form(dict)
            except ImportError as error:
                print(str(error).partition("Run: ")[2])
    """
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60).stdout
    assert printed.splitlines() == [
        "[]",
        *(f"pip install 'kafkasup[{it}]'" for it in ("avro", "json-schema", "protobuf")),
    ]
