"""Tells one version of kafkasup from another by its source, since two can have the same number."""

import contextlib
import os
import zlib
from pathlib import Path

import kafkasup


def installed_version() -> str:
    """A checksum of the source as it is on disk just now. It is the same wherever that is installed."""
    (root,), checksum = kafkasup.__path__, 0
    walked = os.walk(root, followlinks=True)  # In a checkout the packages are links.
    for path in sorted(f"{folder}/{name}" for folder, _, names in walked for name in names if name.endswith(".py")):
        with contextlib.suppress(OSError):  # An install may be under way.
            checksum = zlib.crc32(Path(path).read_bytes(), checksum)
    return f"{checksum:08x}"
