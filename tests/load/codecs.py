"""Avro through kafkasup and through Confluent's serializers, as shares of fastavro alone. It needs no broker.

Each contender starts from what a handler has: a record to read, or a value to send. fastavro is given a parsed schema,
dicts, and bytes with no schema id. The registry is a mock on this host, and is asked only before the timing starts.
"""

import argparse
import contextlib
import json
import statistics
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from io import BytesIO
from typing import Annotated
from unittest.mock import patch

import fastavro
import pydantic
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext
from rich.console import Console
from rich.table import Table

from kafkasup import App, Record
from kafkasup.schemas import Avro
from kafkasup.shared.api.codec import Codec
from kafkasup.shared.api.outputs import encoded
from kafkasup.worker.run.decoding import decoding
from tests.support.mock_registry import MockRegistry

_BY_TOPIC = {"subject.name.strategy": lambda context, _: f"{context.topic}-{context.field}"}
_Money = Annotated[Decimal, pydantic.Field(max_digits=12, decimal_places=2)]
"""So pydantic builds and checks the nested dataclass too. msgspec builds the flat one."""


def _types(made):
    """A flat type and a nested one. `made` turns a class with annotations into a dataclass or a model."""

    @made
    class Payment:
        id: str
        account: int
        merchant: str
        cents: int
        currency: str
        rate: float
        is_captured: bool
        note: str | None

    @made
    class Card:
        last_four: str
        expires: int

    @made
    class Transfer:
        iban: str

    @made
    class Line:
        sku: str
        count: int
        price: _Money

    @made
    class Order:
        id: str
        at: datetime
        total: _Money
        paid_by: Card | Transfer
        lines: list[Line]
        coupon: str | None

    payment = {"id": "pay_8f3a61c2d9e04b57", "account": 48_213_977, "merchant": "Corner Books", "cents": 12_950}
    payment |= {"currency": "EUR", "rate": 1.0842, "is_captured": True, "note": "gift wrap"}
    lines = [Line(sku=f"sku-{1000 + n}", count=n, price=Decimal("19.99")) for n in (1, 2, 3)]
    at, card = datetime(2030, 5, 1, 12, 0, 0, 123456, UTC), Card(last_four="4242", expires=203_112)
    order = Order(id="ord_5c1d07e9", at=at, total=Decimal("119.94"), paid_by=card, lines=lines, coupon=None)
    return {"flat": Payment(**payment), "nested": order}


def _model(kind):
    return pydantic.create_model(kind.__name__, **{name: (it, ...) for name, it in kind.__annotations__.items()})


def _reading(codec, topic, data):
    """The step that a worker runs before the handler."""
    app, record = App(), Record(topic=topic, value=data)
    app.handler(topic, decode=codec)(lambda record: None)
    step = decoding(lambda record: record._data, app._handlers[0], None)
    return lambda: step(record)


def _writing(codec, topic, value):
    """What `context.send` does with its value."""
    return lambda: encoded(value, codec, "value", topic)


def _contenders(registry, topic, instance, model):
    """For reading and for writing: by name, each call and what it must return. fastavro is the first."""
    text, plain = Avro(type(model)).schema, model.model_dump()
    parsed, head = fastavro.parse_schema(json.loads(text)), registry.register(f"{topic}-value", text)

    def write():
        fastavro.schemaless_writer(stream := BytesIO(), parsed, plain)
        return stream.getvalue()

    body = write()
    data, where = head + body, SerializationContext(topic, "value")
    reads = {"fastavro": (lambda: fastavro.schemaless_reader(BytesIO(body), parsed), plain)}
    writes = {"fastavro": (write, body)}
    for name, value in {"dict": plain, "dataclass": instance, "pydantic": model}.items():
        codec = Avro() if value is plain else Avro(type(value))
        reads[f"kafkasup, {name}"] = _reading(codec, topic, data), value
        writes[f"kafkasup, {name}"] = _writing(codec, topic, value), data
    deserializer = AvroDeserializer(registry.client(), conf=_BY_TOPIC)
    serializer = AvroSerializer(registry.client(), text, conf=_BY_TOPIC)
    reads["Confluent, dict"] = lambda: deserializer(data, where), plain
    writes["Confluent, dict"] = lambda: serializer(plain, where), data
    return {"read": reads, "write": writes}


def _micros(call, calls):
    began = time.thread_time()
    for _ in range(calls):
        call()
    return (time.thread_time() - began) / calls * 1e6


def _compared(contenders, repeats, calls):
    """Each one's name, median CPU time and median share. A share compares timings of the same repeat."""
    for name, (call, wanted) in contenders.items():
        if call() != wanted:
            raise AssertionError(f"{name} gives {call()!r}, and not {wanted!r}")
    names, timings = list(contenders), []
    for repeat in range(repeats):
        timings.append({name: _micros(contenders[name][0], calls) for name in names[:: -1 if repeat % 2 else 1]})
    for name in names:
        shares = [each[names[0]] / each[name] for each in timings]
        yield name, statistics.median(each[name] for each in timings), statistics.median(shares)


def measure(repeats=21, calls=200):
    """A row for each schema, direction and contender."""
    instances, models = _types(dataclass), _types(_model)
    with contextlib.closing(MockRegistry()) as registry, patch.object(Codec, "_registry", {"url": registry.url}):
        return [
            {"schema": shape, "direction": direction, "name": name, "cpu_us": cpu_us, "share": share}
            for shape in instances
            for direction, contenders in _contenders(registry, shape, instances[shape], models[shape]).items()
            for name, cpu_us, share in _compared(contenders, repeats, calls)
        ]


def table(rows):
    columns = list(dict.fromkeys((row["schema"], row["direction"]) for row in rows))
    shown = Table("", *map(", ".join, columns), title="Avro: share of fastavro alone, and CPU time a record")
    for name in dict.fromkeys(row["name"] for row in rows):
        shown.add_row(name, *(f"{it['share']:.2f} {it['cpu_us']:5.1f} µs" for it in rows if it["name"] == name))
    return shown


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=21)
    Console(highlight=False, width=100).print(table(measure(parser.parse_args().repeats)))


if __name__ == "__main__":
    main()
