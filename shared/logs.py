"""One format for our lines, the client's and the app's.

`logging` and loguru's global logger belong to the app, which may set them up as it likes. Until it does, both lead
here. kafkasup's own lines use neither. None of the three ways in passes through another, so no thread holds the lock
of one while it waits for that of the next.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import logging
import os
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import loguru

from kafkasup.shared.timer_ids import offset_text

if TYPE_CHECKING:
    from loguru import Logger, Message

LINE_BYTES = 4096
"""A pipe never mixes writes of up to this size, so the processes need no lock that one could die holding."""

BRIEF = "brief"
"""The format of `kafkasup dev`: no time or process, and of kafkasup's own lines only the warnings and errors."""

_FAILED_CONNECTION = re.compile(r"FAIL \[.*?\] (?P<cause>.*?)(?: \(after \d+ms|$)")
_FAILURE_AGAIN_AFTER_S = 30

_PLACE_FIELD, _EVENT_FIELD = "kafkasup_record", "kafkasup_event"
_OWN_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", _PLACE_FIELD}
"""All others of a LogRecord came from `extra=`."""

_basic_config = logging.basicConfig
_to_standard_error = functools.partial(os.write, 2)


def _independent_logger() -> Logger:
    """What `import loguru` would make in a new process.

    loguru's own recipe is a deep copy, for which the app's sinks would have to be removed first.
    """
    made: Logger = runpy.run_module("loguru.__init__")["logger"]
    atexit.unregister(made.remove)  # Our threads log until the process has ended.
    made.remove()
    made.add(lambda line: print(line, end="", file=sys.stderr), diagnose=False, backtrace=False)
    return made


logger = _independent_logger()
"""kafkasup's own. Nothing that an app does to `loguru.logger` reaches it."""

EventName = Literal[
    "took_over",
    "handing_over",
    "lost",
    "reclaiming",
    "rejoining",
    "reset",
    "commit_failed",
    "unreachable",
    "attempt_failed",
    "outage",
    "renewing",
    "cut_off",
    "replacing",
    "worker_ended",
    "helper_ended",
    "reloaded",
    "restored",
    "state_held",
    "lingering",
    "ordered",
    "unbound",
]
"""Public, as are their fields: operators alert on them. docs/reference/monitoring.md says what each means."""


class _Event(NamedTuple):
    name: EventName
    fields: Mapping[str, object]


def logger_for(event: EventName | None, **fields: str | float | None) -> Logger:
    """For a line that programs look for. JSON shows the name and the fields, and text shows neither."""
    return logger if event is None else logger.bind(**{_EVENT_FIELD: _Event(event, fields)})


def _local_zone() -> tzinfo | None:
    """Python has no object for the local zone that outlasts `time.tzset`. A TZ that names no file gives its offset."""
    name = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    try:
        with Path("/usr/share/zoneinfo", name).open("rb") as file:
            return ZoneInfo.from_file(file)
    except (OSError, ValueError):
        return datetime.now().astimezone().tzinfo


_ZONE = _local_zone()
"""The supervisor's, which its children inherit. An app may change the zone of its own process, as Django does."""


class Place(NamedTuple):
    """A record, or a batch."""

    topic: str
    partition: int
    offset: int
    last_offset: int

    def __str__(self) -> str:
        end = f"-{self.last_offset}" if self.last_offset > self.offset else ""
        return f"{self.topic}[{self.partition}]@{offset_text(self.offset)}{end}"


_Where = tuple[str, int, int, int] | None
IN_RECORD: ContextVar[_Where | Callable[[], _Where]] = ContextVar("kafkasup record", default=None)
"""The Place of what the running handler was called with, or a way to find that out."""


