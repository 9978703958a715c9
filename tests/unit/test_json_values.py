"""What Python's json reads and writes works in a handler, and so do numpy's values."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy
import pydantic
import pytest

from kafkasup import App, DecodeError, Record
from kafkasup.testing import run


@dataclass
class Reading:
    x: float


class Model(pydantic.BaseModel):
    x: float


class Cents(int):
    pass


class Name(str):
    pass


def outcome_of(body, value=b"", **options):
    app = App()
    app.handler("in", **options)(body)
    return run(app, [Record(key=value, value=value)], attempts=1)


def sent(value):
    return outcome_of(lambda _, context: context.send("out", value)).sent[0].value


@pytest.mark.parametrize(
    "value",
    [b'{"x": NaN}', b"[Infinity, -Infinity]", b"1e999", rb'"\ud83d"', "\ufeff{}".encode(), '"é"'.encode("utf-16")],
)
def test_what_json_reads_is_read(value):
    seen = []
    outcome_of(lambda record: seen.extend([record.data, record.key_data]), value, decode="json", decode_key="json")
    assert repr(seen) == repr([json.loads(value)] * 2)


@pytest.mark.parametrize("value", [(49).to_bytes(4), (49).to_bytes(4, "little"), b"{"])
def test_what_is_no_json_is_still_refused(value):
    assert isinstance(outcome_of(lambda _: None, value, decode="json").dead_letters[0][1], DecodeError)


@pytest.mark.parametrize("kind", [Reading, Model])
def test_a_type_reads_nan_and_is_still_checked(kind):
    seen = []
    outcome_of(lambda record: seen.append(record.data), b'{"x": NaN}', decode=kind)
    assert type(seen[0]) is kind and math.isnan(seen[0].x)
    for value in b'{"x": "a", "y": NaN}', b'{"y": NaN, "x": "a"}', b'{"x": NaN':
        assert isinstance(outcome_of(lambda _: None, value, decode=kind).dead_letters[0][1], DecodeError)


@pytest.mark.parametrize(
    "value", [{"x": numpy.mean([1, 2])}, [Cents(5), Name("a")], {None: 1, True: 2, Name("a"): 3}, ["\ud83d"]]
)
def test_what_json_writes_is_written(value):
    assert json.loads(sent(value)) == json.loads(json.dumps(value))


def test_numpys_numbers_and_arrays_are_written():
    value = {
        numpy.int64(1): numpy.eye(2, dtype="float32"),
        "n": numpy.int8(3),
        "is": numpy.True_,
        "in": Reading(numpy.half(2)),
    }
    assert sent(value) == b'{"1":[[1.0,0.0],[0.0,1.0]],"n":3,"is":true,"in":{"x":2.0}}'
    assert sent({None: [numpy.int8(3), Reading(1.5)]}) == b'{"null":[3,{"x":1.5}]}'
    assert sent([numpy.float64("nan"), math.nan]) == b"[null,null]"


def test_a_numpy_time_is_not_written_as_a_bare_number():
    outcome = outcome_of(lambda _, context: context.send("out", [numpy.datetime64(1, "ns")]))
    assert "JSON has no form for datetime64" in str(outcome.dead_letters[0][1])


def test_the_manual_names_the_encoding_wherever_it_sends_json():
    root = Path(__file__).parents[2]
    pages = [root / "docs/tutorial.md", root / "docs/guides/exactly-once.md", *(root / "examples").glob("*.py")]
    sends = [
        line for page in pages for line in page.read_text().splitlines() if line.strip().startswith("context.send(")
    ]
    assert sends and [line for line in sends if "encode=" not in line] == []


@pytest.mark.parametrize("value", [b'"123"', b"123", b"null", None])
def test_a_value_is_forwarded_as_the_manual_shows(value):
    def forward(record, context):
        if record.data is None and record.value is not None:
            context.send("out", b"null")
        else:
            context.send("out", record.data, encode="json")

    assert outcome_of(forward, value, decode="json").sent[0].value == value
