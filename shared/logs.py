"""One log for our lines, the client's and the app's. Each process writes whole lines itself."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import traceback
from typing import TYPE_CHECKING

from loguru import logger

if TYPE_CHECKING:
    from loguru import Message

# A pipe never mixes writes of up to this size, so the processes need no lock that one could die holding.
_LINE_BYTES = 4096


def printable(text: str) -> str:
    """`text` with line breaks, terminal escapes and other control characters spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def set_up_logging(log_format: str, level: str, slot: int | None) -> None:
    """Call once in the parent, and again in each child after the fork."""
    render = _as_json if log_format == "json" else _as_text

    def write(message: Message) -> None:
        # A closed or full log must not stop the work.
        with contextlib.suppress(OSError):
            for line in render(message, slot):
                os.write(2, line + b"\n")

    logger.remove()
    # diagnose would print local variables, which hold payloads.
    logger.add(write, level=level.upper(), format=lambda _: "", diagnose=False, backtrace=False)
    logging.basicConfig(handlers=[_ToLoguru()], level=level.upper(), force=True)
    logging.captureWarnings(True)


class _ToLoguru(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        standard = record.levelname in ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
        try:
            logger.bind(logger=record.name).opt(exception=record.exc_info).log(
                record.levelname if standard else record.levelno, "{}", record.getMessage()
            )
        except Exception:
            self.handleError(record)


def _detail(message: Message) -> str:
    """The part that takes several lines: a traceback, or text bound as `detail`."""
    if (caught := message.record["exception"]) and caught.value is not None:
        return "".join(traceback.format_exception(caught.value)).rstrip()
    return str(message.record["extra"].get("detail", "")).rstrip()


def _as_text(message: Message, slot: int | None) -> list[bytes]:
    record = message.record
    time = record["time"].isoformat(" ", "milliseconds")[:23]
    prefix = f"{time} {record['level'].name:<7} slot={'-' if slot is None else slot} pid={os.getpid()} "
    source = f"{record['extra']['logger']}: " if "logger" in record["extra"] else ""
    lines = [source + record["message"], *(f"| {line}" for line in _detail(message).splitlines())]
    cut = ((prefix + printable(line)).encode()[: _LINE_BYTES - 1] for line in lines)
    return [line.decode(errors="ignore").encode() for line in cut]


def _as_json(message: Message, slot: int | None) -> list[bytes]:
    record = message.record
    text, detail = record["message"], _detail(message)
    extra = {key: value for key, value in record["extra"].items() if key != "detail"}
    room = _LINE_BYTES
    while True:
        entry = {
            "time": record["time"].isoformat(timespec="milliseconds"),
            "level": record["level"].name,
            "slot": slot,
            "pid": os.getpid(),
            "message": text[:room],
            # A traceback says most at its end.
            **({"detail": detail[-room:]} if detail else {}),
        }
        entry |= {key: value for key, value in extra.items() if key not in entry and room > _LINE_BYTES // 8}
        line = json.dumps(entry, default=str).encode()
        if len(line) < _LINE_BYTES:
            return [line]
        room = room * 3 // 4
