"""Confluent's wire format: how a record names its schema."""

from typing import Any
from uuid import UUID

from kafkasup.shared.api.codec import ID_HEADERS
from kafkasup.shared.api.record import Record
from kafkasup.shared.schemas.schema import Format, Misfit, Schema, SchemaId

_ID, _GUID = 0, 1
"""The first byte."""


class NoSchema(ValueError):
    """No registry's serializer wrote these bytes, by the look of them."""


def framed(subject: str, schema: Schema, form: Format, value: Any) -> bytes:
    try:
        body = form.writer(schema)(value)
    except Misfit as misfit:
        raise Misfit(f"It does not fit schema {schema.id} of subject {subject}. {misfit}") from None
    return bytes([_ID]) + schema.id.to_bytes(4) + body


def unframed(record: Record, data: bytes, is_key: bool) -> tuple[SchemaId, bytes]:
    """The schema's id and what follows it. Newer producers can put the id in a header, which then counts."""
    wanted, head, body = ID_HEADERS[is_key], data, b""
    for name, value in record.headers:
        if name == wanted and value is not None:
            head, body = value, data
    if len(head) >= 5 and head[0] == _ID:
        if (number := int.from_bytes(head[1:5], signed=True)) < 0:
            raise NoSchema("Its schema id is negative, so no registry's serializer wrote it.")
        return number, head[5:] + body
    if len(head) >= 17 and head[0] == _GUID:
        return UUID(bytes=head[1:17]), head[17:] + body
    raise NoSchema("It does not start with a schema id, so no registry's serializer wrote it.")
