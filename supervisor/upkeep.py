"""Holds the run directory for the parent: makes again what is deleted, and notices when the disk takes no writes."""

import contextlib
import math
import os
import tempfile
from collections.abc import Callable

from kafkasup.shared.clock import Clock
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.ipc.pauses import Pauses, read_pauses, write_pauses
from kafkasup.shared.ipc.rundir import RunDir, discard
from kafkasup.shared.logs import logger
from kafkasup.supervisor.copies import disown, is_copy, note_place

_PROBE_EVERY_S = 2
_PROBE_BYTES = 64 << 10
_RELOG_S = 30


class Upkeep:
    def __init__(self, run_dir: RunDir, group: str, clock: Clock) -> None:
        """Takes the directory's lock. Raises Misconfigured, or Trouble for a full disk."""
        self.problem = ""
        self.remade_at = -math.inf
        """Workers from before then have lost their journals, their slots' locks and the records of their ids."""
        self._run_dir = run_dir
        self._clock = clock
        self._lock = run_dir.acquire()
        if is_copy(run_dir):
            disown(run_dir)
            logger.warning(
                "The run directory {} has been copied or moved here, so it gets new member ids.", run_dir.path
            )
        note_place(run_dir)
        self._pauses = Pauses(group)
        self._was_whole = True
        self._next_probe = self._next_log = 0.0

    def tick(self, listen_again: Callable[[], None]) -> None:
        """Raises Misconfigured if the directory has become another supervisor's."""
        now = self._clock.now()
        try:
            self.note_pauses()
            was_whole, self._was_whole = self._was_whole, self._is_whole()
            # Not at first sight, or the `rm -r` that is at work would fail on our new files.
            if not (was_whole or self._was_whole):
                self._mend(listen_again)
            if now >= self._next_probe and self._was_whole:
                self._next_probe = now + _PROBE_EVERY_S
                with tempfile.TemporaryFile(dir=self._run_dir.journals) as probe:
                    probe.write(bytes(_PROBE_BYTES))
                if self.problem:
                    logger.info("The run directory can be written again.")
                self.problem = ""
        except OSError as error:
            self.problem = (
                f"The run directory {self._run_dir.path} cannot be written: {error.strerror}. Work goes on, but a "
                "crash may run more records again, and pause, seek and skip do not work. Make room or mend the disk."
            )
            if now >= self._next_log:
                self._next_log = now + _RELOG_S
                logger.error(self.problem)

    def note_pauses(self) -> None:
        """Remember them, so that they outlive the deletion of their file."""
        with contextlib.suppress(OSError):
            try:
                pauses = read_pauses(self._run_dir, self._pauses.group)
            except Misconfigured:  # The workers report that, and advise to delete the file.
                pauses = Pauses(self._pauses.group)
            if self._run_dir.pauses.exists():
                self._pauses = pauses

    def release(self) -> None:
        if self._has_lock():
            discard(self._run_dir.socket)
        os.close(self._lock)

    def _has_lock(self) -> bool:
        """A lock on a file that has been deleted keeps nobody out."""
        with contextlib.suppress(OSError):
            return os.path.samestat(os.fstat(self._lock), (self._run_dir.locks / "supervisor").stat())
        return False

    def _is_whole(self) -> bool:
        run_dir = self._run_dir
        needed = [
            *run_dir.folders,
            run_dir.identity,
            run_dir.socket,
            *([run_dir.pauses] if self._pauses.topics else []),
        ]
        return self._has_lock() and all(path.exists() for path in needed)

    def _mend(self, listen_again: Callable[[], None]) -> None:
        run_dir, had_lock = self._run_dir, self._has_lock()
        if not (had_lock and all(folder.exists() for folder in run_dir.folders)):
            self.remade_at = self._clock.now()
        run_dir.prepare()
        if not had_lock:
            if (lock := run_dir.try_lock("supervisor")) is None:
                raise Misconfigured(
                    f"The run directory {run_dir.path} was deleted, and another supervisor has started in it. "
                    "This one stops. To run both, give each its own --run-dir."
                )
            os.close(self._lock)
            self._lock = lock
        if not (had_lock and run_dir.socket.exists()):
            listen_again()
        if self._pauses.topics and not run_dir.pauses.exists():
            write_pauses(run_dir, self._pauses)
        run_dir.write_identity()
        note_place(run_dir)
        logger.warning("Files were missing from the run directory {}, and have been made again.", run_dir.path)
