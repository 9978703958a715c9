"""Tells the command where the app's code is, so that a save there reloads it."""

import contextlib
import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

from kafkasup.shared.ipc.rundir import RunDir

_OF_INSTALLED = {"site-packages", "dist-packages"}


def note_imports(run_dir: RunDir) -> None:
    """From now on. Unlike `sys.modules`, the audit events also show a module whose import fails."""
    seen: set[str] = set()
    standard_library = sysconfig.get_path("stdlib")

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        file = arguments[1] if event == "compile" else event == "exec" and getattr(arguments[0], "co_filename", None)
        if not (isinstance(file, str) and file.endswith(".py")) or (folder := os.path.dirname(file)) in seen:
            return
        seen.add(folder)
        path = Path(folder).absolute()
        if _OF_INSTALLED.isdisjoint(path.parts) and not path.is_relative_to(standard_library):
            with contextlib.suppress(OSError), run_dir.imports.open("ab") as notes:
                notes.write(bytes(path) + b"\0")

    sys.addaudithook(note)
