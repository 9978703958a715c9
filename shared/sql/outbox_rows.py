"""The outbox's tables, version 1, and how a row is added. docs/reference/formats.md describes them."""

import time
from collections.abc import Sequence
from functools import cache
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGBLOB

from kafkasup.shared.api.outputs import Headers, Output

if TYPE_CHECKING:
    from kafkasup.shared.sql.dialect import Dialect

VERSION = 1
_NAME, _BYTES = sa.Text().with_variant(sa.VARBINARY(255), "mysql"), sa.LargeBinary().with_variant(LONGBLOB, "mysql")
_metadata = sa.MetaData()

ROWS = sa.Table(
    "kafkasup_outbox",
    _metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("name", _NAME, nullable=False),
    sa.Column("held", sa.SmallInteger, nullable=False, server_default="0"),
    sa.Column("added_at", sa.BigInteger, nullable=False),
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("topic", _NAME, nullable=False),
    sa.Column("record", _BYTES, nullable=False),
    sa.Index("kafkasup_outbox_order", "name", "held", "id"),
    mysql_engine="InnoDB",
    sqlite_autoincrement=True,  # Or a new row could get the id of one that a relay is about to delete.
)
RELAYS = sa.Table(
    "kafkasup_relays",
    _metadata,
    sa.Column("name", _NAME, primary_key=True),
    sa.Column("state", _BYTES, nullable=False),
    mysql_engine="InnoDB",
)
KEYS = sa.Table(
    "kafkasup_outbox_keys",
    _metadata,
    sa.Column("bucket", sa.Integer, primary_key=True, autoincrement=False),
    mysql_engine="InnoDB",
)
_BUCKETS, _AT_ONCE, _MOST_BYTES = 1 << 20, 1000, 1 << 20
_ADD = "INSERT INTO kafkasup_outbox (name, added_at, size, topic, record)"
_LOCK_IN_MYSQL = "INSERT INTO kafkasup_outbox_keys VALUES (%s) ON DUPLICATE KEY UPDATE bucket = bucket"

Step = tuple[str, list[Any]]
"""A statement, with `%s` for each of its arguments."""


class _Record(msgspec.Struct, array_like=True, gc=False):
    version: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None
    partition: int
    timestamp: int


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(_Record).decode


def create_tables(db: "Dialect") -> None:
    for table in (ROWS, RELAYS, *[KEYS] * (db.name == "mysql")):
        db.create(table)


def adding(name: str, outputs: Sequence[Output]) -> list[Step]:
    steps: list[Step] = []
    values, size, now_ms = list[Any](), 0, int(time.time() * 1000)
    for count, each in enumerate(outputs, 1):
        record = _encode(_Record(VERSION, each.key, each.value, each.headers, each.partition, each.timestamp))
        values += name, now_ms, each.size, each.topic, record
        if (size := size + each.size) > _MOST_BYTES or count % _AT_ONCE == 0 or count == len(outputs):
            steps.append((_insert_of(len(values) // 5), values))
            values, size = [], 0
    return steps


def adding_in_turn(dialect: str, name: str, output: Output) -> list[Step]:
    """It first waits for any open transaction that has added a row of that key. So ids rise in the order of commits.

    SQLite has one writer at a time anyway.
    """
    if output.key is None or dialect == "sqlite":
        return adding(name, [output])
    lane = int.from_bytes(blake2b(f"{name}/{output.topic}/".encode() + output.key, digest_size=8).digest(), signed=True)
    lock: Step = ("SELECT pg_advisory_xact_lock(%s)", [lane])
    return [lock if dialect == "postgresql" else (_LOCK_IN_MYSQL, [lane % _BUCKETS]), *adding(name, [output])]


def output_of(topic: str, size: int, record: bytes) -> Output:
    """Raises ValueError."""
    if (own := _decode(record)).version > VERSION:
        raise ValueError("a later kafkasup has written it")
    return Output(topic, own.value, own.key, size, own.headers, own.partition, own.timestamp)


@cache
def _insert_of(rows: int) -> str:
    return f"{_ADD} VALUES {', '.join(['(%s, %s, %s, %s, %s)'] * rows)}"
