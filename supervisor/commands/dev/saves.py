"""Notices saves: in the current folder and below it, and wherever else the app's code has been imported from."""

import contextlib
import os
from collections.abc import Generator, Iterator
from pathlib import Path

import watchfiles

from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.rundir import RunDir

_WATCHED = ".py", ".pyx", ".toml", ".properties", ".avsc", ".proto"
"""Not all files: a handler that writes one here would reload itself for ever."""
_MARKS_OF_AN_ENVIRONMENT = "pyvenv.cfg", "conda-meta"
_Changes = set[tuple[watchfiles.Change, str]]


def saves(directory: RunDir, env_file: Path | None) -> Iterator[set[Path]]:
    """The files that have changed, or ten times a second none. Raises Trouble."""
    named = {env_file.resolve()} if env_file else set()
    run_dir, is_no_backup = directory.path.parent.resolve(), watchfiles.DefaultFilter()

    def is_source(path: Path) -> bool:
        return path in named or (path.suffix in _WATCHED and is_no_backup(watchfiles.Change.modified, path.name))

    below, watched = _folders_below(Path.cwd(), run_dir), set[Path]()
    watcher: Generator[_Changes, None, None] | None = None
    try:
        while True:
            wanted = below | _imported_from(directory) | {each.parent for each in named}
            changes: _Changes = set()
            if watcher is None or wanted != watched:
                # The new one looks before the old one ends, so that no save falls between them.
                old, watcher, watched = watcher, _watch(wanted), wanted
                changes = next(watcher)
                if old is not None:
                    with contextlib.closing(old):
                        changes |= next(old)
            else:
                changes = next(watcher)
            paths = {Path(path) for _, path in changes}
            if any(each in below or (each.parent in below and each.is_dir()) for each in paths):
                before, below = below, _folders_below(Path.cwd(), run_dir)
                paths |= {file for folder in below - before for file in folder.glob("*")}
                watched = set() if paths & below else watched  # A folder that was made again is another.
            yield {each for each in paths if is_source(each) and not any(map(_is_environment, _between(each)))}
    except (OSError, RuntimeError) as error:
        raise Trouble(f"Cannot watch this folder: {error}. Set WATCHFILES_FORCE_POLLING=1 to poll it.") from None


def _watch(folders: set[Path]) -> Generator[_Changes, None, None]:
    """Each by itself: the kernel allows only so many watches, and a virtual environment would use them up."""
    while True:
        with contextlib.suppress(FileNotFoundError):  # One was deleted just now.
            yield from watchfiles.watch(
                *filter(Path.is_dir, folders),
                watch_filter=None,
                recursive=False,
                debounce=100,
                step=20,
                rust_timeout=100,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
        yield set()


def _folders_below(top: Path, run_dir: Path) -> set[Path]:
    found = set()
    for folder, inner, _ in os.walk(top):
        found.add(here := Path(folder))
        own = (name for name in inner if name not in watchfiles.DefaultFilter.ignore_dirs and here / name != run_dir)
        inner[:] = [name for name in own if not _is_environment(here / name)]
    return found


def _imported_from(directory: RunDir) -> set[Path]:
    """See `worker/dev/imports.py`."""
    with contextlib.suppress(FileNotFoundError):
        return {Path(os.fsdecode(each)) for each in directory.imports.read_bytes().split(b"\0")[:-1]}
    return set()


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _MARKS_OF_AN_ENVIRONMENT)


def _between(file: Path) -> list[Path]:
    """The folders that lead from the current one to it. One of them may have become an environment just now."""
    return [each for each in file.parents if Path.cwd() in each.parents]
