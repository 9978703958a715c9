"""The text that travels with each commit. docs/reference/formats.md gives the layout.

Holes are written as a sparse bitmap: for each group of 16 offsets that has one, the distance from
the last such group and 16 bits. Taking a hole away never makes that longer. So if the holes fit when
a record starts, they fit however the running records end.
"""

import base64
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from random import Random

from kafkasup.worker.core.attempts import Attempts, attempts_of
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.suspects import Suspect

_PREFIX = "ksup1:"
_HEAD = struct.Struct(">Iqq")  # checksum, token, topic id

GROUP_BITS = 4
HOLES_BYTES = 2600
"""What the holes may take. With the rest, in base64, that stays within the broker's 4,095 characters."""
_SUSPECTS_BYTES = 410
_ALL_BYTES = 3066
_WITH_ATTEMPTS, _LATEST = 2, 3
"""Each version is the one before it with more at its end, which an earlier release passes over."""
MOVED = 0
"""The token of a commit that moves a partition on purpose. A store follows it; otherwise its own offset counts."""


@dataclass(frozen=True)
class Commit:
    token: int
    """Drawn afresh by each assignment. A journal counts only while the last commit carries its token."""
    topic_id: int
    """Tells a topic from a later one of the same name, and from its mirror. See `topic_ids`."""
    progress: Progress
    suspects: tuple[Suspect, ...] = ()
    """They travel too, or a record that kills its process would start clean with each new owner."""
    attempts: tuple[Attempts, ...] = ()
    epoch: int | None = None
    """The partition's leader epoch. It has a field of its own in Kafka's commits, and is no part of the text."""
    first_count: int = 0
    """How many partitions the topic had when the group began to read it, or 0 if that is not noted."""
    mark: int = 0
    """Names the state whose changes were committed with it, or says that it feeds one. See `Layout.mark`."""
    time: int = field(default=0, compare=False)
    """See `Timeline`. It only goes along: that the clock has moved is no reason to commit."""


def new_token(random: Random) -> int:
    return random.getrandbits(63) or 1


def moved_to(offset: int, topic_id: int, epoch: int | None) -> Commit:
    return Commit(MOVED, topic_id, Progress(offset), epoch=epoch)


def fitted(commit: Commit) -> Commit:
    """With those of its unfinished suspects and attempts that there is room for.

    The most charged suspects stay: one left out is found again by a crash. So do the longest waits.
    """
    progress = commit.progress
    if not (commit.suspects or commit.attempts):
        return commit
    suspects, room = [], _SUSPECTS_BYTES
    for suspect in sorted(commit.suspects, key=lambda each: (-each.charges, each.offset)):
        if not progress.is_finished(suspect.offset):
            if (room := room - len(_encoded(suspect, progress.commit_point))) < 0:
                break
            suspects.append(suspect)
    bare = replace(commit, suspects=tuple(sorted(suspects)), attempts=())
    waiting = [each for each in commit.attempts if not progress.is_finished(each.offset)]
    waiting.sort(key=lambda each: (-each.next_at_ms, each.offset))
    attempts, room = [], _ALL_BYTES - len(_body(bare)) - 23  # For the checksum, and what stands before the rows.
    for each in waiting:
        if (room := room - len(_row(each, progress.commit_point, waiting[0].next_at_ms) + _excuses(each))) < 0:
            break
        attempts.append(each)
    return replace(bare, attempts=tuple(sorted(attempts)))


def encode(commit: Commit) -> str:
    body = _body(commit)
    return _PREFIX + base64.b64encode(_checksum(commit.progress.commit_point, body).to_bytes(4) + body).decode()


