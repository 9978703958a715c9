"""The run directory: what the processes of one supervisor share, and what outlives them."""

import contextlib
import errno
import fcntl
import os
import re
import secrets
import socket
from functools import cache
from pathlib import Path

import msgspec

from kafkasup.shared.errors import Misconfigured, Trouble

_VERSION = 1


class _Identity(msgspec.Struct):
    version: int
    member_prefix: str


class RunDir:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.socket = self.path / "control.sock"
        self.boards = self.path / "boards"
        self.journals = self.path / "journals"
        self.deaths = self.path / "deaths"
        self.members = self.path / "members"
        self.locks = self.path / "locks"
        self.instructions = self.path / "orders"  # Its name in format 1.
        self.pauses = self.path / "pauses.json"
        self.rules = self.path / "rules.json"
        self.identity = self.path / "identity.json"
        self.place = self.path / "place.json"
        self.states = self.path / "state"
        self.tables = self.path / "tables"
        self.imports = self.path / "imports"  # Only in that of `dev`.
        self.folders = self.boards, self.journals, self.deaths, self.members, self.locks, self.instructions
        self._member_prefix = ""

    def acquire(self) -> int:
        """Lock the directory for this supervisor. Returns the lock's descriptor."""
        lock = self.prepare_and_lock("supervisor")
        if lock is None:
            owner = (self.locks / "supervisor").read_text().strip()
            raise Misconfigured(
                f"run_dir {self.path} is in use by the supervisor with pid {owner}. "
                "Stop that one, or give this one its own --run-dir."
            )
        if self.identity.exists():
            self.member_prefix()
        else:
            with contextlib.suppress(OSError):  # The parent keeps trying, and reports it.
                self.draw_identity()
        return lock

    def draw_identity(self) -> None:
        host = re.sub(r"[^A-Za-z0-9_-]", "", socket.gethostname().partition(".")[0])[:40]
        self._member_prefix = f"{host}-{secrets.token_hex(6)}"
        self.write_identity()

    def write_identity(self) -> None:
        write_whole(self.identity, msgspec.json.encode(_Identity(_VERSION, self._member_prefix)), durable=True)

    def prepare(self) -> None:
        if not self.path.exists():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.suppress(OSError):
                (self.path / ".gitignore").write_text("*\n")
        for folder in self.folders:
            folder.mkdir(mode=0o700, exist_ok=True)

    def prepare_or_refuse(self) -> None:
        """Raises Misconfigured or Trouble."""
        try:
            self.prepare()
        except OSError as error:
            raise self.refusal(error) from None

    def prepare_and_lock(self, name: str) -> int | None:
        """Like `try_lock`, for a directory that may not exist yet. Raises Misconfigured or Trouble."""
        try:
            self.prepare()
            return self.try_lock(name)
        except OSError as error:
            raise self.refusal(error) from None

    def refusal(self, error: OSError) -> Exception:
        """A full disk is no wrong setting: a later start may well succeed."""
        kind = Trouble if error.errno in (errno.ENOSPC, errno.EDQUOT) else Misconfigured
        return kind(f"run_dir {self.path} cannot be used: {error}")

    def unwritable(self, error: OSError) -> Trouble:
        """For a command that reaches the workers through a file."""
        return Trouble(f"Cannot reach the workers, because {self.path} cannot be written: {error.strerror}.")

    def try_lock(self, name: str) -> int | None:
        """A lock that the kernel frees when this process dies, and that a fork does not inherit."""
        descriptor = os.open(self.locks / name, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            os.close(descriptor)
            return None
        with contextlib.suppress(OSError):  # The lock holds on a full disk too.
            os.write(descriptor, f"{os.getpid():<10}\n".encode())
        return descriptor

    def is_locked(self, name: str) -> bool:
        """Whether another process holds that lock. It takes nothing."""
        try:
            with (self.locks / name).open("r+b") as file:
                os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError as error:
            return error.errno in (errno.EACCES, errno.EAGAIN) and error.filename is None
        return False

    def inner(self, name: str) -> "RunDir":
        """For `dev` or a backfill, which must not disturb the supervisor of this one."""
        return RunDir(self.path / name)

    def member_prefix(self) -> str:
        """The same after a restart, and different on two hosts that share a name. It is read only once."""
        self._member_prefix = self._member_prefix or self._read_member_prefix()
        return self._member_prefix

    def _read_member_prefix(self) -> str:
        try:
            identity = msgspec.json.decode(self.identity.read_bytes(), type=_Identity)
        except msgspec.DecodeError as error:
            raise Misconfigured(f"{self.identity} is damaged ({error}). Delete it and start again.") from None
        if identity.version > _VERSION:
            raise Misconfigured(f"run_dir {self.path} was written by a later kafkasup. Use another --run-dir.")
        return identity.member_prefix

    def journals_of(self, partition: tuple[str, int]) -> Path:
        """Each is named by its assignment's token."""
        return self.journals / f"{partition[0]}-{partition[1]}"

    def partition_of(self, token: int) -> tuple[str, int] | None:
        """For an assignment whose worker cannot say."""
        for path in self.journals.glob(f"*/{token:016x}"):
            topic, _, number = path.parent.name.rpartition("-")
            return topic, int(number)
        return None

    def slots_with_members(self) -> set[int]:
        """The slots whose static ids may still be in a group."""
        return {int(path.name.partition(".")[0]) for path in self.members.glob("[0-9]*.json")}


def write_whole(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Readers see the old content or the new, even if the writer is killed half-way."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError:
        discard(partial)
        raise


def discard(path: Path) -> None:
    """For a file that does no harm if it stays, as it must on a disk that has become read-only."""
    with contextlib.suppress(OSError):
        path.unlink()


@cache
def boot_id() -> int:
    """Changes when the host restarts. Mapped files from before then may be torn, and do not count."""
    path = Path("/proc/sys/kernel/random/boot_id")
    if path.exists():
        return int(path.read_text().replace("-", "")[:15], 16)
    import psutil

    return int(psutil.boot_time())
