"""What a number or some bytes stand for, by Avro's logical type or by Kafka Connect's name for one."""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import MAX_PREC, Context, Decimal
from functools import partial
from struct import Struct
from typing import Any, NamedTuple
from uuid import UUID

from kafkasup.shared.schemas.schema import Misfit

_EXACT = Context(prec=MAX_PREC)
_MOST_DECIMAL_BYTES = 1000
"""The time to convert one grows with the square of its length."""
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_DURATION = Struct("<3I")
"""Months, days and milliseconds. As in fastavro, a month counts as 30 days."""
_NANOSECONDS = {"": 86_400 * 10**9, "millis": 10**6, "micros": 1000, "nanos": 1}
_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."
_OF_CONNECT = {
    f"{prefix}{name}": logical
    for prefix in (_CONNECT, _DEBEZIUM)
    for name, logical in {
        "Date": "date",
        "Time": "time-millis",
        "MicroTime": "time-micros",
        "NanoTime": "time-nanos",
        "Timestamp": "timestamp-millis",
        "MicroTimestamp": "timestamp-micros",
        "NanoTimestamp": "timestamp-nanos",
        "MicroDuration": "span-micros",
    }.items()
}
_TIMES = {"date": date, "time": time, "timestamp": datetime, "local-timestamp": datetime, "span": timedelta}


class Wrong(Exception):
    """Its text ends a sentence that starts with the field."""

    def __init__(self, text: str, *path: str) -> None:
        super().__init__(text)
        self.path = list(path)


class Logical(NamedTuple):
    name: str
    kind: type
    read: Callable[[Any], Any]
    """Raises OverflowError for a time that Python cannot hold."""
    write: Callable[[Any], Any]
    """Raises Wrong. It gives a value of any other type back as it is."""


def logical_of(node: Mapping[str, Any]) -> Logical | None:
    """None also for one that is invalid, since Avro says to pass that over."""
    base, connect = node["type"], str(node.get("connect.name"))
    name = str(node.get("logical") or _OF_CONNECT.get(connect))
    if base in ("int", "long"):
        what, _, unit = name.rpartition("-") if name != "date" else (name, "", "")
        if what in _TIMES and unit in _NANOSECONDS:
            clock = what, _NANOSECONDS[unit]
            return Logical(name, _TIMES[what], _time_reader(*clock), partial(_write_time, *clock))
    if (base, name, node.get("size")) == ("fixed", "duration", _DURATION.size):
        return Logical(name, timedelta, _read_duration, _write_duration)
    if base in ("bytes", "fixed"):
        scale, precision, size = node.get("scale", 0), node.get("precision", 0), node.get("size")
        is_valid = name == "decimal" and type(scale) is type(precision) is int and 0 <= scale <= precision > 0
        if not is_valid and connect == f"{_CONNECT}Decimal":  # Connect goes by its own scale, and has no precision.
            scale, precision, is_valid = int(node.get("connect.parameters", {}).get("scale", scale)), 2000, True
        if is_valid:
            return Logical("decimal", Decimal, _decimal_reader(scale), partial(_unscaled, scale, precision, size))
    return Logical(name, UUID, _read_uuid, _write_uuid) if (base, name) == ("string", "uuid") else None


def _time_reader(what: str, unit_ns: int) -> Callable[[int], Any]:
    start: Any = {"timestamp": _UTC_EPOCH, "date": _EPOCH.date(), "span": timedelta()}.get(what, _EPOCH)
    unit = _MICROSECOND * (unit_ns // 1000)

    def read(number: int) -> Any:
        return start + (unit * number if unit else _MICROSECOND * (number // 1000))

    def read_time_of_day(number: int) -> Any:
        if (moment := read(number)).date() != _EPOCH.date():
            raise OverflowError
        return moment.time()

    return read_time_of_day if what == "time" else read


def _write_time(what: str, unit_ns: int, value: Any) -> Any:
    if not isinstance(value, _TIMES[what]):
        return value
    if isinstance(value, timedelta):
        return value // _MICROSECOND * 1000 // unit_ns
    moment: Any = datetime.combine(_EPOCH, value) if isinstance(value, time) else value
    moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    if what == "date" and moment.time() != time():
        raise Wrong("is of type datetime, where the schema has date")
    if (has_zone := what == "timestamp") != (moment.utcoffset() is not None):
        raise Wrong(f"must be a {type(value).__name__} {'with a' if has_zone else 'with no'} time zone")
    return (moment - (_UTC_EPOCH if has_zone else _EPOCH)) // _MICROSECOND * 1000 // unit_ns


def _read_duration(data: bytes) -> timedelta:
    months, days, milliseconds = _DURATION.unpack(data)
    return timedelta(months * 30 + days, milliseconds=milliseconds)


def _write_duration(value: Any) -> Any:
    if not isinstance(value, timedelta):
        return value
    if value.days < 0:
        raise Wrong("is negative, which no duration can be")
    return _DURATION.pack(*divmod(value.days, 30), value.seconds * 1000 + value.microseconds // 1000)


def _decimal_reader(scale: int) -> Callable[[bytes], Decimal]:
    unit, times, whole = Decimal(f"1e{-scale}"), _EXACT.multiply, int.from_bytes

    def read(data: bytes) -> Decimal:
        if len(data) > _MOST_DECIMAL_BYTES:
            raise Misfit(f"It has a decimal of more than {_MOST_DECIMAL_BYTES:,} bytes.")
        return times(unit, whole(data, signed=True))

    return read


def _unscaled(scale: int, precision: int, size: int | None, value: Any) -> Any:
    """It is never rounded."""
    if not isinstance(value, (Decimal, int)) or isinstance(value, bool):
        return value
    if not (number := Decimal(value)).is_finite() or (number and number.adjusted() >= precision - scale):
        raise Wrong(f"does not fit in {precision - scale} digits before the point")
    if (shifted := number.scaleb(scale, _EXACT)) != (whole := int(shifted)):
        raise Wrong(f"has more than {scale} decimal places. Round it first")
    return whole.to_bytes(max(size or 0, (whole + (whole < 0)).bit_length() // 8 + 1), signed=True)


def _read_uuid(text: str) -> UUID:
    try:
        return UUID(text)
    except ValueError:
        raise Misfit("It has a UUID that is not valid.") from None


def _write_uuid(value: Any) -> Any:
    if type(value) is UUID:
        return str(value)
    try:
        return str(UUID(str(value))) if isinstance(value, str | UUID | date | time | Decimal) else value
    except ValueError:
        raise Wrong("is no UUID") from None
