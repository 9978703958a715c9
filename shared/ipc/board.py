"""What a worker shows the parent: a heartbeat, a report, what it waits for, and a row of counters for each seat.

The parent makes the board before it forks the worker. It is shared memory, so it needs no disk, and each word has one
writer, so there is no lock to die with. The rows alone are a mapped file if the disk allows it: they tell the next
supervisor which records were running when this one was killed together with its workers.
"""

import contextlib
import enum
import mmap
import os
import time
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from kafkasup.shared.ipc.mapped import MappedWords, Note, map_words, memory_file, read_words
from kafkasup.shared.ipc.pipes import read_waiting, roomy_pipe
from kafkasup.shared.ipc.problems import Problem
from kafkasup.shared.ipc.rundir import RunDir, boot_id, discard
from kafkasup.shared.ipc.timings import Timings

_STAMP = int.from_bytes(b"ksboard1", "little")
_HEADER_WORDS = 8
_HEARTBEAT_NS, _SEATS, _ROWS_ARE_IN_FILE, _LENDER, _PID = range(5)
_MOST_SEATS = 1 << 18
_NOTE_BYTES = 2 << 20
_MOST_PROBLEMS, _MOST_CHARACTERS = 100, 2000
_DUMP_BYTES = 256 << 10

# The row of one seat: a handler thread, or a task of an async handler.
_ROW_WORDS = 8
PROCESSED, FAILED, TOKEN, RUNNING, BEYOND, IS_ASYNC, TIMEOUT_MS, LOAN = range(8)
"""RUNNING is the offset in the handler plus one, or zero. TOKEN is that of its partition's assignment.
BEYOND is how far past that offset a batch reaches. TIMEOUT_MS is 0 unless the handler has its own.
LOAN is 0 unless the record is another worker's."""


class WorkerState(enum.StrEnum):
    """The values are public, in `status` and the metrics."""

    STARTING = "starting"
    STANDBY = "standby"
    """A successor that is ready for its slot."""
    JOINING = "joining"
    WAITING = "waiting"
    """For the brokers, or for a topic."""
    RUNNING = "running"
    DRAINING = "draining"
    BACKOFF = "backoff"
    STOPPED = "stopped"
    """These two are the parent's words for a slot with no worker."""

    @property
    def is_up(self) -> bool:
        """Whether its start is over: it works, or would if the brokers and its topics were there."""
        return self in (WorkerState.RUNNING, WorkerState.WAITING)


class Report(msgspec.Struct):
    state: WorkerState = WorkerState.STARTING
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
    failing_s: float = 0.0
    """For how long one of its handlers has been seen to fail, with no success."""
    queued_records: int = 0
    queued_bytes: int = 0
    waiting_outputs: int = 0
    needs: dict[str, float | None] = msgspec.field(default_factory=dict)
    """Of the group's limits. See `GroupLimits`."""
    waits: list[str] = msgspec.field(default_factory=list)
    """What its hand-overs wait for."""
    lingering: list[tuple[str, int]] = msgspec.field(default_factory=list)
    """Once it has given its slot up: the partitions of the calls that it is finishing."""
    problems: list[Problem] = msgspec.field(default_factory=list)
    disk_refusal: str = ""
    """Why the run directory has not taken one of its journals, or its rows."""
    refusal: str = ""
    """Why the worker exits with the code for wrong settings."""
    refusal_detail: str = ""


class Wait(NamedTuple):
    """A worker's wait for code that is no handler, such as a hook."""

    what: str
    since: float
    is_start: bool


class Call(NamedTuple):
    """One call of a handler. `failed_before` tells it from the same thread's next try of that record."""

    thread: int
    token: int
    offset: int
    failed_before: int
    span: int = 1
    is_async: bool = False
    timeout_ms: int = 0
    is_borrowed: bool = False


@dataclass(frozen=True)
class Reading:
    heartbeat_ns: int = 0
    rows: list[list[int]] = field(default_factory=list)
    report: Report = field(default_factory=Report)
    waits: list[Wait] = field(default_factory=list)
    """The oldest first."""
    app_metrics: bytes = b""
    """Packed."""

    def total(self, column: int) -> int:
        return sum(row[column] for row in self.rows)

    def calls(self) -> list[Call]:
        return [
            Call(
                *(n, row[TOKEN], row[RUNNING] - 1, row[FAILED], row[BEYOND] + 1),
                *(bool(row[IS_ASYNC]), row[TIMEOUT_MS], bool(row[LOAN])),
            )
            for n, row in enumerate(self.rows)
            if row[RUNNING]
        ]


