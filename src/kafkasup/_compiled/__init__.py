"""Loads the compiled form of the few modules that every record passes through. `setup.py` puts it in this folder.

Each binary's name has a checksum of all their sources, so after an edit none is found, and the sources run.
They are loaded all or none, because each knows how the others lay out their objects.
"""

import os
import sys
import zlib
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location

MODULES = [
    *(f"worker/core/{name}" for name in ("branch", "jobs", "lanes", "ledger", "runs", "sorter")),
    *(f"worker/run/{name}" for name in ("async_caller", "attempt", "caller", "keyed", "stateful", "wide_runs")),
    "worker/source/sizes",
]
"""Each has a `.pxd` file beside its `.py`, which gives the C types."""
_SOURCES = [*(f"{module}.{kind}" for module in MODULES for kind in ("py", "pxd")), "worker/app/garbage.pxd"]

_binaries: dict[str, str] = {}


def binary_names(root: str) -> dict[str, str]:
    """For each of `MODULES`, as its source under `root` is now."""
    checksum = 0
    for path in _SOURCES:
        with open(f"{root}/{path}", "rb") as file:
            checksum = zlib.crc32(file.read(), checksum)
    return {module: f"{os.path.basename(module)}_{checksum:08x}" for module in MODULES}


def full_name(module: str) -> str:
    return f"kafkasup.{module.replace('/', '.')}"


class _Finder:
    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        return spec_from_file_location(name, _binaries[name]) if name in _binaries else None


def use_if_current() -> None:
    """Call before any of `MODULES` is imported."""
    if not _is_turned_off():
        here = os.path.dirname(__file__)
        names = binary_names(os.path.dirname(here))
        found = {full_name(module): f"{here}/{name}{EXTENSION_SUFFIXES[0]}" for module, name in names.items()}
        if all(map(os.path.exists, found.values())):
            _binaries.update(found)
            sys.meta_path.insert(0, _Finder)


def is_compiled() -> bool:
    return bool(_binaries)


def why_plain() -> str:
    if _is_turned_off():
        return "KAFKASUP_PLAIN_PYTHON is set. Unset it"
    if any(name.endswith(EXTENSION_SUFFIXES[0]) for name in os.listdir(os.path.dirname(__file__))):
        return "its source has changed since it was compiled. Install kafkasup again"
    return "it was not compiled for this Python. Install a C compiler and Python's headers, and then kafkasup again"


def _is_turned_off() -> bool:
    return os.environ.get("KAFKASUP_PLAIN_PYTHON", "0") not in ("", "0")
