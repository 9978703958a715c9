"""The screen and the keyboard, taken over and given back as they were."""

import os
import re
import select
import signal
import sys
import termios
import time
import tty
from typing import Any, Self

from rich.console import Console
from rich.control import Control
from rich.text import Text

_KEY = re.compile(r"\x1b(?:\[[0-9;]*|O)[A-Za-z~]|.", re.DOTALL)
_SPELLINGS = {
    "quit": ("q", "Q", "\x04"),
    "suspend": ("\x1a",),
    "redraw": ("\x0c",),
    "tab": ("\t",),
    "escape": ("\x1b",),
    "up": ("k", "\x1b[A", "\x1bOA"),
    "down": ("j", "\x1b[B", "\x1bOB"),
    "next": (" ", "\x1b[6~"),
    "previous": ("b", "\x1b[5~"),
    "home": ("g", "\x1b[H", "\x1bOH", "\x1b[1~"),
    "end": ("G", "\x1b[F", "\x1bOF", "\x1b[4~"),
}
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}


def keys_in(typed: str) -> list[str]:
    return [_NAMES.get(each, each) for each in _KEY.findall(typed)]


class Terminal:
    """A context manager. With no terminal on stdin it still draws, and Ctrl-C ends it."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._keyboard = sys.stdin.fileno() if sys.stdin and sys.stdin.isatty() else None
        self._modes: list[Any] = []
        self._drawn: list[Text] = []
        self._size = 0, 0

    def __enter__(self) -> Self:
        if self._keyboard is not None:
            self._modes = termios.tcgetattr(self._keyboard)
            tty.setcbreak(self._keyboard)
            modes = termios.tcgetattr(self._keyboard)
            # Ctrl-Z comes as a key, so that the shell gets its screen back first.
            modes[tty.CC][termios.VSUSP] = bytes([os.fpathconf(self._keyboard, "PC_VDISABLE")])
            termios.tcsetattr(self._keyboard, termios.TCSANOW, modes)
        self._console.set_alt_screen(True)
        self._console.show_cursor(False)
        self._drawn = []
        return self

    def __exit__(self, *_: object) -> None:
        self._console.show_cursor(True)
        self._console.set_alt_screen(False)
        if self._keyboard is not None:
            termios.tcsetattr(self._keyboard, termios.TCSAFLUSH, self._modes)

    def size(self) -> tuple[int, int]:
        """Not the console's, which believes COLUMNS and LINES after a resize."""
        width, height = os.get_terminal_size(self._console.file.fileno())
        if (size := (width or 80, height or 24)) != self._size:
            self._size, self._drawn = size, []
        return size

    def draw(self, lines: list[Text]) -> None:
        """Only lines that have changed, since a terminal may drop a selection that is written over."""
        with self._console:
            for number, line in enumerate(lines):
                if self._drawn[number : number + 1] != [line]:
                    self._console.control(Control.move_to(0, number))
                    self._console.print(line + " " * (self._size[0] - line.cell_len), end="", soft_wrap=True)
        self._drawn = lines

    def keys(self, within_s: float) -> list[str]:
        if self._keyboard is None:
            time.sleep(within_s)
            return []
        if not select.select([self._keyboard], [], [], within_s)[0]:
            return []
        keys = keys_in(os.read(self._keyboard, 1024).decode(errors="ignore") or "q")
        if "suspend" in keys:
            self.__exit__()
            os.kill(0, signal.SIGTSTP)
            self.__enter__()
        if "redraw" in keys:
            self._drawn = []
        return keys
