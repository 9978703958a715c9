"""Confluent's wire format: how a record names its schema."""

from typing import Any
from uuid import UUID

from kafkasup.shared.api.codec import ID_HEADERS
from kafkasup.shared.api.record import Record
from kafkasup.shared.schemas.schema import Format, Misfit, Schema, SchemaId

_ID, _GUID = 0, 1
"""The first byte. An id takes 4 more, and a GUID 16."""


class NoSchema(ValueError):
    """No registry's serializer wrote these bytes, by the look of them."""


def framed(subject: str, schema: Schema, form: Format, value: Any) -> bytes:
    try:
        body = form.writer(schema)(value)
    except Misfit as misfit:
        raise Misfit(f"It does not fit schema {schema.id} of subject {subject}. {misfit}") from None
    return b"\0" + schema.id.to_bytes(4) + body


def unframed(record: Record, data: bytes, is_key: bool) -> tuple[SchemaId, bytes]:
    """The schema's id and what follows it. Raises NoSchema."""
    head, body = split(record, data, is_key)
    return id_in(head), body


def split(record: Record, data: bytes, is_key: bool) -> tuple[bytes, bytes]:
    """The bytes that should name the schema, and the rest. Newer producers can use a header, which then counts."""
    head, body = data, b""
    for name, value in record.headers:
        if name == ID_HEADERS[is_key] and value is not None:
            head, body = value, data
    size = 17 if head and head[0] == _GUID else 5
    return head[:size], head[size:] + body


def id_in(head: bytes) -> SchemaId:
    if len(head) == 5 and head[0] == _ID:
        if (number := int.from_bytes(head[1:], signed=True)) < 0:
            raise NoSchema("Its schema id is negative, so no registry's serializer wrote it.")
        return number
    if len(head) == 17 and head[0] == _GUID:
        return UUID(bytes=head[1:])
    raise NoSchema("It does not start with a schema id, so no registry's serializer wrote it.")