def _body(commit: Commit) -> bytes:
    offset = commit.progress.commit_point
    groups: dict[int, int] = {}
    for hole in commit.progress.holes:
        groups[hole >> GROUP_BITS] = groups.get(hole >> GROUP_BITS, 0) | 1 << (hole & 15)
    body = bytearray(_HEAD.pack(0, commit.token, commit.topic_id)[4:])
    body += _varint(commit.progress.frontier - offset) + _varint(len(groups))
    last = offset >> GROUP_BITS
    for group, bits in groups.items():
        body += _varint(group - last) + bits.to_bytes(2)
        last = group
    body += _varint(len(commit.suspects)) + b"".join(_encoded(suspect, offset) for suspect in commit.suspects)
    if commit.attempts or commit.first_count or commit.mark:
        latest_ms = max((each.next_at_ms for each in commit.attempts), default=0)
        body += _varint(_LATEST) + _varint(latest_ms) + _varint(len(commit.attempts))
        body += b"".join(_row(each, offset, latest_ms) for each in commit.attempts)
        body += _varint(commit.first_count) + b"".join(map(_excuses, commit.attempts))
        body += _varint(commit.mark) + _varint(commit.time)
    return bytes(body)


def decode(offset: int, text: str) -> Commit | None:
    """None for anything that kafkasup did not write for this very offset."""
    if not text.startswith(_PREFIX):
        return None
    try:
        data = base64.b64decode(text.removeprefix(_PREFIX), validate=True)
        checksum, token, topic_id = _HEAD.unpack_from(data)
        if checksum != _checksum(offset, data[4:]):
            return None
        rest = iter(data[_HEAD.size :])
        frontier = offset + _read_varint(rest)
        group = offset >> GROUP_BITS
        holes = []
        for _ in range(_read_varint(rest)):
            group += _read_varint(rest)
            bits = next(rest) << 8 | next(rest)
            holes += [group << GROUP_BITS | bit for bit in range(16) if bits >> bit & 1]
        suspects = [
            Suspect(offset + _read_varint(rest), *[_read_varint(rest) for _ in Suspect._fields[1:]])
            for _ in range(_read_varint(rest))
        ]
        attempts, first_count, mark, time = [], 0, 0, 0
        if (version := next(rest, 1)) >= _WITH_ATTEMPTS:
            latest_ms = _read_varint(rest)
            for _ in range(_read_varint(rest)):
                distance, tally, earlier_ms = [_read_varint(rest) for _ in range(3)]
                attempts.append(attempts_of(offset + distance, tally, latest_ms - earlier_ms))
        if version >= _LATEST:
            first_count = _read_varint(rest)
            attempts = [each._replace(excused=_read_varint(rest), alone_s=_read_varint(rest)) for each in attempts]
            mark, time = _read_varint(rest), _read_varint(rest)
    except (ValueError, struct.error, StopIteration):
        return None
    progress = Progress(frontier, tuple(holes))
    return Commit(token, topic_id, progress, tuple(suspects), tuple(attempts), None, first_count, mark, time)


def group_bytes(distance: int) -> int:
    """What one group takes, `distance` groups after the one before it."""
    return 2 + ((distance.bit_length() + 6) // 7 or 1)


def groups_bytes(with_holes: Iterable[int]) -> int:
    groups = sorted(with_holes)
    return sum(group_bytes(group - last) for last, group in zip(groups[:1] + groups, groups, strict=False))


def _encoded(suspect: Suspect, offset: int) -> bytes:
    return b"".join(map(_varint, suspect._replace(offset=suspect.offset - offset)))


def _row(attempts: Attempts, offset: int, latest_ms: int) -> bytes:
    return b"".join(map(_varint, (attempts.offset - offset, attempts.tally, latest_ms - attempts.next_at_ms)))


def _excuses(attempts: Attempts) -> bytes:
    return _varint(attempts.excused) + _varint(attempts.alone_s)


def _checksum(offset: int, body: bytes) -> int:
    # It covers the offset, so that a tool which moves the offset and keeps the text voids the text.
    return zlib.crc32(offset.to_bytes(8) + body)


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes(out) + bytes([number])


def _read_varint(data: Iterator[int]) -> int:
    number = shift = 0
    while (byte := next(data)) > 127:
        number |= (byte & 127) << shift
        shift += 7
    return number | byte << shift
