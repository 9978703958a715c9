"""What `send --json` refuses, because it could only send something else than was meant."""

import pytest

from kafkasup.shared.api.outputs import SendError
from kafkasup.shared.config.settings import Settings
from kafkasup.supervisor.commands.records.lines import LineReader, Shape


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"ts": 1, "payload": null, "payload_error": "No schema"}', "could not decode"),
        ('{"ts": 1, "payload": {"id": 1}, "value_schema_id": 4}', "--format avro"),
        ('{"ts": 1, "payload": "", "key": 1, "key_schema_id": 4}', "--key-format avro"),
        ('{"ts": 1, "payload": "a", "value": "b"}', "both"),
        ('{"ts": 1, "payload": "a", "headers": ["name"]}', "in turn"),
        ('{"ts": 1, "payload": "a", "headers": [null, "value"]}', "Expected `str`"),
        ('{"payload": "a"}', "--keep-time"),
        ('{"timestamp": "2026-01-01", "value": "a"}', "milliseconds"),
    ],
)
def test_a_line_is_refused_with_its_reason(line, said):
    reader = LineReader(Settings(group="g"), "t", Shape(None, [], True, True, None, None, None, None))
    with pytest.raises((ValueError, SendError), match=said):
        reader.output_of(line)
