"""Lines that `send --json` must not turn into something else than was meant."""

import json
from types import SimpleNamespace

import pytest

from kafkasup import Record
from kafkasup.shared.api.outputs import SendError
from kafkasup.shared.config.settings import Settings
from kafkasup.supervisor.commands.records.lines import LineReader, Shape, json_line


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"ts": 1700000000000, "payload": null, "payload_error": "No schema"}', "could not decode"),
        ('{"ts": 1700000000000, "payload": {"id": 1}, "value_schema_id": 4}', "--format avro"),
        ('{"ts": 1700000000000, "payload": "", "key": 1, "key_schema_id": 4}', "--key-format avro"),
        ('{"ts": 1700000000000, "payload": "a", "value": "b"}', "both"),
        ('{"ts": 1700000000000, "payload": "a", "headers": ["name"]}', "in turn"),
        ('{"ts": 1700000000000, "payload": "a", "headers": [null, "value"]}', "Expected `str`"),
        ('{"payload": "a"}', "--keep-time"),
        ('{"timestamp": "2026-01-01", "value": "a"}', "milliseconds"),
        ('{"timestamp": 1700000000, "value": "a"}', "not seconds"),
    ],
)
def test_a_line_is_refused_with_its_reason(line, said):
    reader = LineReader(Settings(group="g"), "t", Shape(None, [], True, True, None, None, None, None))
    with pytest.raises((ValueError, SendError), match=said):
        reader.output_of(line)


def test_a_decoded_nan_does_not_keep_a_record_from_being_copied():
    display = SimpleNamespace(decoded=lambda record, is_key: [] if is_key else [{"x": float("nan")}])
    line = json_line(Record(value=b"\0\xff"), display)
    reader = LineReader(Settings(group="g"), "t", Shape(None, [], True, False, None, None, None, None))
    assert ("value" in json.loads(line), reader.output_of(line).value) == (False, b"\0\xff")


def test_a_value_that_is_encoded_anew_loses_the_header_with_its_old_schema(mock_registry):
    frame = mock_registry.register("t-value", '"string"')
    settings = Settings(group="g", registry={"url": mock_registry.url})
    reader = LineReader(settings, "t", Shape(None, [], True, False, "avro", None, None, None))
    output = reader.output_of('{"value": "a", "headers": {"__value_schema_id": "old", "__key_schema_id": "kept"}}')
    assert (output.value, output.headers) == (frame + b"\2a", [("__key_schema_id", b"kept")])
