"""Memory that other processes can read. A store costs no system call and survives `kill -9`."""

import ctypes
import errno
import mmap
import os
import struct
import weakref
import zlib
from pathlib import Path
from typing import ClassVar

from kafkasup.shared.ipc.rundir import boot_id, discard

FIRST_WORD = 2
"""Words 0 and 1 hold the format's stamp and the boot id."""

_MAP_FIXED, _MFD_CLOEXEC = 0x10, 1
_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64


class MappedWords:
    """A file of 64-bit words. If the disk refuses it, the words go on in memory and there is no file."""

    last_refusal = ""
    """Why the disk refused one of this process's, if it ever has."""
    alive: ClassVar["weakref.WeakSet[MappedWords]"] = weakref.WeakSet()

    def __init__(self, path: Path, stamp: int, count: int) -> None:
        self.path = path
        self.words = memoryview(b"").cast("q")
        self._is_on_disk = True
        self.grow(count)
        self.words[1] = boot_id()
        self.words[0] = stamp
        self.alive.add(self)

    def grow(self, count: int) -> memoryview:
        """Extend to `count` words with zeros. Use the view that this returns from now on."""
        before = self.words
        if self._is_on_disk:
            try:
                if not before:
                    self.path.parent.mkdir(exist_ok=True)
                with self.path.open("r+b" if before else "w+b", buffering=0) as file:
                    self.words = map_words(file.fileno(), count)
                return self.words
            except OSError as error:
                self._is_on_disk, MappedWords.last_refusal = False, error.strerror or str(error)
        self.words = memoryview(bytearray(8 * count)).cast("q")
        self.words[: len(before)] = before
        if before:
            before[0] = 0  # The file falls behind from here on. With no stamp it is void, even if it cannot be removed.
        discard(self.path)
        return self.words


def memory_file() -> int:
    """Returns a new one's descriptor, on Linux. Some builds of Python, such as conda's, have no `os.memfd_create`."""
    if (descriptor := int(ctypes.CDLL(None, use_errno=True).memfd_create(b"board", _MFD_CLOEXEC))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def map_words(descriptor: int, count: int) -> memoryview:
    """Extends the file to `count` words. They need no open descriptor. Raises OSError."""
    # Real zeros: a sparse file on a full disk would kill us with SIGBUS at some later store.
    while (size := os.fstat(descriptor).st_size) < 8 * count:
        os.pwrite(descriptor, bytes(8 * count - size), size)
    # Before Python 3.13 a mapped file keeps a descriptor, and there is a file for each partition. So Python maps plain
    # memory, which it unmaps in the end, and the file is put in its place.
    memory, access = mmap.mmap(-1, 8 * count), mmap.PROT_READ | mmap.PROT_WRITE
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if _mmap(address, len(memory), access, mmap.MAP_SHARED | _MAP_FIXED, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memoryview(memory).cast("q")


def read_words(path: Path, stamp: int, header: int) -> list[int] | None:
    """A copy of the file, or None unless it can be read, has this format and is from this boot.

    The first `header` words are read before the others, for a writer that may still be alive.
    """
    try:
        with path.open("rb", buffering=0) as file:
            data = file.read(8 * header) + file.read()
    except OSError:
        return None
    words = memoryview(data[: len(data) & ~7]).cast("q").tolist()
    return words if len(words) >= header and words[:FIRST_WORD] == [stamp, boot_id()] else None


class Note:
    """Bytes that one process replaces and others read, with no disk and no lock. Make it before they fork.

    The writer fills the half that is not current and then switches, so one that is killed leaves the last note whole.
    """

    _HEAD = struct.Struct("II")
    """The length and the checksum."""

    def __init__(self, most_bytes: int, memory: memoryview | None = None) -> None:
        self._most_bytes = most_bytes
        self._half_bytes = self._HEAD.size + most_bytes
        # Only the pages that are written take room.
        self._memory = memoryview(mmap.mmap(-1, self.room_for(most_bytes))) if memory is None else memory

    @classmethod
    def room_for(cls, most_bytes: int) -> int:
        return 1 + 2 * (cls._HEAD.size + most_bytes)

    def write(self, data: bytes) -> None:
        if len(data) > self._most_bytes:
            raise OSError(errno.EMSGSIZE, os.strerror(errno.EMSGSIZE))
        half = 1 - self._memory[0]
        start, whole = 1 + half * self._half_bytes, self._HEAD.pack(len(data), zlib.crc32(data)) + data
        self._memory[start : start + len(whole)] = whole
        self._memory[0] = half

    def read(self) -> bytes:
        """Empty before the first write."""
        while True:  # Again only if the writer has overtaken us.
            start = 1 + self._memory[0] * self._half_bytes + self._HEAD.size
            length, checksum = self._HEAD.unpack_from(self._memory, start - self._HEAD.size)
            if zlib.crc32(data := bytes(self._memory[start : start + length])) == checksum:
                return data
