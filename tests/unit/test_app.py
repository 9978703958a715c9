import pickle

import pytest

from kafkasup import App, Record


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
