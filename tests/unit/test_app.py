import pickle

import pytest
from rich.pretty import pretty_repr

from kafkasup import App, Record
from kafkasup.stores import OffsetTable


async def stream(record):
    yield


def generator(record):
    yield


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (stream, "is a generator"),
        (generator, "is a generator"),
        (lambda: None, r"must take \(record\) or \(record, context\)"),
        (lambda record, context, more: None, "must take"),
    ],
)
def test_a_handler_that_could_not_work_is_refused(function, message):
    with pytest.raises(TypeError, match=message):
        App().handler("orders")(function)


def test_the_decorator_without_its_brackets_is_refused():
    with pytest.raises(TypeError, match="takes topic names"):
        App().handler(print)


@pytest.mark.parametrize("timestamp", [None, 0, 1234])
def test_a_record_can_be_made_for_a_test_and_pickled(timestamp):
    fields = {"topic": "t", "partition": 0, "offset": 0, "key": b"\x1b", "value": b"payload", "attempt": 2}
    fields |= {"headers": [("a", None)], "timestamp": timestamp}
    record = pickle.loads(pickle.dumps(Record(**fields)))
    assert {name: getattr(record, name) for name in fields} == fields
    assert repr(record) == r"<Record t[0]@0 key=b'\x1b' attempt=2>"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size of .* from 1 to 100000"),
        ({"concurrency": 5000}, "concurrency of .* from 1 to 4096"),
        ({"batch_size": 5, "batch_wait": -1}, "batch_wait"),
        ({"order": "keys"}, "order of"),
        ({"store": print}, "kafkasup.stores.Store"),
        ({"store": OffsetTable(print), "order": "key"}, "For key order use an IdTable"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        App().handler("orders", **options)(lambda record: None)


def test_a_record_is_read_only_and_never_shows_its_value():
    record = Record(topic="orders", value=b"4111-1111")
    for name in ("value", "key", "offset"):
        with pytest.raises(AttributeError):
            setattr(record, name, None)
    assert isinstance(record, Record) and len({record, record.replace()}) == 2
    assert "4111" not in repr(record) + pretty_repr(record)
