"""The crash journal: the file that holds one assignment's ledger, named by that assignment's token."""

from dataclasses import replace
from pathlib import Path

from kafkasup.shared.mapped import MappedWords, read_words
from kafkasup.shared.rundir import RunDir
from kafkasup.worker.ledger import FIRST_CELL, read_progress
from kafkasup.worker.metadata import Commit

_STAMP = int.from_bytes(b"ksjourn1", "little")


def journal_folder(run_dir: RunDir, topic: str, partition: int) -> Path:
    return run_dir.journals / f"{topic}-{partition}"


def recover(folder: Path, commit: Commit) -> Commit:
    """The broker's last commit, plus what its assignment finished after it, if that ran from here."""
    words = read_words(folder / f"{commit.token:016x}", _STAMP, FIRST_CELL)
    if words is None:
        return commit
    return replace(commit, progress=commit.progress.merged(read_progress(words)).trimmed())


class Journal:
    def __init__(self, folder: Path, token: int) -> None:
        folder.mkdir(exist_ok=True)
        self._superseded = list(folder.iterdir())
        self._file = MappedWords(folder / f"{token:016x}", _STAMP, FIRST_CELL)
        self.grow = self._file.grow

    def remove_superseded(self) -> None:
        """Call once the broker has this journal's token. Until then a crash falls back on the old one."""
        for path in self._superseded:
            path.unlink(missing_ok=True)
        self._superseded = []

    def remove(self) -> None:
        """Call once the broker has all that this journal says."""
        self._file.path.unlink(missing_ok=True)
