"""No error of a decoder or an encoder quotes the record, since those errors go to the log."""

import enum
import gzip
import json
import traceback
import warnings
from dataclasses import dataclass
from typing import Annotated, Literal
from uuid import UUID

import msgspec
import pydantic
import pytest
from pydantic_core import PydanticCustomError

from kafkasup import App, Record
from kafkasup.schemas import Avro, JsonSchema
from kafkasup.testing import run
from kafkasup.worker.app.errors import apps_trace, failure_of
from kafkasup.worker.app.fault import whose_fault
from kafkasup.worker.core.failure import Fault

SECRET = "s4111111111111111"

pytestmark = pytest.mark.usefixtures("in_memory")


class State(enum.Enum):
    NEW = "new"


def quote(value):
    raise ValueError(f"{value} is no card")


def refuse(_):
    raise ValueError("cards are not taken")


def quote_in_own_words(value):
    raise PydanticCustomError("no_card", f"{value} is no card")


@dataclass
class Checked:
    it: str

    def __post_init__(self):
        quote(self.it)


class Closed(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Card(pydantic.BaseModel, extra="forbid"):
    kind: Literal["card"] = "card"


class Bank(pydantic.BaseModel):
    kind: Literal["bank"]


def struct(kind):
    return msgspec.defstruct("Order", [("it", kind)])


def model(kind):
    return pydantic.create_model("Order", it=(kind, ...))


def validated(function):
    return model(Annotated[str, pydantic.AfterValidator(function)])


def error_of(value, body=lambda record: None, **options):
    """Returns its message, once nothing that a log or a dead letter would show is seen to have the secret."""
    app = App()
    app.handler("orders", **options)(body)
    ((_, error),) = run(app, [Record(key=b"1", value=value)], attempts=1).dead_letters
    assert SECRET not in "".join([*traceback.format_exception(error), apps_trace(error), repr(failure_of(error))])
    return str(error)


TYPES = [
    (struct(State), SECRET, "Invalid enum value - at `$.it`"),
    (struct(Literal["a"]), SECRET, "Invalid enum value - at `$.it`"),
    (struct(dict[str, int]), {SECRET: "a"}, "Expected `int`, got `str` - at `$.it[...]`"),
    (struct(dict[State, str]), {SECRET: "a"}, "Invalid enum value - at `key` in `$.it`"),
    (struct(Closed), {SECRET: "a"}, "unknown field - at `$.it`"),
    (struct(Checked), {"it": SECRET}, "may quote the record - at `$.it`"),
    (model(State), SECRET, "it: Input should be 'new'"),
    (model(dict[str, int]), {SECRET: "a"}, "it.*: Input should be a valid integer"),
    (model(Card), {SECRET: "a"}, "it.*: Extra inputs"),
    (model(Annotated[Card | Bank, pydantic.Field(discriminator="kind")]), {"kind": SECRET}, "it: union_tag_invalid"),
    (model(UUID), SECRET, "it: uuid_parsing"),
    (validated(quote), SECRET, "it: ValueError: Its message is left out"),
    (validated(refuse), SECRET, "it: ValueError: cards are not taken"),
    (validated(quote_in_own_words), SECRET, "it: no_card"),
    (validated({}.__getitem__), SECRET, "KeyError"),
]


@pytest.mark.parametrize("form", [None, Avro, JsonSchema])
@pytest.mark.parametrize(("kind", "it", "said"), TYPES)
def test_a_type_names_the_field_and_not_its_value(form, kind, it, said):
    if form is None:
        value = json.dumps({"it": it}).encode()
    else:
        value = form(struct(str if isinstance(it, str) else dict[str, str])).encode({"it": it}, "orders")
    assert said in error_of(value, decode=form(kind) if form else kind)


async def later(value):
    return int(value)


@pytest.mark.parametrize(
    ("decode", "said"),
    [
        (lambda value: int(value), "ValueError: Its message is left out"),
        (later, "ValueError: Its message is left out"),
        (lambda value: {}[value], "KeyError"),
        (refuse, "ValueError: cards are not taken"),
        (gzip.decompress, "BadGzipFile"),
        (model(int).model_validate_json, "it: Input should be a valid integer"),
        (pydantic.TypeAdapter(model(int)), "it: Input should be a valid integer"),
        (lambda value: msgspec.json.decode(value, type=struct(State)), "Invalid enum value - at `$.it`"),
    ],
)
def test_a_function_keeps_only_a_message_that_is_known_to_quote_nothing(decode, said):
    assert said in error_of(json.dumps({"it": SECRET}).encode(), decode=decode)


def test_a_symbol_that_the_readers_schema_lacks_is_not_named():
    written, wanted = ({"type": "enum", "name": "State", "symbols": [each]} for each in (SECRET, "new"))
    value = Avro(schema=written).encode(SECRET, "orders")
    assert "cannot be read as the app's schema" in error_of(value, decode=Avro(schema=wanted))


class Shy(pydantic.BaseModel):
    it: Annotated[str, pydantic.PlainSerializer(quote, return_type=str)]


@pytest.mark.parametrize(
    "options",
    [
        {"value": SECRET, "encode": quote},
        {"value": b"", "key": SECRET, "encode_key": int},
        {"value": Shy(it=SECRET)},
        {"value": Shy(it=SECRET), "encode": Avro(Shy)},
        {"value": Shy(it=SECRET), "encode": JsonSchema(Shy)},
        {"value": b"", "timestamp": SECRET},
    ],
)
def test_an_output_that_cannot_be_encoded_is_not_quoted(options):
    assert "output" in error_of(b"", lambda _, context: context.send("out", **options))


def test_pydantic_does_not_warn_with_the_value():
    app, odd = App(), model(int).model_construct(it=SECRET)
    app.handler("orders")(lambda _, context: context.send("out", odd))
    with warnings.catch_warnings(record=True, action="always") as warned:
        assert len(run(app, [Record()]).sent) == 1
    assert SECRET not in str([each.message for each in warned])


def test_a_decoder_that_cannot_reach_a_service_is_still_taken_for_an_outage():
    class Down(Exception):
        pass

    def decode(value):
        raise Down(value)

    app = App()
    app.handler("orders", decode=decode, transient=Down)(lambda record: None)
    ((_, error),) = run(app, [Record(value=SECRET.encode())], attempts=1).dead_letters
    assert whose_fault(error, app._handlers[0]) is Fault.SERVICE
    assert SECRET not in "".join(traceback.format_exception(error))
