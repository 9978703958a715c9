"""A timer has no offset. Wherever a record is named by one, a timer has a number beyond the end of any log. Pure."""

from hashlib import blake2b

FIRST = 9 * 10**17
_COUNT = 10**15
PREFIX = "timer-"


def timer_id(key: bytes, due: int) -> int:
    """The same in every process, so that its attempts and the deaths that it was present at add up."""
    return FIRST + int.from_bytes(blake2b(due.to_bytes(8) + key, digest_size=8).digest()) % _COUNT


def is_timer(offset: int) -> bool:
    return offset >= FIRST


def offset_text(offset: int) -> str:
    return f"{PREFIX}{offset - FIRST}" if is_timer(offset) else str(offset)
