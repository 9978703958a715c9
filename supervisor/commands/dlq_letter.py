"""Reads a dead letter's headers, whether kafkasup or Spring wrote them."""

from dataclasses import dataclass

from kafkasup.shared.api.outputs import Headers
from kafkasup.worker.core.failure import Failure
from kafkasup.worker.sink.letter import ATTEMPTS, SPRING


@dataclass(frozen=True)
class Letter:
    """What a dead letter's headers say."""

    group: str
    topic: str
    partition: int
    offset: int
    timestamp: int | None
    failure: Failure
    attempts: int | None


def read_letter(headers: Headers | None) -> Letter | None:
    """None for a record that does not say where it came from. As in Spring, the last of a name counts."""
    found = {name.removeprefix(SPRING): value or b"" for name, value in headers or () if "_dlt-" in name}

    def text(name: str) -> str:
        return found.get(name, b"").decode(errors="replace")

    partition, offset = found.get("original-partition", b""), found.get("original-offset", b"")
    if not text("original-topic") or len(partition) != 4 or len(offset) != 8:
        return None
    timestamp = int.from_bytes(found.get("original-timestamp", b"\xff")[:8], signed=True)
    parts = ("fqcn", "message", "stacktrace", "cause-fqcn")
    kind, message, trace, cause_kind = (text(f"exception-{part}") for part in parts)
    return Letter(
        text("original-consumer-group"),
        text("original-topic"),
        int.from_bytes(partition, signed=True),
        int.from_bytes(offset, signed=True),
        None if timestamp < 0 else timestamp,
        Failure(kind, message, trace, cause_kind),
        int(text(ATTEMPTS)[:9]) if text(ATTEMPTS).isdecimal() else None,
    )