def printable(text: str) -> str:
    """`text` with line breaks, terminal escapes and other control characters spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def text_of(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="backslashreplace")


def set_up_logging(
    log_format: str, level: str, slot: int | None, write: Callable[[bytes], object] = _to_standard_error
) -> None:
    """Call in each process, before it imports the app. `write` gets one line at a time."""
    output = _Output({"json": _as_json, "text": _as_text, BRIEF: _as_brief}[log_format], slot, write)
    _lead_to(output, logger, "WARNING" if (log_format, level) == (BRIEF, "info") else level.upper())
    default_sink = _lead_to(output, loguru.logger, level.upper())
    # A partial and no closure, so that an app's deep copy of the logger removes its own sinks.
    loguru.logger.remove = functools.partial(_remove_of_app, loguru.logger, default_sink)  # type: ignore[method-assign]
    for handler in (_of_app, _of_clients):
        handler.output = output
        handler.setLevel(level.upper())
    _basic_config(handlers=[_of_app], level=level.upper(), force=True)
    logging.basicConfig = _basic_config_of_app
    logging.captureWarnings(True)
    # For formats of the app's own. These run on the thread that logs, even if a queue stands before the sink.
    logging.setLogRecordFactory(_new_log_record)
    loguru.logger.configure(patcher=lambda record: record["extra"].update({_PLACE_FIELD: str(_place() or "-")}))


def set_slot(slot: int) -> None:
    """For a process that was forked after the app's import. What the app has set up stays."""
    assert _of_clients.output is not None
    _of_clients.output.slot = slot


def client_log(name: str) -> logging.Logger:
    """A new logger for a Kafka client. `logging` does not know of it, so the app's set-up leaves it alone."""
    log = logging.Logger(name)
    log.addHandler(_of_clients)
    return log


def _lead_to(output: _Output, source: Logger, level: str) -> int:
    """Makes `output` the only sink of `source`. Returns its id."""
    source.remove()
    # diagnose would print local variables, which hold payloads.
    return source.add(output.from_loguru, level=level, format=lambda _: "", diagnose=False, backtrace=False)


def _remove_of_app(source: Logger, default_sink: int, handler_id: int | None = None) -> None:
    """An app removes the default sink with `logger.remove(0)`. Ours stands in for it, but loguru uses no id twice."""
    type(source).remove(source, default_sink if handler_id == 0 else handler_id)


def _place() -> Place | None:
    found = IN_RECORD.get()
    where = found() if callable(found) else found
    return None if where is None else Place(*where)


def _new_log_record(*arguments: Any, **options: Any) -> logging.LogRecord:
    record = logging.LogRecord(*arguments, **options)
    setattr(record, _PLACE_FIELD, str(_place() or "-"))
    return record


@functools.wraps(_basic_config)
def _basic_config_of_app(**options: Any) -> None:
    """The real one does nothing while the root logger has a handler, and without ours `logging.info` would add one."""
    root = logging.getLogger()
    if root.handlers == [_of_app] and options.keys() <= {"level", "force"}:
        if options.get("level") is not None:
            root.setLevel(options["level"])
            _of_app.setLevel(options["level"])
        return
    if root.handlers == [_of_app]:
        root.removeHandler(_of_app)
    _basic_config(**options)


class _Entry(NamedTuple):
    time: datetime
    level: str
    text: str
    detail: str
    """The part that takes several lines: a traceback, or text bound as `detail`."""
    extra: Mapping[str, object]
    place: Place | None
    event: _Event | None = None


@dataclass
class _Output:
    render: Callable[[_Entry, int | None], list[bytes]]
    slot: int | None
    write: Callable[[bytes], object]

    def put(self, entry: _Entry) -> None:
        # A closed or full log must not stop the work.
        with contextlib.suppress(OSError):
            for line in self.render(entry, self.slot):
                self.write(line + b"\n")

    def from_loguru(self, message: Message) -> None:
        record, extra = message.record, dict(message.record["extra"])
        detail = str(extra.pop("detail", "")).rstrip()
        event = extra.pop(_EVENT_FIELD) if isinstance(extra.get(_EVENT_FIELD), _Event) else None
        extra.pop(_PLACE_FIELD, None)
        trace = _trace(record["exception"].value if record["exception"] else None)
        time = record["time"].astimezone(_ZONE)
        self.put(_Entry(time, record["level"].name, record["message"], trace or detail, extra, _place(), event))