class Board:
    def __init__(self, descriptor: int = -1, *, is_portable: bool = False) -> None:
        """One that `is_portable` has a `descriptor`, by which a process that is no fork of ours can open it."""
        note_bytes = Note.room_for(_NOTE_BYTES)
        words_bytes = 8 * (_HEADER_WORDS + _MOST_SEATS * _ROW_WORDS)
        self.descriptor = memory_file() if is_portable else descriptor
        if self.descriptor >= 0:
            weakref.finalize(self, os.close, self.descriptor)
            os.ftruncate(self.descriptor, words_bytes + 3 * note_bytes)
        memory = memoryview(mmap.mmap(self.descriptor, words_bytes + 3 * note_bytes))
        self._words, notes = memory[:words_bytes].cast("q"), memory[words_bytes:]
        self._report, self._waits, self._app_metrics = (Note(_NOTE_BYTES, notes[n * note_bytes :]) for n in range(3))
        self.rows: list[memoryview] = []
        self._path: Path | None = None
        self._file = -1

    def show_pid(self, pid: int) -> None:
        """For a process that the parent has not forked itself."""
        self._words[_PID] = pid

    def pid(self) -> int:
        return self._words[_PID]

    # The worker's side.

    def make_rows(self, seats: int, file: int) -> None:
        """Call once, when the app has said how many it needs. `file` is from `open_rows`."""
        count = _HEADER_WORDS + seats * _ROW_WORDS
        try:
            words = map_words(file, count)
            words[1], words[0], self._words[_ROWS_ARE_IN_FILE] = boot_id(), _STAMP, True
        except OSError as error:
            words = self._words
            MappedWords.last_refusal = "its board could not be made" if file < 0 else str(error.strerror)
        self.rows = [words[start : start + _ROW_WORDS] for start in range(_HEADER_WORDS, count, _ROW_WORDS)]
        self._words[_SEATS] = seats

    def beat(self, now_ns: int) -> None:
        self._words[_HEARTBEAT_NS] = now_ns

    def publish(self, report: Report) -> None:
        fitting = msgspec.structs.replace(
            report,
            problems=[
                msgspec.structs.replace(each, text=each.text[:_MOST_CHARACTERS])
                for each in report.problems[:_MOST_PROBLEMS]
            ],
            refusal=report.refusal[:_MOST_CHARACTERS],
            refusal_detail=report.refusal_detail[-_MOST_PROBLEMS * _MOST_CHARACTERS :],
        )
        self._report.write(msgspec.json.encode(fitting))

    def show_waits(self, waits: list[Wait]) -> None:
        self._waits.write(msgspec.json.encode(waits))

    def show_app_metrics(self, packed: bytes) -> None:
        self._app_metrics.write(packed)

    def show_lender(self, pid: int) -> None:
        self._words[_LENDER] = pid

    # The parent's side.

    def open_rows(self, run_dir: RunDir) -> int:
        """Returns the descriptor of a file for the rows, or -1 if they have to do without."""
        self._path = run_dir.boards / str(time.time_ns())
        with contextlib.suppress(OSError):
            self._file = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            weakref.finalize(self, os.close, self._file)
        return self._file

    def lender(self) -> int:
        return self._words[_LENDER]

    def read(self) -> Reading:
        words = self._words
        count = _HEADER_WORDS + words[_SEATS] * _ROW_WORDS
        if words[_ROWS_ARE_IN_FILE]:
            data = os.pread(self._file, 8 * count, 0)
            words = memoryview(data[: len(data) & ~7]).cast("q")
        return Reading(
            self._words[_HEARTBEAT_NS],
            _rows(words[:count].tolist()),
            msgspec.json.decode(self._report.read() or b"{}", type=Report),
            msgspec.json.decode(self._waits.read() or b"[]", type=list[Wait]),
            self._app_metrics.read(),
        )

    def remove(self) -> None:
        if self._path is not None:
            discard(self._path)


class Dump:
    """A pipe for a worker's stacks. The interpreter writes them on SIGUSR1 or in a crash, with no need of the GIL."""

    def __init__(self) -> None:
        self._reader, self.writer = roomy_pipe(_DUMP_BYTES)
        os.set_blocking(self.writer, False)
        for end in (self._reader, self.writer):
            weakref.finalize(self, os.close, end)

    def take(self) -> list[tuple[str, str]]:
        """What has been dumped since the last call: whose stack, and the frames. Equal stacks share an entry."""
        text = read_waiting(self._reader, _DUMP_BYTES).decode(errors="replace")
        blocks = (block.strip().partition("\n") for block in text.split("\n\n"))
        stacks = Counter((title.startswith("Current"), frames) for title, _, frames in blocks if frames)
        return [
            ("the thread that took the signal" if is_current else f"{count} of its threads", frames)
            for (is_current, frames), count in stacks.items()
        ]


def leftover_calls(run_dir: RunDir) -> Iterator[list[Call]]:
    """For each worker that died together with the last parent: the calls that it was in."""
    for path in run_dir.boards.glob("*"):
        if path.name.isdecimal():
            yield Reading(rows=_rows(read_words(path, _STAMP, _HEADER_WORDS) or [])).calls()


def remove_boards(run_dir: RunDir, pid: int | None = None) -> None:
    """The views that one dead process has left, or the files of all."""
    for path in run_dir.boards.glob("*" if pid is None else f"{pid}.*"):
        discard(path)


def _rows(words: list[int]) -> list[list[int]]:
    return [words[end - _ROW_WORDS : end] for end in range(_HEADER_WORDS + _ROW_WORDS, len(words) + 1, _ROW_WORDS)]
