"""What a worker shows the parent: counters in a mapped file, and a report in JSON beside it.

Each process has its own files and each word has one writer, so there is no lock to die with.
"""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from kafkasup.shared.mapped import FIRST_WORD, MappedWords, read_words
from kafkasup.shared.rundir import RunDir, write_whole
from kafkasup.shared.timings import Timings

_STAMP = int.from_bytes(b"ksboard1", "little")
_HEADER_WORDS = 8
_HEARTBEAT_NS = FIRST_WORD

# The row of one seat: a handler thread, or a task of an async handler.
_ROW_WORDS = 8
PROCESSED, FAILED, TOKEN, RUNNING, BEYOND, IS_ASYNC = range(6)
"""RUNNING is the offset in the handler plus one, or zero. TOKEN is that of its partition's assignment.
BEYOND is how far past that offset a batch reaches."""


class Report(msgspec.Struct):
    state: str = "starting"
    has_joined: bool = False
    is_cut_off: bool = False
    """From the brokers, or from one of its topics."""
    partitions: dict[str, list[int]] = msgspec.field(default_factory=dict)
    topics: dict[str, int] = msgspec.field(default_factory=dict)
    """All that it subscribes to, with their numbers of partitions. 0 for one that has not been seen."""
    counts: dict[str, int] = msgspec.field(default_factory=dict)
    timings: dict[str, Timings] = msgspec.field(default_factory=dict)
    """By the handler's name."""
    threads: int = 0
    """An async handler's tasks count too."""
    load: float = 0.0
    """How much of its busiest pool, or of one CPU, it has lately used."""
    queued_records: int = 0
    queued_bytes: int = 0
    problems: list[str] = msgspec.field(default_factory=list)
    refusal: str = ""
    """Why the worker exits with the code for wrong settings."""
    refusal_detail: str = ""


class Board:
    """The worker's side."""

    def __init__(self, run_dir: RunDir) -> None:
        self._report_path = run_dir.boards / f"{os.getpid()}.json"
        self._published = b""
        self._file = MappedWords(run_dir.boards / str(os.getpid()), _STAMP, _HEADER_WORDS)
        self.rows: list[memoryview] = []

    def make_rows(self, seats: int) -> None:
        """Call once, when the app has said how many it needs."""
        words = self._file.grow(_HEADER_WORDS + seats * _ROW_WORDS)
        self.rows = [words[start : start + _ROW_WORDS] for start in range(_HEADER_WORDS, len(words), _ROW_WORDS)]

    def beat(self, now_ns: int) -> None:
        self._file.words[_HEARTBEAT_NS] = now_ns

    def publish(self, report: Report) -> None:
        data = msgspec.json.encode(report)
        if data != self._published:
            write_whole(self._report_path, data)
            self._published = data


class Call(NamedTuple):
    """One call of a handler. `failed_before` tells it from the same thread's next try of that record."""

    thread: int
    token: int
    offset: int
    failed_before: int
    span: int = 1
    is_async: bool = False


@dataclass(frozen=True)
class Reading:
    heartbeat_ns: int = 0
    rows: list[list[int]] = field(default_factory=list)
    report: Report = field(default_factory=Report)

    def total(self, column: int) -> int:
        return sum(row[column] for row in self.rows)

    def calls(self) -> list[Call]:
        return [
            Call(n, row[TOKEN], row[RUNNING] - 1, row[FAILED], row[BEYOND] + 1, bool(row[IS_ASYNC]))
            for n, row in enumerate(self.rows)
            if row[RUNNING]
        ]


def stacks_path(run_dir: RunDir, pid: int) -> Path:
    """Where the process dumps its threads' stacks, on SIGUSR1 or when it crashes."""
    return run_dir.boards / f"{pid}.stacks"


def take_dump(run_dir: RunDir, pid: int) -> list[tuple[str, str]]:
    """Whatever it has dumped since the last call: whose stack, and the frames. Equal stacks share an entry."""
    path = stacks_path(run_dir, pid)
    if not path.exists() or not (dump := path.read_text(errors="replace")):
        return []
    path.write_text("")
    blocks = (block.strip().partition("\n") for block in dump.split("\n\n"))
    stacks = Counter((title.startswith("Current"), frames) for title, _, frames in blocks if frames)
    return [
        ("the thread that took the signal" if is_current else f"{count} of its threads", frames)
        for (is_current, frames), count in stacks.items()
    ]


def read_board(run_dir: RunDir, pid: int) -> Reading:
    """All zeros for a process that has not made its files yet."""
    words = read_words(run_dir.boards / str(pid), _STAMP, _HEADER_WORDS) or [0] * _HEADER_WORDS
    rows = [words[end - _ROW_WORDS : end] for end in range(_HEADER_WORDS + _ROW_WORDS, len(words) + 1, _ROW_WORDS)]
    try:
        report = msgspec.json.decode((run_dir.boards / f"{pid}.json").read_bytes(), type=Report)
    except (FileNotFoundError, msgspec.DecodeError):  # A power cut can tear it.
        report = Report()
    return Reading(words[_HEARTBEAT_NS], rows, report)


def remove_boards(run_dir: RunDir, pid: int | None = None) -> None:
    """The files of one dead process, or of all."""
    for path in run_dir.boards.iterdir():
        if pid is None or path.name.partition(".")[0] == str(pid):
            path.unlink(missing_ok=True)