class _FromLogging(logging.Handler):
    output: _Output | None = None

    def handle(self, record: logging.LogRecord) -> bool:
        """With no lock: formatting a record runs the app's code, which may take locks of its own."""
        if self.output is None or not self.filter(record):
            return False
        try:
            time = datetime.fromtimestamp(record.created, _ZONE)
            trace = _trace(record.exc_info[1] if record.exc_info else None)
            extra = {name: value for name, value in vars(record).items() if name not in _OWN_ATTRIBUTES}
            fields = {"logger": record.name} | extra
            self.output.put(_Entry(time, record.levelname, record.getMessage(), trace, fields, _place()))
        except Exception:
            self.handleError(record)
        return True


class _OncePerFailure:
    """While no broker answers, a client says so for each attempt to connect, some 70 times a second."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._since = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if not (found := _FAILED_CONNECTION.match(record.getMessage())):
            return True
        if not 0 <= record.created - self._since < _FAILURE_AGAIN_AFTER_S:
            self._seen, self._since = set(), record.created
        is_new = found["cause"] not in self._seen
        self._seen.add(found["cause"])
        return is_new


_of_app, _of_clients = _FromLogging(), _FromLogging()
_of_clients.addFilter(_OncePerFailure())


def _trace(error: BaseException | None) -> str:
    return "" if error is None else "".join(traceback.format_exception(error)).rstrip()


def _as_text(entry: _Entry, slot: int | None) -> list[bytes]:
    time = entry.time.isoformat(" ", "milliseconds")[:23]
    prefix = f"{time} {entry.level:<7} slot={'-' if slot is None else slot} pid={os.getpid()} "
    return _lines(entry, prefix + ("" if entry.place is None else f"record={entry.place} "))


def _as_brief(entry: _Entry, slot: int | None) -> list[bytes]:
    return _lines(entry, f"  {entry.level.lower():<8}")


def _lines(entry: _Entry, prefix: str) -> list[bytes]:
    source = f"{entry.extra['logger']}: " if "logger" in entry.extra else ""
    pairs = "".join(f" {name}={_word(value)}" for name, value in entry.extra.items() if name != "logger")
    lines = [source + entry.text + pairs, *(f"| {line}" for line in entry.detail.splitlines())]
    cut = ((prefix + printable(line)).encode()[: LINE_BYTES - 1] for line in lines)
    return [line.decode(errors="ignore").encode() for line in cut]


def _word(value: object) -> str:
    text = str(value)
    return text if text and {" ", '"', "="}.isdisjoint(text) else json.dumps(text, ensure_ascii=False)


def _as_json(entry: _Entry, slot: int | None) -> list[bytes]:
    room, of_record = LINE_BYTES, {} if entry.place is None else entry.place._asdict()
    if entry.place is not None and entry.place.last_offset == entry.place.offset:
        del of_record["last_offset"]
    while True:
        fields: dict[str, object] = {
            "time": entry.time.isoformat(timespec="milliseconds"),
            "level": entry.level,
            "slot": slot,
            "pid": os.getpid(),
            **({"event": entry.event.name, **entry.event.fields} if entry.event and room else {}),
            # A field of the app's keeps its name.
            **{f"record_{name}" if name in entry.extra else name: value for name, value in of_record.items()},
            "message": entry.text[:room],
            # A traceback says most at its end.
            **({"detail": entry.detail[-room:]} if entry.detail else {}),
        }
        fields |= {key: value for key, value in entry.extra.items() if key not in fields and room > LINE_BYTES // 8}
        line = json.dumps(fields, default=str, skipkeys=True).encode()
        if len(line) < LINE_BYTES:
            return [line]
        room = room * 3 // 4
