"""Notices that a run directory is a copy, whose member ids may be in use on the host that it came from.

Taking an original for a copy costs little: what a crash left unfinished runs again, once the old sessions have expired.
"""

import contextlib
import socket

import msgspec

from kafkasup.shared.ipc.rundir import RunDir, boot_id, write_whole


class _Place(msgspec.Struct):
    version: int
    inode: int
    """Of the supervisor's lock. A copy of the files has another, but a copy of the whole disk has the same."""
    host: str
    boot: int


def is_copy(run_dir: RunDir) -> bool:
    """Call with the directory's lock held."""
    try:
        was, now = msgspec.json.decode(run_dir.place.read_bytes(), type=_Place), _place_of(run_dir)
    except (OSError, msgspec.DecodeError):
        return False
    # A new container on the same volume has another name, and a host that has restarted has another boot id.
    return was.inode != now.inode or (was.boot != now.boot and was.host != now.host)


def disown(run_dir: RunDir) -> None:
    """Retiring the recorded ids would throw the other host out, and its seeks have been carried out there.

    Raises Misconfigured or Trouble.
    """
    try:
        for folder in (run_dir.members, run_dir.instructions, run_dir.deaths, run_dir.journals, run_dir.boards):
            for file in [each for each in folder.rglob("*") if not each.is_dir()]:
                file.unlink()
        run_dir.draw_identity()
    except OSError as error:
        raise run_dir.refusal(error) from None


def note_place(run_dir: RunDir) -> None:
    with contextlib.suppress(OSError):  # A full disk is no reason not to start.
        write_whole(run_dir.place, msgspec.json.encode(_place_of(run_dir)), durable=True)


def _place_of(run_dir: RunDir) -> _Place:
    return _Place(1, (run_dir.locks / "supervisor").stat().st_ino, socket.gethostname(), boot_id())
