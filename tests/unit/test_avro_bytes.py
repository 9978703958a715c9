"""Random schemas and values. fastavro says what their bytes are, and how another schema reads those."""

import io
import itertools
import json
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import fastavro
import pytest
from fastavro.read import SchemaResolutionError

from kafkasup import Record, testing  # noqa: F401  It brings the registry in memory.
from kafkasup.schemas import Avro
from tests.load import codecs

pytestmark = pytest.mark.usefixtures("in_memory")
SEEDS = pytest.mark.parametrize("first_seed", range(0, 300, 100))


def whole(rng, bits):
    """Often at the edge of a count of bytes."""
    edge = 2 ** rng.choice([*range(6, bits - 1, 7), bits - 1])
    return rng.choice([edge - 1, -edge, rng.randrange(-edge, edge), edge // 2, 0])


def size(rng):
    return rng.choice([0, 1, 2, 3, 63, 64])


def text(rng):
    return "".join(rng.choices("a\0é€😀" if rng.random() < 0.5 else "ab", k=size(rng)))


SIMPLE = {
    "null": lambda rng: None,
    "boolean": lambda rng: rng.random() < 0.5,
    "int": lambda rng: whole(rng, 32),
    "long": lambda rng: whole(rng, 64),
    "float": lambda rng: rng.randrange(-999, 999) / 8,
    "double": lambda rng: rng.choice([rng.random(), -1e300, float("inf")]),
    "string": text,
    "bytes": lambda rng: text(rng).encode(),
}
LOGICAL = {
    ("bytes", "decimal"): lambda rng: Decimal(whole(rng, 64)).scaleb(-3),
    ("string", "uuid"): lambda rng: UUID(int=rng.getrandbits(128)),
    ("int", "date"): lambda rng: date.fromordinal(rng.randint(1, date.max.toordinal())),
    ("long", "time-micros"): lambda rng: time(rng.randrange(24), 59, 59, rng.randrange(10**6)),
    ("long", "timestamp-micros"): lambda rng: datetime(2000, 1, 1, tzinfo=UTC) + timedelta(0, 0, whole(rng, 54)),
    ("fixed", "duration"): lambda rng: timedelta(rng.randrange(999), milliseconds=rng.randrange(10**7)),
}
PROMOTED = {"int": "long", "long": "double", "float": "double", "string": "bytes", "bytes": "string"}


def kind_of(node):
    return node if isinstance(node, str) else "union" if isinstance(node, list) else node["type"]


def schema_of(rng, names, depth=0, logical=True):
    def inner():
        return schema_of(rng, names, depth + 1, logical)

    kinds = [*SIMPLE, "enum", "fixed", *["logical"] * 3 * logical, *["array", "map", "record", "union"] * (3 - depth)]
    match kind := rng.choice(kinds) if depth else "record":
        case "enum":
            return {"type": kind, "name": next(names), "symbols": [f"s{n}" for n in range(rng.choice([2, 70]))]}
        case "fixed":
            return {"type": kind, "name": next(names), "size": rng.randint(1, 4)}
        case "logical":
            base, name = rng.choice(list(LOGICAL))
            more = {"bytes": {"precision": 22, "scale": 3}, "fixed": {"name": next(names), "size": 12}}
            return {"type": base, "logicalType": name, **more.get(base, {})}
        case "array" | "map":
            return {"type": kind, "items" if kind == "array" else "values": inner()}
        case "record":
            fields = [{"name": next(names), "type": inner()} for _ in range(rng.randint(1, 4))]
            return {"type": kind, "name": next(names), "fields": fields}
        case "union":
            # Bytes that are meant for a fixed could go to a decimal, which takes them as they are.
            branches = {kind_of(each).replace("fixed", "bytes"): each for each in (inner(), "null", inner())}
            branches.pop("union", None)
            return rng.sample(list(branches.values()), len(branches))
    return kind


def value_of(rng, node):
    if isinstance(node, list):
        return value_of(rng, rng.choice(node))
    if isinstance(node, str):
        return SIMPLE[node](rng)
    if "logicalType" in node:
        return LOGICAL[node["type"], node["logicalType"]](rng)
    match node["type"]:
        case "enum":
            return rng.choice(node["symbols"])
        case "fixed":
            return rng.randbytes(node["size"])
        case "array":
            return [value_of(rng, node["items"]) for _ in range(size(rng) if node["items"] in ("int", "null") else 2)]
        case "map":
            return {text(rng): value_of(rng, node["values"]) for _ in range(rng.randrange(3))}
    return {each["name"]: value_of(rng, each["type"]) for each in node["fields"]}


def evolved(rng, node, names):
    """Mostly by changes that Avro allows."""
    if rng.random() < 0.03:
        return "boolean"
    if isinstance(node, list):
        branches = {kind_of(it): it for each in node if kind_of(it := evolved(rng, each, names)) != "union"}
        return rng.sample(list(branches.values()), len(branches)) or "null"
    if isinstance(node, str):
        return rng.choice([node, PROMOTED.get(node, node), list(dict.fromkeys([PROMOTED.get(node, "null"), node]))])
    if "name" in node and rng.random() < 0.3:
        node = node | {"name": next(names), "aliases": [node["name"]] * (rng.random() < 0.9)}
    if node["type"] == "enum":
        return node | {"symbols": node["symbols"][:0:-1]} | rng.choice([{}, {"default": "s1"}])
    if part := {"array": "items", "map": "values"}.get(node["type"]):
        return node | {part: evolved(rng, node[part], names)}
    if node["type"] != "record":
        return node
    fields = [each | {"type": evolved(rng, each["type"], names)} for each in node["fields"] if rng.random() < 0.8]
    fields = [rng.choice([each, each | {"name": next(names), "aliases": [each["name"]]}]) for each in fields]
    added = [("bytes", "ÿ"), (["null", "int"], None), ({"type": "array", "items": "double"}, [1]), ("float", 0.1)]
    for kind, default in rng.sample(added, rng.randrange(3)):
        fields.append({"name": next(names), "type": kind} | ({"default": default} if rng.random() < 0.95 else {}))
    return node | {"fields": rng.sample(fields, len(fields))}


def cases(first_seed, **options):
    for seed in range(first_seed, first_seed + 100):
        rng, names = random.Random(seed), map("n{}".format, itertools.count())
        schema = schema_of(rng, names, **options)
        yield rng, names, schema, value_of(rng, schema)


def read(codec, data):
    return codec.decode(Record(value=data))


def fastavro_reads(data, schema, wanted=None):
    return fastavro.schemaless_reader(io.BytesIO(data[5:]), schema, wanted)


@SEEDS
def test_each_reads_what_the_other_wrote(first_seed):
    for _, _, schema, value in cases(first_seed):
        data = Avro(schema=schema).encode(value, "orders")
        assert fastavro_reads(data, schema) == read(Avro(), data) == value, schema
        fastavro.schemaless_writer(theirs := io.BytesIO(), schema, value)
        data = data[:5] + theirs.getvalue()  # In a union it may pick a branch that changes the value.
        assert repr(read(Avro(), data)) == repr(fastavro_reads(data, schema)), schema


@SEEDS
def test_another_schema_reads_the_same_or_is_refused_by_both(first_seed):
    refusals = 0
    for rng, names, schema, value in cases(first_seed, logical=False):
        data, wanted = Avro(schema=schema).encode(value, "orders"), evolved(rng, schema, names)
        try:
            expected = fastavro_reads(data, schema, wanted)
        except SchemaResolutionError:
            refusals += 1
            with pytest.raises(ValueError, match="cannot be read as the app's schema"):
                read(Avro(schema=wanted), data)
        else:
            assert read(Avro(schema=wanted), data) == expected, (schema, wanted)
    assert 5 < refusals < 50


@SEEDS
def test_bytes_that_are_cut_or_extended_are_refused_and_changed_ones_are_never_misread(first_seed):
    codec = Avro()
    for rng, _, schema, value in cases(first_seed, logical=False):
        data = Avro(schema=schema).encode(value, "orders")
        with pytest.raises(ValueError, match="It is longer"):
            read(codec, data + b"\0")
        for at in rng.sample(range(5, len(data)), min(10, len(data) - 5)):
            with pytest.raises(ValueError, match="It is shorter"):
                read(codec, data[:at])
            changed = data[:at] + rng.randbytes(1) + data[at + 1 :]
            try:
                found = read(codec, changed)
            except ValueError as error:
                assert str(error).startswith("It ")
            else:
                assert repr(found) == repr(fastavro_reads(changed, schema)), schema


def row(**fields):
    listed = [{"name": name} | (it if "default" in it else {"type": it}) for name, it in fields.items()]
    return {"type": "record", "name": "Row", "fields": listed}


def head_of(schema, value):
    return Avro(schema=schema).encode(value, "orders")[:5]


def test_an_array_may_come_in_blocks_that_tell_their_size():
    assert read(Avro(), head_of({"type": "array", "items": "int"}, []) + b"\3\4\2\4" + b"\2\6" + b"\0") == [1, 2, 3]


@pytest.mark.parametrize("body", [b"\x80" * 9 + b"\2", b"\x80" * 10 + b"\0"])
def test_a_number_of_more_than_64_bits_is_refused(body):
    with pytest.raises(ValueError, match="no value can have"):
        read(Avro(), head_of("long", 0) + body)


@pytest.mark.parametrize("empty", ["null", row()])
def test_items_that_hold_nothing_are_counted_over_the_whole_record(empty):
    head = head_of({"type": "array", "items": {"type": "array", "items": empty}}, [])
    with pytest.raises(ValueError, match="items that hold nothing"):
        read(Avro(), head + b"\x7e" + b"\xfe\x0f\0" * 63 + b"\0")


def test_a_union_may_have_more_branches_than_one_byte_counts():
    codec = Avro(schema=[{"type": "fixed", "name": f"Of{count}", "size": count} for count in range(1, 70)])
    assert read(codec, codec.encode(b"a" * 69, "orders")) == b"a" * 69


def test_a_record_may_be_inside_its_own_kind_a_hundred_times_in_each_branch():
    codec, value = Avro(schema=row(parts={"type": "array", "items": "Row"})), {"parts": []}
    for _ in range(100):
        value = {"parts": [{"parts": []}, value]}
    assert read(codec, codec.encode(value, "orders")) == value
    with pytest.raises(ValueError, match="nested too deeply"):
        read(codec, codec.encode({"parts": [value]}, "orders"))


def test_a_default_is_converted_at_any_depth_and_no_two_records_share_it():
    days = {"type": {"type": "array", "items": {"type": "int", "logicalType": "date"}}, "default": [1]}
    codec, data = Avro(schema=row(days=days)), Avro(schema=row()).encode({}, "orders")
    read(codec, data)["days"].clear()
    assert read(codec, data) == {"days": [date(1970, 1, 2)]}


def test_a_field_may_have_any_name():
    value = dict.fromkeys(["take", "read0", "lambda", "a-b", '"}', ""], 1)
    codec = Avro(schema=row(**dict.fromkeys(value, "int")))
    assert read(codec, codec.encode(value, "orders")) == value


@pytest.mark.parametrize(
    ("kind", "value", "said"),
    [
        ("int", 2**31, "needs more than 32 bits"),
        ("long", -(2**63) - 1, "needs more than 64 bits"),
        ("float", 2.0**128 - 2.0**103, "needs more than 32 bits"),
        ("double", 2**53 + 1, "is of type int"),
        ("boolean", 1, "is of type int"),
        ("null", 0, "is of type int"),
        ("string", "\ud800", "has a lone surrogate"),
        ({"type": "fixed", "name": "Pair", "size": 2}, b"abc", "is not 2 bytes long"),
        ({"type": "fixed", "name": "Span", "size": 12, "logicalType": "duration"}, timedelta(-1), "is negative"),
        ({"type": "long", "logicalType": "timestamp-nanos"}, datetime(2300, 1, 1, tzinfo=UTC), "needs more than 64"),
    ],
)
def test_a_value_just_past_its_types_edge_is_refused(kind, value, said):
    with pytest.raises(ValueError, match=f"Field it {said}"):
        Avro(schema=row(it=kind)).encode({"it": value}, "orders")


def test_a_format_that_has_read_an_id_does_not_take_it_for_that_of_another_registry(request):
    codec, data = Avro(), Avro(schema="string").encode("a", "orders")
    assert read(codec, data) == "a"
    mock = request.getfixturevalue("mock_registry")
    mock.register("-value", json.dumps({"type": "fixed", "name": "Pair", "size": 2}))
    mock.versions[0]["id"] = int.from_bytes(data[:5])
    assert read(codec, data) == b"\2a"


def test_the_benchmark_runs_and_its_contenders_agree():
    rows = codecs.measure(repeats=1, calls=20)
    assert len(rows) == 20 and codecs.table(rows).row_count == 5
